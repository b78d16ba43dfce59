"""Learning curves with their bands, as SVG."""

import math
from collections.abc import Iterator, Mapping
from html import escape
from itertools import cycle
from typing import Any

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 360, 70, 580, 40, 310
_COLOURS = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#0891b2")


def learning_curves(found: Mapping[str, Any]) -> str:
    """One panel per run of a study."""
    panels = [
        f'<g transform="translate(0 {at * _HEIGHT})">{"".join(_panel(run, found))}</g>'
        for at, run in enumerate(found["runs"])
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT * len(panels)}" width="{_WIDTH}" '
        f'height="{_HEIGHT * len(panels)}" font-family="sans-serif" font-size="12">'
        '<rect width="100%" height="100%" fill="white"/>'
        f"{''.join(panels)}</svg>"
    )


def _panel(run: Mapping[str, Any], found: Mapping[str, Any]) -> Iterator[str]:
    points = [point for own in run["strategies"].values() for point in own["curve"]]
    most = max(point["labels"] for point in points)
    # The first rounds are far worse than the rest, and are let run off the top.
    later = [point for point in points if 5 * point["labels"] >= most]
    ys = _ticks(min(p["low"] or p["error"] for p in points), max(p["high"] or p["error"] for p in later))
    xs, style = _ticks(0, most), ".3g" if "absolute" in found["metric"] else ".1%"

    def x(labels: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * labels / xs[-1], 1)

    def y(error: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (error - ys[0]) / (ys[-1] - ys[0]), 1)

    delay = f", answers {run['delay']} rounds late" if run["delay"] else ""
    yield _text(_LEFT, 22, f"Held-out {found['metric']}: mean of {found['seeds']} seeds, with 95% bands{delay}")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 38, "labels", "middle")
    yield from (_text(x(tick), _BOTTOM + 18, f"{tick:,g}", "middle") for tick in xs)
    for tick in ys:
        yield f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#e5e7eb"/>'
        yield _text(_LEFT - 8, y(tick) + 4, format(tick, style), "end")
    frame = f'x="0" y="{_TOP}" width="{_WIDTH}" height="{_BOTTOM - _TOP}" viewBox="0 {_TOP} {_WIDTH} {_BOTTOM - _TOP}"'
    for at, ((name, own), colour) in enumerate(zip(run["strategies"].items(), cycle(_COLOURS))):
        colour = "#6b7280" if name == "random" else colour
        line, low, high = (
            [f"{x(p['labels'])},{y(p['error'] if p[key] is None else p[key])}" for p in own["curve"]]
            for key in ("error", "low", "high")
        )
        yield f'<svg {frame}><polygon points="{" ".join(low + high[::-1])}" fill="{colour}" opacity="0.15"/>'
        yield f'<polyline points="{" ".join(line)}" fill="none" stroke="{colour}" stroke-width="2"/></svg>'
        yield f'<path d="M{_RIGHT + 16} {_TOP + 20 * at}h18" stroke="{colour}" stroke-width="3"/>'
        yield _text(_RIGHT + 40, _TOP + 20 * at + 4, name)


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#374151">{escape(words)}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Round values that span the two."""
    rough = (high - low or abs(high) or 1) / 5
    step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step)
    return [step * at for at in range(first, max(first + 1, math.ceil(high / step)) + 1)]
