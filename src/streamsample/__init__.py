"""Samples, delayed labels and a labelling queue for a production model's traffic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamsample.errors import StreamsampleError

if TYPE_CHECKING:
    from streamsample.joining.joiner import Joiner
    from streamsample.learning.learner import Learner
    from streamsample.sampling.sampler import Sampler

__all__ = ["Joiner", "Learner", "Sampler", "StreamsampleError"]

# Imported on first use, so that the command line starts quickly.
_MODULES = {"Joiner": "joining.joiner", "Learner": "learning.learner", "Sampler": "sampling.sampler"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
