-- (hash; token, milliseconds): sets `holder` to the token unless another has an unexpired lease. Returns 1 if so.
-- A lease only avoids wasted work. Safety comes from guarding the holder's commit with its token.
function steps.lease()
  local hash, token, length = next_key(), next_arg(), next_number()
  local now = now_ms()
  if now < tonumber(redis.call('HGET', hash, 'held_until') or 0) then return 0 end
  redis.call('HSET', hash, 'holder', token, 'held_until', now + length)
  return 1
end

-- (sorted set; a name, milliseconds): the names that have been given in that time.
function steps.roll_call()
  local roll, name, now = next_key(), next_arg(), now_ms()
  redis.call('ZADD', roll, now, name)
  redis.call('ZREMRANGEBYSCORE', roll, '-inf', now - next_number())
  return redis.call('ZRANGE', roll, 0, -1)
end
