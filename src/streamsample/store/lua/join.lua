-- Steps for the joins in store/joins.py. A task has these keys in each shard:
--   blocks    hash: block number -> the packed block
--   marks     hash: block number -> its block state
--   arrivals  list: the batches that have yet to be matched, each as its first block's number and its index entries
--   closing, covering, retiring
--             sorted sets, one per kind of timer: block number, by due time
--   pages     sorted set: the index's pages, by page number
--   expiries  sorted set: the number of each full page, by the minute at which its last entry expires
--   state     hash, with these fields:
--     blocks              how many block numbers have been given out
--     arrived             the size of `arrivals`, in bytes
--     forgotten           events up to this time may have had a label that has been dropped
--     settled_by          the worker that ran the last match step
--     is_tidy             1 if that step was complete: it took every arrival, and every timer that was due
--     expired             the retiring watermark at the last complete step
--     holder, held_until  the lease of the worker that is matching
--     reading             the token that `read_step_input` left
--     bytes_taken_in, began
--                         the bytes stored so far, and the event time at which that began, for projecting memory

local BLOCK_NUMBER_FORMAT = '>I6'
local ARRIVAL_OVERHEAD_BYTES = 100 -- counted per arrival, so that a step takes a limited number of tiny ones too
local TIMER_KINDS = 3
local PAGES_EXPIRED_PER_STEP = 1000

-- Numbers and stores a batch's blocks, sets a timer for each, and queues the batch's index entries as an arrival.
function steps.hold()
  local state = next_key()
  local blocks = next_key()
  local arrivals = next_key()
  local timers = next_key()
  local index_entries = next_arg()
  local block_count = next_number()

  local first_number = redis.call('HINCRBY', state, 'blocks', block_count) - block_count
  local hset_args = {}
  local zadd_args = {}
  for i = 1, block_count do
    local block = next_arg()
    local due_time = next_arg()
    local block_number = struct.pack(BLOCK_NUMBER_FORMAT, first_number + i - 1)
    hset_args[2 * i - 1] = block_number
    hset_args[2 * i] = block
    zadd_args[2 * i - 1] = due_time
    zadd_args[2 * i] = block_number
  end
  call_in_pages('HSET', blocks, hset_args)
  call_in_pages('ZADD', timers, zadd_args)

  local arrival = struct.pack(BLOCK_NUMBER_FORMAT, first_number) .. index_entries
  redis.call('RPUSH', arrivals, arrival)
  redis.call('HINCRBY', state, 'arrived', #arrival)
end

-- Returns the oldest arrivals, how many more are waiting, and then for each kind of timer the blocks that are due.
-- It removes none of them: the match step's commit does.
function steps.read_step_input()
  local state = next_key()
  local arrivals = next_key()
  local token = next_arg()
  local max_bytes = next_number()
  local max_timers = next_arg()

  redis.call('HSET', state, 'reading', token)
  local arrival_count = redis.call('LLEN', arrivals)
  local oldest = {}
  local bytes = 0
  while bytes < max_bytes and #oldest < arrival_count do
    local arrival = redis.call('LINDEX', arrivals, #oldest)
    oldest[#oldest + 1] = arrival
    bytes = bytes + #arrival + ARRIVAL_OVERHEAD_BYTES
  end

  local reply = {oldest, arrival_count - #oldest}
  for _ = 1, TIMER_KINDS do
    local timers = next_key()
    local due_until = next_arg()
    reply[#reply + 1] = redis.call('ZRANGEBYSCORE', timers, '-inf', due_until, 'LIMIT', 0, max_timers)
  end
  return reply
end

-- Deletes the index pages whose entries have all expired.
function steps.expire_pages()
  local pages = next_key()
  local expiries = next_key()
  local watermark_minute = next_arg()

  local expired = redis.call('ZRANGEBYSCORE', expiries, '-inf', watermark_minute, 'LIMIT', 0, PAGES_EXPIRED_PER_STEP)
  for _, page_number in ipairs(expired) do
    redis.call('ZREMRANGEBYSCORE', pages, page_number, page_number)
    redis.call('ZREM', expiries, page_number)
  end
end
