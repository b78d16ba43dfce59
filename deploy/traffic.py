"""Made-up ad impressions and their clicks, live, for streamsample.toml in this folder."""

import argparse
import heapq
import json
import math
import os
import random
import time
import uuid
from contextlib import suppress

import kafka

RATE = 100  # impressions a second


def create_topics(bootstrap):
    admin = kafka.KafkaAdminClient(bootstrap_servers=bootstrap)
    for topic in ("impressions", "clicks"):
        with suppress(kafka.errors.TopicAlreadyExistsError):
            admin.create_topics({topic: {"num_partitions": 4}}, wait_for_metadata=True)
    admin.close()


def serve(bootstrap):
    producer, clicks = kafka.KafkaProducer(bootstrap_servers=bootstrap, linger_ms=20), []
    while True:
        now, relevance, slot = time.time(), round(random.gauss(0, 1), 3), random.choice(["top", "side"])
        chance = 1 / (1 + math.exp(2 - 1.5 * relevance - (slot == "top")))
        features = {"relevance": relevance, "slot": slot}
        impression = {"id": uuid.uuid4().hex, "ts": now, "features": features, "p_click": round(chance, 3)}
        producer.send("impressions", json.dumps(impression).encode())
        if random.random() < chance:
            heapq.heappush(clicks, (now + random.expovariate(1 / 1.5), impression["id"]))
        while clicks and clicks[0][0] <= now:
            at, clicked = heapq.heappop(clicks)
            producer.send("clicks", json.dumps({"impression": clicked, "ts": at}).encode())
        time.sleep(1 / RATE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["create-topics", "serve"])
    action = {"create-topics": create_topics, "serve": serve}[parser.parse_args().action]
    action(os.environ.get("STREAMSAMPLE_KAFKA__BOOTSTRAP", "kafka:9092"))
