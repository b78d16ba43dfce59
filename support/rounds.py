"""Rounds drawn and answered in memory, for the many runs that it takes to judge an interval."""

import msgspec
import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.rows import QueueRow, Vote
from streamsample.core.times import DAY, iso
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import Answer, Pick, Round
from streamsample.services.report.rounds import basis_of_rounds
from streamsample.stats.evidence import EvidenceBuilder, Timeline

TASK = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "20/day"}})


def draw(rng, scores, log_weights, days, size):
    """One round a day, over the events in their order. A pick's id is its event's place."""
    keys, confidence, rounds = np.log(rng.random(len(scores))) - log_weights, np.maximum(scores, 1 - scores), []
    for day, own in enumerate(np.array_split(np.arange(len(scores)), days)):
        lowest = own[np.argpartition(keys[own], size)[: size + 1]]
        *picked, next_in_line = lowest[np.argsort(keys[lowest])].tolist()
        start, sums = day * DAY, (np.exp(log_weights[own]).sum(), confidence[own].sum(), len(own))
        closed = Round(start, start + DAY, size, keys[next_in_line], len(own), *sums, start + DAY, start + DAY)
        rounds.append(
            [Pick(str(n), closed, at, keys[n], log_weights[n], item(n, scores, start)) for at, n in enumerate(picked)]
        )
    return rounds


def item(number, scores, start):
    event, time = msgspec.Raw(b'{"p":%r}' % float(scores[number])), iso(start)
    blank = {"probability": None, "uncertainty": None, "confidence": None, "model_version": "", "reason": "round"}
    return QueueRow(id=str(number), time=time, task="t", window=time, event=event, **blank)


def work(rounds, truth, a_day, natural=(), skips=lambda number: False):
    """`a_day(day)` items are answered in serving order, once that day's round has closed. Items last a week."""
    annotation_history, waiting = AnnotationHistory("t", TASK), []
    for day, picks in enumerate(rounds):
        annotation_history.add(picks)
        fresh = (pick for pick in waiting + picks if pick.round.start > (day - 7) * DAY and pick.id not in natural)
        waiting, time = sorted(fresh, key=lambda pick: (pick.place, pick.id)), iso((day + 1) * DAY + 1)
        for pick in waiting[: a_day(day)]:
            said = ("skip", None) if skips(int(pick.id)) else ("answer", bool(truth[int(pick.id)]))
            annotation_history.add([Answer(pick.id, pick.item, [Vote(*said, "a", "api", time)])])
        del waiting[: a_day(day)]
    return annotation_history


def figures(annotation_history, natural=()):
    basis = basis_of_rounds(EvidenceBuilder(TASK), annotation_history, dict(natural), Timeline({}, {}, (0, 0), 1))
    return basis.figures(basis.rows)


def judge(found, truth):
    """How often the intervals cover the truth, their width over what the real spread calls for, and that spread."""
    value, low, high = np.array([list(one.values()) for one in found if one["estimate"] is not None], float).T
    spread = np.sqrt(np.mean((value - truth) ** 2))
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / (2 * 1.96 * spread), spread
