"""Finds features, labels and entities that were not yet known when a prediction was made.

Throughout, `times` holds the time of each row's prediction, or is None if the table has no such column.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from streamsample.core.rows import FEEDBACK, SOURCE
from streamsample.core.times import DAY
from streamsample.core.values import Floats
from streamsample.dataset.encoding import Kind, as_text
from streamsample.dataset.leakage.splits import Split
from streamsample.dataset.leakage.verdict import Check, Leak, first_rows
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_LABEL_TIME = "label_time"


def check_timestamps(data: Dataset, kinds: dict[str, Kind], times: Floats | None) -> Check:
    """Checks that no feature is a time later than its row's prediction."""
    name = "stamps"
    if times is None:
        return Check(name, "skipped", "needs --time")
    leaks = []
    for column, kind in kinds.items():
        timestamps = _as_timestamps(data, column, kind, times)
        if timestamps is None:
            continue
        late_rows = np.flatnonzero(data.is_labelled & (timestamps > times))
        if len(late_rows):
            finding = f'"{column}" is later than the prediction in {len(late_rows):,} rows'
            leaks.append(Leak("stamped_after_prediction", column, finding, first_rows(late_rows)))
    advice = "rebuild the features as they stood at each prediction; --ignore a date that is planned ahead"
    return Check.of(name, leaks, advice, "no feature is a time after the prediction")


def _as_timestamps(data: Dataset, column: str, kind: Kind, times: Floats) -> Floats | None:
    """Returns a column's values as times, or None if it does not hold times.

    Values in another format than ISO, such as epoch seconds, count only if they lie near the predictions.
    """
    if kind == "vector":
        return None
    try:
        timestamps = data.times(column)
    except InputError:
        return None
    if kind == "time" or pd.Series(timestamps - times).abs().median() < 365 * DAY:
        return timestamps
    return None


def check_label_windows(data: Dataset, split: Split, times: Floats | None, window: int | None) -> Check:
    """Checks that each split's labels were decided before any later split begins."""
    name = "windows"
    if not split.is_from_table:
        return Check(name, "skipped", "the table has no split of its own")
    if times is None:
        return Check(name, "skipped", "needs --time")

    decided_at = times + (window or 0)
    if _LABEL_TIME in data.frame:
        # Only feedback counts. Annotators and functions judge the event alone, however late they do so.
        is_feedback = data.frame[SOURCE] == FEEDBACK if SOURCE in data.frame else True
        decided_at = np.fmax(decided_at, np.where(is_feedback, data.times(_LABEL_TIME), np.nan))
    leaks = []
    for (earlier, earlier_rows), (later, later_rows) in combinations(split.parts.items(), 2):
        later_start = pd.Series(times[later_rows]).min()
        overlapping = earlier_rows[decided_at[earlier_rows] > later_start]
        if len(overlapping):
            finding = f"{len(overlapping):,} labels in {earlier} are decided after {later} begins"
            leaks.append(Leak("overlapping_windows", None, finding, first_rows(np.sort(overlapping))))

    advice = "split forward in time, with a gap of one label window"
    if window or _LABEL_TIME in data.frame:
        return Check.of(name, leaks, advice, "each split's labels are decided before the next begins")
    if leaks:
        return Check(name, "cannot tell", "the splits do not go forward in time", f"give --window; {advice}")
    return Check(name, "skipped", "the splits go forward in time; judging their gap needs --window")


def check_entities(data: Dataset, times: Floats | None, entity: str | None, first_known: str | None) -> Check:
    """Checks that no row is from before its entity became known."""
    name = "entities"
    # This comes first so that a wrong column name is refused even if the check is skipped.
    entities = [text or None for text in as_text(data.column(entity))] if entity else None
    if times is None or not first_known:
        return Check(name, "skipped", "needs --time and --first-known")

    known_since = pd.Series(data.times(first_known))
    if entities:
        known_since = known_since.groupby(pd.Series(entities)).transform("min").fillna(known_since)
    early_rows = np.flatnonzero(data.is_labelled & (times < known_since.to_numpy()))
    leaks = []
    if len(early_rows):
        column = str(data.column(entity or first_known).name)
        finding = f'{len(early_rows):,} rows are from before their entity\'s "{first_known}"'
        leaks.append(Leak("entity_before_known", column, finding, first_rows(early_rows)))
    advice = "choose the rows from the entities that were known at the time, not from a later list"
    return Check.of(name, leaks, advice, "every entity was known by the time of its rows")
