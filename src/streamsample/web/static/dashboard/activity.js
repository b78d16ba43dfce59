// Traffic, lag and the queue's depth over time.

import { emptyState, withCode } from "../shared/dom.js";
import { HOUR, MINUTE, count, epoch, period, utc } from "../shared/format.js";
import { bars, line, splitAtGaps } from "./marks.js";
import { plot } from "./plot.js";
import { countScale, timeScale } from "./scales.js";

export function drawTraffic({ traffic, step_seconds: step }, { has_times }) {
  if (!has_times)
    return emptyState("The events have no times", withCode("Set `events.time` to see traffic and quality over time."));
  if (!traffic.length)
    return emptyState("No event has been read", withCode("Start `streamsample run`, and traffic will appear here."));
  const boxes = traffic.map(({ start, events }) => [epoch(start), epoch(start) + step, 0, events]);
  return plot({
    title: "Events",
    unit: `per ${step === HOUR ? "hour" : "day"} of event time, UTC`,
    x: timeScale(boxes[0][0], boxes.at(-1)[1]),
    y: countScale(traffic.map(({ events }) => events)),
    marks: [bars(boxes)],
    stops: traffic.map(({ start, events }) => ({
      x: epoch(start) + step / 2,
      y: events,
      title: period(start, step),
      rows: { Events: count(events) },
    })),
  });
}

export const drawLag = ({ readings }) => gaugePlot("Lag", "records not yet read", readings, ({ lag }) => lag);

export const drawDepth = ({ readings }, { name }) =>
  gaugePlot(
    "Queue depth",
    "open items",
    readings.filter(({ open }) => name in open),
    ({ open }) => ({ Open: open[name] }),
  );

/** Plots a gauge's readings. The line is the sum of `parts(reading)`, and the tooltip lists the parts by name. */
function gaugePlot(title, unit, readings, parts) {
  if (!readings.length)
    return emptyState(`${title} has no readings yet`, "One is taken each minute; the first will come shortly.");
  const stops = readings.map((reading) => ({
    x: epoch(reading.time),
    y: Object.values(parts(reading)).reduce((sum, part) => sum + part, 0),
    title: utc(reading.time),
    rows: Object.fromEntries(Object.entries(parts(reading)).map(([name, part]) => [name, count(part)])),
  }));
  const end = stops.at(-1).x;
  return plot({
    title,
    unit: `${unit}, by the wall clock, UTC`,
    x: timeScale(Math.min(stops[0].x, end - 15 * MINUTE), end + MINUTE / 2),
    y: countScale(stops.map(({ y }) => y)),
    marks: splitAtGaps(
      stops.map(({ x, y }) => [x, y]),
      5 * MINUTE,
    ).map((run) => line(run)),
    stops,
  });
}
