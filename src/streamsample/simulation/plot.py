"""Draws a study's learning curves and their 95% intervals as SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from typing import Any

# The size of a panel, and the edges of its plotting area, in pixels.
_WIDTH = 760
_HEIGHT = 360
_LEFT = 70
_RIGHT = 580
_TOP = 40
_BOTTOM = 310

_COLOURS = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#0891b2")
_RANDOM_COLOUR = "#6b7280"

Curve = Sequence[Mapping[str, Any]]


def learning_curves(results: Mapping[str, Any]) -> str:
    """Returns an SVG document with a panel for each run in the results of `study`."""
    panels = [
        f'<g transform="translate(0 {position * _HEIGHT})">{"".join(_panel(run, results))}</g>'
        for position, run in enumerate(results["runs"])
    ]
    height = _HEIGHT * len(panels)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        f'height="{height}" font-family="sans-serif" font-size="12">'
        '<rect width="100%" height="100%" fill="white"/>'
        f"{''.join(panels)}</svg>"
    )


@dataclass(frozen=True, slots=True)
class _Axes:
    """Maps numbers of labels and errors to pixels."""

    label_ticks: list[float]
    error_ticks: list[float]

    @classmethod
    def spanning(cls, points: Curve) -> "_Axes":
        max_labels = max(point["labels"] for point in points)
        # The first rounds are far worse than the rest, and may run off the top.
        later_points = [point for point in points if 5 * point["labels"] >= max_labels]
        lowest = min(point["low"] or point["error"] for point in points)
        highest = max(point["high"] or point["error"] for point in later_points)
        return cls(_ticks(0, max_labels), _ticks(lowest, highest))

    def x(self, labels: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * labels / self.label_ticks[-1], 1)

    def y(self, error: float) -> float:
        lowest = self.error_ticks[0]
        highest = self.error_ticks[-1]
        return round(_BOTTOM - (_BOTTOM - _TOP) * (error - lowest) / (highest - lowest), 1)

    def vertices(self, curve: Curve, key: str) -> list[str]:
        """Returns "x,y" for each point's "error", "low" or "high". The error stands in for a missing bound."""
        vertices = []
        for point in curve:
            error = point["error"] if point[key] is None else point[key]
            vertices.append(f"{self.x(point['labels'])},{self.y(error)}")
        return vertices


def _panel(run: Mapping[str, Any], results: Mapping[str, Any]) -> Iterator[str]:
    """Yields the SVG elements of one run: its title, its axes, and a curve and a legend entry per strategy."""
    curves = {strategy: summary["curve"] for strategy, summary in run["strategies"].items()}
    axes = _Axes.spanning([point for curve in curves.values() for point in curve])
    error_format = ".3g" if "absolute" in results["metric"] else ".1%"

    delay = f", answers {run['delay']} rounds late" if run["delay"] else ""
    yield _text(_LEFT, 22, f"Held-out {results['metric']}: mean of {results['seeds']} seeds, with 95% bands{delay}")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 38, "labels", "middle")
    for tick in axes.label_ticks:
        yield _text(axes.x(tick), _BOTTOM + 18, f"{tick:,g}", "middle")
    for tick in axes.error_ticks:
        yield f'<path d="M{_LEFT} {axes.y(tick)}H{_RIGHT}" stroke="#e5e7eb"/>'
        yield _text(_LEFT - 8, axes.y(tick) + 4, format(tick, error_format), "end")

    colours = cycle(_COLOURS)
    for position, (strategy, curve) in enumerate(curves.items()):
        colour = next(colours)
        if strategy == "random":
            colour = _RANDOM_COLOUR
        yield _curve_with_band(curve, axes, colour)
        legend_y = _TOP + 20 * position
        yield f'<path d="M{_RIGHT + 16} {legend_y}h18" stroke="{colour}" stroke-width="3"/>'
        yield _text(_RIGHT + 40, legend_y + 4, strategy)


def _curve_with_band(curve: Curve, axes: _Axes, colour: str) -> str:
    """Returns the curve within a nested <svg>, which clips whatever runs off the plotting area."""
    line = " ".join(axes.vertices(curve, "error"))
    band = " ".join(axes.vertices(curve, "low") + axes.vertices(curve, "high")[::-1])
    height = _BOTTOM - _TOP
    return (
        f'<svg x="0" y="{_TOP}" width="{_WIDTH}" height="{height}" viewBox="0 {_TOP} {_WIDTH} {height}">'
        f'<polygon points="{band}" fill="{colour}" opacity="0.15"/>'
        f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/></svg>'
    )


def _text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#374151">{escape(content)}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Returns about five round values that span the range."""
    min_step = (high - low or abs(high) or 1) / 5
    power_of_ten = 10 ** math.floor(math.log10(min_step))
    step = next(factor * power_of_ten for factor in (1, 2, 5, 10) if factor * power_of_ten >= min_step)
    first = math.floor(low / step)
    last = max(first + 1, math.ceil(high / step))
    return [step * multiple for multiple in range(first, last + 1)]
