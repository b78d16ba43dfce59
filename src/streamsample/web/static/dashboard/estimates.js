// Draws estimates with their intervals, for each of the two kinds of label that they come from.

import { h } from "../shared/dom.js";
import { amount, percent } from "../shared/format.js";
import { card, columns, stat } from "./panels.js";

const LABEL_KINDS = { answers: "People's answers", feedback: "Natural labels" };

/** Returns the report's section for each kind of label that the task has. */
export const sectionsOf = (report) => Object.keys(LABEL_KINDS).flatMap((kind) => report[kind] ?? []);

/** Draws a card for each kind of label that the task has. Their figures are never mixed. */
export function cardPerLabelKind(report, draw) {
  const kinds = Object.keys(LABEL_KINDS).filter((kind) => report[kind]);
  const heading = (kind) => h("div.heading", h("h3.kind", LABEL_KINDS[kind]), h("small", "ranges are 95% intervals"));
  return columns(kinds.map((kind) => h(`div.${kind}`, card(heading(kind), draw(report[kind], kind)))));
}

/** Returns the figures that sum up a section, a period or a group, as [name, estimate, format]. */
export const headlines = (figures) =>
  figures.accuracy
    ? [["Accuracy", figures.accuracy, percent]]
    : [
        ["MAE", figures.mae, amount],
        ["RMSE", figures.rmse, amount],
      ];

export const headline = (figures) => figures.accuracy ?? figures.mae;

const intervalText = ({ estimate, low, high }, format) =>
  estimate === null ? null : [low, high].map((end) => (end === null ? "unknown" : format(end))).join(" to ");

export const estimateText = (figure, format = percent) =>
  figure.estimate === null ? "undefined" : `${format(figure.estimate)} (${intervalText(figure, format)})`;

export const estimateCell = (figure, format = percent) =>
  figure.estimate === null
    ? h("span.quiet", "undefined")
    : [format(figure.estimate), " ", h("small", intervalText(figure, format))];

export const estimateStat = (name, figure, format = percent) =>
  stat(name, format(figure.estimate), intervalText(figure, format));

/** Returns the least and the greatest value that the intervals reach. */
export function extent(figures) {
  const values = figures.flatMap(({ estimate, low, high }) => [estimate, low, high]).filter((value) => value !== null);
  return [Math.min(...values), Math.max(...values)];
}

/** Draws an estimate as a dot on its interval, for comparing the rows of a table. */
export function intervalBar({ estimate, low, high }, [min, max]) {
  if (estimate === null) return null;
  const position = (value) => `${(100 * (value - min)) / (max - min || 1)}%`;
  const span = h("i");
  const dot = h("b");
  Object.assign(span.style, { left: position(low ?? min), right: `calc(100% - ${position(high ?? max)})` });
  dot.style.left = position(estimate);
  return h("div.interval", { "aria-hidden": "true" }, span, dot);
}
