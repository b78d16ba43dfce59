-- Who has which item of a queue. An annotator is named by `name_key`, which ignores letter case.
-- Each step starts with the queue, then (holdings, leases; a lease's milliseconds):
--   holdings  hash: annotator -> the ids that they were handed, in order
--   leases    sorted set: annotator, by the time at which they lose those

local SCAN_PER_CLAIM, LAPSES_PER_CLAIM = 2000, 10

local function next_claims()
  local q = next_queue()
  q.holdings, q.leases, q.lease = next_key(), next_key(), next_number()
  return q
end

local function set_seat(q, id, annotator, seat)
  local seats = read_table(q.seats, id)
  seats[annotator] = seat
  write_table(q.seats, id, seats)
  shelve(q, id, seats)
  return seats
end

-- The ids that the annotator was handed and has yet to answer.
local function held_by(q, annotator)
  local ids = {}
  for _, id in ipairs(read_table(q.holdings, annotator)) do
    if (read_table(q.seats, id)[annotator] or DONE) ~= DONE then
      if redis.call('ZSCORE', q.open, id) then ids[#ids + 1] = id else set_seat(q, id, annotator, nil) end
    end
  end
  return ids
end

local function hold(q, annotator, ids)
  write_table(q.holdings, annotator, ids)
  if #ids == 0 then return redis.call('ZREM', q.leases, annotator) end
  redis.call('ZADD', q.leases, now_ms() + q.lease, annotator)
end

local function release(q, annotator)
  for _, id in ipairs(held_by(q, annotator)) do
    redis.call('ZREM', q.started, id) -- for a new turn, since this annotator has passed the old one
    set_seat(q, id, annotator, nil)
  end
  hold(q, annotator, {})
end

-- (claims; annotator, count, 1 to take all of an item's seats)
-- Renews the annotator's lease and tops up what they hold. Items that others have begun come first.
-- Returns whether to call again, as the search was cut short; the rows of the first `count` items; and how many
-- items are open, and closed by people.
function steps.claim()
  local q, annotator, count, seat = next_claims(), next_arg(), next_number(), next_number() == 1 and WHOLE or HELD
  local ids = held_by(q, annotator)
  hold(q, annotator, ids)
  local lapsed = redis.call('ZRANGEBYSCORE', q.leases, '-inf', now_ms(), 'LIMIT', 0, LAPSES_PER_CLAIM)
  for _, other in ipairs(lapsed) do release(q, other) end

  local turn, scanned = redis.call('HGET', q.turns, annotator) or 0, 0
  while #ids < count and scanned < SCAN_PER_CLAIM do
    local id, next_turn
    if seat == HELD then
      id, next_turn = unpack(redis.call('ZRANGEBYSCORE', q.started, '(' .. turn, '+inf', 'WITHSCORES', 'LIMIT', 0, 1))
    end
    id, turn, scanned = id or redis.call('ZRANGE', q.fresh, 0, 0)[1], next_turn or turn, scanned + 1
    if not id then break end
    local seats = read_table(q.seats, id)
    if not seats[annotator] and count_seats(q, seats) < q.overlap then
      set_seat(q, id, annotator, seat)
      ids[#ids + 1] = id
    end
  end
  if turn ~= 0 then redis.call('HSET', q.turns, annotator, turn) end
  hold(q, annotator, ids)

  local rows = {}
  for at = 1, math.min(count, #ids) do rows[at] = redis.call('HGET', q.items, ids[at]) end
  local answered, skipped = unpack(redis.call('HMGET', q.counts, 'answered', 'skipped'))
  local is_cut_short = #ids < count and scanned == SCAN_PER_CLAIM
  return {is_cut_short and 1 or 0, rows, redis.call('ZCARD', q.open), (answered or 0) + (skipped or 0)}
end

-- (queue; count, each id): for when `overlap` has changed.
function steps.reseat()
  local q = next_queue()
  for _ = 1, next_number() do
    local id = next_arg()
    local seats = read_table(q.seats, id)
    if select(2, count_seats(q, seats)) >= q.overlap and take_off(q, id) then
      redis.call('HSET', q.closed, id, 'answered')
      redis.call('HINCRBY', q.counts, 'answered', 1)
    end
    shelve(q, id, seats)
  end
end

-- (queue; count, each (id, a name as it was spelled, its key)): moves seats that are done to their annotators' keys.
function steps.rename_seats()
  local q = next_queue()
  for _ = 1, next_number() do
    local id = next_arg()
    local spelled = next_arg()
    local key = next_arg()
    if read_table(q.seats, id)[spelled] == DONE then
      set_seat(q, id, key, DONE)
      set_seat(q, id, spelled, nil)
    end
  end
end

-- (claims; annotator): gives back what they hold.
function steps.release()
  release(next_claims(), next_arg())
end

-- (claims; id, annotator, 1 if the vote is an undo, the outcome should the item close, expiry)
-- An undo opens the item again, and hands it back to the annotator.
function steps.vote()
  local q = next_claims()
  local id, annotator, is_undo, outcome = next_arg(), next_arg(), next_number() == 1, next_arg()
  local held = is_undo and held_by(q, annotator)
  local _, done = count_seats(q, set_seat(q, id, annotator, is_undo and HELD or DONE))
  local was, is = redis.call('HGET', q.closed, id), done >= q.overlap and outcome
  redis.call('ZADD', q.expiry, 'GT', next_arg(), id)
  if was ~= is and was ~= BY_FEEDBACK then
    if is then redis.call('HSET', q.closed, id, is) else redis.call('HDEL', q.closed, id) end
    if redis.call('HEXISTS', q.items, id) == 1 then
      if was then redis.call('HINCRBY', q.counts, was, -1) end
      if is then redis.call('HINCRBY', q.counts, is, 1) end
      if is then take_off(q, id) else redis.call('ZADD', q.open, 0, id) end
      shelve(q, id, read_table(q.seats, id))
    end
  end
  if held then
    table.insert(held, 1, id)
    hold(q, annotator, held)
    shelve(q, id, read_table(q.seats, id))
  end
end

-- (queue, outbox; id, row, expiry): opens an item with all its seats free, whatever became of it before.
function steps.reopen()
  local q, outbox, id = next_queue(), next_key(), next_arg()
  local was = redis.call('HGET', q.closed, id)
  if was and redis.call('HEXISTS', q.items, id) == 1 then redis.call('HINCRBY', q.counts, was, -1) end
  redis.call('HDEL', q.closed, id)
  redis.call('HDEL', q.seats, id)
  enqueue(q, outbox, id, next_arg(), REOPENED, next_arg())
end
