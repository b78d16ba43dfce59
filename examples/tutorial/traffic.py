"""Writes made-up card payments and their chargebacks to two Kafka topics or, without a broker, to two files."""

import argparse
import json
import math
import random
from contextlib import closing, suppress
from pathlib import Path

import kafka
from kafka.errors import TopicAlreadyExistsError

START = 1_767_225_600  # 2026-01-01, in epoch seconds
DAY = 86_400
WEEK = 7 * DAY
WEEKS = 20
PAYMENTS_A_DAY = 100


def chance_of_fraud(features, sees_abroad=True):
    """Returns the probability of fraud. Production's model overlooks `abroad`, which leaves something to learn."""
    abroad = features["abroad"] if sees_abroad else 0.4
    return 1 / (1 + math.exp(11 - 1.8 * math.log(features["amount"]) - 3 * abroad))


def traffic():
    """Returns the payments, and a chargeback for each fraud, even one that comes after the last week."""
    rng = random.Random(1)
    payments = []
    chargebacks = []
    for number in range(WEEKS * 7 * PAYMENTS_A_DAY):
        time = START + number * DAY // PAYMENTS_A_DAY
        features = {"amount": round(rng.lognormvariate(3.5, 1), 2), "abroad": rng.random() < 0.2}
        country = rng.choices(["US", "DE", "NZ"], [16, 3, 1])[0]
        score = round(chance_of_fraud(features, sees_abroad=False), 3)
        payments.append({"id": f"p{number}", "ts": time, "country": country, "features": features, "p_fraud": score})
        if rng.random() < chance_of_fraud(features):
            chargebacks.append({"payment_id": f"p{number}", "ts": time + round(rng.expovariate(1 / (3 * DAY)))})
    return payments, sorted(chargebacks, key=lambda chargeback: chargeback["ts"])


def send(bootstrap, topic, lines):
    """Creates the topic if it is missing, and sends the lines to its two partitions in turn."""
    with closing(kafka.KafkaAdminClient(bootstrap_servers=bootstrap)) as admin, suppress(TopicAlreadyExistsError):
        admin.create_topics({topic: {"num_partitions": 2, "configs": {"retention.ms": "-1"}}}, wait_for_metadata=True)
    with closing(kafka.KafkaProducer(bootstrap_servers=bootstrap, linger_ms=20)) as producer:
        for number, line in enumerate(lines):
            producer.send(topic, line, partition=number % 2)
        producer.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weeks", nargs=2, type=int, required=True, metavar=("FIRST", "LAST"), help=f"1 to {WEEKS}")
    parser.add_argument("--bootstrap", metavar="HOST:PORT", help="the Kafka broker")
    args = parser.parse_args()
    first_week, last_week = args.weeks
    since = START + (first_week - 1) * WEEK
    until = START + last_week * WEEK
    for name, records in zip(("payments", "chargebacks"), traffic(), strict=True):
        lines = [json.dumps(record).encode() for record in records if since <= record["ts"] < until]
        if args.bootstrap:
            send(args.bootstrap, name, lines)
        else:
            with Path(f"{name}.jsonl").open("ab") as file:
                file.writelines(line + b"\n" for line in lines)
        print(f"{len(lines):,} {name}")
