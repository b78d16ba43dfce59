// Reads a number as people type it, with a decimal point or comma, and refuses what is ambiguous.

const PLAIN_NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const COULD_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

/** Returns { value }, or { error } with a message that says what is wrong. */
export function readNumber(typed) {
  const text = typed.trim().replace("−", "-");
  const withDecimalPoint = text.replace(",", ".");
  if (!text) return { error: "Type a number, or skip the item." };
  if (COULD_BE_THOUSANDS.test(text)) {
    return { error: `${text} could mean ${text.replace(",", "")} or ${withDecimalPoint}. Type one of those.` };
  }
  if (!PLAIN_NUMBER.test(withDecimalPoint)) {
    const hasSeparators = /^[+-]?\d[\d.,' ]+\d$/.test(text);
    return {
      error: hasSeparators ? "Leave out the thousands separators." : `"${text}" is not a number, such as 12.5.`,
    };
  }
  return Math.abs(withDecimalPoint) < 1e30
    ? { value: Number(withDecimalPoint) }
    : { error: "That number is too large." };
}
