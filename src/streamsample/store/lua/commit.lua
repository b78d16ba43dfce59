-- Applies a list of steps to one shard, all or none. The other files in this folder define the steps.
--
-- KEYS and ARGV are read in order: a count of guards, each (hash; field, expected value), then the steps, each
-- (its name, then its own keys and arguments).
-- Returns one result per step, or nil, with nothing changed, if a guard does not hold.

for _ = 1, next_number() do
  local hash, field, expected = next_key(), next_arg(), next_arg()
  if (redis.call('HGET', hash, field) or '') ~= expected then return nil end
end

local results = {}
while arg_at < #ARGV do
  results[#results + 1] = steps[next_arg()]() or 0
end
return results
