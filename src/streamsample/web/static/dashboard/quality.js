// Production's quality: overall, over time, per class and by a field.

import { empty, h, table, withCode } from "../shared/dom.js";
import { count, duration, epoch, percent, period, plural } from "../shared/format.js";
import { pageUrl } from "../shared/header.js";
import {
  byKind,
  cell,
  estimateStat,
  extent,
  headline,
  headlines,
  inWords,
  intervalBar,
  sectionsOf,
} from "./estimates.js";
import { band, dots, line, runs } from "./marks.js";
import { stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { asked } from "./question.js";
import { clock, linear, shares } from "./scales.js";

const MOST_GROUPS = 200;
const MOST_DOTS = 60;
const NO_PREDICTIONS = "The task names no `score`, `probabilities` or `prediction`, so production cannot be judged.";

const coverage = (figures) => (figures.coverage === null ? "unknown" : percent(figures.coverage));

export function drawQuality(report) {
  const judged = report.has_predictions;
  return [
    !judged && h("p.notice", withCode(NO_PREDICTIONS)),
    byKind(report, (figures, kind) => {
      if (!figures.labels) return noLabels(kind, report.task);
      return [
        overall(figures, judged),
        judged && overTime(figures, report),
        figures.classes && perClass(figures, judged),
      ];
    }),
  ];
}

function noLabels(kind, name) {
  if (asked("since") || asked("until")) return empty("No labels between these dates", "Widen or clear the dates.");
  if (kind === "answers") {
    const link = h("a", { href: pageUrl("Labelling", { name }) }, "Label some items");
    return empty(
      "No answers to estimate from yet",
      link,
      ", and figures will appear here. Flagged items do not count.",
    );
  }
  const remedy =
    "They appear once `streamsample run` has joined labels to events, or windows have closed on the default.";
  return empty("No natural labels yet", withCode(remedy));
}

function overall(figures, judged) {
  const cutOff = judged && figures.mae && figures.window?.cut_off;
  return [
    stats(
      judged && headlines(figures).map((own) => estimateStat(...own)),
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
        `Events cut off had no label within the ${duration(figures.window.seconds)} window, so the errors may flatter.`,
      ),
  ];
}

const judgedPeriods = ({ periods }) => periods.filter((own) => headline(own).estimate !== null);

/** Both kinds of label get the same axes, so that they can be compared by eye. */
function sharedAxes(report) {
  const plotted = sectionsOf(report).filter((own) => judgedPeriods(own).length > 1);
  const starts = (own) => judgedPeriods(own).map(({ start }) => epoch(start));
  const ends = plotted.map((own) => starts(own).at(-1) + own.period_seconds);
  const [least, most] = extent(plotted.flatMap(judgedPeriods).map(headline));
  return {
    x: clock(Math.min(...plotted.flatMap(starts)), Math.max(...ends)),
    y: plotted[0].accuracy ? shares(least, most) : linear(0, most),
  };
}

function overTime(section, report) {
  const [known, step] = [judgedPeriods(section), section.period_seconds];
  if (!step) return null;
  if (known.length < 2)
    return h("p.note", "The labels fall in one period. Choose a shorter one to see them over time.");
  const [[name]] = headlines(section);
  const figures = known.map(headline);
  const middles = known.map((own) => epoch(own.start) + step / 2);
  const points = figures.map(({ estimate }, at) => [middles[at], estimate]);
  const intervals = figures.map(({ low, high }, at) => [middles[at], low ?? 0, high ?? Infinity]);
  const rows = (own) => ({
    ...Object.fromEntries(headlines(own).map(([name, figure, format]) => [name, inWords(figure, format)])),
    Labels: count(own.labels),
    Covering: coverage(own),
  });
  return plot({
    title: name,
    unit: `per ${duration(step)}, UTC`,
    ...sharedAxes(report),
    marks: [
      ...runs(intervals, step).map(band),
      ...runs(points, step).map((run) => line(run)),
      dots(points.length > MOST_DOTS ? [] : points),
    ],
    stops: known.map((own, at) => ({
      x: middles[at],
      y: points[at][1],
      title: period(own.start, step),
      rows: rows(own),
    })),
  });
}

function perClass({ classes }, judged) {
  const names = { share: "Share", ...(judged && { precision: "Precision", recall: "Recall", f1: "F1" }) };
  const row = (own) => [`${own.label}`, count(own.labels), ...Object.keys(names).map((key) => cell(own[key]))];
  return table(["Class", "Labels", ...Object.values(names)], classes.map(row));
}

export function drawGroups(report) {
  if (!report) return h("p.quiet", "Name a field of the events to see where production does better and worse.");
  const scale = extent(sectionsOf(report).flatMap(({ groups }) => groups.slice(0, MOST_GROUPS).map(headline)));
  return byKind(report, ({ groups }) => {
    if (!groups.length) return empty("No labels to split yet", "The groups appear with the first labels.");
    const shown = groups.slice(0, MOST_GROUPS);
    const figures = (own) => (report.has_predictions ? headlines(own) : []);
    const row = (own) => [
      own.value === null ? h("span.quiet", "(missing)") : `${own.value}`,
      count(own.labels),
      coverage(own),
      ...figures(own).map(([, figure, format]) => cell(figure, format)),
      intervalBar(headline(own), scale),
    ];
    const barsName = groups[0].mae && report.has_predictions ? "MAE, compared" : "";
    return [
      table([report.by, "Labels", "Covering", ...figures(groups[0]).map(([name]) => name), barsName], shown.map(row)),
      groups.length > shown.length && h("p.note", `And ${plural(groups.length - shown.length, "smaller group")}.`),
    ];
  });
}
