"""Annotators' names, which are compared without regard to letter case and stored as they were spelled."""

from collections.abc import Iterable
from functools import lru_cache

from streamsample.core.labels import normalised_spelling


@lru_cache(4096)
def name_key(name: str | None) -> str:
    """Returns what all spellings of a name share. Those who gave no name share the empty string.

    >>> name_key("Élan ") == name_key("éLAN")
    True
    """
    return normalised_spelling(name)


def is_among(name: str | None, names: Iterable[str]) -> bool:
    """Tells whether `names` has this name, in any spelling."""
    return name_key(name) in map(name_key, names)
