-- Steps for the time series in store/time_series.py.

-- Adds to the counts of events per minute. They are kept in a ring buffer, so a minute takes the slot of the one that
-- is a whole ring older.
function steps.count_minutes()
  local ring = next_key() -- hash: slot -> a packed minute and its count
  local ring_size = next_number()
  local packed_counts = next_arg() -- any number of such pairs, of 8 bytes each

  for offset = 1, #packed_counts, 8 do
    local minute, count = struct.unpack('<i4i4', packed_counts, offset)
    local slot = minute % ring_size
    local stored = redis.call('HGET', ring, slot)
    local stored_minute = minute
    local stored_count = 0
    if stored then stored_minute, stored_count = struct.unpack('<i4i4', stored) end
    if stored_minute == minute then count = count + stored_count end
    if stored_minute <= minute then redis.call('HSET', ring, slot, struct.pack('<i4i4', minute, count)) end
  end
end
