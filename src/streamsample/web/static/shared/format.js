// Formats numbers, durations and times. Times are always UTC.

// In seconds.
export const MINUTE = 60;
export const HOUR = 3600;
export const DAY = 86400;

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en-US", options);
  return (value) => (value === null || value === undefined ? "undefined" : format(value));
};
const decimals = (digits) => ({ minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", ...decimals(1) });
export const roundPercent = formatter({ style: "percent", maximumFractionDigits: 2 });
export const fixed = formatter(decimals(3));

const standard = formatter({ maximumSignificantDigits: 4 });
const scientific = formatter({ notation: "scientific", maximumSignificantDigits: 4 });

/** Formats a number of any size to four significant digits. */
export function amount(value) {
  const isExtreme = value && Math.abs(Math.log10(Math.abs(value))) > 7;
  return isExtreme ? scientific(value) : standard(value);
}

export const plural = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

/** Returns the text with a capital letter and a full stop. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export function bytes(size) {
  const unit = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** unit).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][unit]}`;
}

/** Formats seconds in their largest unit, as the config spells it: "90m" comes out as "1.5h". */
export function duration(seconds) {
  if (!seconds) return "0";
  const units = Object.entries({ d: DAY, h: HOUR, m: MINUTE, s: 1 });
  const [name, size] = units.find(([, size]) => seconds >= size) ?? ["ms", 0.001];
  return `${Number((seconds / size).toFixed(1))}${name}`;
}

export const epoch = (iso) => Date.parse(iso) / 1000;
export const iso = (seconds) => new Date(seconds * 1000).toISOString();
export const minute = (time) => time.slice(0, 16).replace("T", " ");
export const utc = (time) => `${minute(time)} UTC`;

/** Names the period of `seconds` that begins at `start`. */
export const period = (start, seconds) =>
  seconds === DAY ? `${start.slice(0, 10)} UTC` : `${duration(seconds)} from ${utc(start)}`;
