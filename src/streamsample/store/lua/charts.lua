-- (hash; its number of fields, packed pairs of a minute and its count)
-- The hash is a ring buffer of such pairs: a minute takes the field of the one that is a whole ring older.
function steps.count_minutes()
  local ring, size, pairs_packed = next_key(), next_number(), next_arg()
  for at = 1, #pairs_packed, 8 do
    local minute, count = struct.unpack('<i4i4', pairs_packed, at)
    local stored = redis.call('HGET', ring, minute % size)
    local stored_minute, stored_count = minute, 0
    if stored then stored_minute, stored_count = struct.unpack('<i4i4', stored) end
    if stored_minute == minute then count = count + stored_count end
    if stored_minute <= minute then redis.call('HSET', ring, minute % size, struct.pack('<i4i4', minute, count)) end
  end
end
