"""Everything that is kept in Redis. docs/reference/architecture.md lists the keys.

What makes a replay harmless
----------------------------
Records are read again after a crash, a rebalance or a failover. Each still takes effect once, because the offsets are
kept in Redis, and change in the same atomic script as the state:

1. A worker gathers all that a batch does to a shard in one `Commit` (`shards.py`): counts, sample entries, held
   events, and output rows. `worker/batch_commit.py` has the steps.
2. `Checkpoint.move` (`checkpoints.py`) adds the new position to that commit, and a guard: the stored position must
   still be the one that the worker started from.
3. `lua/commit.lua` checks every guard, and only then applies the changes. If the batch has been committed before, by
   this worker or another, the position has moved. Nothing changes, and the worker gets `StaleCommitError` and goes on
   from the stored position.
4. If Redis loses its latest writes, the positions go back together with the state, so the lost records are read
   again. A failed guard also empties the worker's caches of that state (`Store.invalidate_caches`).

Work that does not come from a source is guarded in the same way: a match step by its lease (`Shard.lease`), and the
queue by its offset in the journal (`queues.Progress`). Only the output can repeat: rows wait in `outbox.py` until
they have been written, so a crash just after the write has them written twice.

Where things are
----------------
    shards.py, checkpoints.py, outbox.py          the commit, as above; `lua/` has the steps that a commit can take
    joins.py, join_index.py, shard_assignment.py  the events and labels that a join holds, and who matches them
    reservoirs.py                                 samples
    queues.py, import_markers.py                  labelling queues, and their imports into Label Studio
    unpublished_answers.py                        recorded answers, on their way to samples and the training log
    training_examples.py                          new labels, on their way to every worker's model
    stages.py, record_counts.py                   the names that stages keep their state under, and their counts
    fingerprints.py, resets.py, group_choice.py   the settings that made the state, its resets, and its consumer group
    time_series.py, topics.py, workers.py         what `status` and the dashboard show, and the ids of topics
    connection.py, server.py                      connecting to Redis, and checking its settings
    private.py, binary.py                         the private server, for a config without `redis.url`
"""
