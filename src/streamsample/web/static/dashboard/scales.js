// Axes. Each has `share(value)`, from 0 to 1 along it, `ticks(most)` and `format(tick)`.

import { DAY, HOUR, MINUTE, compact, duration, iso, roundPercent } from "../shared/format.js";

const times = (unit, factors) => factors.map((factor) => factor * unit);
const DURATIONS = [
  ...[0.001, 0.01, 0.1, 1, 5, 15, 30],
  ...times(MINUTE, [1, 2, 5, 10, 15, 30]),
  ...times(HOUR, [1, 2, 3, 6, 12]),
  ...times(DAY, [1, 2, 4, 7, 14, 28, 91, 182, 364, 1820]),
];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

const between = (low, high) => (value) => (value - low) / (high - low);

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step || 0);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

/** Widened to round numbers. */
export function linear(low, high, format = compact, leastStep = 0) {
  if (high <= low) high = low + (leastStep || 1);
  const step = Math.max(leastStep, roundStep((high - low) / 5));
  [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  return { share: between(low, high), ticks: () => multiples(step, low, high), format };
}

export const counts = (values) => linear(0, Math.max(4, ...values) * 1.02, compact, 1);
export const shares = (low = 0, high = 1) => linear(Math.min(low, 0.99), high, roundPercent);

export function clock(low, high) {
  const isYears = high - low > 500 * DAY;
  function format(tick) {
    const date = new Date(tick * 1000);
    if (tick % DAY) return iso(tick).slice(11, 16);
    const month = MONTHS[date.getUTCMonth()];
    return isYears ? `${month} ${date.getUTCFullYear()}` : `${date.getUTCDate()} ${month}`;
  }
  const step = (most) => DURATIONS.find((step) => step >= Math.max(MINUTE, (high - low) / most)) ?? high - low;
  return { share: between(low, high), ticks: (most) => multiples(step(most), low, high), format };
}

export function delays(high) {
  const step = (most) => DURATIONS.find((step) => step >= high / most) ?? high;
  return { share: between(0, high), ticks: (most) => multiples(step(most), 0, high), format: duration };
}

export function logDelays(low, high) {
  const share = (value) => between(Math.log(low), Math.log(high))(Math.log(Math.max(low, value)));
  const round = [0.01, 0.1, 1, 10, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
  const inside = round.filter((tick) => tick >= low && tick <= high);
  return {
    share,
    ticks: (most) => inside.filter((_, at) => at % Math.ceil(inside.length / most) === 0),
    format: duration,
  };
}
