"""Tests each field of two weighted samples for a change in its distribution."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from streamsample.core.fields import flattened
from streamsample.core.values import Floats, Ints, Mask, Record, canonical_strings, to_float, to_floats
from streamsample.stats.quality import Figures

_FALSE_ALARM_RATE = 0.01  # for all of a sample's fields together
_MIN_DISTANCE = 0.1  # a smaller change is not worth a flag
_MAX_FIELDS = 200
_BINS = 10
_MAX_BIN_NAME_LENGTH = 60
_MIN_EXPECTED_ROWS = 5  # in a bin, for the chi-squared test to use it
_MISSING = "(missing)"
_OTHER = "(other)"


class _Binning(NamedTuple):
    kind: str  # "number", "length" or "category"
    names: list[str]
    indexes: Ints  # each value's bin; a missing value's is len(names)


class _Histogram(NamedTuple):
    """One field of one sample."""

    shares: Floats  # each bin's share of the weight
    squares: Floats  # each bin's sum of squared weights, with the weights scaled to add up to 1

    @classmethod
    def of(cls, indexes: Ints, weights: Floats, bin_count: int) -> "_Histogram":
        total = weights.sum()
        shares = np.bincount(indexes, weights, bin_count) / total
        squares = np.bincount(indexes, weights**2, bin_count) / total**2
        return cls(shares, squares)

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return float(1 / self.squares.sum())


def drift(records: Sequence[Record], weights: Floats, is_current: Mask, ignored: Collection[str] = ()) -> list[Figures]:
    """Compares the current records with the others, the reference, and returns figures for each field.

    A field has `drifted` if its change is both significant and large enough to matter. Those fields come first, and
    then the ones that have moved furthest.
    """
    flat_records = list(map(flattened, records))
    field_counts = Counter(chain.from_iterable(flat_records))
    for name in ignored:
        del field_counts[name]
    comparisons = []
    for name, _ in field_counts.most_common(_MAX_FIELDS):
        values = list(map(dict.get, flat_records, repeat(name)))
        comparisons.append({"field": name, **_compare(values, weights, is_current)})
    for field in comparisons:
        significance_level = _FALSE_ALARM_RATE / len(comparisons)  # Bonferroni's correction
        is_significant = field["p_value"] is not None and field["p_value"] < significance_level
        field["drifted"] = is_significant and field["distance"] >= _MIN_DISTANCE
    return sorted(comparisons, key=lambda field: (not field["drifted"], -field["distance"]))


def _compare(values: list[Any], weights: Floats, is_current: Mask) -> Figures:
    kind, bin_names, indexes = _bin(values)
    if len(bin_names) in indexes:
        bin_names.append(_MISSING)
    reference = _Histogram.of(indexes[~is_current], weights[~is_current], len(bin_names))
    current = _Histogram.of(indexes[is_current], weights[is_current], len(bin_names))
    return {
        "kind": kind,
        "bins": bin_names,
        "reference": reference.shares.tolist(),
        "current": current.shares.tolist(),
        # The total variation distance: the share of the weight that would have to move to another bin.
        "distance": float(np.abs(reference.shares - current.shares).sum() / 2),
        "p_value": _p_value(reference, current),
    }


def _bin(values: list[Any]) -> _Binning:
    """Bins numbers by decile, categories by value, and free text and lists by the decile of their length."""
    amounts = to_floats(values)
    present_amounts = amounts[~np.isnan(amounts)]
    is_numeric = len(present_amounts) + values.count(None) == len(values) and bool not in map(type, values)
    if is_numeric and len(np.unique(present_amounts)) > _BINS:
        return _by_decile("number", amounts)

    strings = canonical_strings(values)
    counts = Counter(string for string in strings if string is not None)
    names = list(counts)
    if len(counts) > _BINS:
        common = [string for string, count in counts.most_common(_BINS) if count > 1]
        is_free_text = sum(counts[string] for string in common) <= counts.total() / 4
        if is_free_text:
            return _by_decile("length", to_floats(list(map(_length, values, strings))))
        names = [*common, _OTHER]
    names.sort(key=to_float if is_numeric else lambda name: -counts[name])
    index_of = {name: index for index, name in enumerate(names)}
    indexes = [len(names) if string is None else index_of.get(string, len(names) - 1) for string in strings]
    return _Binning("category", [name[:_MAX_BIN_NAME_LENGTH] for name in names], np.array(indexes))


def _length(value: Any, as_text: str | None) -> int | None:
    if isinstance(value, list):
        return len(value)
    return len(as_text) if as_text else None


def _by_decile(kind: str, amounts: Floats) -> _Binning:
    edges = np.unique(np.nanquantile(amounts, np.arange(1, _BINS) / _BINS, method="lower"))
    names = [*(f"≤ {edge:.4g}" for edge in edges), f"> {edges[-1]:.4g}"]
    return _Binning(kind, names, np.where(np.isnan(amounts), len(names), np.searchsorted(edges, amounts)))


def _p_value(reference: _Histogram, current: _Histogram) -> float | None:
    """Returns the p-value of a chi-squared test, which sets each bin's difference against its weighted variance.

    Bins that expect too few rows are left out. If that leaves none, there is no test and the result is None.
    """
    reference_size = reference.effective_size
    current_size = current.effective_size
    pooled = (reference_size * reference.shares + current_size * current.shares) / (reference_size + current_size)
    is_only_bin = pooled > 1 - 1e-9
    is_tested = (pooled * min(reference_size, current_size) >= _MIN_EXPECTED_ROWS) & ~is_only_bin
    if not is_tested.any():
        return 1.0 if is_only_bin.any() else None

    # A field that decides the weights has bins far noisier than the effective sample size says. So each bin's variance
    # is also worked out from the weights of its own rows, and the larger of the two is used.
    bin_squares = reference.squares + current.squares
    all_squares = bin_squares.sum()
    variance_by_size = all_squares * pooled * (1 - pooled)
    variance_by_rows = bin_squares * (1 - pooled) ** 2 + (all_squares - bin_squares) * pooled**2
    variance = np.maximum(variance_by_size, variance_by_rows)

    differences = (reference.shares - current.shares)[is_tested]
    statistic = (differences**2 * (1 - pooled[is_tested]) / variance[is_tested]).sum()
    degrees_of_freedom = is_tested.sum()
    if is_tested[pooled > 0].all():  # then the tested shares add up to 1, so one follows from the others
        degrees_of_freedom -= 1
    return float(special.chdtrc(max(1, degrees_of_freedom), statistic))
