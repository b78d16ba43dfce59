-- Steps that open and close the items of a labelling queue, for store/queues.py. claims.lua assigns them.
-- A queue has these keys:
--   items        hash: id -> its queue row
--   open         sorted set: the open ids, by priority. The lowest is served first
--   closed       hash: id -> its outcome, for the items and candidates that need no more answers
--   expiry       sorted set: id, by the wall time at which all trace of it is deleted
--   counts       hash: how many items have been queued, have been flagged, and have had each outcome
--   assignments  hash: id -> a map from annotator to DONE, HELD or HELD_ALONE. Its stored name is `seats`
--   fresh        sorted set: the open ids that are assigned to nobody, by priority
--   started      sorted set: the open ids that have some of their `overlap` annotators, but not all. The score is the
--                item's turn: a sequence number, given as it enters the set
--   turns        hash: '' -> the last turn given; annotator -> the turn up to which `started` has nothing for them

local DONE = 1 -- the annotator has voted
local HELD = 2 -- the annotator has claimed the item, and has yet to vote
local HELD_ALONE = 3 -- as HELD, and nobody else may claim the item
local REOPENED_PRIORITY = -1 -- an item whose label is in doubt is served before all others
local ANSWERED_BY_FEEDBACK = 'answered_by_feedback'

-- Takes the keys and the argument that every step of a queue starts with.
local function next_queue()
  local queue = {}
  queue.items = next_key()
  queue.open = next_key()
  queue.closed = next_key()
  queue.expiry = next_key()
  queue.counts = next_key()
  queue.assignments = next_key()
  queue.fresh = next_key()
  queue.started = next_key()
  queue.turns = next_key()
  queue.overlap = next_number()
  return queue
end

-- Returns the table that is packed in a hash field, or an empty one.
local function read_table(hash, field)
  local packed = redis.call('HGET', hash, field)
  if not packed then return {} end
  return cmsgpack.unpack(packed)
end

-- Packs a table into a hash field. An empty table deletes the field.
local function write_table(hash, field, value)
  if next(value) then
    redis.call('HSET', hash, field, cmsgpack.pack(value))
  else
    redis.call('HDEL', hash, field)
  end
end

-- Returns how many of an item's `overlap` assignments are taken, and how many of those are done.
local function count_assignments(queue, assignments)
  local taken = 0
  local done = 0
  for _, status in pairs(assignments) do
    if status == HELD_ALONE then taken = taken + queue.overlap else taken = taken + 1 end
    if status == DONE then done = done + 1 end
  end
  return taken, done
end

-- Puts an item in `fresh`, in `started` or in neither, as its assignments require. Claims search those two sets.
local function update_claimable(queue, id, assignments)
  local priority = redis.call('ZSCORE', queue.open, id) -- false unless the item is open
  local taken = count_assignments(queue, assignments)
  if priority and taken == 0 then
    redis.call('ZADD', queue.fresh, priority, id)
  else
    redis.call('ZREM', queue.fresh, id)
  end
  if priority and taken > 0 and taken < queue.overlap then
    local turn = redis.call('HINCRBY', queue.turns, '', 1)
    redis.call('ZADD', queue.started, 'NX', turn, id)
  else
    redis.call('ZREM', queue.started, id)
  end
end

-- Removes an item from the open ones. Returns whether it was open.
local function remove_from_open(queue, id)
  redis.call('ZREM', queue.fresh, id)
  redis.call('ZREM', queue.started, id)
  return redis.call('ZREM', queue.open, id) == 1
end

-- Stores an item. Unless it is closed already, also opens it and sends its row to the output.
local function enqueue(queue, outbox, id, row, priority, expires)
  local is_new = redis.call('HSET', queue.items, id, row) == 1
  local outcome = redis.call('HGET', queue.closed, id)
  redis.call('ZADD', queue.expiry, expires, id)
  if is_new then redis.call('HINCRBY', queue.counts, 'queued', 1) end
  if not outcome then
    redis.call('ZADD', queue.open, 'LT', priority, id)
    update_claimable(queue, id, read_table(queue.assignments, id))
    redis.call('XADD', outbox, '*', 'queue', row .. '\n')
  elseif is_new then
    redis.call('HINCRBY', queue.counts, outcome, 1)
  end
end

-- Opens the picks of closed rounds.
function steps.serve()
  local queue = next_queue()
  local outbox = next_key()
  local pick_count = next_number()

  for _ = 1, pick_count do
    local id = next_arg()
    local row = next_arg()
    local priority = next_arg()
    local expires = next_arg()
    enqueue(queue, outbox, id, row, priority, expires)
  end
end

-- Opens flagged items, until their round has had its limit of them.
function steps.flag()
  local queue = next_queue()
  local outbox = next_key()
  local tallies = next_key()
  local tally_field = next_arg() -- counts the round's flagged items
  local limit = next_number()
  local expires = next_arg()
  local item_count = next_number()

  local flagged = tonumber(redis.call('HGET', tallies, tally_field) or 0)
  for _ = 1, item_count do
    local id = next_arg()
    local row = next_arg()
    if flagged < limit and redis.call('HEXISTS', queue.items, id) == 0 then
      local priority = (flagged + 0.5) / limit
      enqueue(queue, outbox, id, row, priority, expires)
      flagged = redis.call('HINCRBY', tallies, tally_field, 1)
      redis.call('HINCRBY', queue.counts, 'flagged', 1)
    end
  end
end

-- Closes the items and candidates that have a label from feedback. A reopened item stays open.
function steps.close_observed()
  local queue = next_queue()
  local expires = next_arg()
  local id_count = next_number()

  for _ = 1, id_count do
    local id = next_arg()
    local priority = tonumber(redis.call('ZSCORE', queue.open, id))
    if priority ~= REOPENED_PRIORITY then
      redis.call('HSETNX', queue.closed, id, ANSWERED_BY_FEEDBACK)
      redis.call('ZADD', queue.expiry, 'GT', expires, id)
      if remove_from_open(queue, id) then redis.call('HINCRBY', queue.counts, ANSWERED_BY_FEEDBACK, 1) end
    end
  end
end

-- Deletes all trace of up to `limit` expired ids. Returns how many there were.
function steps.expire_items()
  local queue = next_queue()
  local answers = next_key()
  local now = next_arg()
  local limit = next_arg()

  local ids = redis.call('ZRANGEBYSCORE', queue.expiry, '-inf', now, 'LIMIT', 0, limit)
  for _, id in ipairs(ids) do
    redis.call('ZREM', queue.expiry, id)
    for _, hash in ipairs({queue.items, answers, queue.closed, queue.assignments}) do redis.call('HDEL', hash, id) end
    if remove_from_open(queue, id) then redis.call('HINCRBY', queue.counts, 'expired', 1) end
  end
  return #ids
end
