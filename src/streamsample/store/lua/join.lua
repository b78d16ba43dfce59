-- Joins. The keys:
--   state     hash: `blocks` (how many have had a number), `arrived` (the bytes of the arrivals), `forgotten`,
--             `settled_by` and `is_tidy` (who did the last step, and whether it left nothing due), `expired` (the
--             retiring clock at the last such step), and the lease of whoever is settling
--   blocks    hash: number -> a packed block
--   arrivals  list: the number of a parcel's first block, then its listings; these have yet to be settled
--   agendas   sorted sets: number, by when the block is due
--   pages     sorted set: the index's pages, by number
--   expiries  sorted set: a full page's number, by when the last of its listings ends

local NUMBER = '>I6'

-- (state, blocks, arrivals, agenda; listings, count, each (block, due))
function steps.hold()
  local state, blocks, arrivals, agenda = next_key(), next_key(), next_key(), next_key()
  local listings, count = next_arg(), next_number()
  local first = redis.call('HINCRBY', state, 'blocks', count) - count
  local stored, dues = {}, {}
  for at = 1, count do
    local number = struct.pack(NUMBER, first + at - 1)
    stored[2 * at - 1], stored[2 * at] = number, next_arg()
    dues[2 * at - 1], dues[2 * at] = next_arg(), number
  end
  paged('HSET', blocks, stored)
  paged('ZADD', agenda, dues)
  local arrival = stored[1] .. listings
  redis.call('RPUSH', arrivals, arrival)
  redis.call('HINCRBY', state, 'arrived', #arrival)
end

-- (state, arrivals, three agendas; a token to leave as `reading`, bytes of arrivals, count of due blocks,
-- each agenda's clock)
-- Returns the oldest arrivals, whether more wait, and each agenda's due blocks.
function steps.unsettled()
  redis.call('HSET', next_key(), 'reading', next_arg())
  local arrivals, room, count = next_key(), next_number(), next_arg()
  local taken, waiting = {}, redis.call('LLEN', arrivals)
  while room > 0 and #taken < waiting do
    taken[#taken + 1] = redis.call('LINDEX', arrivals, #taken)
    room = room - #taken[#taken] - 100
  end
  local reply = {taken, waiting - #taken}
  for at = 3, 5 do reply[at] = redis.call('ZRANGEBYSCORE', next_key(), '-inf', next_arg(), 'LIMIT', 0, count) end
  return reply
end

-- (pages, expiries; the retiring clock)
function steps.expire_pages()
  local pages, expiries = next_key(), next_key()
  for _, page in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', next_arg(), 'LIMIT', 0, 1000)) do
    redis.call('ZREMRANGEBYSCORE', pages, page, page)
    redis.call('ZREM', expiries, page)
  end
end
