"""The parts from which steps that make rows or labels are built."""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, get_type_hints

import numpy as np
import pandas as pd
from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError

from streamsample.core.rows import PHASE, SOURCE, SPLIT, TRAIN, WEIGHT
from streamsample.core.values import Floats, Ints, numbers, shown
from streamsample.dataset.encoding import kind_of
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

Seed = NonNegativeInt
Options = ParamSpec("Options")


def checked(step: Callable[Options, Dataset]) -> Callable[Options, Dataset]:
    """Holds a step's options to their annotations."""

    @wraps(step)
    def call(*data: Options.args, **options: Options.kwargs) -> Dataset:
        kinds = get_type_hints(step, include_extras=True)
        for name, value in options.items():
            try:
                options[name] = TypeAdapter(
                    kinds.get(name, Any), config=ConfigDict(allow_inf_nan=False)
                ).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{name} = {shown(value)} {error.errors()[0]['msg'].removeprefix('Input ')}") from None
        return step(*data, **options)

    return call


def training_rows(data: Dataset) -> pd.DataFrame:
    """The labelled ones, under their numbers in the table."""
    if PHASE in data.frame:
        raise InputError("two_phase should be the last step")
    rows = data.frame[data.is_training & data.is_labelled]
    if rows.empty:
        raise InputError(f'no row has both a label and {SPLIT} = "{TRAIN}"')
    return rows


def weights_of(rows: pd.DataFrame) -> Floats:
    """1 where there is none."""
    weights = numbers(rows[WEIGHT].fillna(1).tolist()) if WEIGHT in rows else np.ones(len(rows))
    if not (weights > 0).all():
        raise InputError(f"{WEIGHT} = {shown(rows[WEIGHT][~(weights > 0)].tolist()[0])} is not a positive number")
    return weights


def with_rows(data: Dataset, made: pd.DataFrame, source: str) -> Dataset:
    """Appends training rows, marked with their source."""
    if made.empty:
        return data
    frame, made = data.frame, made.assign(**{SOURCE: source})
    if SPLIT in frame:
        made[SPLIT] = TRAIN
    if WEIGHT in frame or WEIGHT in made:
        frame, made = (part if WEIGHT in part else part.assign(**{WEIGHT: 1.0}) for part in (frame, made))
    unlike = {name: object for name in frame if name not in made or made[name].dtype != frame[name].dtype}
    return data.with_frame(frame.astype(unlike), made)  # or a held-out 3 might become 3.0


def amounts(data: Dataset, rows: pd.DataFrame) -> dict[str, Floats]:
    """A matrix for each feature that holds numbers or vectors, with NaN for any other cell."""
    found = {}
    for name in data.features:
        kind, cells = kind_of(rows[name], data.categorical), rows[name].tolist()
        if kind == "vector":
            width = max(map(len, rows[name].dropna()))
            whole = [cell if isinstance(cell, list) and len(cell) == width else [None] * width for cell in cells]
            found[name] = np.array(whole, np.float64)
        elif kind == "number":  # but for true and false, and ids that a float cannot hold
            exact = [
                cell if type(cell) is float or (type(cell) is int and abs(cell) < 2**53) else None for cell in cells
            ]
            found[name] = numbers(exact)[:, None]
    return {name: values for name, values in found.items() if np.isfinite(values).any()}


def _moved(data: Dataset, rows: pd.DataFrame, places: Ints, move: Callable[[Floats], Floats]) -> pd.DataFrame:
    """Copies of the rows at these places, with `move`'s amounts wherever it has any. Whole numbers stay whole."""
    made, found = rows.iloc[places].reset_index(drop=True), amounts(data, rows)
    if not found:
        raise InputError("no feature holds numbers or vectors; for text, see oversample, swap_words and perturb")
    for name, values in found.items():
        new, cells = move(values), made[name].tolist()
        is_whole = not np.nan_to_num(values % 1).any()
        for at in np.flatnonzero(np.isfinite(new).all(axis=1)):
            own = [round(one) if is_whole else one for one in new[at].tolist()]
            cells[at] = own if isinstance(cells[at], list) else own[0]
        made[name] = pd.Series(cells, dtype=rows[name].dtype)
    return made


def blended(data: Dataset, rows: pd.DataFrame, ones: Ints, others: Ints, shares: Floats) -> pd.DataFrame:
    """Rows that lie these shares of the way from `ones` to `others`. What cannot be blended is that of `ones`."""
    return _moved(data, rows, ones, lambda values: values[ones] + shares[:, None] * (values[others] - values[ones]))


def jittered(data: Dataset, rows: pd.DataFrame, places: Ints, size: float, random: np.random.Generator) -> pd.DataFrame:
    def move(values: Floats) -> Floats:
        shifted = random.normal(values[places], size * np.nanstd(values, axis=0))
        return shifted.clip(np.nanmin(values, axis=0), np.nanmax(values, axis=0))  # no negative ages

    return _moved(data, rows, places, move)


def text_columns(data: Dataset, rows: pd.DataFrame, column: str | None) -> list[str]:
    if column:
        return [str(data.column(column).name)]
    return [name for name in data.features if kind_of(rows[name], data.categorical) == "text"]


def reworded(cells: Iterable[Any], pattern: re.Pattern[str], change: Callable[[re.Match[str]], str]) -> list[Any]:
    return [pattern.sub(change, cell) if isinstance(cell, str) else cell for cell in cells]
