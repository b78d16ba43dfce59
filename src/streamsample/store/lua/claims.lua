-- Steps that assign a queue's items to annotators and apply their votes, for store/queues.py. An annotator is named by
-- `name_key`, which ignores letter case. Besides the keys in queue.lua, these steps use:
--   holdings  hash: annotator -> the ids that they have claimed, in order
--   leases    sorted set: annotator, by the time at which they lose those

local MAX_SCANNED_PER_CLAIM = 2000
local MAX_EXPIRED_LEASES_PER_CLAIM = 10

-- Takes the keys and arguments of a queue, and then those for its leases.
local function next_queue_with_leases()
  local queue = next_queue()
  queue.holdings = next_key()
  queue.leases = next_key()
  queue.lease_ms = next_number()
  return queue
end

-- Sets an annotator's status on an item; nil unassigns them. Returns all the item's assignments.
local function set_assignment(queue, id, annotator, status)
  local assignments = read_table(queue.assignments, id)
  assignments[annotator] = status
  write_table(queue.assignments, id, assignments)
  update_claimable(queue, id, assignments)
  return assignments
end

-- Returns the open ids that an annotator has claimed and has yet to vote on. Unassigns them from any that have closed.
local function held_by(queue, annotator)
  local ids = {}
  for _, id in ipairs(read_table(queue.holdings, annotator)) do
    local status = read_table(queue.assignments, id)[annotator]
    if status and status ~= DONE then
      if redis.call('ZSCORE', queue.open, id) then
        ids[#ids + 1] = id
      else
        set_assignment(queue, id, annotator, nil)
      end
    end
  end
  return ids
end

-- Stores the ids that an annotator holds, on a new lease.
local function renew_lease(queue, annotator, ids)
  write_table(queue.holdings, annotator, ids)
  if #ids == 0 then
    redis.call('ZREM', queue.leases, annotator)
  else
    redis.call('ZADD', queue.leases, now_ms() + queue.lease_ms, annotator)
  end
end

-- Unassigns an annotator from all that they hold.
local function release(queue, annotator)
  for _, id in ipairs(held_by(queue, annotator)) do
    redis.call('ZREM', queue.started, id) -- so that it gets a new turn, since this annotator is past the old one
    set_assignment(queue, id, annotator, nil)
  end
  renew_lease(queue, annotator, {})
end

-- Renews an annotator's lease, and assigns them items until they hold `wanted`. Items that others have begun go first.
-- Returns: 1 if the search was cut short, so that the caller should call again; the rows of the first `wanted` items;
-- how many items are open; and how many annotators have closed.
function steps.claim()
  local queue = next_queue_with_leases()
  local annotator = next_arg()
  local wanted = next_number()
  local is_alone = next_number() == 1

  -- This annotator's lease is renewed first, so that it is not among the expired ones.
  local ids = held_by(queue, annotator)
  renew_lease(queue, annotator, ids)
  local expired = redis.call('ZRANGEBYSCORE', queue.leases, '-inf', now_ms(), 'LIMIT', 0, MAX_EXPIRED_LEASES_PER_CLAIM)
  for _, other_annotator in ipairs(expired) do release(queue, other_annotator) end

  local status = is_alone and HELD_ALONE or HELD
  local turn = redis.call('HGET', queue.turns, annotator) or 0
  local scanned = 0
  while #ids < wanted and scanned < MAX_SCANNED_PER_CLAIM do
    scanned = scanned + 1
    local id
    if not is_alone then
      local started = redis.call('ZRANGEBYSCORE', queue.started, '(' .. turn, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
      id = started[1]
      turn = started[2] or turn
    end
    id = id or redis.call('ZRANGE', queue.fresh, 0, 0)[1]
    if not id then break end
    local assignments = read_table(queue.assignments, id)
    if not assignments[annotator] and count_assignments(queue, assignments) < queue.overlap then
      set_assignment(queue, id, annotator, status)
      ids[#ids + 1] = id
    end
  end
  if turn ~= 0 then redis.call('HSET', queue.turns, annotator, turn) end
  renew_lease(queue, annotator, ids)

  local rows = {}
  for i = 1, math.min(wanted, #ids) do rows[i] = redis.call('HGET', queue.items, ids[i]) end
  local is_cut_short = #ids < wanted and scanned == MAX_SCANNED_PER_CLAIM
  local open_count = redis.call('ZCARD', queue.open)
  local answered, skipped = unpack(redis.call('HMGET', queue.counts, 'answered', 'skipped'))
  return {is_cut_short and 1 or 0, rows, open_count, (answered or 0) + (skipped or 0)}
end

-- Gives back the items that an annotator holds.
function steps.release()
  local queue = next_queue_with_leases()
  local annotator = next_arg()

  release(queue, annotator)
end

-- Closes an item, opens it again, or changes how it was closed. An outcome of false means that it is open.
local function change_outcome(queue, id, old_outcome, new_outcome)
  if new_outcome then
    redis.call('HSET', queue.closed, id, new_outcome)
  else
    redis.call('HDEL', queue.closed, id)
  end
  if redis.call('HEXISTS', queue.items, id) == 0 then return end -- it has expired, or has yet to be served
  if old_outcome then redis.call('HINCRBY', queue.counts, old_outcome, -1) end
  if new_outcome then
    redis.call('HINCRBY', queue.counts, new_outcome, 1)
    remove_from_open(queue, id)
  else
    redis.call('ZADD', queue.open, 0, id)
  end
  update_claimable(queue, id, read_table(queue.assignments, id))
end

-- Marks an annotator as done with an item, which closes it once `overlap` annotators are.
-- An undo opens the item again, and hands it back to the annotator.
function steps.vote()
  local queue = next_queue_with_leases()
  local id = next_arg()
  local annotator = next_arg()
  local is_undo = next_number() == 1
  local outcome_if_closed = next_arg()
  local expires = next_arg()

  local held_ids
  if is_undo then held_ids = held_by(queue, annotator) end
  local assignments = set_assignment(queue, id, annotator, is_undo and HELD or DONE)
  local _, done = count_assignments(queue, assignments)
  local old_outcome = redis.call('HGET', queue.closed, id)
  local new_outcome = done >= queue.overlap and outcome_if_closed
  redis.call('ZADD', queue.expiry, 'GT', expires, id)
  if old_outcome ~= new_outcome and old_outcome ~= ANSWERED_BY_FEEDBACK then
    change_outcome(queue, id, old_outcome, new_outcome)
  end
  if is_undo then
    table.insert(held_ids, 1, id)
    renew_lease(queue, annotator, held_ids)
    update_claimable(queue, id, read_table(queue.assignments, id))
  end
end

-- Opens an item with no assignments, whatever became of it before.
function steps.reopen()
  local queue = next_queue()
  local outbox = next_key()
  local id = next_arg()
  local row = next_arg()
  local expires = next_arg()

  local old_outcome = redis.call('HGET', queue.closed, id)
  if old_outcome and redis.call('HEXISTS', queue.items, id) == 1 then
    redis.call('HINCRBY', queue.counts, old_outcome, -1)
  end
  redis.call('HDEL', queue.closed, id)
  redis.call('HDEL', queue.assignments, id)
  enqueue(queue, outbox, id, row, REOPENED_PRIORITY, expires)
end

-- Applies a changed `overlap` to items: closes those that now have enough votes, and updates which can be claimed.
function steps.apply_overlap()
  local queue = next_queue()
  local id_count = next_number()

  for _ = 1, id_count do
    local id = next_arg()
    local assignments = read_table(queue.assignments, id)
    local _, done = count_assignments(queue, assignments)
    if done >= queue.overlap and remove_from_open(queue, id) then
      redis.call('HSET', queue.closed, id, 'answered')
      redis.call('HINCRBY', queue.counts, 'answered', 1)
    end
    update_claimable(queue, id, assignments)
  end
end

-- Moves assignments that are done from an annotator's name as it was spelled to its `name_key`.
function steps.rename_annotators()
  local queue = next_queue()
  local rename_count = next_number()

  for _ = 1, rename_count do
    local id = next_arg()
    local old_name = next_arg()
    local new_name = next_arg()
    if read_table(queue.assignments, id)[old_name] == DONE then
      set_assignment(queue, id, new_name, DONE)
      set_assignment(queue, id, old_name, nil)
    end
  end
end
