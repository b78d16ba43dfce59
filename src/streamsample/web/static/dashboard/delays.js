// How long natural labels take, and what the window catches.

import { empty, h, table } from "../shared/dom.js";
import { duration, plural } from "../shared/format.js";
import { cell, estimateStat, inWords, intervalBar } from "./estimates.js";
import { band, line, momentAt } from "./marks.js";
import { card, columns, stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { delays, logDelays, shares } from "./scales.js";

const CROWDED = 30; // if half the labels come in this fraction of the axis, it is drawn by logarithm

export function drawDelays({ feedback: { window } }) {
  if (!window.curve.length) {
    return card(
      empty("No label has arrived yet", "Delays appear once a label finds its event. A default has no delay."),
    );
  }
  const reach = duration(window.seen_up_to_seconds);
  const row = ({ seconds, caught }) => [
    [duration(seconds), " ", seconds === window.seconds && h("span.badge", "now")],
    cell(caught),
    intervalBar(caught, [0, 1]),
  ];
  const figures = stats(
    stat("Window", duration(window.seconds), `labels are seen up to ${reach}`),
    stat("Missed at least", plural(window.missed_at_least, "label"), "came too late"),
    estimateStat(`Of those within ${reach}`, window.missed_share),
  );
  const others = card(
    h("h3", "Other windows"),
    table(["Window", "Would catch", ""], window.others.map(row), "figures.windows"),
    h(
      "p.note",
      `Shares are of the labels that come within ${reach}. Later ones are never seen, so more may be missed.`,
    ),
  );
  return h("div.feedback", columns(card(figures, delayPlot(window)), others));
}

function delayPlot({ curve, seconds: window, seen_up_to_seconds: reach }) {
  const median = curve.find(({ caught }) => caught.estimate >= 0.5)?.seconds;
  const isLog = median > 0 && median < reach / CROWDED;
  const points = curve.map(({ seconds, caught }) => [seconds, caught.estimate]);
  return plot({
    title: "Labels arrived",
    unit: `by time since the event${isLog ? ", log scale" : ""}`,
    legend: { band: "95% interval" },
    x: isLog ? logDelays(curve.find(({ seconds }) => seconds > 0).seconds, reach) : delays(reach),
    y: shares(),
    marks: [
      band(curve.map(({ seconds, caught }) => [seconds, caught.low, caught.high])),
      momentAt(window, `window ${duration(window)}`),
      line(points),
    ],
    stops: curve.map(({ seconds, caught }) => ({
      x: seconds,
      y: caught.estimate,
      title: `Within ${duration(seconds)}`,
      rows: { Arrived: inWords(caught) },
    })),
  });
}
