"""Steps that add altered copies of training rows."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from streamsample.config.base import Share, choices
from streamsample.core.labels import LabelReader
from streamsample.core.rows import WEIGHT
from streamsample.core.values import Label, shown
from streamsample.dataset.encoding import as_text
from streamsample.dataset.making import (
    Seed,
    blended,
    checked,
    jittered,
    reworded,
    text_columns,
    training_rows,
    weights_of,
    with_rows,
)
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError, RecordError

_SLOT = re.compile(r"\{(\w+)\}")


def _text_column(data: Dataset, column: str | None) -> str:
    names = text_columns(data, training_rows(data), column)
    if len(names) != 1:
        raise InputError(f'say which column holds the text, with column="NAME"; {choices("", names or data.features)}')
    return names[0]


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
