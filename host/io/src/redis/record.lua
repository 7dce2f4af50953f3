-- Records a committed checkpoint and its offsets, for a pipeline or one of its tasks. Returns 0 if another host owns that.
-- KEYS: owner, checkpoint, offsets, running, the pipeline's own checkpoint, and the generation in which it was divided.
-- ARGV: owner token, and that generation for a task or else ''. Then, unless there is only the owner's sign to renew:
-- format, checkpoint id, manifest hash, offsets hash, and each partition and its offset.

local function numbers(text)
  local first, second = string.match(text or '', '^(%d+)-?(%d*)')
  return tonumber(first) or 0, tonumber(second) or 0
end

local is_task, since, divided = ARGV[2] ~= '', (numbers(ARGV[2])), (numbers(redis.call('GET', KEYS[6])))
if is_task and math.max(divided, (numbers(redis.call('HGET', KEYS[5], 'id')))) > since then
  return 0
end

-- A token that is missing or of an earlier generation means a flush or a failover, not a successor.
local owner = redis.call('GET', KEYS[1])
if owner ~= ARGV[1] then
  if (numbers(owner)) >= (numbers(ARGV[1])) then
    return 0
  end
  redis.call('SET', KEYS[1], ARGV[1])
end

-- A host that has nothing new to record calls this every 2 s all the same.
redis.call('SET', KEYS[4], ARGV[1], 'PX', 6000)

-- A request that timed out may still arrive, after a later one.
local stored_generation, stored_sequence = numbers(redis.call('HGET', KEYS[2], 'id'))
local generation, sequence = numbers(ARGV[4])
if generation <= divided or generation < stored_generation or (generation == stored_generation and sequence < stored_sequence) then
  return 1
end

-- Tasks share the hash, and each writes its own partitions.
if is_task then
  redis.call('SET', KEYS[6], ARGV[2])
else
  redis.call('DEL', KEYS[3], KEYS[6])
end
for index = 7, #ARGV, 2 do
  redis.call('HSET', KEYS[3], ARGV[index], ARGV[index + 1])
end
redis.call('HSET', KEYS[2], 'format', ARGV[3], 'id', ARGV[4], 'manifest_sha256', ARGV[5], 'offsets_sha256', ARGV[6])
return 1
