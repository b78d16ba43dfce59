-- What all steps share. The files in this folder are joined into one script: this one first, and commit.lua last.
--
-- A step is a function in the table `steps`. It starts by taking its own keys and arguments from KEYS and ARGV, in
-- order, and must take all of them, since the next step goes on from there.

local keys_taken = 0
local args_taken = 0

local function next_key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

local function next_arg()
  args_taken = args_taken + 1
  return ARGV[args_taken]
end

local function next_number()
  args_taken = args_taken + 1
  return tonumber(ARGV[args_taken])
end

-- Returns the next `count` arguments as a list.
local function next_args(count)
  local args = {}
  for i = 1, count do args[i] = ARGV[args_taken + i] end
  args_taken = args_taken + count
  return args
end

-- Returns the server's time in milliseconds. Leases use it, so the workers' clocks need not agree.
local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Runs a command on a list of any length, in pages that `unpack` can take. If the replies are lists, returns them
-- joined into one.
local function call_in_pages(command, key, list)
  local replies = {}
  for first = 1, #list, 1000 do
    local reply = redis.call(command, key, unpack(list, first, math.min(#list, first + 999)))
    if type(reply) == 'table' then
      for i = 1, #reply do replies[first + i - 1] = reply[i] end
    end
  end
  return replies
end

local steps = {}

-- Runs one plain Redis command on one key, and returns its reply.
function steps.call()
  local key = next_key()
  local command = next_arg()
  local arg_count = next_number()
  local first_arg = args_taken + 1 -- the command's own arguments follow, and are passed on without a copy
  args_taken = args_taken + arg_count
  return redis.call(command, key, unpack(ARGV, first_arg, args_taken))
end
