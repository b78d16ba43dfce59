-- Joins. The keys:
--   state    hash: `blocks` (the last number given out), `forgotten`, and the lease of whoever is settling
--   blocks   hash: number -> a packed block
--   index    hash: key -> the numbers of the blocks that have it, end to end
--   wakes    list: a new block's number, then those of the earlier blocks that share a key with it
--   agenda   sorted set: number, by when the block is due

local INDEX_KEY, NUMBER = 6, 5

local function index_entries(index, packed)
  local keys = {}
  for at = 1, #packed / INDEX_KEY do keys[at] = packed:sub((at - 1) * INDEX_KEY + 1, at * INDEX_KEY) end
  return keys, redis.call('HMGET', index, unpack(keys))
end

-- (state, blocks, index, wakes, agenda; count, each (data, due, keys to list it under, keys to look for or ''
-- if they are the same, whether it wakes itself))
function steps.hold()
  local state, blocks, index, wakes, agenda = next_key(), next_key(), next_key(), next_key(), next_key()
  local count = next_number()
  local last = redis.call('HINCRBY', state, 'blocks', count)
  for serial = last - count + 1, last do
    local number = struct.pack('>I' .. NUMBER, serial)
    local data, due, listed, sought, wakes_itself = next_arg(), next_arg(), next_arg(), next_arg(), next_arg()
    local keys, entries = index_entries(index, listed)
    local found = sought == '' and entries or select(2, index_entries(index, sought))

    local wake, seen = {number}, {}
    for _, entry in ipairs(found) do
      if entry and not seen[entry] then wake[#wake + 1], seen[entry] = entry, true end
    end
    if #wake > 1 or wakes_itself == '1' then redis.call('RPUSH', wakes, table.concat(wake)) end

    local updates = {}
    for at, key in ipairs(keys) do
      updates[2 * at - 1], updates[2 * at] = key, entries[at] and entries[at] .. number or number
    end
    redis.call('HSET', index, unpack(updates))
    redis.call('HSET', blocks, number, data)
    redis.call('ZADD', agenda, due, number)
  end
end

local function without(entry, number)
  local at = entry:find(number, 1, true)
  while at and at % NUMBER ~= 1 do at = entry:find(number, at + 1, true) end
  return at and entry:sub(1, at - 1) .. entry:sub(at + NUMBER) or entry
end

-- (index; count, each (number, the keys that it leaves))
function steps.unlist()
  local index = next_key()
  for _ = 1, next_number() do
    local number = next_arg()
    local keys, entries = index_entries(index, next_arg())
    local emptied = {}
    for at, key in ipairs(keys) do
      if entries[at] == number then
        emptied[#emptied + 1] = key
      elseif entries[at] then
        redis.call('HSET', index, key, without(entries[at], number))
      end
    end
    if #emptied > 0 then redis.call('HDEL', index, unpack(emptied)) end
  end
end
