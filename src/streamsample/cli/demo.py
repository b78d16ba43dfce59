"""`streamsample demo`: sampling, joining, labelling and reporting on a real data set that river ships."""

import random
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import msgspec
from river import datasets, linear_model, optim, preprocessing

from streamsample.cli.render import tally
from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.values import Label, Record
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
probabilities = "production"  # the field with the production model's output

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
_DAYS = 12
_EVENTS_A_DAY = 144
_EVENT_INTERVAL = times.DAY // _EVENTS_A_DAY
_FEEDBACK_SHARE = 0.025  # of the events, those that get a natural label
_MEAN_LABEL_DELAY = 25 * times.MINUTE
_PRODUCTION_TRAINING_ROWS = 150
_PRODUCTION_EPOCHS = 3
_RANDOM_DRAWS = 10


@dataclass(frozen=True, slots=True)
class _Data:
    """The data set as events, in three parts that share no row."""

    stream: list[Record]
    production_training: list[Record]
    test: list[Record]  # for comparing the queue's picks with random ones
    true_labels: dict[str, str]  # by event id


def run_demo(wanted: Path, clock: times.Clock, seed: int = 7) -> None:
    """Runs the demo, and leaves its pipeline in the folder `wanted` or, if that is in use, a numbered one beside it."""
    folder = _make_empty_folder(wanted)
    config_path = folder / "streamsample.toml"
    config_path.write_text(CONFIG)

    rng = random.Random(seed)
    data = _load_data(rng)
    feedback = _simulate_feedback(data, rng)
    print(
        f"Replaying {len(data.stream):,} rows of UCI's Image Segmentation data, as river ships it, over {_DAYS} days.\n"
        f"The production model is a softmax regression, trained on {len(data.production_training)} rows "
        "that the stream does not use.\n"
        "Real: the features, the labels and that model's predictions. Simulated: the order, the times, and which\n"
        "labels arrive by themselves and when. The known labels stand in for people, and answer the queue each day.\n",
        flush=True,
    )
    events = _with_production_predictions(data)
    with open_session(Config.load(config_path), clock) as session:
        _replay(session, folder, events, feedback, data.true_labels)
        _print_counts(session)
        _print_comparison(session, data, rng)
    print(
        "\nThe last day's items are still open. To see the dashboard, and to label them:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  streamsample serve    # then open http://127.0.0.1:8700/dashboard/"
    )


def _make_empty_folder(wanted: Path) -> Path:
    base = wanted if wanted.name else wanted.absolute()  # "." has no name to add a number to
    folder = wanted
    number = 1
    while folder.exists() and any(folder.iterdir()):
        number += 1
        folder = base.with_name(f"{base.name}-{number}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _event_time(number: int) -> int:
    return _START + number * _EVENT_INTERVAL


def _load_data(rng: random.Random) -> _Data:
    """Shuffles the data set, and gives each row an id and a time."""
    rows = list(datasets.ImageSegments())
    events: list[Record] = []
    true_labels = {}
    for number, (features, label) in enumerate(rng.sample(rows, len(rows))):
        events.append({"id": str(number), "ts": times.iso(_event_time(number)), "features": features})
        true_labels[str(number)] = str(label)
    stream_end = _DAYS * _EVENTS_A_DAY
    training_end = stream_end + _PRODUCTION_TRAINING_ROWS
    return _Data(events[:stream_end], events[stream_end:training_end], events[training_end:], true_labels)


def _simulate_feedback(data: _Data, rng: random.Random) -> list[Record]:
    """Returns natural labels for a few of the stream's events, each with a random delay."""
    feedback: list[Record] = []
    for number, event in enumerate(data.stream):
        if rng.random() < _FEEDBACK_SHARE:
            label_time = _event_time(number) + int(rng.expovariate(1 / _MEAN_LABEL_DELAY))
            feedback.append({"id": event["id"], "ts": times.iso(label_time), "label": data.true_labels[event["id"]]})
    return feedback


def _with_production_predictions(data: _Data) -> list[Record]:
    """Trains the production model, and returns the stream's events with its probabilities added."""
    model = preprocessing.StandardScaler() | linear_model.SoftmaxRegression(optim.SGD(0.1))
    for _ in range(_PRODUCTION_EPOCHS):
        for event in data.production_training:
            model.learn_one(event["features"], data.true_labels[event["id"]])
    events = []
    for event in data.stream:
        probabilities = model.predict_proba_one(event["features"])
        rounded = {label: round(probability, 4) for label, probability in probabilities.items()}
        events.append(event | {"production": rounded})
    return events


def _replay(
    session: Session, folder: Path, events: Sequence[Record], feedback: Sequence[Record], true_labels: dict[str, str]
) -> None:
    """Runs a worker on each day's records, after answering the items that the day before left in the queue."""
    for day in range(_DAYS):
        if day > 0:
            _answer_open_items(session, folder / "answers.jsonl", true_labels)
        date = times.iso(_START + day * times.DAY)[:10]
        _append(folder / "events.jsonl", (event for event in events if event["ts"].startswith(date)))
        _append(folder / "feedback.jsonl", (label for label in feedback if label["ts"].startswith(date)))
        # After the last day no label will come, so the remaining windows may close, as with `run --complete-until`.
        complete_until = _START + (_DAYS + 1) * times.DAY if day == _DAYS - 1 else None
        with open_worker(session, complete_until) as worker:
            worker.run()


def _answer_open_items(session: Session, path: Path, true_labels: dict[str, str]) -> None:
    items = results.open_items(session, TASK)
    _append(path, ({"id": item.id, "label": true_labels[item.id], "annotator": "data set"} for item in items))
    record_answers(session, TASK, path)


def _append(path: Path, records: Iterable[Record]) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(records))


def _print_counts(session: Session) -> None:
    task = status(session.config, session.store)["tasks"][TASK]
    monitor = results.sample(session, "monitor")
    balanced = results.sample(session, "balanced")
    classes = {row.stratum for row in balanced}
    print(f"Sampled  monitor: {len(monitor)} events, each with probability {monitor[0].probability:.3f}")
    print(f"         balanced: {len(balanced)} labelled rows of {len(classes)} classes")
    print(f"Joined   {tally(task['join']['events'])}")
    print(f"Queue    {tally(task['queue']['items'])}, {task['queue']['open']} open")


def _print_comparison(session: Session, data: _Data, rng: random.Random) -> None:
    """Compares a model that learns the queue's answers with models that learn as many random labels."""
    classes = session.config.tasks[TASK].classes or []
    joined_ids = {row.id for row in Latest(session, TASK, ["feedback"])}
    answered_ids = {row.id for row in Latest(session, TASK, ["answer"])}
    queue_error = _test_error(data, classes, joined_ids | answered_ids)

    unlabelled_ids = [event["id"] for event in data.stream if event["id"] not in joined_ids]
    random_errors = []
    for _ in range(_RANDOM_DRAWS):
        random_ids = set(rng.sample(unlabelled_ids, len(answered_ids)))
        random_errors.append(_test_error(data, classes, joined_ids | random_ids))

    spread = f"mean of {_RANDOM_DRAWS} draws, from {min(random_errors):.1%} to {max(random_errors):.1%}"
    print(f"\nA new model's error on {len(data.test)} other rows, after learning {len(joined_ids)} joined labels and")
    print(f"  {len(answered_ids)} from the queue   {queue_error:6.1%}")
    print(f"  {len(answered_ids)} picked at random {fmean(random_errors):6.1%}  ({spread})")


def _test_error(data: _Data, classes: Sequence[Label], training_ids: set[str]) -> float:
    """Returns the test rows' error rate for a model that has learned the stream's events with these ids."""
    training = [event for event in data.stream if event["id"] in training_ids]
    learner = Learner(classes=classes, features="features")
    learner.learn(training, [data.true_labels[event["id"]] for event in training])
    guesses = learner.predict(data.test).argmax(axis=1)
    pairs = zip(guesses, data.test, strict=True)
    return fmean(classes[guess] != data.true_labels[event["id"]] for guess, event in pairs)
