"""Lists every step by name, and parses and runs the steps of `prepare --step`.

A step is a function that takes a Dataset and options, and returns a new Dataset.
"""

import ast
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamsample.config.base import import_object, suggest_choices
from streamsample.core.rows import SOURCE
from streamsample.core.values import for_message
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
from streamsample.dataset.semi_supervised import label_by_neighbours, perturb, self_train
from streamsample.dataset.split_step import split
from streamsample.dataset.step_options import validate_options
from streamsample.dataset.table import Dataset, Step
from streamsample.dataset.training_split import training_rows, with_rows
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
    for step in (
        # The first three also take positional options in Python, so they are wrapped only here.
        validate_options(split),
        validate_options(drop_suspects),
        validate_options(label_by_functions),
        self_train,
        label_by_neighbours,
        perturb,
        undersample,
        oversample,
        smote,
        tomek_links,
        two_phase,
        resample_by_error,
        class_weights,
        noise,
        mixup,
        swap_words,
        templates,
    )
}


class Call(NamedTuple):
    """A step with the options that the user gave it."""

    name: str
    step: Step
    options: dict[str, Any]


def read_steps(specs: Sequence[str]) -> list[Call]:
    """Parses steps such as `smote`, `smote(neighbours=3)` and `my_module:my_step(x=1)`, and checks their order."""
    calls = [_parse_step(spec) for spec in specs]
    built_in = [call.name for call in calls if call.name in STEPS]
    if "split" in built_in[1:]:
        if built_in[0] == "split":
            raise InputError("split should come once, before the other steps")
        raise InputError(f"split should come before {built_in[0]}, or the held-out rows would not be independent")
    return calls


def _parse_step(spec: str) -> Call:
    name, bracket, rest = (part.strip() for part in spec.partition("("))
    if name not in STEPS and ":" not in name:
        raise InputError(f"there is no step {for_message(name)}; {suggest_choices(name, [*STEPS, 'MODULE:FUNCTION'])}")
    try:
        options = _parse_options(bracket + rest) if bracket else {}
    except (SyntaxError, ValueError, TypeError):
        raise InputError(
            f"{for_message(spec)} should be like {name}(size=3, column='text'), with plain values"
        ) from None
    step = STEPS.get(name) or import_object("step", name, Path.cwd())
    _check_option_names(name, step, options)
    return Call(name, step, options)


def _parse_options(arguments: str) -> dict[str, Any]:
    """Parses keyword arguments in brackets, such as `(size=3)`. The values must be literals, so no code is run."""
    call = ast.parse(f"step{arguments}", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError("not one call with keyword arguments only")
    return {keyword.arg or "**": ast.literal_eval(keyword.value) for keyword in call.keywords}


def _check_option_names(name: str, step: Step, options: dict[str, Any]) -> None:
    """Raises an InputError unless the step can be called with a table and these options."""
    try:
        signature = inspect.signature(step)
        parameters = list(signature.parameters.values())[1:]
        known = [parameter.name for parameter in parameters]
        takes_any_option = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        for option in options:
            if option not in known and not takes_any_option:
                raise InputError(f'{name} has no option "{option}"; {suggest_choices(option, known)}')
        signature.bind(None, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be called as a step: {error}") from None


def run_steps(data: Dataset, calls: Sequence[Call]) -> Iterator[Dataset]:
    """Runs the steps in order, and yields the table after each."""
    for name, step, options in calls:
        try:
            if name == "split":
                _refuse_rows_from_steps(data, calls)
            data = step(data, **options)
        except StreamsampleError as error:
            raise InputError(f"{name}: {error}") from None
        except Exception as error:
            if name in STEPS:  # This is a fault in streamsample, not in the user's input.
                raise
            message = " ".join(str(error).split())
            raise InputError(f"{name}: {type(error).__name__}: {message}") from error
        if not isinstance(data, Dataset):
            raise InputError(f"{name} should return a Dataset, not {type(data).__name__}")
        # Number the rows afresh, which a user's step that filters them may not have done.
        data = data.with_frame(data.frame)
        yield data


def _refuse_rows_from_steps(data: Dataset, calls: Sequence[Call]) -> None:
    """Raises an InputError if a step has made or labelled rows of a table that is about to be split.

    They may come from an earlier run, or from a user's step that gives its name as their source.
    """
    if SOURCE not in data.frame:
        return
    user_steps = [call.name.partition(":")[2] for call in calls if call.name not in STEPS]
    sources = data.frame[SOURCE]
    step_sources = sources[sources.isin([*STEPS, *user_steps])]
    if len(step_sources):
        step = step_sources.iloc[0]
        raise InputError(f"the table has rows from {step}, which would land on both sides; split it first")
