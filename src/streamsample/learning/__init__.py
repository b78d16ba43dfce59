"""The online model that scores events for the labelling queue.

`OnlineClassifier` and `OnlineRegressor` are the default model, as river estimators. To follow a label through the
package, read `learner`, then `estimators`, `committee` and `fourier_model`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamsample.learning.estimators import OnlineClassifier, OnlineRegressor

__all__ = ["OnlineClassifier", "OnlineRegressor"]


def __getattr__(name: str) -> Any:
    """Imports the estimators on first use, because river is slow to import and many commands need no model."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.estimators"), name)
