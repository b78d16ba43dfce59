"""Every step by name, and steps as the command line spells them."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamsample.config.base import choices, imported
from streamsample.core.rows import SOURCE
from streamsample.core.values import shown
from streamsample.dataset.augmenting import mixup, noise, swap_words, templates
from streamsample.dataset.balancing import (
    class_weights,
    oversample,
    resample_by_error,
    smote,
    tomek_links,
    two_phase,
    undersample,
)
from streamsample.dataset.label_audit import drop_suspects
from streamsample.dataset.making import checked, training_rows, with_rows
from streamsample.dataset.more_labels import label_by_neighbours, perturb, self_train
from streamsample.dataset.split_step import split
from streamsample.dataset.table import Dataset, Step
from streamsample.dataset.weak_labels import label_by_functions
from streamsample.errors import InputError, StreamsampleError

__all__ = [
    "STEPS",
    "class_weights",
    "drop_suspects",
    "label_by_functions",
    "label_by_neighbours",
    "mixup",
    "noise",
    "oversample",
    "perturb",
    "read_steps",
    "resample_by_error",
    "run_steps",
    "self_train",
    "smote",
    "split",
    "swap_words",
    "templates",
    "tomek_links",
    "training_rows",
    "two_phase",
    "undersample",
    "with_rows",
]

STEPS: dict[str, Step] = {
    step.__name__: step
    for group in (
        (checked(split), checked(drop_suspects), checked(label_by_functions)),
        (self_train, label_by_neighbours, perturb),
        (undersample, oversample, smote, tomek_links, two_phase, resample_by_error, class_weights),
        (noise, mixup, swap_words, templates),
    )
    for step in group
}


class Call(NamedTuple):
    name: str
    step: Step
    options: dict[str, Any]


def read_steps(specs: Sequence[str]) -> list[Call]:
    """From the likes of `smote`, `smote(neighbours=3)` and `my_module:my_step(x=1)`."""
    calls = list(map(_read_step, specs))
    built_in = [call.name for call in calls if call.name in STEPS]
    if "split" in built_in[1:]:
        raise InputError(
            f"split should come before {built_in[0]}, or the held-out rows would not be independent"
            if built_in[0] != "split"
            else "split should come once, before the other steps"
        )
    return calls


def _read_step(spec: str) -> Call:
    name, bracket, rest = (part.strip() for part in spec.partition("("))
    if name not in STEPS and ":" not in name:
        raise InputError(f"there is no step {shown(name)}; {choices(name, [*STEPS, 'MODULE:FUNCTION'])}")
    try:
        call = ast.parse(f"step({rest if bracket else ')'}", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
            raise ValueError
        options = {option.arg or "**": ast.literal_eval(option.value) for option in call.keywords}
    except (SyntaxError, ValueError, TypeError):
        raise InputError(f"{shown(spec)} should be like {name}(size=3, column='text'), with plain values") from None
    step = STEPS.get(name) or imported("step", name, Path.cwd())
    try:
        signature = inspect.signature(step)
        takes = list(signature.parameters.values())[1:]
        if not any(own.kind is own.VAR_KEYWORD for own in takes):
            for option in options:
                if option not in (known := [own.name for own in takes]):
                    raise InputError(f'{name} has no option "{option}"; {choices(option, known)}')
        signature.bind(None, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be called as a step: {error}") from None
    return Call(name, step, options)


def run_steps(data: Dataset, calls: Sequence[Call]) -> Iterator[Dataset]:
    """The table after each step."""
    for name, step, options in calls:
        try:
            if name == "split":
                _refuse_made_rows(data, calls)
            data = step(data, **options)
        except StreamsampleError as error:
            raise InputError(f"{name}: {error}") from None
        except Exception as error:
            if name in STEPS:
                raise
            raise InputError(f"{name}: {type(error).__name__}: {' '.join(str(error).split())}") from error
        if not isinstance(data, Dataset):
            raise InputError(f"{name} should return a Dataset, not {type(data).__name__}")
        data = data.with_frame(data.frame)  # numbers the rows afresh, which a user's filter may not have done
        yield data


def _refuse_made_rows(data: Dataset, calls: Sequence[Call]) -> None:
    """They may come from an earlier run, or from a user's step that marks them with its name."""
    names = [*STEPS, *(call.name.partition(":")[2] for call in calls if call.name not in STEPS)]
    if SOURCE in data.frame and len(made := data.frame[SOURCE][data.frame[SOURCE].isin(names)]):
        raise InputError(f"the table has rows from {made.iloc[0]}, which would land on both sides; split it first")
