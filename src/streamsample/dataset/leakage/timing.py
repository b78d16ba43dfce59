"""What was not yet known when a prediction was made."""

from itertools import combinations

import numpy as np
import pandas as pd

from streamsample.core.rows import FEEDBACK, SOURCE
from streamsample.core.times import DAY
from streamsample.core.values import Floats
from streamsample.dataset.encoding import Kind, as_text
from streamsample.dataset.leakage.splits import Split
from streamsample.dataset.leakage.verdict import Check, Leak, some
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

LABEL_TIME = "label_time"


def late_features(data: Dataset, kinds: dict[str, Kind], times: Floats | None) -> Check:
    name, leaks = "stamps", []
    if times is None:
        return Check(name, "skipped", "needs --time")
    for own, kind in kinds.items():
        if len(late := np.flatnonzero(data.is_labelled & (_stamps(data, own, kind, times) > times))):
            found = f'"{own}" is later than the prediction in {len(late):,} rows'
            leaks.append(Leak("stamped_after_prediction", own, found, some(late)))
    advice = "rebuild the features as they stood at each prediction; --ignore a date that is planned ahead"
    return Check.of(name, leaks, advice, "no feature is a time after the prediction")


def _stamps(data: Dataset, name: str, kind: Kind, times: Floats) -> Floats:
    """NaN unless the column holds times. Other spellings than ISO, such as epochs, must lie near the predictions."""
    none = np.full(len(data), np.nan)
    try:
        stamps = none if kind == "vector" else data.times(name)
    except InputError:
        return none
    return stamps if kind == "time" or pd.Series(stamps - times).abs().median() < 365 * DAY else none


def overlapping_windows(data: Dataset, split: Split, times: Floats | None, window: int | None) -> Check:
    name = "windows"
    if not split.is_users or times is None:
        return Check(name, "skipped", "needs --time" if split.is_users else "the table has no split of its own")
    decided = times + (window or 0)
    if LABEL_TIME in data.frame:  # people and functions judge the event alone, however late they do so
        is_natural = data.frame[SOURCE] == FEEDBACK if SOURCE in data.frame else True
        decided = np.fmax(decided, np.where(is_natural, data.times(LABEL_TIME), np.nan))
    leaks = []
    for (earlier, rows), (later, others) in combinations(split.parts.items(), 2):
        if len(late := rows[decided[rows] > pd.Series(times[others]).min()]):
            found = f"{len(late):,} labels in {earlier} are decided after {later} begins"
            leaks.append(Leak("overlapping_windows", None, found, some(np.sort(late))))
    advice = "split forward in time, with a gap of one label window"
    if window or LABEL_TIME in data.frame:
        return Check.of(name, leaks, advice, "each split's labels are decided before the next begins")
    if leaks:
        return Check(name, "cannot tell", "the splits do not go forward in time", f"give --window; {advice}")
    return Check(name, "skipped", "the splits go forward in time; judging their gap needs --window")


def early_entities(data: Dataset, times: Floats | None, entity: str | None, first_known: str | None) -> Check:
    name = "entities"
    entities = [own or None for own in as_text(data.column(entity))] if entity else None
    if times is None or not first_known:
        return Check(name, "skipped", "needs --time and --first-known")
    known = pd.Series(data.times(first_known))
    if entities:
        known = known.groupby(pd.Series(entities)).transform("min").fillna(known)
    early = np.flatnonzero(data.is_labelled & (times < known.to_numpy()))
    found = f'{len(early):,} rows are from before their entity\'s "{first_known}"'
    leaks = [Leak("entity_before_known", str(data.column(entity or first_known).name), found, some(early))]
    advice = "choose the rows from the entities that were known at the time, not from a later list"
    return Check.of(name, leaks if len(early) else [], advice, "every entity was known by the time of its rows")
