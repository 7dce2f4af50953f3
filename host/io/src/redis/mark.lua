-- Sets a sink's mark. Returns 0, doing nothing, if the one that is there does not start as expected.
-- KEYS: the hash of marks. ARGV: the sink, the expected start, the new mark.

if string.sub(redis.call('HGET', KEYS[1], ARGV[1]) or '', 1, #ARGV[2]) ~= ARGV[2] then
  return 0
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1
