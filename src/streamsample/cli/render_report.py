"""A report as text."""

from collections.abc import Iterator

from streamsample.cli.render import table
from streamsample.core import times
from streamsample.core.values import text
from streamsample.stats.intervals import Estimate
from streamsample.stats.quality import Figures

_TITLES = {"answers": "People's answers", "feedback": "Natural labels"}
_LEFT_OUT = {
    "open": "do not count yet, as their windows are open",
    "uncovered": "do not count, as other labels of their windows may be missing; see `since` if none is",
}
_PER_CLASS = ("share", "precision", "recall", "f1")


def render_report(report: Figures) -> str:
    blocks = [[f"{report['task']}: each figure is followed by its 95% interval"]]
    if not report["has_predictions"]:
        blocks[0].append("The task names no score, probabilities or prediction, so production cannot be judged.")
    for key, title in _TITLES.items():
        if report[key]:
            blocks += _section(title, report[key], report)
    if report["annotators"] and report["annotators"]["people"]:
        blocks.append(list(_annotators(report["annotators"])))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _figure(figure: Estimate, style: str = ".1%") -> str:
    if figure["estimate"] is None:
        return "undefined"
    high = "unknown" if figure["high"] is None else format(figure["high"], style)
    return f"{figure['estimate']:{style}} ({figure['low']:{style}} to {high})"


def _share(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1%}"


def _headline(figures: Figures) -> dict[str, str]:
    if "accuracy" in figures:
        return {"accuracy": _figure(figures["accuracy"])}
    return {name.upper(): _figure(figures[name], ".4g") for name in ("mae", "rmse")}


def _section(title: str, section: Figures, report: Figures) -> Iterator[list[str]]:
    unanswered = f" and {section['unanswered']:,} without an answer" if section["unanswered"] else ""
    is_unknown = section["coverage"] is None and section["labels"]
    share = "an unknown share" if is_unknown else _share(section["coverage"] or 0)
    left_out = [
        f"  {count:,} more {_LEFT_OUT[reason]}" for reason, count in section.get("left_out", {}).items() if count
    ]
    yield [f"{title}: {section['labels']:,} labels{unanswered}, covering {share} of the traffic", *left_out]
    if not section["labels"]:
        return
    facts, window = _headline(section) if report["has_predictions"] else {}, section.get("window")
    if window and "mae" in section:
        facts["cut off"] = f"{_figure(window['cut_off'])} had no label within the window, so these figures may flatter"
    for curve in section["curves"]:
        facts[f"AUC of {text(curve['label'])}"] = _figure(curve["auc"], ".3f")
        facts[f"{report['wanted_precision']:.4g} precision for {text(curve['label'])}"] = _wanted(curve["wanted"])
    yield table(list(facts.items()))
    if classes := section.get("classes"):
        keys = _PER_CLASS if report["has_predictions"] else _PER_CLASS[:1]
        rows = [
            [f"{text(own['label'])}", f"{own['labels']:,}", *(_figure(own[key]) for key in keys)] for own in classes
        ]
        yield table([["class", "labels", *keys], *rows])
    if len(section["periods"]) > 1:
        every = times.span(int(section["period_seconds"] * times.SECOND))
        yield _parts(f"{every} from", {own["start"][:16]: own for own in section["periods"]})
    if section["groups"]:
        yield _parts(
            report["by"], {"(missing)" if own["value"] is None else own["value"]: own for own in section["groups"]}
        )
    if window and window["curve"]:
        yield list(_window(window))


def _wanted(point: Figures | None) -> str:
    if point is None:
        return "no threshold gives it"
    gives = f"precision {_figure(point['precision'])}, recall {_figure(point['recall'])}"
    return f"threshold {point['threshold']!r}: {gives}"


def _parts(heading: str, parts: dict[str, Figures]) -> list[str]:
    rows = [
        [name, f"{own['labels']:,}", _share(own["coverage"]), *_headline(own).values()] for name, own in parts.items()
    ]
    return table([[heading, "labels", "covers", *_headline(next(iter(parts.values())))], *rows])


def _window(window: Figures) -> Iterator[str]:
    def span(seconds: float) -> str:
        return times.span(round(seconds * times.SECOND))

    yield (
        f"  The {span(window['seconds'])} window misses at least {window['missed_at_least']:,.0f} labels: "
        f"{_figure(window['missed_share'])} of those that come within {span(window['seen_up_to_seconds'])}"
    )
    yield from table(
        [["window", "would catch"], *([span(o["seconds"]), _figure(o["caught"])] for o in window["others"])]
    )


def _annotators(about: Figures) -> Iterator[str]:
    agreement = ""
    if about["shared_items"]:
        alpha = "undefined" if about["alpha"] is None else f"{about['alpha']:.2f}"
        agreement = f": {about['agreement']:.1%} agreement on {about['shared_items']:,} shared items (alpha {alpha})"
    yield f"Annotators{agreement}"
    rows = [
        [
            own["name"] or "(unnamed)",
            f"{own['answers']:,}",
            f"{own['skips']:,}",
            "excluded" if own["excluded"] else _share(own["accuracy"]),
        ]
        for own in about["people"]
    ]
    yield from table([["name", "answers", "skips", "estimated accuracy"], *rows])
