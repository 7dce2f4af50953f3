-- Applies changes to rows, and moves the table's position on. Returns 0, doing nothing, if that is not as expected.
-- KEYS: each change's row, then the position unless ARGV[2] is empty.
-- ARGV: the expected position, the next position, then for each change: its kind, how many fields keep their value,
-- their names, how many more arguments it has, and those.

local rows = #KEYS
if ARGV[2] ~= '' then
  if (redis.call('GET', KEYS[rows]) or '') ~= ARGV[1] then
    return 0
  end
  rows = rows - 1
end

-- Redis holds a script to `maxmemory` only at its first write, and lets a DEL pass. The row then replaces this.
if rows > 0 then
  redis.call('SET', KEYS[1], '', 'NX')
end

local at = 3
for row = 1, rows do
  local key, kind, kept = KEYS[row], ARGV[at], {}
  local first = at + 3 + ARGV[at + 1]
  for index = at + 2, first - 2 do
    local value = redis.pcall('HGET', key, ARGV[index])
    -- A row that comes back after a filter removed it has nothing to keep. Left out, the field would pass for null.
    kept[ARGV[index]] = type(value) == 'string' and value or '__debezium_unavailable_value'
  end
  at = first + ARGV[first - 1]

  if kind == 'string' then
    redis.call('SET', key, ARGV[first])
  else
    redis.call('DEL', key)
    -- Lua's stack takes only so many arguments at once.
    for from = first, at - 1, 1000 do
      redis.call('HSET', key, unpack(ARGV, from, math.min(from + 999, at - 1)))
    end
    for name, value in pairs(kept) do
      redis.call('HSET', key, name, value)
    end
  end
end

if ARGV[2] ~= '' then
  redis.call('SET', KEYS[#KEYS], ARGV[2])
end
return 1
