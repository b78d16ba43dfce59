"""Steps that add altered copies of training rows, and the parts from which such steps are made."""

import re
import tomllib
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, get_type_hints

import numpy as np
import pandas as pd
from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from streamsample.config.base import Share, choices
from streamsample.dataset.encoding import as_text, kind_of
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError, RecordError
from streamsample.records.labels import LabelReader
from streamsample.records.rows import SOURCE, SPLIT, TRAIN, WEIGHT
from streamsample.records.values import Floats, Ints, Label, numbers, shown

PHASE = "training_phase"
Seed = NonNegativeInt
Options = ParamSpec("Options")
_SLOT = re.compile(r"\{(\w+)\}")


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


def _text_column(data: Dataset, column: str | None) -> str:
    names = text_columns(data, training_rows(data), column)
    if len(names) != 1:
        raise InputError(f'say which column holds the text, with column="NAME"; {choices("", names or data.features)}')
    return names[0]


def reworded(cells: Iterable[Any], pattern: re.Pattern[str], change: Callable[[re.Match[str]], str]) -> list[Any]:
    return [pattern.sub(change, cell) if isinstance(cell, str) else cell for cell in cells]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None


@checked
def noise(data: Dataset, *, size: PositiveFloat = 0.1, copies: PositiveInt = 1, seed: Seed = 0) -> Dataset:
    """Copies with Gaussian noise of `size` standard deviations on their numbers and vectors."""
    rows = training_rows(data)
    places = np.tile(np.arange(len(rows)), copies)
    return with_rows(data, jittered(data, rows, places, size, np.random.default_rng(seed)), "noise")


@checked
def mixup(data: Dataset, *, alpha: PositiveFloat = 0.4, copies: PositiveInt = 1, seed: Seed = 0) -> Dataset:
    """Blends of random pairs. A blend of two classes is two weighted rows, which has a soft label's cross-entropy."""
    rows, random = training_rows(data), np.random.default_rng(seed)
    ones = np.tile(np.arange(len(rows)), copies)
    others, drawn = random.permutation(ones), random.beta(alpha, alpha, len(ones))
    shares = np.minimum(drawn, 1 - drawn)  # so that the nearer row gives the categories and text
    made, weights, targets = blended(data, rows, ones, others, shares), weights_of(rows), data.targets[rows.index]
    own, other = (1 - shares) * weights[ones], shares * weights[others]
    if not data.classes:
        made[data.label] = targets[ones] + shares * (targets[others] - targets[ones])
        return with_rows(data, made.assign(**{WEIGHT: own + other}), "mixup")
    is_split = (targets[ones] != targets[others]) & (other > 0)
    first = made.assign(**{WEIGHT: np.where(is_split, own, own + other)})
    second = made.assign(**{WEIGHT: other, data.label: rows[data.label].iloc[others].reset_index(drop=True)})
    return with_rows(data, pd.concat([first, second[is_split]]).sort_index(kind="stable"), "mixup")


@checked
def swap_words(
    data: Dataset,
    *,
    synonyms: Path = Path("synonyms.txt"),
    column: str | None = None,
    share: Share = 0.5,
    copies: PositiveInt = 1,
    seed: Seed = 0,
) -> Dataset:
    """Copies in which `share` of the words that have synonyms are swapped. The file has a group on each line."""
    table: dict[str, list[str]] = {}
    for line in _read(synonyms).splitlines():
        group = [word.strip() for word in line.split(",") if word.strip()]
        for word in group:
            if others := [other for other in group if other.lower() != word.lower()]:
                table.setdefault(word.lower(), []).extend(others)
    if not table:
        raise InputError(f'{synonyms} has no line of synonyms, such as "big, large, huge"')
    pattern = re.compile(rf"(?i)(?<![\w'])({'|'.join(map(re.escape, sorted(table, key=len, reverse=True)))})(?![\w'])")
    name, random = _text_column(data, column), np.random.default_rng(seed)

    def swap(found: re.Match[str]) -> str:
        word = found[0]
        new = str(random.choice(table.get(word.lower(), [word]))) if random.random() < share else word
        return new.upper() if word[1:].isupper() else new[0].upper() + new[1:] if word[0].isupper() else new

    rows = pd.concat([training_rows(data)] * copies)
    made = rows.assign(**{name: reworded(rows[name], pattern, swap)})
    return with_rows(data, made[np.not_equal(as_text(made[name]), as_text(rows[name]))], "swap_words")


@checked
def templates(
    data: Dataset,
    *,
    file: Path = Path("templates.toml"),
    column: str | None = None,
    count: PositiveInt = 20,
    seed: Seed = 0,
) -> Dataset:
    """Fills each template's slots at random `count` times, and keeps the different texts."""
    name, random, read = _text_column(data, column), np.random.default_rng(seed), LabelReader(data.classes)
    try:
        tables = TypeAdapter(dict[str, dict[str, list[Label]]]).validate_python(tomllib.loads(_read(file)))
        slots, by_label = tables.get("slots", {}), tables["templates"]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: {error}") from None
    except (ValidationError, KeyError):
        raise InputError(f"{file} should have a list for each label in [templates], and each slot in [slots]") from None

    def fill(slot: re.Match[str]) -> str:
        if not (words := slots.get(slot[1])):
            raise InputError(f"{file}: [slots] has no words for {slot[0]}")
        return str(words[random.integers(len(words))])

    made: list[tuple[str, Label | None]] = []
    for label, own in by_label.items():
        try:
            made += [(text, read(label)) for text in dict.fromkeys(reworded(own * count, _SLOT, fill))]
        except RecordError as error:
            raise InputError(f"{file}: {shown(label)} {error}") from None
    return with_rows(data, pd.DataFrame(made, columns=[name, data.label], dtype=object), "templates")
