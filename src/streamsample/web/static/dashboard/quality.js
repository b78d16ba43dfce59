// Production's quality: overall, over time, per class and by a field.

import { emptyState, h, table, withCode } from "../shared/dom.js";
import { count, duration, epoch, percent, period, plural } from "../shared/format.js";
import { pageUrl } from "../shared/header.js";
import { urlParam } from "./controls.js";
import {
  cardPerLabelKind,
  estimateCell,
  estimateStat,
  estimateText,
  extent,
  headline,
  headlines,
  intervalBar,
  sectionsOf,
} from "./estimates.js";
import { band, dots, line, splitAtGaps } from "./marks.js";
import { stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { linearScale, shareScale, timeScale } from "./scales.js";

const MAX_GROUPS = 200;
const MAX_DOTS = 60;
const NO_PREDICTIONS = "The task names no `score`, `probabilities` or `prediction`, so production cannot be judged.";

const coverage = (figures) => (figures.coverage === null ? "unknown" : percent(figures.coverage));

export function drawQuality(report) {
  const hasPredictions = report.has_predictions;
  return [
    !hasPredictions && h("p.notice", withCode(NO_PREDICTIONS)),
    cardPerLabelKind(report, (figures, kind) => {
      if (!figures.labels) return drawNoLabels(kind, report.task);
      return [
        drawOverall(figures, hasPredictions),
        hasPredictions && drawOverTime(figures, report),
        figures.classes && drawPerClass(figures, hasPredictions),
      ];
    }),
  ];
}

function drawNoLabels(kind, name) {
  if (urlParam("since") || urlParam("until"))
    return emptyState("No labels between these dates", "Widen or clear the dates.");
  if (kind === "answers") {
    const link = h("a", { href: pageUrl("Labelling", { name }) }, "Label some items");
    return emptyState(
      "No answers to estimate from yet",
      link,
      ", and figures will appear here. Flagged items do not count.",
    );
  }
  const remedy =
    "They appear once `streamsample run` has joined labels to events, or windows have closed on the default.";
  return emptyState("No natural labels yet", withCode(remedy));
}

function drawOverall(figures, hasPredictions) {
  const cutOff = hasPredictions && figures.mae && figures.window?.cut_off;
  return [
    stats(
      hasPredictions && headlines(figures).map(([name, figure, format]) => estimateStat(name, figure, format)),
      cutOff && estimateStat("Cut off", cutOff),
      stat(
        "Labels",
        count(figures.labels),
        figures.unanswered ? `and ${count(figures.unanswered)} without an answer` : null,
      ),
      stat("Covering", coverage(figures), figures.coverage !== null && "of the traffic"),
    ),
    cutOff?.estimate > 0 &&
      h(
        "p.note",
        `Events cut off had no label within the ${duration(figures.window.seconds)} window, so the true errors may be larger.`,
      ),
  ];
}

/** Returns the periods for which there is an estimate. */
const estimatedPeriods = ({ periods }) => periods.filter((figures) => headline(figures).estimate !== null);

/** Returns axes that fit both kinds of label, so that their plots can be compared by eye. */
function sharedAxes(report) {
  const plotted = sectionsOf(report).filter((section) => estimatedPeriods(section).length > 1);
  const starts = (section) => estimatedPeriods(section).map(({ start }) => epoch(start));
  const ends = plotted.map((section) => starts(section).at(-1) + section.period_seconds);
  const [min, max] = extent(plotted.flatMap(estimatedPeriods).map(headline));
  return {
    x: timeScale(Math.min(...plotted.flatMap(starts)), Math.max(...ends)),
    y: plotted[0].accuracy ? shareScale(min, max) : linearScale(0, max),
  };
}

function drawOverTime(section, report) {
  const periods = estimatedPeriods(section);
  const step = section.period_seconds;
  if (!step) return null;
  if (periods.length < 2)
    return h("p.note", "The labels fall in one period. Choose a shorter one to see them over time.");
  const [[name]] = headlines(section);
  const estimates = periods.map(headline);
  const middles = periods.map((figures) => epoch(figures.start) + step / 2);
  const points = estimates.map(({ estimate }, index) => [middles[index], estimate]);
  const intervals = estimates.map(({ low, high }, index) => [middles[index], low ?? 0, high ?? Infinity]);
  const tooltipRows = (figures) => ({
    ...Object.fromEntries(headlines(figures).map(([name, figure, format]) => [name, estimateText(figure, format)])),
    Labels: count(figures.labels),
    Covering: coverage(figures),
  });
  return plot({
    title: name,
    unit: `per ${duration(step)}, UTC`,
    ...sharedAxes(report),
    marks: [
      ...splitAtGaps(intervals, step).map(band),
      ...splitAtGaps(points, step).map((run) => line(run)),
      dots(points.length > MAX_DOTS ? [] : points),
    ],
    stops: periods.map((figures, index) => ({
      x: middles[index],
      y: points[index][1],
      title: period(figures.start, step),
      rows: tooltipRows(figures),
    })),
  });
}

function drawPerClass({ classes }, hasPredictions) {
  const names = { share: "Share", ...(hasPredictions && { precision: "Precision", recall: "Recall", f1: "F1" }) };
  const row = (figures) => [
    `${figures.label}`,
    count(figures.labels),
    ...Object.keys(names).map((key) => estimateCell(figures[key])),
  ];
  return table(["Class", "Labels", ...Object.values(names)], classes.map(row));
}

export function drawGroups(report) {
  if (!report) return h("p.quiet", "Name a field of the events to see where production does better and worse.");
  const scale = extent(sectionsOf(report).flatMap(({ groups }) => groups.slice(0, MAX_GROUPS).map(headline)));
  return cardPerLabelKind(report, ({ groups }) => {
    if (!groups.length) return emptyState("No labels to split yet", "The groups appear with the first labels.");
    const shown = groups.slice(0, MAX_GROUPS);
    const groupHeadlines = (group) => (report.has_predictions ? headlines(group) : []);
    const row = (group) => [
      group.value === null ? h("span.quiet", "(missing)") : `${group.value}`,
      count(group.labels),
      coverage(group),
      ...groupHeadlines(group).map(([, figure, format]) => estimateCell(figure, format)),
      intervalBar(headline(group), scale),
    ];
    const barsName = groups[0].mae && report.has_predictions ? "MAE, compared" : "";
    return [
      table(
        [report.by, "Labels", "Covering", ...groupHeadlines(groups[0]).map(([name]) => name), barsName],
        shown.map(row),
      ),
      groups.length > shown.length && h("p.note", `And ${plural(groups.length - shown.length, "smaller group")}.`),
    ];
  });
}
