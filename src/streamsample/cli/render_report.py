"""Formats a report for the terminal."""

from collections.abc import Iterator

from streamsample.cli.render import table
from streamsample.core import times
from streamsample.core.values import canonical_string
from streamsample.stats.intervals import Estimate
from streamsample.stats.quality import Figures

_Paragraph = list[str]  # its lines

_SECTION_TITLES = {"answers": "People's answers", "feedback": "Natural labels"}
_WHY_LEFT_OUT = {
    "open": "do not count yet, as their windows are open",
    "uncovered": "do not count, as other labels of their windows may be missing; see `since` if none is",
}


def render_report(report: Figures) -> str:
    """Returns what `streamsample report` prints without `--json`."""
    heading = [f"{report['task']}: each figure is followed by its 95% interval"]
    if not report["has_predictions"]:
        heading.append("The task names no score, probabilities or prediction, so production cannot be judged.")
    paragraphs = [heading]
    for key, title in _SECTION_TITLES.items():
        if report[key]:
            paragraphs.extend(_section(title, report[key], report))
    if report["annotators"] and report["annotators"]["people"]:
        paragraphs.append(_annotators(report["annotators"]))
    return "\n\n".join("\n".join(paragraph) for paragraph in paragraphs if paragraph)


def _section(title: str, section: Figures, report: Figures) -> Iterator[_Paragraph]:
    """Yields the paragraphs on one kind of label."""
    yield _section_heading(title, section)
    if not section["labels"]:
        return
    yield _overall_table(section, report)
    if section.get("classes"):
        yield _class_table(section["classes"], report["has_predictions"])
    if len(section["periods"]) > 1:
        period_length = times.format_duration(int(section["period_seconds"] * times.SECOND))
        by_start = {period["start"][: len("2026-01-01T00:00")]: period for period in section["periods"]}
        yield _breakdown_table(f"{period_length} from", by_start)
    if section["groups"]:
        by_value = {"(missing)" if group["value"] is None else group["value"]: group for group in section["groups"]}
        yield _breakdown_table(report["by"], by_value)
    window = section.get("window")
    if window and window["curve"]:
        yield _window(window)


def _section_heading(title: str, section: Figures) -> _Paragraph:
    counts = f"{section['labels']:,} labels"
    if section["unanswered"]:
        counts += f" and {section['unanswered']:,} without an answer"
    is_coverage_unknown = section["coverage"] is None and section["labels"]
    coverage = "an unknown share" if is_coverage_unknown else _percent(section["coverage"] or 0)
    lines = [f"{title}: {counts}, covering {coverage} of the traffic"]
    for reason, count in section.get("left_out", {}).items():
        if count:
            lines.append(f"  {count:,} more {_WHY_LEFT_OUT[reason]}")
    return lines


def _overall_table(section: Figures, report: Figures) -> _Paragraph:
    cells = _main_figures(section) if report["has_predictions"] else {}
    if section.get("window") and "mae" in section:
        cut_off = _with_interval(section["window"]["cut_off"])
        cells["cut off"] = f"{cut_off} had no label within the window, so these figures may flatter"
    for curve in section["curves"]:
        label = canonical_string(curve["label"])
        cells[f"AUC of {label}"] = _with_interval(curve["auc"], ".3f")
        cells[f"{report['wanted_precision']:.4g} precision for {label}"] = _threshold(curve["wanted"])
    return table(list(cells.items()))


def _class_table(classes: list[Figures], has_predictions: bool) -> _Paragraph:
    keys = ["share", "precision", "recall", "f1"] if has_predictions else ["share"]
    rows = [["class", "labels", *keys]]
    for figures in classes:
        estimates = [_with_interval(figures[key]) for key in keys]
        rows.append([f"{canonical_string(figures['label'])}", f"{figures['labels']:,}", *estimates])
    return table(rows)


def _breakdown_table(heading: str, figures_by_name: dict[str, Figures]) -> _Paragraph:
    """Returns a table with one row per period, or per group."""
    first_figures = next(iter(figures_by_name.values()))
    rows = [[heading, "labels", "covers", *_main_figures(first_figures)]]
    for name, figures in figures_by_name.items():
        rows.append([name, f"{figures['labels']:,}", _percent(figures["coverage"]), *_main_figures(figures).values()])
    return table(rows)


def _window(window: Figures) -> _Paragraph:
    summary = (
        f"  The {_duration(window['seconds'])} window misses at least {window['missed_at_least']:,.0f} labels: "
        f"{_with_interval(window['missed_share'])} of those that come within {_duration(window['seen_up_to_seconds'])}"
    )
    rows = [[_duration(other["seconds"]), _with_interval(other["caught"])] for other in window["others"]]
    return [summary, *table([["window", "would catch"], *rows])]


def _annotators(annotators: Figures) -> _Paragraph:
    heading = "Annotators"
    if annotators["shared_items"]:
        alpha = "undefined" if annotators["alpha"] is None else f"{annotators['alpha']:.2f}"
        heading += f": {annotators['agreement']:.1%} agreement on {annotators['shared_items']:,} shared items"
        heading += f" (alpha {alpha})"
    rows = [["name", "answers", "skips", "estimated accuracy"]]
    for person in annotators["people"]:
        accuracy = "excluded" if person["excluded"] else _percent(person["accuracy"])
        rows.append([person["name"] or "(unnamed)", f"{person['answers']:,}", f"{person['skips']:,}", accuracy])
    return [heading, *table(rows)]


def _main_figures(figures: Figures) -> dict[str, str]:
    """Returns the accuracy, or for a numeric task the MAE and RMSE, by the name to print."""
    if "accuracy" in figures:
        return {"accuracy": _with_interval(figures["accuracy"])}
    return {"MAE": _with_interval(figures["mae"], ".4g"), "RMSE": _with_interval(figures["rmse"], ".4g")}


def _threshold(point: Figures | None) -> str:
    if point is None:
        return "no threshold gives it"
    precision = _with_interval(point["precision"])
    recall = _with_interval(point["recall"])
    return f"threshold {point['threshold']!r}: precision {precision}, recall {recall}"


def _with_interval(figure: Estimate, style: str = ".1%") -> str:
    if figure["estimate"] is None:
        return "undefined"
    high = "unknown" if figure["high"] is None else format(figure["high"], style)
    return f"{figure['estimate']:{style}} ({figure['low']:{style}} to {high})"


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def _duration(seconds: float) -> str:
    return times.format_duration(round(seconds * times.SECOND))
