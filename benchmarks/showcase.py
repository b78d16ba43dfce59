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
DAYS = 28
EVENTS_A_DAY = 1500
DRIFT_START_DAY = 17
ERROR_RATES = {"annotator-1": 0.01, "annotator-2": 0.02, "annotator-3": 0.05}
GOODS = {"bikes": "Road bike, 56 cm frame", "phones": "Phone, 256 GB, unlocked", "furniture": "Oak dining table"}
CONDITIONS = ("Two years old and barely used.", "A few scratches, otherwise in good order.", "Still in its box.")
ORDINARY_ENDINGS = (
    "You are welcome to come and see it first.",
    "Collection only, evenings or weekends.",
    "I have the receipt.",
)
SCAM_ENDINGS = (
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
    """Yields (event, is_scam). From DRIFT_START_DAY on, a new channel brings scams that production misses."""
    for number in range(DAYS * EVENTS_A_DAY):
        days = number / EVENTS_A_DAY
        # This bends time so that the traffic has a weekly and a daily cycle.
        days += 0.25 * math.sin(days * math.tau / 7) + 0.07 * math.sin(days * math.tau)
        is_new_channel = rng.random() < min(0.4, (days - DRIFT_START_DAY) / 12)
        is_scam = rng.random() < (0.3 if is_new_channel else 0.14)
        category = rng.choice(list(GOODS))
        mean_scam_logit = -0.5 if is_new_channel else 1.6
        logit = rng.gauss(mean_scam_logit if is_scam else -2.8, 1.4)
        ending = rng.choice(SCAM_ENDINGS if rng.random() < (0.8 if is_scam else 0.05) else ORDINARY_ENDINGS)
        event = {
            "id": f"listing-{number:05}",
            "ts": T0 + round(days * DAY),
            "text": f"{GOODS[category]}\n\n{rng.choice(CONDITIONS)} Selling because I am moving house. {ending}",
            "category": category,
            "price": round(rng.lognormvariate(5 if is_scam else 5.4, 0.6)),
            "channel": "import" if is_new_channel else rng.choice(["app", "app", "web"]),
            "country": rng.choice(["DE", "DE", "FR", "NL", "PL"]),
            "seller": {"age_days": int(rng.expovariate(1 / (40 if is_scam else 400))), "sales": rng.randrange(30)},
            "p_scam": round(1 / (1 + math.exp(-logit)), 4),
        }
        yield event, is_scam


def run_pipeline(project):
    """Runs the pipeline on the listings and their scam reports, and answers nine tenths of its queue."""
    rng = random.Random(0)
    events_and_truth = list(listings(rng))
    scam_times = {event["id"]: event["ts"] for event, is_scam in events_and_truth if is_scam}
    reports = sorted(
        (time + round(rng.lognormvariate(math.log(9 * HOUR), 1)), listing) for listing, time in scam_times.items()
    )
    end = T0 + DAYS * DAY
    project.append("listings.jsonl", [event for event, _ in events_and_truth])
    project.append("reports.jsonl", [{"listing": listing, "ts": time} for time, listing in reports if time < end])
    items = project.configure(**SETTINGS).run().rows("queue", "scam")

    answers = []
    for item in items[: len(items) * 9 // 10]:
        for annotator in rng.sample(list(ERROR_RATES), 2):
            is_scam = item["id"] in scam_times
            is_mistaken = rng.random() < ERROR_RATES[annotator]
            label = "scam" if is_scam != is_mistaken else "genuine"
            answers.append({"id": item["id"], "annotator": annotator, "label": label})
    project.answer("scam", answers)
    return project


def take_screenshots(url):
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-lcd-text"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.goto(f"{url}/dashboard/?by=channel&every=1d")
        page.wait_for_selector(".plot")
        page.wait_for_selector("[aria-busy=true]", state="detached")
        last_section = page.get_by_role("region", name="Quality by field").bounding_box()
        page.set_viewport_size({"width": 1280, "height": round(last_section["y"] + last_section["height"] + 20)})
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
        project = run_pipeline(Project(Path(folder), redis_url))
        with project.serve() as url, suppress(KeyboardInterrupt):
            if args.serve:
                print(url, flush=True)
                signal.pause()
            else:
                take_screenshots(url)


if __name__ == "__main__":
    main()
