"""The whole loop on a real data set that river ships."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from statistics import fmean

import msgspec
from river import datasets

from streamsample.cli.render import tally
from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.values import Record
from streamsample.learning.learner import Learner
from streamsample.services import results
from streamsample.services.export.latest import Latest
from streamsample.services.queue.answer_files import record_answers
from streamsample.services.session import Session, open_session
from streamsample.services.status import status
from streamsample.worker.assembly import open_worker

CONFIG = """\
name = "demo"
seed = 7

[events]
path = "events.jsonl"     # for Kafka: topic = "...", with [kafka] bootstrap = "localhost:9092"
id = "id"
time = "ts"
features = "features"

[samples.monitor]         # a uniform sample of the traffic
size = 200

[samples.balanced]        # as many labelled rows of each class
of = "region"
size = 10
by = "label"

[tasks.region]
classes = ["brickface", "cement", "foliage", "grass", "path", "sky", "window"]

[tasks.region.feedback]   # labels that arrive by themselves
path = "feedback.jsonl"
id = "id"
time = "ts"
label = "label"
window = "1h"

[tasks.region.queue]      # labels that people are asked for
budget = "10/day"
round = "1d"
flag_below = 0.4
flag_cap = "2/day"
"""
TASK = "region"
_START = times.from_iso("2026-01-05T00:00:00Z")
_DAYS, _EVENTS_A_DAY = 12, 144
_FEEDBACK_SHARE, _MEAN_DELAY = 0.02, 25 * times.MINUTE
_RANDOM_DRAWS = 10


def run_demo(wanted: Path, clock: times.Clock, seed: int = 7) -> None:
    names = (wanted if n == 1 else wanted.with_name(f"{wanted.absolute().name}-{n}") for n in count(1))
    folder = next(name for name in names if not name.exists() or not any(name.iterdir()))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "streamsample.toml").write_text(CONFIG)

    rng = random.Random(seed)
    data = rng.sample(rows := list(datasets.ImageSegments()), len(rows))
    truth = {str(number): str(label) for number, (_, label) in enumerate(data)}
    step = times.DAY // _EVENTS_A_DAY
    events = [{"id": str(n), "ts": times.iso(_START + n * step), "features": x} for n, (x, _) in enumerate(data)]
    stream, held_out = events[: _DAYS * _EVENTS_A_DAY], events[_DAYS * _EVENTS_A_DAY :]
    feedback = [
        {"id": e["id"], "ts": times.iso(_START + n * step + int(rng.expovariate(1 / _MEAN_DELAY))), "label": label}
        for n, (e, label) in enumerate(zip(stream, truth.values(), strict=False))
        if rng.random() < _FEEDBACK_SHARE
    ]
    print(
        f"Replaying {len(stream):,} rows of UCI's Image Segmentation data, as river ships it, over {_DAYS} days.\n"
        "Real: the features and the labels. Simulated: the order, the times, and which labels arrive\n"
        "by themselves and when. The known labels stand in for people, and answer the queue each day.\n",
        flush=True,
    )
    with open_session(Config.load(folder / "streamsample.toml"), clock) as session:
        _replay(session, folder, stream, feedback, truth)
        _summarise(session)
        _compare(session, stream, held_out, truth, rng)
    print(
        f"\nGo on from here; the last day's items are still open:\n  cd {folder}\n  streamsample status\n"
        f"  streamsample queue {TASK}\n  streamsample sample monitor\n  streamsample export {TASK}"
    )


def _append(path: Path, records: Iterable[Record]) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(records))


def _replay(
    session: Session, folder: Path, stream: Sequence[Record], feedback: Sequence[Record], truth: dict[str, str]
) -> None:
    for day in range(_DAYS):
        if day:
            items = results.open_items(session, TASK)
            answers = ({"id": item.id, "label": truth[item.id], "annotator": "data set"} for item in items)
            _append(folder / "answers.jsonl", answers)
            record_answers(session, TASK, folder / "answers.jsonl")
        today = times.iso(_START + day * times.DAY)[:10]
        _append(folder / "events.jsonl", (event for event in stream if event["ts"].startswith(today)))
        _append(folder / "feedback.jsonl", (label for label in feedback if label["ts"].startswith(today)))
        with open_worker(session) as worker:
            worker.run()


def _summarise(session: Session) -> None:
    task = status(session.config, session.store)["tasks"][TASK]
    monitor, balanced = results.sample(session, "monitor"), results.sample(session, "balanced")
    classes = Counter(row.stratum for row in balanced)
    print(f"Sampled  monitor: {len(monitor)} events, each with probability {monitor[0].probability:.3f}")
    print(f"         balanced: {len(balanced)} labelled rows of {len(classes)} classes")
    print(f"Joined   {tally(task['join']['events'])}")
    print(f"Queue    {tally(task['queue']['items'])}, {task['queue']['open']} open")


def _compare(
    session: Session, stream: Sequence[Record], held_out: Sequence[Record], truth: dict[str, str], rng: random.Random
) -> None:
    classes = session.config.tasks[TASK].classes or []

    def error(ids: set[str]) -> float:
        learner, lessons = Learner(classes=classes, features="features"), [e for e in stream if e["id"] in ids]
        learner.learn(lessons, [truth[event["id"]] for event in lessons])
        guesses = learner.predict(held_out).argmax(axis=1)
        return fmean(classes[guess] != truth[event["id"]] for guess, event in zip(guesses, held_out, strict=True))

    natural, asked = ({row.id for row in Latest(session, TASK, [source])} for source in ("feedback", "answer"))
    others = [event["id"] for event in stream if event["id"] not in natural]
    drawn = [error(natural | set(rng.sample(others, len(asked)))) for _ in range(_RANDOM_DRAWS)]
    print(f"\nError on {len(held_out)} other rows, after learning the {len(natural)} joined labels and")
    print(f"  {len(asked)} from the queue   {error(natural | asked):6.1%}")
    spread = f"mean of {_RANDOM_DRAWS} draws, from {min(drawn):.1%} to {max(drawn):.1%}"
    print(f"  {len(asked)} picked at random {fmean(drawn):6.1%}  ({spread})")
