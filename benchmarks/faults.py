"""Three workers on real Kafka and Redis, under every kind of fault, checked against an independent verifier.

    python -m benchmarks.faults [--events N] [--kills N] [--cluster]

Traffic is written slice by slice, and each fault strikes while a slice is being read. Two workers use kafka-python
and one confluent-kafka.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from support.faults import run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--cluster", action="store_true", help="three primaries with replicas, and a failover")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        summary = run(Path(scratch), args.events, args.kills, args.cluster, say=partial(print, flush=True))
    print(json.dumps(summary))
