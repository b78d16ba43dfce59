"""Priority sampling (Duffield, Lund and Thorup 2007). This is pure logic: no Redis, no Kafka and no wall clock.

An event's key is `log u - log weight`, where `u` is a hash of its id, uniform between 0 and 1. A reservoir keeps the
`size` smallest keys, and the next key is its threshold `t`. An event is then in it with probability
`exp(min(0, log weight + t))`. Since `u` depends on the id alone, neither repeats nor order change the sample.

    design.py           gives each event its weight, key, window and stratum
    reservoir.py        how reservoirs are trimmed and merged, and their probabilities
    threshold_cache.py  filters out the events that can no longer enter a reservoir
    rows.py             turns reservoirs into the rows that users read
    sampler.py          all of the above in memory, as the public class `Sampler`

The daemon keeps its reservoirs in Redis: see `store/reservoirs.py`.
"""
