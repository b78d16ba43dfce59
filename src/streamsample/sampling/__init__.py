"""Priority sampling (Duffield, Lund and Thorup 2007). No Redis, no Kafka, no wall clock.

An event's key is `log u - log weight`, with `u` a hash of its id. A reservoir is the `size` smallest keys, and
the next key is its threshold `t`. An event is then in it with probability `exp(min(0, log weight + t))`.
"""
