"""Data augmentation: steps that add altered copies of training rows, or texts made from templates."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from streamsample.config.base import Share, suggest_choices
from streamsample.core.labels import LabelReader
from streamsample.core.rows import WEIGHT
from streamsample.core.values import Label, for_message
from streamsample.dataset.encoding import as_text
from streamsample.dataset.step_options import Seed, validate_options
from streamsample.dataset.synthetic_rows import add_noise, interpolate, substitute, text_columns
from streamsample.dataset.table import Dataset
from streamsample.dataset.training_split import training_rows, weights_of, with_rows
from streamsample.errors import InputError, RecordError

_SLOT = re.compile(r"\{(\w+)\}")


@validate_options
def noise(data: Dataset, *, size: PositiveFloat = 0.1, copies: PositiveInt = 1, seed: Seed = 0) -> Dataset:
    """Adds copies of the training rows, with Gaussian noise of `size` standard deviations on numbers and vectors."""
    rows = training_rows(data)
    positions = np.tile(np.arange(len(rows)), copies)
    return with_rows(data, add_noise(data, rows, positions, size, np.random.default_rng(seed)), "noise")


@validate_options
def mixup(data: Dataset, *, alpha: PositiveFloat = 0.4, copies: PositiveInt = 1, seed: Seed = 0) -> Dataset:
    """Adds blends of random pairs of training rows, in proportions drawn from Beta(`alpha`, `alpha`).

    A blend of two classes is written as two weighted rows, which together have the cross-entropy of a soft label.
    """
    rows = training_rows(data)
    rng = np.random.default_rng(seed)
    starts = np.tile(np.arange(len(rows)), copies)
    ends = rng.permutation(starts)
    draws = rng.beta(alpha, alpha, len(starts))
    # The start row gives the categories and the text, so it must be the nearer of the two.
    fractions = np.minimum(draws, 1 - draws)
    blends = interpolate(data, rows, starts, ends, fractions)

    weights = weights_of(rows)
    start_weights = (1 - fractions) * weights[starts]
    end_weights = fractions * weights[ends]
    targets = data.targets[rows.index]
    if not data.classes:
        blends[data.label] = targets[starts] + fractions * (targets[ends] - targets[starts])
        return with_rows(data, blends.assign(**{WEIGHT: start_weights + end_weights}), "mixup")

    has_two_classes = (targets[starts] != targets[ends]) & (end_weights > 0)
    end_labels = rows[data.label].iloc[ends].reset_index(drop=True)
    as_start_class = blends.assign(**{WEIGHT: np.where(has_two_classes, start_weights, start_weights + end_weights)})
    as_end_class = blends.assign(**{WEIGHT: end_weights, data.label: end_labels})
    new_rows = pd.concat([as_start_class, as_end_class[has_two_classes]]).sort_index(kind="stable")
    return with_rows(data, new_rows, "mixup")


@validate_options
def swap_words(
    data: Dataset,
    *,
    synonyms: Path = Path("synonyms.txt"),
    column: str | None = None,
    share: Share = 0.5,
    copies: PositiveInt = 1,
    seed: Seed = 0,
) -> Dataset:
    """Adds copies of the training rows in which `share` of the words that have synonyms are replaced by one.

    Each line of the file `synonyms` is a group of words, separated by commas. Unchanged copies are left out.
    """
    synonyms_by_word = _read_synonyms(synonyms)
    longest_first = sorted(synonyms_by_word, key=len, reverse=True)
    any_word = re.compile(rf"(?i)(?<![\w'])({'|'.join(map(re.escape, longest_first))})(?![\w'])")
    text_column = _only_text_column(data, column)
    rng = np.random.default_rng(seed)

    def swap(match: re.Match[str]) -> str:
        word = match[0]
        replacement = word
        if rng.random() < share:
            replacement = str(rng.choice(synonyms_by_word.get(word.lower(), [word])))
        return _in_case_of(word, replacement)

    originals = pd.concat([training_rows(data)] * copies)
    swapped = originals.assign(**{text_column: substitute(originals[text_column], any_word, swap)})
    is_changed = np.not_equal(as_text(swapped[text_column]), as_text(originals[text_column]))
    return with_rows(data, swapped[is_changed], "swap_words")


@validate_options
def templates(
    data: Dataset,
    *,
    file: Path = Path("templates.toml"),
    column: str | None = None,
    count: PositiveInt = 20,
    seed: Seed = 0,
) -> Dataset:
    """Adds labelled texts, made by filling each template's slots at random `count` times. Repeats are left out."""
    text_column = _only_text_column(data, column)
    rng = np.random.default_rng(seed)
    read_label = LabelReader(data.classes)
    words_by_slot, templates_by_label = _read_templates(file)

    def fill(slot: re.Match[str]) -> str:
        words = words_by_slot.get(slot[1])
        if not words:
            raise InputError(f"{file}: [slots] has no words for {slot[0]}")
        return str(words[rng.integers(len(words))])

    examples: list[tuple[str, Label | None]] = []
    for label, label_templates in templates_by_label.items():
        distinct_texts = dict.fromkeys(substitute(label_templates * count, _SLOT, fill))
        try:
            examples += [(text, read_label(label)) for text in distinct_texts]
        except RecordError as error:
            raise InputError(f"{file}: {for_message(label)} {error}") from None
    return with_rows(data, pd.DataFrame(examples, columns=[text_column, data.label], dtype=object), "templates")


def _only_text_column(data: Dataset, column: str | None) -> str:
    names = text_columns(data, training_rows(data), column)
    if len(names) != 1:
        raise InputError(
            f'say which column holds the text, with column="NAME"; {suggest_choices("", names or data.features)}'
        )
    return names[0]


def _in_case_of(word: str, replacement: str) -> str:
    """Returns `replacement` in capitals, or with a first capital, if `word` is written so."""
    if word[1:].isupper():
        return replacement.upper()
    if word[0].isupper():
        return replacement[0].upper() + replacement[1:]
    return replacement


def _read_synonyms(path: Path) -> dict[str, list[str]]:
    """Returns the synonyms of each word, which is in lower case."""
    synonyms_by_word: dict[str, list[str]] = {}
    for line in _read_text(path).splitlines():
        group = [word.strip() for word in line.split(",") if word.strip()]
        for word in group:
            others = [other for other in group if other.lower() != word.lower()]
            if others:
                synonyms_by_word.setdefault(word.lower(), []).extend(others)
    if not synonyms_by_word:
        raise InputError(f'{path} has no line of synonyms, such as "big, large, huge"')
    return synonyms_by_word


def _read_templates(path: Path) -> tuple[dict[str, list[Label]], dict[str, list[Label]]]:
    """Returns the words for each slot, and the templates for each label."""
    try:
        tables = TypeAdapter(dict[str, dict[str, list[Label]]]).validate_python(tomllib.loads(_read_text(path)))
        return tables.get("slots", {}), tables["templates"]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValidationError, KeyError):
        raise InputError(f"{path} should have a list for each label in [templates], and each slot in [slots]") from None


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text") from None
