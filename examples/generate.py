"""Regenerates the examples' input files. All of it is made up, from a fixed seed."""

import csv
import json
import math
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 2, tzinfo=UTC)


def timestamp(seconds):
    """Returns the ISO time that is this many seconds after START."""
    return (START + timedelta(seconds=round(seconds))).strftime("%Y-%m-%dT%H:%M:%SZ")


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def recommender(rng):
    """Returns, by file name, slates of three items, and the clicks and purchases that follow them."""
    slates = []
    actions = []
    for number in range(200):
        time = 30 * number
        user = f"u{rng.randrange(60)}"
        items = [{"sku": f"s{sku}", "p_click": round(rng.betavariate(1, 5), 2)} for sku in rng.sample(range(40), 3)]
        slates.append({"request": f"r{number}", "ts": timestamp(time), "user": user, "items": items})
        for item in items:
            if rng.random() >= item["p_click"]:
                continue
            action = {"request": f"r{number}", "sku": item["sku"]}
            clicked = time + rng.expovariate(1 / 60)
            actions.append({"type": "click", **action, "ts": timestamp(clicked)})
            if rng.random() < 0.3:
                bought = timestamp(clicked + rng.expovariate(1 / 400))
                actions.append({"type": "purchase", **action, "ts": bought, "price": rng.choice([9.5, 24.0, 60.0])})
    return {"slates.jsonl": slates, "actions.jsonl": sorted(actions, key=lambda action: action["ts"])}


def fraud(rng):
    """Returns, by file name, card payments and the chargebacks that come days later."""
    payments = []
    chargebacks = []
    for number in range(600):
        time = 4 * 3600 * number
        amount = round(rng.lognormvariate(3.5, 1), 2)
        abroad = rng.random() < 0.2
        risk = 1.2 * math.log(amount) + 2 * abroad - 7.5
        payments.append(
            {
                "id": number,
                "ts": timestamp(time),
                "country": rng.choices(["US", "DE", "NZ"], [16, 3, 1])[0],
                "user": {"email": f"user{rng.randrange(300)}@example.com"},
                "features": {"amount": amount, "abroad": abroad, "channel": rng.choice(["web", "app", "shop"])},
                "p_fraud": round(sigmoid(risk + rng.gauss(0, 0.7)), 3),
            }
        )
        if rng.random() < sigmoid(risk):
            chargebacks.append({"payment_id": str(number), "ts": timestamp(time + rng.expovariate(1 / (12 * 86_400)))})
    return {"payments.jsonl": payments, "chargebacks.jsonl": sorted(chargebacks, key=lambda row: row["ts"])}


def trips(rng):
    """Returns, by file name, the starts of trips with their estimated durations, and the arrivals."""
    starts = []
    arrivals = []
    for number in range(400):
        time = 90 * number
        km = round(rng.lognormvariate(1.5, 0.7), 1)
        city = rng.choice(["Lyon", "Porto"])
        estimate = round(180 + 130 * km)
        starts.append(
            {"trip": f"t{number}", "started": timestamp(time), "city": city, "km": km, "eta_seconds": estimate}
        )
        if rng.random() < 0.95:  # The rest are cancelled.
            arrivals.append({"trip": f"t{number}", "arrived": timestamp(time + estimate * rng.lognormvariate(0, 0.3))})
    return {"starts.csv": starts, "arrivals.csv": sorted(arrivals, key=lambda row: row["arrived"])}


def tickets(rng):
    """Returns, by file name, support tickets. A fifth concern two teams, and the router is less sure of those."""
    complaints = {
        "billing": ["I was charged twice", "my invoice shows the wrong amount", "please refund my last payment"],
        "delivery": ["my parcel has not arrived", "the tracking page shows nothing", "the courier left it outside"],
        "account": ["I cannot log in", "the reset link has expired", "please change my email address"],
    }
    rows = []
    for number in range(300):
        teams = rng.sample(list(complaints), rng.choices([1, 2], [4, 1])[0])
        greeting = rng.choice(["Hello", "Hi", "Urgent"])
        text = f"{greeting}, " + " and ".join(rng.choice(complaints[team]) for team in teams)
        confidence = rng.uniform(0.8, 1) if len(teams) == 1 else rng.uniform(0.35, 0.7)
        row = {
            "ticket": 1000 + number,
            "opened": timestamp(864 * number),
            "text": text,
            "plan": rng.choice(["free", "paid"]),
        }
        rows.append(row | {"routed_to": rng.choice(teams), "confidence": round(confidence, 2)})
    return {"tickets.jsonl": rows}


def write(folder):
    """Writes each example's files into its own subfolder."""
    for job in (recommender, fraud, trips, tickets):
        (folder / job.__name__).mkdir(exist_ok=True)
        for name, rows in job(random.Random(1)).items():
            with (folder / job.__name__ / name).open("w", newline="") as file:
                if name.endswith(".csv"):
                    csv.writer(file, lineterminator="\n").writerows([rows[0].keys(), *(row.values() for row in rows)])
                else:
                    file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


if __name__ == "__main__":
    write(Path(__file__).parent)
