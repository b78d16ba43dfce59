"""Builds a project from generated traffic, and takes the screenshots in docs/images. It needs Chromium.

python -m benchmarks.showcase [--serve]

Every event, label and answer is simulated. With --serve, the pages stay up until Ctrl-C and no screenshot is taken.
"""

import argparse
import math
import random
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import sync_playwright

from support.project import DAY, HOUR, T0, Project
from support.servers import redis_server

IMAGES = Path(__file__).parents[1] / "docs" / "images"
DAYS, EVENTS_A_DAY, SHIFT_DAY = 28, 1500, 17
SLIPS = {"annotator-1": 0.01, "annotator-2": 0.02, "annotator-3": 0.05}
GOODS = {"bikes": "Road bike, 56 cm frame", "phones": "Phone, 256 GB, unlocked", "furniture": "Oak dining table"}
STATES = ("Two years old and barely used.", "A few scratches, otherwise in good order.", "Still in its box.")
PLAIN = ("You are welcome to come and see it first.", "Collection only, evenings or weekends.", "I have the receipt.")
PUSHY = (
    "I am abroad for work, so a courier will bring it once the deposit has arrived.",
    "Many people are asking, so pay by bank transfer today and I will hold it for you.",
)
SETTINGS = {
    "name": "marketplace",
    "events": {"path": "listings.jsonl", "id": "id", "time": "ts", "features": ["text", "seller", "price"]},
    "samples": {"weekly": {"size": 1000, "every": "7d"}},
    "tasks": {
        "scam": {
            "classes": ["genuine", "scam"],
            "positive": "scam",
            "score": "p_scam",
            "feedback": {"path": "reports.jsonl", "id": "listing", "time": "ts", "window": "2d", "default": "genuine"},
            "queue": {
                "budget": "120/day",
                "round": "1d",
                "goal": "measure",
                "overlap": 2,
                "show": ["text", "category", "price", "channel", "country", "seller"],
                "instructions": "Would a buyer lose their money? A low price alone is not a scam. Skip if unsure.",
            },
        }
    },
}


def listings(rng):
    """Pairs of an event and whether it is a scam. Late on, a new channel brings scams that production misses."""
    for number in range(DAYS * EVENTS_A_DAY):
        days = number / EVENTS_A_DAY
        days += 0.25 * math.sin(days * math.tau / 7) + 0.07 * math.sin(days * math.tau)
        is_new = rng.random() < min(0.4, (days - SHIFT_DAY) / 12)
        is_scam, category = rng.random() < (0.3 if is_new else 0.14), rng.choice(list(GOODS))
        logit = rng.gauss((-0.5 if is_new else 1.6) if is_scam else -2.8, 1.4)
        ending = rng.choice(PUSHY if rng.random() < (0.8 if is_scam else 0.05) else PLAIN)
        event = {
            "id": f"listing-{number:05}",
            "ts": T0 + round(days * DAY),
            "text": f"{GOODS[category]}\n\n{rng.choice(STATES)} Selling because I am moving house. {ending}",
            "category": category,
            "price": round(rng.lognormvariate(5 if is_scam else 5.4, 0.6)),
            "channel": "import" if is_new else rng.choice(["app", "app", "web"]),
            "country": rng.choice(["DE", "DE", "FR", "NL", "PL"]),
            "seller": {"age_days": int(rng.expovariate(1 / (40 if is_scam else 400))), "sales": rng.randrange(30)},
            "p_scam": round(1 / (1 + math.exp(-logit)), 4),
        }
        yield event, is_scam


def build(project):
    rng = random.Random(0)
    pairs = list(listings(rng))
    scams = {event["id"]: event["ts"] for event, is_scam in pairs if is_scam}
    reports = sorted((time + round(rng.lognormvariate(math.log(9 * HOUR), 1)), name) for name, time in scams.items())
    project.append("listings.jsonl", [event for event, _ in pairs])
    project.append("reports.jsonl", [{"listing": name, "ts": time} for time, name in reports if time < T0 + DAYS * DAY])
    items = project.configure(**SETTINGS).run().rows("queue", "scam")
    answers = [
        {"id": item["id"], "annotator": name, "label": "scam" if (item["id"] in scams) != slipped else "genuine"}
        for item in items[: len(items) * 9 // 10]
        for name in rng.sample(list(SLIPS), 2)
        for slipped in [rng.random() < SLIPS[name]]
    ]
    project.answer("scam", answers)
    return project


def photograph(url):
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-lcd-text"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.goto(f"{url}/dashboard/?by=channel&every=1d")
        page.wait_for_selector(".plot")
        page.wait_for_selector("[aria-busy=true]", state="detached")
        last = page.get_by_role("region", name="Quality by field").bounding_box()
        page.set_viewport_size({"width": 1280, "height": round(last["y"] + last["height"] + 20)})
        page.screenshot(path=IMAGES / "dashboard.png", animations="disabled")

        page.set_viewport_size({"width": 1100, "height": 520})
        page.goto(url)
        page.get_by_label("Your name").fill("annotator-1")
        page.keyboard.press("Enter")
        page.wait_for_selector("article[aria-busy=false] .prose")
        page.screenshot(path=IMAGES / "labelling.png", animations="disabled")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis_url:
        project = build(Project(Path(folder), redis_url))
        with project.serve() as url, suppress(KeyboardInterrupt):
            if args.serve:
                print(url, flush=True)
                signal.pause()
            else:
                photograph(url)


if __name__ == "__main__":
    main()
