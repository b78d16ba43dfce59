// Estimates with their intervals, and the two kinds of label that they come from.

import { h } from "../shared/dom.js";
import { amount, percent } from "../shared/format.js";
import { card, columns, stat } from "./panels.js";

const KINDS = { answers: "People's answers", feedback: "Natural labels" };

export const sectionsOf = (report) => Object.keys(KINDS).flatMap((kind) => report[kind] ?? []);

/** A card for each kind of label that the task has, never mixed. */
export function byKind(report, draw) {
  const kinds = Object.keys(KINDS).filter((kind) => report[kind]);
  const heading = (kind) => h("div.heading", h("h3.kind", KINDS[kind]), h("small", "ranges are 95% intervals"));
  return columns(kinds.map((kind) => h(`div.${kind}`, card(heading(kind), draw(report[kind], kind)))));
}

/** The figures that sum up a section, a period or a group, as [name, estimate, format]. */
export const headlines = (figures) =>
  figures.accuracy
    ? [["Accuracy", figures.accuracy, percent]]
    : [
        ["MAE", figures.mae, amount],
        ["RMSE", figures.rmse, amount],
      ];

export const headline = (figures) => figures.accuracy ?? figures.mae;

const range = ({ estimate, low, high }, format) =>
  estimate === null ? null : [low, high].map((end) => (end === null ? "unknown" : format(end))).join(" to ");

export const inWords = (figure, format = percent) =>
  figure.estimate === null ? "undefined" : `${format(figure.estimate)} (${range(figure, format)})`;

export const cell = (figure, format = percent) =>
  figure.estimate === null
    ? h("span.quiet", "undefined")
    : [format(figure.estimate), " ", h("small", range(figure, format))];

export const estimateStat = (name, figure, format = percent) =>
  stat(name, format(figure.estimate), range(figure, format));

/** The least and the greatest value that the intervals reach. */
export function extent(figures) {
  const values = figures.flatMap(({ estimate, low, high }) => [estimate, low, high]).filter((value) => value !== null);
  return [Math.min(...values), Math.max(...values)];
}

/** A dot on its interval, for comparing the rows of a table. */
export function intervalBar({ estimate, low, high }, [least, most]) {
  if (estimate === null) return null;
  const place = (value) => `${(100 * (value - least)) / (most - least || 1)}%`;
  const [span, dot] = [h("i"), h("b")];
  Object.assign(span.style, { left: place(low ?? least), right: `calc(100% - ${place(high ?? most)})` });
  dot.style.left = place(estimate);
  return h("div.interval", { "aria-hidden": "true" }, span, dot);
}
