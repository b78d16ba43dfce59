-- What all steps share. Keys and arguments are given as (keys; arguments).

local key_at, arg_at = 0, 0
local function next_key() key_at = key_at + 1 return KEYS[key_at] end
local function next_arg() arg_at = arg_at + 1 return ARGV[arg_at] end
local function next_number() return tonumber(next_arg()) end

local function next_args(count)
  local args = {}
  for at = 1, count do args[at] = ARGV[arg_at + at] end
  arg_at = arg_at + count
  return args
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Runs a command over a list, in pages that unpack can take. Returns the replies' elements, if they have any.
local function paged(command, key, list)
  local replies = {}
  for first = 1, #list, 1000 do
    local reply = redis.call(command, key, unpack(list, first, math.min(#list, first + 999)))
    for at = 1, type(reply) == 'table' and #reply or 0 do replies[first + at - 1] = reply[at] end
  end
  return replies
end

local steps = {}

-- (key; command, count, that many arguments): one plain Redis command, and its reply.
function steps.call()
  local key, command, count = next_key(), next_arg(), next_number()
  arg_at = arg_at + count
  return redis.call(command, key, unpack(ARGV, arg_at - count + 1, arg_at))
end
