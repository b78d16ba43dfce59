"""A queue's rounds, drawn and answered in memory, for the many runs that it takes to judge an interval."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.rows import QueueRow, Vote
from streamsample.core.times import DAY, iso
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import AnnotatedItem, Pick, Round
from streamsample.services.report.rounds import sample_of_rounds
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.stats.traffic import TrafficCounts

TASK = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "20/day"}})
ITEM_LIFETIME = 7 * DAY
RUNS = 200
MIN_COVERED = 0.9  # in so many runs, a true 95% interval falls below this once in 800 times


def calibrated_traffic(count):
    """Returns the scores of a well calibrated binary classifier, and the true labels."""
    rng = np.random.default_rng(0)
    scores = rng.beta(0.6, 1.2, count)
    return scores, rng.random(count) < scores


def draw(rng, scores, log_weights, days, size):
    """Spreads the events over the days in their order, and returns the `size` picks of each day's round.

    `scores` are production's. A pick's id is its event's index.
    """
    keys = np.log(rng.random(len(scores))) - log_weights
    confidence = np.maximum(scores, 1 - scores)
    rounds = []
    for day, indexes in enumerate(np.array_split(np.arange(len(scores)), days)):
        lowest = indexes[np.argpartition(keys[indexes], size)[: size + 1]]
        *picked, first_not_picked = lowest[np.argsort(keys[lowest])].tolist()
        start = day * DAY
        closed = Round(
            start=start,
            end=start + DAY,
            size=size,
            threshold=keys[first_not_picked],
            events=len(indexes),
            weight_sum=np.exp(log_weights[indexes]).sum(),
            confidence_sum=confidence[indexes].sum(),
            confidence_count=len(indexes),
            closed_at=start + DAY,
            newest=start + DAY,
        )
        picks = [
            Pick(str(index), closed, rank, keys[index], log_weights[index], item(index, scores, start))
            for rank, index in enumerate(picked)
        ]
        rounds.append(picks)
    return rounds


def item(number, scores, start):
    """Returns the queue's row for an event, which has nothing but its score."""
    return QueueRow(
        id=str(number),
        time=iso(start),
        task="t",
        probability=None,
        uncertainty=None,
        confidence=None,
        model_version="",
        reason="round",
        window=iso(start),
        event=msgspec.Raw(b'{"p":%r}' % float(scores[number])),
    )


def work(rounds, truth, a_day, natural=(), skips=lambda number: False):
    """Plays an annotator, and returns the AnnotationHistory.

    Once a day's round has closed, they take `a_day(day)` items in serving order. They answer each by `truth`, unless
    `skips` is true of its index. Items whose ids are in `natural` have a natural label, and are not served.
    """
    history = AnnotationHistory("t", TASK)
    waiting = []
    for day, picks in enumerate(rounds):
        history.add(picks)
        expired_until = day * DAY - ITEM_LIFETIME
        waiting = [pick for pick in waiting + picks if pick.round.start > expired_until and pick.id not in natural]
        waiting.sort(key=lambda pick: (pick.place, pick.id))
        time = iso((day + 1) * DAY + 1)
        for pick in waiting[: a_day(day)]:
            if skips(int(pick.id)):
                vote = Vote("skip", None, "a", "api", time)
            else:
                vote = Vote("answer", bool(truth[int(pick.id)]), "a", "api", time)
            history.add([AnnotatedItem(pick.id, pick.item, [vote])])
        del waiting[: a_day(day)]
    return history


def figures(annotation_history, natural=()):
    """Returns the report's overall figures for the answers. `natural` has natural labels by id."""
    traffic = TrafficCounts(hours={}, minutes={}, span=(0, 0), total=1)
    sample = sample_of_rounds(EvidenceBuilder(TASK), annotation_history, dict(natural), traffic)
    return sample.figures(sample.rows)


class IntervalQuality(NamedTuple):
    covered: float  # the share of the intervals that hold the truth
    relative_width: float  # their mean width, over the width that `rmse` calls for
    rmse: float  # of the estimates


def judge(estimates, truth):
    """Returns how good the intervals of many runs are. Undefined estimates are left out."""
    defined = [figure for figure in estimates if figure["estimate"] is not None]
    values, lows, highs = np.array([list(figure.values()) for figure in defined], float).T
    rmse = np.sqrt(np.mean((values - truth) ** 2))
    covered = np.mean((lows <= truth) & (truth <= highs))
    return IntervalQuality(covered, np.mean(highs - lows) / (2 * 1.96 * rmse), rmse)
