-- The script's entry point: checks the guards and, if they all hold, runs the steps. Redis runs a script atomically.
--
-- A guard is a hash field that must have an expected value, such as a stage's position in a partition. All are checked
-- before anything is written. So a batch that is replayed finds that its position has moved, and changes nothing.
--
-- KEYS: each guard's hash, then each step's keys.
-- ARGV: the number of guards, then each guard's field and expected value, then each step's name and arguments.
-- Returns one result per step, with 0 for none; or nil if a guard does not hold.

local guard_count = next_number()
for _ = 1, guard_count do
  local hash = next_key()
  local field = next_arg()
  local expected = next_arg() -- '' if the field must not be set
  local actual = redis.call('HGET', hash, field) or ''
  if actual ~= expected then return nil end
end

local results = {}
while args_taken < #ARGV do
  local step_name = next_arg()
  results[#results + 1] = steps[step_name]() or 0
end
return results
