-- Records a committed checkpoint and its offsets. Returns 0 if another host owns the pipeline.
-- KEYS: owner, checkpoint, offsets, running.
-- ARGV: owner token, format, checkpoint id, manifest hash, offsets hash, then each partition and its offset.

local function numbers(text)
  local first, second = string.match(text or '', '^(%d+)-?(%d*)')
  return tonumber(first) or 0, tonumber(second) or 0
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
local generation, sequence = numbers(ARGV[3])
if generation < stored_generation or (generation == stored_generation and sequence < stored_sequence) then
  return 1
end

redis.call('DEL', KEYS[3])
for index = 6, #ARGV, 2 do
  redis.call('HSET', KEYS[3], ARGV[index], ARGV[index + 1])
end
redis.call('HSET', KEYS[2], 'format', ARGV[2], 'id', ARGV[3], 'manifest_sha256', ARGV[4], 'offsets_sha256', ARGV[5])
return 1
