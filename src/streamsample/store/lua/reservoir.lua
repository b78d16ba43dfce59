-- Steps for the reservoirs in store/reservoirs.py. A sample has these keys, in which `..` joins bytes:
--   rows        hash: cell .. id -> rank .. entry. These are called a field and a value below
--   order       sorted set: cell .. rank .. the entry's field in `rows`. This is called a member below
--   cells       sorted set: cell
--   thresholds  hash: cell -> the lowest key that its reservoir has turned away
-- A cell names one reservoir: it is a window and a stratum, of 8 bytes each. A rank has 24 bytes, of which the first 8
-- are the entry's key. All scores are 0, so Redis sorts by bytes, and `order` has each cell's entries, lowest first.

local WINDOW_BYTES = 8
local CELL_BYTES = 16
local KEY_BYTES = 8
local RANK_BYTES = 24
local OVERFLOW_STRATUM = string.rep('\255', CELL_BYTES - WINDOW_BYTES) -- shared by the strata past the cap
local OVERFLOW_MOVES_PER_STEP = 1000
local MAX_CACHE_VERSIONS = 2000

-- Takes the keys that every step of a sample starts with.
local function next_sample()
  local sample = {}
  sample.order = next_key()
  sample.rows = next_key()
  sample.cells = next_key()
  sample.thresholds = next_key()
  return sample
end

-- Returns whether the first `length` bytes of `a` sort before those of `b`. Lua's own < follows the server's locale.
local function precedes(a, b, length)
  for i = 1, length do
    local byte_of_a = a:byte(i)
    local byte_of_b = b:byte(i)
    if byte_of_a ~= byte_of_b then return byte_of_a < byte_of_b end
  end
  return false
end

local function field_of(member)
  return member:sub(CELL_BYTES + RANK_BYTES + 1)
end

local function member_of(field, value)
  return field:sub(1, CELL_BYTES) .. value:sub(1, RANK_BYTES) .. field
end

local function remove_entries(sample, members)
  local fields = {}
  for i, member in ipairs(members) do fields[i] = field_of(member) end
  call_in_pages('ZREM', sample.order, members)
  call_in_pages('HDEL', sample.rows, fields)
end

-- Adds entries. Of those with one id in one cell, the lowest rank stays, so an entry that is offered twice changes
-- nothing. Returns how many entries met a different record with their id.
local function insert_entries(sample, members, values)
  local fields = {}
  for i = 1, #members do fields[i] = field_of(members[i]) end
  local stored_values = call_in_pages('HMGET', sample.rows, fields)

  local inserted_values = {} -- by field
  local zadd_args = {}
  local hset_args = {}
  local arg_count = 0
  local replaced_members = {}
  local conflicts = 0
  for i = 1, #members do
    local field = fields[i]
    local value = values[i]
    local old_value = inserted_values[field] or stored_values[i]
    if old_value and value:sub(1, RANK_BYTES) ~= old_value:sub(1, RANK_BYTES) then conflicts = conflicts + 1 end
    if not old_value or precedes(value, old_value, RANK_BYTES) then
      if old_value then replaced_members[#replaced_members + 1] = member_of(field, old_value) end
      inserted_values[field] = value
      arg_count = arg_count + 2
      zadd_args[arg_count - 1] = '0'
      zadd_args[arg_count] = members[i]
      hset_args[arg_count - 1] = field
      hset_args[arg_count] = value
    end
  end
  call_in_pages('ZADD', sample.order, zadd_args)
  call_in_pages('HSET', sample.rows, hset_args)
  call_in_pages('ZREM', sample.order, replaced_members)
  return conflicts
end

-- Makes `key` the cell's threshold, if there is a key and it is lower.
local function lower_threshold(sample, cell, key)
  local threshold = redis.call('HGET', sample.thresholds, cell)
  if key and (not threshold or precedes(key, threshold, KEY_BYTES)) then
    redis.call('HSET', sample.thresholds, cell, key)
  end
end

-- Evicts the highest entries of each cell that has more than `capacity`. The lowest evicted key becomes the threshold.
local function trim_cells(sample, cells, capacity)
  local evicted_fields = {}
  for _, cell in ipairs(cells) do
    local cell_start = '[' .. cell
    local cell_end = '(' .. cell .. '\255'
    local excess = redis.call('ZLEXCOUNT', sample.order, cell_start, cell_end) - capacity
    if excess > 0 then
      local evicted = redis.call('ZREVRANGEBYLEX', sample.order, cell_end, cell_start, 'LIMIT', 0, excess)
      local evicted_before = #evicted_fields
      for i = 1, excess do evicted_fields[evicted_before + i] = field_of(evicted[i]) end
      local lowest_evicted = evicted[excess]
      redis.call('ZREMRANGEBYLEX', sample.order, '[' .. lowest_evicted, cell_end)
      lower_threshold(sample, cell, lowest_evicted:sub(CELL_BYTES + 1, CELL_BYTES + KEY_BYTES))
    end
  end
  call_in_pages('HDEL', sample.rows, evicted_fields)
end

-- Merges a window's strata past the first `max_strata` into its overflow cell. It moves at most `moves_left` entries,
-- and leaves the rest to a later step; readers apply the cap themselves.
-- Returns the last cell within the cap, or '' if the window has never been over it.
local function cap_strata(sample, window, capacity, max_strata, moves_left)
  local overflow_cell = window .. OVERFLOW_STRATUM
  local window_start = '[' .. window
  local window_end = '(' .. overflow_cell
  if redis.call('ZLEXCOUNT', sample.cells, window_start, window_end) <= max_strata then
    if not redis.call('ZSCORE', sample.cells, overflow_cell) then return '' end
    return redis.call('ZREVRANGEBYLEX', sample.cells, window_end, window_start, 'LIMIT', 0, 1)[1] or ''
  end

  -- The last cell within the cap, and then those past it.
  local cells = redis.call('ZRANGEBYLEX', sample.cells, window_start, window_end, 'LIMIT', max_strata - 1, moves_left)
  redis.call('ZADD', sample.cells, 0, overflow_cell)
  for i = 2, #cells do
    local cell = cells[i]
    local members = redis.call('ZRANGEBYLEX', sample.order, '[' .. cell, '(' .. cell .. '\255', 'LIMIT', 0, moves_left)
    for _, member in ipairs(members) do
      local field = field_of(member)
      local value = redis.call('HGET', sample.rows, field)
      local id = field:sub(CELL_BYTES + 1)
      insert_entries(sample, {member_of(overflow_cell .. id, value)}, {value})
    end
    remove_entries(sample, members)
    moves_left = moves_left - #members
    if moves_left <= 0 then break end
    lower_threshold(sample, overflow_cell, redis.call('HGET', sample.thresholds, cell))
    redis.call('HDEL', sample.thresholds, cell)
    redis.call('ZREM', sample.cells, cell)
  end
  trim_cells(sample, {overflow_cell}, capacity)
  return cells[1] or ''
end

-- Adds entries to their cells, and trims those to `capacity`.
-- Returns two things per cell: its threshold, and the last cell of its window within the cap. '' stands for none.
function steps.offer()
  local sample = next_sample()
  local counts = next_key()
  local capacity = next_number()
  local max_strata = next_number()
  local cell_count = next_number()
  local cells = next_args(cell_count)
  local entry_count = next_number()
  local members = next_args(entry_count)
  local values = next_args(entry_count)

  local conflicts = insert_entries(sample, members, values)
  if conflicts > 0 then redis.call('HINCRBY', counts, 'conflicts', conflicts) end
  local zadd_args = {}
  for i, cell in ipairs(cells) do
    zadd_args[2 * i - 1] = '0'
    zadd_args[2 * i] = cell
  end
  call_in_pages('ZADD', sample.cells, zadd_args)
  trim_cells(sample, cells, capacity)

  local last_cells = {} -- by window
  local results = {}
  for i, cell in ipairs(cells) do
    local window = cell:sub(1, WINDOW_BYTES)
    if not last_cells[window] then
      last_cells[window] = cap_strata(sample, window, capacity, max_strata, entry_count + OVERFLOW_MOVES_PER_STEP)
    end
    results[i] = {'', last_cells[window]}
  end
  -- The thresholds are read last, since capping the strata may change them.
  for i, threshold in ipairs(call_in_pages('HMGET', sample.thresholds, cells)) do results[i][1] = threshold or '' end
  return results
end

-- Records the last write that a worker's threshold cache was updated from. Its next commit is guarded by this.
-- When workers that have gone have filled the hash, it is cleared, and the live workers' caches start afresh.
function steps.set_cache_version()
  local versions = next_key() -- hash: a cache's name -> its version
  local cache_name = next_arg()
  local version = next_arg()

  if redis.call('HLEN', versions) >= MAX_CACHE_VERSIONS then redis.call('DEL', versions) end
  redis.call('HSET', versions, cache_name, version)
end

-- Removes entries from their own cells, and from their windows' overflow cells.
function steps.retract()
  local sample = next_sample()
  local entry_count = next_number()

  for _ = 1, entry_count do
    local stratum_cell = next_arg()
    local id = next_arg()
    local overflow_cell = stratum_cell:sub(1, WINDOW_BYTES) .. OVERFLOW_STRATUM
    for _, cell in ipairs({stratum_cell, overflow_cell}) do
      local value = redis.call('HGET', sample.rows, cell .. id)
      if value then remove_entries(sample, {member_of(cell .. id, value)}) end
    end
  end
end

-- Deletes up to `limit` entries of the windows before a given one. Once those windows are empty, deletes their cells.
function steps.drop_windows()
  local sample = next_sample()
  local first_kept_window = next_arg()
  local limit = next_number()

  local range_end = '(' .. first_kept_window
  local members = redis.call('ZRANGEBYLEX', sample.order, '-', range_end, 'LIMIT', 0, limit)
  remove_entries(sample, members)
  if #members == limit then return end
  for _, cell in ipairs(redis.call('ZRANGEBYLEX', sample.cells, '-', range_end, 'LIMIT', 0, limit)) do
    redis.call('HDEL', sample.thresholds, cell)
    redis.call('ZREM', sample.cells, cell)
  end
end

-- Reads one page of a cell's entries. Returns the cell's threshold or '', the cursor for the next page, and the values.
function steps.read_cell()
  local sample = next_sample()
  local cell = next_arg()
  local cursor = next_arg() -- the last member of the previous page or, for the first page, the cell
  local limit = next_number()

  local members = redis.call('ZRANGEBYLEX', sample.order, '(' .. cursor, '(' .. cell .. '\255', 'LIMIT', 0, limit)
  local fields = {}
  for i, member in ipairs(members) do fields[i] = field_of(member) end
  local threshold = redis.call('HGET', sample.thresholds, cell) or ''
  local next_cursor = members[#members] or ''
  return {threshold, next_cursor, call_in_pages('HMGET', sample.rows, fields)}
end
