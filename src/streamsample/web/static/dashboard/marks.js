// The marks that a plot draws. A mark is a function that returns SVG, given `toX` and `toY`, which map values to
// pixels. They clamp to the plot, so an infinite value stands for its edge.

import { svg } from "../shared/dom.js";

const MAX_BAR_WIDTH = 48;
const RULE_LABEL_WIDTH = 90;

const pathThrough = (points, toX, toY) =>
  `M${points.map(([x, y]) => `${toX(x).toFixed(1)},${toY(y).toFixed(1)}`).join("L")}`;

/** Draws a line through points, each [x, y]. A single point is drawn as a dot. */
export function line(points, className = "line") {
  if (points.length < 2) return dots(points);
  return (toX, toY) => svg(`path.${className}`, { d: pathThrough(points, toX, toY) });
}

/** Draws a dot at each point [x, y]. */
export function dots(points, className = "dot", radius = 2.5) {
  return (toX, toY) => points.map(([x, y]) => svg(`circle.${className}`, { cx: toX(x), cy: toY(y), r: radius }));
}

/** Draws the area between the bounds of points, each [x, low, high]. A single point is drawn as a whisker. */
export function band(points) {
  const lowerEdge = points.map(([x, low]) => [x, low]);
  const upperEdge = points.map(([x, , high]) => [x, high]);
  const outline = [...lowerEdge, ...upperEdge.reverse()];
  const selector = points.length > 1 ? "path.band" : "path.whisker";
  return (toX, toY) => points.length > 0 && svg(selector, { d: pathThrough(outline, toX, toY) });
}

/** Draws a bar in the middle of each box [start, end, bottom, top]. */
export function bars(boxes, className = "bar") {
  return (toX, toY) =>
    boxes.map(([start, end, bottom, top]) => {
      const boxWidth = toX(end) - toX(start);
      const width = Math.min(MAX_BAR_WIDTH, boxWidth > 4 ? boxWidth * 0.8 : boxWidth);
      const x = toX(start) + (boxWidth - width) / 2;
      return svg(`rect.${className}`, { x, y: toY(top), width, height: toY(bottom) - toY(top) });
    });
}

/** Draws a dashed line across the plot. */
export function horizontalRule(y) {
  const left = [-Infinity, y];
  const right = [Infinity, y];
  return line([left, right], "rule");
}

/** Draws a dashed line up the plot, with its label on the left if there is room. */
export function verticalRule(x, label) {
  const bottom = [x, -Infinity];
  const top = [x, Infinity];
  return (toX, toY) => {
    const hasRoomOnLeft = toX(x) - toX(-Infinity) > RULE_LABEL_WIDTH;
    const alignment = hasRoomOnLeft ? { dx: -6, "text-anchor": "end" } : { dx: 6 };
    return [
      line([bottom, top], "rule")(toX, toY),
      svg("text", { x: toX(x), y: toY(-Infinity) - 7, ...alignment }, label),
    ];
  };
}

/** Splits points into runs wherever they are more than `maxGap` apart, so that no line crosses missing data. */
export function splitAtGaps(points, maxGap) {
  const runs = [];
  for (const point of points) {
    const previous = runs.at(-1)?.at(-1);
    if (previous && point[0] - previous[0] <= maxGap) runs.at(-1).push(point);
    else runs.push([point]);
  }
  return runs;
}
