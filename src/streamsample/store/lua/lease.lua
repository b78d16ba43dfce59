-- Steps by which workers share out work.

-- Takes a lease, unless another process has one that has not expired. Returns 1 if it was taken, and otherwise 0.
-- A lease only avoids wasted work. Safety comes from guarding the holder's commit with its token.
function steps.lease()
  local hash = next_key()
  local token = next_arg()
  local duration_ms = next_number()

  local now = now_ms()
  local held_until = tonumber(redis.call('HGET', hash, 'held_until') or 0)
  if now < held_until then return 0 end
  redis.call('HSET', hash, 'holder', token, 'held_until', now + duration_ms)
  return 1
end

-- Records a worker's heartbeat. Returns the workers that have sent one within the timeout.
function steps.heartbeat()
  local workers = next_key() -- sorted set: worker, by the time of its last heartbeat
  local worker = next_arg()
  local timeout_ms = next_number()

  local now = now_ms()
  redis.call('ZADD', workers, now, worker)
  redis.call('ZREMRANGEBYSCORE', workers, '-inf', now - timeout_ms)
  return redis.call('ZRANGE', workers, 0, -1)
end
