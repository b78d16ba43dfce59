// ROC and precision-recall curves, and the threshold that gives a wanted precision.

import { emptyState, h, withCode } from "../shared/dom.js";
import { fixed, roundPercent } from "../shared/format.js";
import { selectControl, urlParam } from "./controls.js";
import { cardPerLabelKind, estimateStat, estimateText } from "./estimates.js";
import { band, dots, horizontalRule, line } from "./marks.js";
import { card, columns, stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { shareScale } from "./scales.js";

// Never rounded: a threshold is some event's very score, and the next score may differ in the last digit.
const threshold = (point) => `${point.threshold}`;

export function drawCurves(report, redraw) {
  const labels = (report.answers ?? report.feedback).curves.map(({ label }) => `${label}`);
  if (!labels.length) {
    return card(emptyState("No scores to draw curves from", withCode("Set the task's `score` or `probabilities`.")));
  }
  const classIndex = Math.max(0, labels.indexOf(urlParam("class")));
  return [
    labels.length > 1 &&
      h(
        "div",
        selectControl(
          "Class",
          "class",
          redraw,
          labels.map((label) => [label, label]),
        ),
      ),
    cardPerLabelKind(report, ({ curves }) => drawCurve(curves[classIndex], report.wanted_precision)),
  ];
}

function drawCurve({ label, auc, points, wanted }, precision) {
  if (!points.length)
    return emptyState(`No scored event is labelled "${label}" yet`, "The curves appear with the first one.");
  const name = `Threshold for ${roundPercent(precision)}`;
  // Plots one of each point's estimates against another.
  const curvePlot = (xKey, yKey, options) => {
    const known = points.filter((point) => point[xKey].estimate !== null && point[yKey].estimate !== null);
    if (!known.length) return emptyState(`${options.title} is undefined`, "It needs labels of another class too.");
    const coordinates = (point) => [point[xKey].estimate, point[yKey].estimate];
    const marks = [
      band(known.map((point) => [point[xKey].estimate, point[yKey].low, point[yKey].high])),
      options.guide,
      line([...options.origin, ...known.map(coordinates)]),
      dots(wanted ? [coordinates(wanted)] : [], "chosen", 4.5),
    ];
    const stops = known.map((point) => ({ x: coordinates(point)[0], y: coordinates(point)[1], ...tooltip(point) }));
    return plot({ ...options, x: shareScale(), y: shareScale(), marks, stops, isCurve: true });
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
      curvePlot("false_positive_rate", "recall", {
        title: "ROC",
        unit: "recall by false positive rate",
        guide: diagonal,
        origin: [[0, 0]],
      }),
      curvePlot("recall", "precision", {
        title: "Precision",
        unit: "by recall",
        guide: horizontalRule(precision),
        origin: [],
      }),
    ),
  ];
}

const tooltip = (point) => ({
  title: `Threshold ${threshold(point)}`,
  rows: {
    Precision: estimateText(point.precision),
    Recall: estimateText(point.recall),
    "False positives": estimateText(point.false_positive_rate),
  },
});
