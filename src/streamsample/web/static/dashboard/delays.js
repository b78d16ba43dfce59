// How long natural labels take, and what the window catches.

import { emptyState, h, table } from "../shared/dom.js";
import { duration, plural } from "../shared/format.js";
import { estimateCell, estimateStat, estimateText, intervalBar } from "./estimates.js";
import { band, line, verticalRule } from "./marks.js";
import { card, columns, stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { delayScale, logDelayScale, shareScale } from "./scales.js";

const LOG_SCALE_RATIO = 30; // the axis is logarithmic if it is this many times as long as the median delay

export function drawDelays({ feedback: { window } }) {
  if (!window.curve.length) {
    return card(
      emptyState("No label has arrived yet", "Delays appear once a label finds its event. A default has no delay."),
    );
  }
  const longestSeen = duration(window.seen_up_to_seconds);
  const row = ({ seconds, caught }) => [
    [duration(seconds), " ", seconds === window.seconds && h("span.badge", "now")],
    estimateCell(caught),
    intervalBar(caught, [0, 1]),
  ];
  const figures = stats(
    stat("Window", duration(window.seconds), `labels are seen up to ${longestSeen}`),
    stat("Missed at least", plural(window.missed_at_least, "label"), "came too late"),
    estimateStat(`Of those within ${longestSeen}`, window.missed_share),
  );
  const others = card(
    h("h3", "Other windows"),
    table(["Window", "Would catch", ""], window.others.map(row), "figures.windows"),
    h(
      "p.note",
      `Shares are of the labels that come within ${longestSeen}. Later ones are never seen, so more may be missed.`,
    ),
  );
  return h("div.feedback", columns(card(figures, delayPlot(window)), others));
}

function delayPlot({ curve, seconds: window, seen_up_to_seconds: longestSeen }) {
  const median = curve.find(({ caught }) => caught.estimate >= 0.5)?.seconds;
  const isLog = median > 0 && median < longestSeen / LOG_SCALE_RATIO;
  const points = curve.map(({ seconds, caught }) => [seconds, caught.estimate]);
  return plot({
    title: "Labels arrived",
    unit: `by time since the event${isLog ? ", log scale" : ""}`,
    legend: { band: "95% interval" },
    x: isLog ? logDelayScale(curve.find(({ seconds }) => seconds > 0).seconds, longestSeen) : delayScale(longestSeen),
    y: shareScale(),
    marks: [
      band(curve.map(({ seconds, caught }) => [seconds, caught.low, caught.high])),
      verticalRule(window, `window ${duration(window)}`),
      line(points),
    ],
    stops: curve.map(({ seconds, caught }) => ({
      x: seconds,
      y: caught.estimate,
      title: `Within ${duration(seconds)}`,
      rows: { Arrived: estimateText(caught) },
    })),
  });
}
