-- Queues. Each step starts with the keys (items, open, closed, expiry, counts):
--   items   hash: id -> its queue row
--   open    sorted set: id, in serving order
--   closed  set: the ids of items and candidates that have a label
--   expiry  sorted set: id, by the wall time at which all trace of it goes

local function next_queue()
  return {items = next_key(), open = next_key(), closed = next_key(), expiry = next_key(), counts = next_key()}
end

local function enqueue(q, outbox, id, row, place, expires)
  local is_new = redis.call('HSET', q.items, id, row) == 1
  redis.call('ZADD', q.expiry, expires, id)
  if is_new then redis.call('HINCRBY', q.counts, 'queued', 1) end
  if redis.call('SISMEMBER', q.closed, id) == 0 then
    redis.call('ZADD', q.open, 'LT', place, id)
    redis.call('XADD', outbox, '*', 'queue', row .. '\n')
  elseif is_new then
    redis.call('HINCRBY', q.counts, 'answered_by_feedback', 1)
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

-- (queue; outcome to count, expiry, count, each id)
function steps.close_items()
  local q, outcome, expires = next_queue(), next_arg(), next_arg()
  for _ = 1, next_number() do
    local id = next_arg()
    redis.call('SADD', q.closed, id)
    redis.call('ZADD', q.expiry, 'GT', expires, id)
    if redis.call('ZREM', q.open, id) == 1 then redis.call('HINCRBY', q.counts, outcome, 1) end
  end
end

-- (queue, answers; wall time, allowance). Returns how many ids went.
function steps.expire_items()
  local q, answers = next_queue(), next_key()
  local ids = redis.call('ZRANGEBYSCORE', q.expiry, '-inf', next_arg(), 'LIMIT', 0, next_arg())
  for _, id in ipairs(ids) do
    redis.call('ZREM', q.expiry, id)
    redis.call('HDEL', q.items, id)
    redis.call('HDEL', answers, id)
    redis.call('SREM', q.closed, id)
    if redis.call('ZREM', q.open, id) == 1 then redis.call('HINCRBY', q.counts, 'expired', 1) end
  end
  return #ids
end
