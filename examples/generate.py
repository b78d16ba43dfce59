"""Writes the examples' traffic again. All of it is made up, from a fixed seed."""

import csv
import json
import math
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 2, tzinfo=UTC)


def stamp(seconds):
    return (START + timedelta(seconds=round(seconds))).strftime("%Y-%m-%dT%H:%M:%SZ")


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def recommender(rng):
    slates, actions = [], []
    for n in range(200):
        at, user = 30 * n, f"u{rng.randrange(60)}"
        items = [{"sku": f"s{sku}", "p_click": round(rng.betavariate(1, 5), 2)} for sku in rng.sample(range(40), 3)]
        slates.append({"request": f"r{n}", "ts": stamp(at), "user": user, "items": items})
        for item in (item for item in items if rng.random() < item["p_click"]):
            action, clicked = {"request": f"r{n}", "sku": item["sku"]}, at + rng.expovariate(1 / 60)
            actions.append({"type": "click", **action, "ts": stamp(clicked)})
            if rng.random() < 0.3:
                bought = stamp(clicked + rng.expovariate(1 / 400))
                actions.append({"type": "purchase", **action, "ts": bought, "price": rng.choice([9.5, 24.0, 60.0])})
    return {"slates.jsonl": slates, "actions.jsonl": sorted(actions, key=lambda action: action["ts"])}


def fraud(rng):
    payments, chargebacks = [], []
    for n in range(600):
        at, amount, abroad = 4 * 3600 * n, round(rng.lognormvariate(3.5, 1), 2), rng.random() < 0.2
        risk = 1.2 * math.log(amount) + 2 * abroad - 7.5
        payments.append(
            {
                "id": n,
                "ts": stamp(at),
                "country": rng.choices(["US", "DE", "NZ"], [16, 3, 1])[0],
                "user": {"email": f"user{rng.randrange(300)}@example.com"},
                "features": {"amount": amount, "abroad": abroad, "channel": rng.choice(["web", "app", "shop"])},
                "p_fraud": round(sigmoid(risk + rng.gauss(0, 0.7)), 3),
            }
        )
        if rng.random() < sigmoid(risk):
            chargebacks.append({"payment_id": str(n), "ts": stamp(at + rng.expovariate(1 / (12 * 86_400)))})
    return {"payments.jsonl": payments, "chargebacks.jsonl": sorted(chargebacks, key=lambda row: row["ts"])}


def trips(rng):
    starts, arrivals = [], []
    for n in range(400):
        at, km = 90 * n, round(rng.lognormvariate(1.5, 0.7), 1)
        city, estimate = rng.choice(["Lyon", "Porto"]), round(180 + 130 * km)
        starts.append({"trip": f"t{n}", "started": stamp(at), "city": city, "km": km, "eta_seconds": estimate})
        if rng.random() < 0.95:  # the rest are cancelled
            arrivals.append({"trip": f"t{n}", "arrived": stamp(at + estimate * rng.lognormvariate(0, 0.3))})
    return {"starts.csv": starts, "arrivals.csv": sorted(arrivals, key=lambda row: row["arrived"])}


def tickets(rng):
    complaints = {
        "billing": ["I was charged twice", "my invoice shows the wrong amount", "please refund my last payment"],
        "delivery": ["my parcel has not arrived", "the tracking page shows nothing", "the courier left it outside"],
        "account": ["I cannot log in", "the reset link has expired", "please change my email address"],
    }
    rows = []
    for n in range(300):
        teams = rng.sample(list(complaints), rng.choices([1, 2], [4, 1])[0])
        text = f"{rng.choice(['Hello', 'Hi', 'Urgent'])}, " + " and ".join(rng.choice(complaints[t]) for t in teams)
        sure = rng.uniform(0.8, 1) if len(teams) == 1 else rng.uniform(0.35, 0.7)
        row = {"ticket": 1000 + n, "opened": stamp(864 * n), "text": text, "plan": rng.choice(["free", "paid"])}
        rows.append(row | {"routed_to": rng.choice(teams), "confidence": round(sure, 2)})
    return {"tickets.jsonl": rows}


def write(folder):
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
