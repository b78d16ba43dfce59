// ROC and precision-recall curves, and the threshold that gives a wanted precision.

import { empty, h, withCode } from "../shared/dom.js";
import { fixed, roundPercent } from "../shared/format.js";
import { byKind, estimateStat, inWords } from "./estimates.js";
import { band, dots, levelAt, line } from "./marks.js";
import { card, columns, stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { asked, choice } from "./question.js";
import { shares } from "./scales.js";

// Never rounded: a threshold is some event's very score, and the next score may differ in the last digit.
const threshold = (point) => `${point.threshold}`;

export function drawCurves(report, redraw) {
  const labels = (report.answers ?? report.feedback).curves.map(({ label }) => `${label}`);
  if (!labels.length) {
    return card(empty("No scores to draw curves from", withCode("Set the task's `score` or `probabilities`.")));
  }
  const at = Math.max(0, labels.indexOf(asked("class")));
  return [
    labels.length > 1 &&
      h(
        "div",
        choice(
          "Class",
          "class",
          redraw,
          labels.map((label) => [label, label]),
        ),
      ),
    byKind(report, ({ curves }) => drawCurve(curves[at], report.wanted_precision)),
  ];
}

function drawCurve({ label, auc, points, wanted }, precision) {
  if (!points.length)
    return empty(`No scored event is labelled "${label}" yet`, "The curves appear with the first one.");
  const name = `Threshold for ${roundPercent(precision)}`;
  const curve = (across, up, options) => {
    const known = points.filter((point) => point[across].estimate !== null && point[up].estimate !== null);
    if (!known.length) return empty(`${options.title} is undefined`, "It needs labels of another class too.");
    const place = (point) => [point[across].estimate, point[up].estimate];
    const marks = [
      band(known.map((point) => [point[across].estimate, point[up].low, point[up].high])),
      options.guide,
      line([...options.origin, ...known.map(place)]),
      dots(wanted ? [place(wanted)] : [], "chosen", 4.5),
    ];
    const stops = known.map((point) => ({ x: place(point)[0], y: place(point)[1], ...reading(point) }));
    return plot({ ...options, x: shares(), y: shares(), marks, stops, isCurve: true });
  };
  const diagonal = line(
    [
      [0, 0],
      [1, 1],
    ],
    "rule",
  );
  return [
    stats(
      estimateStat(`AUC of ${label}`, auc, fixed),
      wanted
        ? stat(name, threshold(wanted), "marked on the curves")
        : stat(name, "none", "no threshold gives that precision"),
      wanted && [estimateStat("Its precision", wanted.precision), estimateStat("Its recall", wanted.recall)],
    ),
    columns(
      curve("false_positive_rate", "recall", {
        title: "ROC",
        unit: "recall by false positive rate",
        guide: diagonal,
        origin: [[0, 0]],
      }),
      curve("recall", "precision", { title: "Precision", unit: "by recall", guide: levelAt(precision), origin: [] }),
    ),
  ];
}

const reading = (point) => ({
  title: `Threshold ${threshold(point)}`,
  rows: {
    Precision: inWords(point.precision),
    Recall: inWords(point.recall),
    "False positives": inWords(point.false_positive_rate),
  },
});
