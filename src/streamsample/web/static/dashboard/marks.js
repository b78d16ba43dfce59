// What a plot draws. A mark is a function of the two maps from values to pixels.

import { svg } from "../shared/dom.js";

const trace = (points, X, Y) => `M${points.map(([x, y]) => `${X(x).toFixed(1)},${Y(y).toFixed(1)}`).join("L")}`;

/** Points are [x, y]. A single one is drawn as a dot. */
export const line =
  (points, kind = "line") =>
  (X, Y) =>
    points.length === 1 ? dots(points)(X, Y) : points.length > 1 && svg(`path.${kind}`, { d: trace(points, X, Y) });

export const dots =
  (points, kind = "dot", r = 2.5) =>
  (X, Y) =>
    points.map(([x, y]) => svg(`circle.${kind}`, { cx: X(x), cy: Y(y), r }));

/** Points are [x, low, high]. */
export const band = (points) => (X, Y) => {
  const outline = [...points.map(([x, low]) => [x, low]), ...points.map(([x, , high]) => [x, high]).reverse()];
  return points.length > 0 && svg(points.length > 1 ? "path.band" : "path.whisker", { d: trace(outline, X, Y) });
};

/** Each is [start, end, bottom, top]. */
export const bars =
  (boxes, kind = "bar") =>
  (X, Y) =>
    boxes.map(([start, end, bottom, top]) => {
      const room = X(end) - X(start);
      const width = Math.min(48, room > 4 ? room * 0.8 : room);
      return svg(`rect.${kind}`, { x: X(start) + (room - width) / 2, y: Y(top), width, height: Y(bottom) - Y(top) });
    });

export const levelAt = (y) => (X, Y) =>
  line(
    [
      [-Infinity, y],
      [Infinity, y],
    ],
    "rule",
  )(X, Y);

export const momentAt = (x, name) => (X, Y) => {
  const side = X(x) - X(-Infinity) > 90 ? { dx: -6, "text-anchor": "end" } : { dx: 6 };
  return [
    line(
      [
        [x, -Infinity],
        [x, Infinity],
      ],
      "rule",
    )(X, Y),
    svg("text", { x: X(x), y: Y(-Infinity) - 7, ...side }, name),
  ];
};

/** Splits points where they are more than `gap` apart, so that no line is drawn through what is not known. */
export function runs(points, gap) {
  const found = [];
  points.forEach((point, at) =>
    at && point[0] - points[at - 1][0] <= gap ? found.at(-1).push(point) : found.push([point]),
  );
  return found;
}
