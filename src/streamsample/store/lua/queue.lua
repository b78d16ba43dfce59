-- Queues. Each step starts with (items, open, closed, expiry, counts, seats, fresh, started, turns; overlap):
--   items    hash: id -> its queue row
--   open     sorted set: id, in serving order
--   closed   hash: id -> the outcome, for items and candidates that need no more answers
--   expiry   sorted set: id, by the wall time at which all trace of it goes
--   seats    hash: id -> a map of annotators to DONE, HELD or WHOLE. An item has `overlap` seats
--   fresh    sorted set: the open ids with no seat taken, in serving order
--   started  sorted set: the open ids with some seats free, by the turn at which they came to be so
--   turns    hash: '' -> the last turn; annotator -> the turn up to which `started` has nothing for them

local DONE, HELD, WHOLE = 1, 2, 3
local REOPENED = -1 -- the place of an item whose label is in doubt
local BY_FEEDBACK = 'answered_by_feedback'

local function next_queue()
  local q = {}
  for _, part in ipairs({'items', 'open', 'closed', 'expiry', 'counts', 'seats', 'fresh', 'started', 'turns'}) do
    q[part] = next_key()
  end
  q.overlap = next_number()
  return q
end

local function read_table(hash, field)
  local packed = redis.call('HGET', hash, field)
  return packed and cmsgpack.unpack(packed) or {}
end

local function write_table(hash, field, value)
  if next(value) then redis.call('HSET', hash, field, cmsgpack.pack(value)) else redis.call('HDEL', hash, field) end
end

-- Returns how many seats are taken, and how many of those are done.
local function count_seats(q, seats)
  local taken, done = 0, 0
  for _, seat in pairs(seats) do
    taken = taken + (seat == WHOLE and q.overlap or 1)
    done = done + (seat == DONE and 1 or 0)
  end
  return taken, done
end

-- Puts an item where claims will find it, if they should.
local function shelve(q, id, seats)
  local place, taken = redis.call('ZSCORE', q.open, id), count_seats(q, seats)
  if place and taken == 0 then redis.call('ZADD', q.fresh, place, id) else redis.call('ZREM', q.fresh, id) end
  if place and taken > 0 and taken < q.overlap then
    redis.call('ZADD', q.started, 'NX', redis.call('HINCRBY', q.turns, '', 1), id)
  else
    redis.call('ZREM', q.started, id)
  end
end

-- Returns whether the item was open.
local function take_off(q, id)
  redis.call('ZREM', q.fresh, id)
  redis.call('ZREM', q.started, id)
  return redis.call('ZREM', q.open, id) == 1
end

local function enqueue(q, outbox, id, row, place, expires)
  local is_new, outcome = redis.call('HSET', q.items, id, row) == 1, redis.call('HGET', q.closed, id)
  redis.call('ZADD', q.expiry, expires, id)
  if is_new then redis.call('HINCRBY', q.counts, 'queued', 1) end
  if not outcome then
    redis.call('ZADD', q.open, 'LT', place, id)
    shelve(q, id, read_table(q.seats, id))
    redis.call('XADD', outbox, '*', 'queue', row .. '\n')
  elseif is_new then
    redis.call('HINCRBY', q.counts, outcome, 1)
  end
end

-- (queue, outbox; count, each (id, row, place, expiry)): opens and publishes the picks of closed rounds.
function steps.serve()
  local q, outbox = next_queue(), next_key()
  for _ = 1, next_number() do enqueue(q, outbox, next_arg(), next_arg(), next_arg(), next_arg()) end
end

-- (queue, outbox, tallies; tally's field, limit, expiry, count, each (id, row)): opens items up to a round's cap.
function steps.flag()
  local q, outbox, tallies = next_queue(), next_key(), next_key()
  local field, limit, expires = next_arg(), next_number(), next_arg()
  local used = tonumber(redis.call('HGET', tallies, field) or 0)
  for _ = 1, next_number() do
    local id, row = next_arg(), next_arg()
    if used < limit and redis.call('HEXISTS', q.items, id) == 0 then
      enqueue(q, outbox, id, row, (used + 0.5) / limit, expires)
      used = redis.call('HINCRBY', tallies, field, 1)
      redis.call('HINCRBY', q.counts, 'flagged', 1)
    end
  end
end

-- (queue; expiry, count, each id): closes the items and candidates that have a natural label.
function steps.close_observed()
  local q, expires = next_queue(), next_arg()
  for _ = 1, next_number() do
    local id = next_arg()
    if tonumber(redis.call('ZSCORE', q.open, id)) ~= REOPENED then
      redis.call('HSETNX', q.closed, id, BY_FEEDBACK)
      redis.call('ZADD', q.expiry, 'GT', expires, id)
      if take_off(q, id) then redis.call('HINCRBY', q.counts, BY_FEEDBACK, 1) end
    end
  end
end

-- (queue, answers; wall time, allowance). Returns how many ids went.
function steps.expire_items()
  local q, answers = next_queue(), next_key()
  local ids = redis.call('ZRANGEBYSCORE', q.expiry, '-inf', next_arg(), 'LIMIT', 0, next_arg())
  for _, id in ipairs(ids) do
    redis.call('ZREM', q.expiry, id)
    for _, hash in ipairs({q.items, answers, q.closed, q.seats}) do redis.call('HDEL', hash, id) end
    if take_off(q, id) then redis.call('HINCRBY', q.counts, 'expired', 1) end
  end
  return #ids
end
