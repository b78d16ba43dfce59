"""A join's index finds every record under a key, for as long as the record is held."""

import random
from collections import defaultdict
from itertools import count

import pytest

from streamsample.core.times import MINUTE
from streamsample.joining.index import Index
from support.joins import addresses_under, index_entries


@pytest.mark.parametrize("looks_for_its_own_key", [True, False])
def test_the_index_finds_what_a_dict_does(looks_for_its_own_key):
    rng = random.Random(1)
    new_addresses = count()
    index = Index()
    addresses_by_key = defaultdict(set)
    for batch_size in rng.choices([0, 1, 2, 50, 3000], k=60):
        addresses = [next(new_addresses) for _ in range(batch_size)]
        keys = [rng.choice([0, 2**32 - 1]) if rng.random() < 0.001 else rng.randrange(60_000) for _ in addresses]
        lookup_keys = keys if looks_for_its_own_key else [key ^ rng.randrange(2) for key in keys]
        for key, address in zip(keys, addresses, strict=True):
            addresses_by_key[key].add(address)
        expected = set()
        for key, address in zip(lookup_keys, addresses, strict=True):
            if addresses_by_key[key] - {address}:
                expected |= addresses_by_key[key] | {address}

        entries = index_entries(keys, addresses)
        lookups = entries if looks_for_its_own_key else index_entries(lookup_keys, addresses)
        assert index.candidates(entries, lookups).tolist() == sorted(expected)
        index.add(entries)


@pytest.mark.parametrize("first_minute", [-30_000_000, -50, 1_500_000_000], ids=["1912", "across 1970", "4821"])
def test_an_entry_lasts_to_its_last_microsecond_and_not_much_longer(first_minute):
    rng = random.Random(2)
    index = Index()
    needed_until = []  # by address. Each record's key is its address
    for watermark in range(first_minute * MINUTE, (first_minute + 100) * MINUTE, MINUTE // 2):
        addresses = range(len(needed_until), len(needed_until) + 20)
        needed_until += [watermark + rng.randrange(10) * MINUTE // 2 for _ in addresses]
        index.add(index_entries(addresses, addresses, needed_until[addresses.start :]))
        index.expire(watermark)
        still_needed = [address for address, time in enumerate(needed_until) if time >= watermark]
        assert addresses_under(index, still_needed) == set(still_needed)
        assert len(index) < 250
