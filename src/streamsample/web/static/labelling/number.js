// Reads a number as people type it, and refuses to guess.

const PLAIN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const COULD_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

/** { value }, or { error } that says what is wrong. */
export function readNumber(typed) {
  const text = typed.trim().replace("−", "-");
  const dotted = text.replace(",", ".");
  if (!text) return { error: "Type a number, or skip the item." };
  if (COULD_BE_THOUSANDS.test(text)) {
    return { error: `${text} could mean ${text.replace(",", "")} or ${dotted}. Type one of those.` };
  }
  if (!PLAIN.test(dotted)) {
    const isGrouped = /^[+-]?\d[\d.,' ]+\d$/.test(text);
    return { error: isGrouped ? "Leave out the thousands separators." : `"${text}" is not a number, such as 12.5.` };
  }
  return Math.abs(dotted) < 1e30 ? { value: Number(dotted) } : { error: "That number is too large." };
}
