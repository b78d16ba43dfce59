"""Whether the fields of two weighted samples are distributed alike."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from scipy import special

from streamsample.core.fields import flattened
from streamsample.core.values import Floats, Ints, Mask, Record, number, numbers, texts
from streamsample.stats.quality import Figures

FALSE_ALARMS = 0.01  # for all of a sample's fields together
LEAST_DISTANCE = 0.1
_MAX_FIELDS, _BINS, _LEAST_EXPECTED = 200, 10, 5
_MISSING, _OTHER = "(missing)", "(other)"


def drift(records: Sequence[Record], weights: Floats, is_current: Mask, ignored: Collection[str] = ()) -> list[Figures]:
    """Per field, the furthest moved first. One is flagged if it has moved both beyond doubt and enough to matter."""
    flat = list(map(flattened, records))
    names = Counter({name: count for name, count in Counter(chain.from_iterable(flat)).items() if name not in ignored})
    found = []
    for name, _ in names.most_common(_MAX_FIELDS):
        kind, bins, places = _binned(list(map(dict.get, flat, repeat(name))))
        bins += [_MISSING] * (len(bins) in places)
        sides = [(places[own], weights[own]) for own in (~is_current, is_current)]
        reference, current = (np.bincount(at, w, len(bins)) / w.sum() for at, w in sides)
        found.append(
            {
                "field": name,
                "kind": kind,
                "bins": bins,
                "reference": reference.tolist(),
                "current": current.tolist(),
                "distance": float(np.abs(reference - current).sum() / 2),  # the share that would have to move
                "p_value": _p_value(sides, reference, current),
            }
        )
    for field in found:
        field["drifted"] = field["p_value"] is not None and field["p_value"] < FALSE_ALARMS / len(found)
        field["drifted"] &= field["distance"] >= LEAST_DISTANCE
    return sorted(found, key=lambda field: (not field["drifted"], -field["distance"]))


def _binned(values: list[Any]) -> tuple[str, list[str], Ints]:
    """The kind of field, the names of its bins, and each value's bin, which is one past those if it is missing.
    Free text and lists go by their length."""
    amounts = numbers(values)
    known = amounts[~np.isnan(amounts)]
    is_numeric = len(known) + values.count(None) == len(values) and bool not in map(type, values)
    if is_numeric and len(np.unique(known)) > _BINS:
        return "number", *_deciles(amounts)
    spelled = texts(values)
    counts = Counter(value for value in spelled if value is not None)
    common = [value for value, count in counts.most_common(_BINS) if count > 1]
    if len(counts) > _BINS and sum(map(counts.__getitem__, common)) <= counts.total() / 4:
        lengths = [len(v) if isinstance(v, list) else own and len(own) for v, own in zip(values, spelled, strict=True)]
        return "length", *_deciles(numbers(lengths))
    names = list(counts) if len(counts) <= _BINS else [*common, _OTHER]
    names.sort(key=number if is_numeric else lambda name: -counts[name])
    index = {name: at for at, name in enumerate(names)}
    places = [len(names) if value is None else index.get(value, len(names) - 1) for value in spelled]
    return "category", [name[:60] for name in names], np.array(places)


def _deciles(amounts: Floats) -> tuple[list[str], Ints]:
    edges = np.unique(np.nanquantile(amounts, np.arange(1, _BINS) / _BINS, method="lower"))
    names = [*(f"≤ {edge:.4g}" for edge in edges), f"> {edges[-1]:.4g}"]
    return names, np.where(np.isnan(amounts), len(names), np.searchsorted(edges, amounts))


def _p_value(sides: list[tuple[Ints, Floats]], reference: Floats, current: Floats) -> float | None:
    """Each bin's difference against its variance under the weights, as a chi-squared; thin bins are left out,
    and if all are thin there is no test."""
    places, weights = (np.concatenate(column) for column in zip(*((at, w / w.sum()) for at, w in sides), strict=True))
    sizes = [w.sum() ** 2 / (w**2).sum() for _, w in sides]
    pooled = (sizes[0] * reference + sizes[1] * current) / sum(sizes)
    inside, squares = np.bincount(places, weights**2, len(pooled)), (weights**2).sum()
    # A field that decides the weights has bins far noisier than the sample's effective size says.
    variance = np.maximum(inside * (1 - pooled) ** 2 + (squares - inside) * pooled**2, squares * pooled * (1 - pooled))
    usable = (pooled * min(sizes) >= _LEAST_EXPECTED) & (pooled < 1 - 1e-9)
    if not usable.any():
        return 1.0 if pooled.max() > 1 - 1e-9 else None
    statistic = ((reference - current)[usable] ** 2 * (1 - pooled[usable]) / variance[usable]).sum()
    return float(special.chdtrc(max(1, usable.sum() - int(usable[pooled > 0].all())), statistic))
