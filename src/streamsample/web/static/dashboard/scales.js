// The scales of a plot's axes. Each has `position(value)`, from 0 to 1 along the axis, `ticks(maxTicks)` and
// `format(tick)`. Times and durations are in seconds.

import { DAY, HOUR, MINUTE, compact, duration, iso, roundPercent } from "../shared/format.js";

const inUnit = (unit, factors) => factors.map((factor) => factor * unit);
const TICK_DURATIONS = [
  ...[0.001, 0.01, 0.1, 1, 5, 15, 30],
  ...inUnit(MINUTE, [1, 2, 5, 10, 15, 30]),
  ...inUnit(HOUR, [1, 2, 3, 6, 12]),
  ...inUnit(DAY, [1, 2, 4, 7, 14, 28, 91, 182, 364, 1820]),
];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

const positionBetween = (low, high) => (value) => (value - low) / (high - low);

/** Returns the multiples of `step` from `low` to `high`. The small margins allow for rounding errors. */
function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step || 0);
}

/** Returns the smallest of 1, 2 and 5 times a power of ten that reaches `minimum`. */
function roundStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minimum * (1 - 1e-9));
}

/** Returns a linear scale whose ends are widened to round numbers. */
export function linearScale(low, high, format = compact, minStep = 0) {
  if (high <= low) high = low + (minStep || 1);
  const step = Math.max(minStep, roundStep((high - low) / 5));
  low = Math.floor(low / step + 1e-9) * step;
  high = Math.ceil(high / step - 1e-9) * step;
  return { position: positionBetween(low, high), ticks: () => multiples(step, low, high), format };
}

export const countScale = (values) => linearScale(0, Math.max(4, ...values) * 1.02, compact, 1);
export const shareScale = (low = 0, high = 1) => linearScale(Math.min(low, 0.99), high, roundPercent);

export function timeScale(low, high) {
  const isYears = high - low > 500 * DAY;
  function format(tick) {
    const date = new Date(tick * 1000);
    if (tick % DAY) return iso(tick).slice(11, 16);
    const month = MONTHS[date.getUTCMonth()];
    return isYears ? `${month} ${date.getUTCFullYear()}` : `${date.getUTCDate()} ${month}`;
  }
  const step = (maxTicks) =>
    TICK_DURATIONS.find((step) => step >= Math.max(MINUTE, (high - low) / maxTicks)) ?? high - low;
  return { position: positionBetween(low, high), ticks: (maxTicks) => multiples(step(maxTicks), low, high), format };
}

export function delayScale(high) {
  const step = (maxTicks) => TICK_DURATIONS.find((step) => step >= high / maxTicks) ?? high;
  return {
    position: positionBetween(0, high),
    ticks: (maxTicks) => multiples(step(maxTicks), 0, high),
    format: duration,
  };
}

export function logDelayScale(low, high) {
  const position = (value) => positionBetween(Math.log(low), Math.log(high))(Math.log(Math.max(low, value)));
  const round = [0.01, 0.1, 1, 10, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
  const visibleTicks = round.filter((tick) => tick >= low && tick <= high);
  return {
    position,
    ticks: (maxTicks) => visibleTicks.filter((_, index) => index % Math.ceil(visibleTicks.length / maxTicks) === 0),
    format: duration,
  };
}
