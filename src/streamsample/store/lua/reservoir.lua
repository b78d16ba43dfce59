-- Reservoirs. Each step starts with the keys (order, rows, cells, thresholds):
--   order       sorted set, by name: cell .. rank .. its field in rows
--   rows        hash: cell .. id -> rank .. entry
--   cells       sorted set, by name: cell
--   thresholds  hash: cell -> the lowest key that was turned away
-- A cell is a window and a stratum, 8 bytes each. A rank is 24 bytes, and starts with its 8-byte key.

local WINDOW, CELL, KEY, RANK = 8, 16, 8, 24
local SHARED = string.rep('\255', CELL - WINDOW)
local FOLDS_PER_STEP, MAX_GATES = 1000, 2000

local function next_reservoirs()
  return {order = next_key(), rows = next_key(), cells = next_key(), thresholds = next_key()}
end

-- Lua's own < follows the server's locale.
local function precedes(a, b, length)
  for at = 1, length do
    local x, y = a:byte(at), b:byte(at)
    if x ~= y then return x < y end
  end
  return false
end

local function row_field(member) return member:sub(CELL + RANK + 1) end
local function member_of(field, value) return field:sub(1, CELL) .. value:sub(1, RANK) .. field end

local function discard(r, members)
  local fields = {}
  for at, member in ipairs(members) do fields[at] = row_field(member) end
  paged('ZREM', r.order, members)
  paged('HDEL', r.rows, fields)
end

-- Returns how many of the ids another record had.
local function insert(r, members, values)
  local fields, latest, scored, rows, beaten, last, conflicts = {}, {}, {}, {}, {}, 0, 0
  for at = 1, #members do fields[at] = row_field(members[at]) end
  local stored = paged('HMGET', r.rows, fields)
  for at = 1, #members do
    local field, value = fields[at], values[at]
    local held = latest[field] or stored[at]
    if held and value:sub(1, RANK) ~= held:sub(1, RANK) then conflicts = conflicts + 1 end
    if not held or precedes(value, held, RANK) then
      if held then beaten[#beaten + 1] = member_of(field, held) end
      last = last + 2
      scored[last - 1], scored[last], rows[last - 1], rows[last], latest[field] = '0', members[at], field, value, value
    end
  end
  paged('ZADD', r.order, scored)
  paged('HSET', r.rows, rows)
  paged('ZREM', r.order, beaten)
  return conflicts
end

local function lower_threshold(r, cell, key)
  local old = redis.call('HGET', r.thresholds, cell)
  if key and (not old or precedes(key, old, KEY)) then redis.call('HSET', r.thresholds, cell, key) end
end

local function trim(r, cells, capacity)
  local fields = {}
  for _, cell in ipairs(cells) do
    local first, last = '[' .. cell, '(' .. cell .. '\255'
    local excess = redis.call('ZLEXCOUNT', r.order, first, last) - capacity
    if excess > 0 then
      local evicted, count = redis.call('ZREVRANGEBYLEX', r.order, last, first, 'LIMIT', 0, excess), #fields
      for at = 1, excess do fields[count + at] = row_field(evicted[at]) end
      redis.call('ZREMRANGEBYLEX', r.order, '[' .. evicted[excess], last)
      lower_threshold(r, cell, evicted[excess]:sub(CELL + 1, CELL + KEY))
    end
  end
  paged('HDEL', r.rows, fields)
end

-- Moves strata past the cap into the window's shared cell. What does not fit in `allowance` moves is left for
-- a later step; readers apply the cap themselves. Returns the last cell within the cap, if any is past it.
local function fold_strata(r, window, capacity, max_strata, allowance)
  local shared = window .. SHARED
  local first, last = '[' .. window, '(' .. shared
  if redis.call('ZLEXCOUNT', r.cells, first, last) <= max_strata then
    return redis.call('ZSCORE', r.cells, shared) and redis.call('ZREVRANGEBYLEX', r.cells, last, first, 'LIMIT', 0, 1)[1]
  end
  local cells = redis.call('ZRANGEBYLEX', r.cells, first, last, 'LIMIT', max_strata - 1, allowance)
  redis.call('ZADD', r.cells, 0, shared)
  for at = 2, #cells do
    local cell = cells[at]
    local members = redis.call('ZRANGEBYLEX', r.order, '[' .. cell, '(' .. cell .. '\255', 'LIMIT', 0, allowance)
    for _, member in ipairs(members) do
      local value = redis.call('HGET', r.rows, row_field(member))
      insert(r, {member_of(shared .. row_field(member):sub(CELL + 1), value)}, {value})
    end
    discard(r, members)
    allowance = allowance - #members
    if allowance <= 0 then break end
    lower_threshold(r, shared, redis.call('HGET', r.thresholds, cell))
    redis.call('HDEL', r.thresholds, cell)
    redis.call('ZREM', r.cells, cell)
  end
  trim(r, {shared}, capacity)
  return cells[1]
end

-- (reservoirs, counts; capacity, max strata, count, that many cells; count, that many members, as many values)
-- Returns, per cell, its threshold and the last cell of its window within the cap; '' where there is none.
function steps.offer()
  local r, counts = next_reservoirs(), next_key()
  local capacity, max_strata = next_number(), next_number()
  local cells, count = next_args(next_number()), next_number()
  local conflicts = insert(r, next_args(count), next_args(count))
  if conflicts > 0 then redis.call('HINCRBY', counts, 'conflicts', conflicts) end
  local scored = {}
  for at, cell in ipairs(cells) do scored[2 * at - 1], scored[2 * at] = '0', cell end
  paged('ZADD', r.cells, scored)
  trim(r, cells, capacity)

  local last_cells, results = {}, {}
  for at, cell in ipairs(cells) do
    local window = cell:sub(1, WINDOW)
    last_cells[window] = last_cells[window] or fold_strata(r, window, capacity, max_strata, count + FOLDS_PER_STEP) or ''
    results[at] = {'', last_cells[window]}
  end
  for at, threshold in ipairs(paged('HMGET', r.thresholds, cells)) do results[at][1] = threshold or '' end
  return results
end

-- (gates; a gate's name, its version): notes the last write that a worker's cache of thresholds has learned from.
-- The names of workers that have gone are cleared with all the others, whose caches then start afresh.
function steps.sign_gate()
  local gates = next_key()
  if redis.call('HLEN', gates) >= MAX_GATES then redis.call('DEL', gates) end
  redis.call('HSET', gates, next_arg(), next_arg())
end

-- (reservoirs; count, each (cell, id)): takes entries back, from the shared cell too.
function steps.retract()
  local r = next_reservoirs()
  for _ = 1, next_number() do
    local own, id = next_arg(), next_arg()
    for _, cell in ipairs({own, own:sub(1, WINDOW) .. SHARED}) do
      local held = redis.call('HGET', r.rows, cell .. id)
      if held then discard(r, {member_of(cell .. id, held)}) end
    end
  end
end

-- (reservoirs; window, allowance): drops the windows before this one, as far as the allowance goes.
function steps.drop_windows()
  local r, before, allowance = next_reservoirs(), '(' .. next_arg(), next_number()
  local members = redis.call('ZRANGEBYLEX', r.order, '-', before, 'LIMIT', 0, allowance)
  discard(r, members)
  if #members == allowance then return end
  for _, cell in ipairs(redis.call('ZRANGEBYLEX', r.cells, '-', before, 'LIMIT', 0, allowance)) do
    redis.call('HDEL', r.thresholds, cell)
    redis.call('ZREM', r.cells, cell)
  end
end

-- (reservoirs; cell, member to start after, count)
-- Returns the cell's threshold or '', the last member read, and the values.
function steps.read_cell()
  local r, cell, after, count = next_reservoirs(), next_arg(), next_arg(), next_number()
  local members = redis.call('ZRANGEBYLEX', r.order, '(' .. after, '(' .. cell .. '\255', 'LIMIT', 0, count)
  local fields = {}
  for at, member in ipairs(members) do fields[at] = row_field(member) end
  return {redis.call('HGET', r.thresholds, cell) or '', members[#members] or '', paged('HMGET', r.rows, fields)}
end
