// Requests to the server. Paths are relative to its root, which may be under a proxy's prefix.

import { sentence } from "./format.js";
import { ROOT, askForToken, token } from "./identity.js";

const TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Escapes each value: path`api/tasks/${name}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Integers that a double would round become BigInts. */
function exactly(_, value, context) {
  const isLarge = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isLarge ? BigInt(context.source) : value;
}

export const toJson = (data) => JSON.stringify(data, (_, value) => (typeof value === "bigint" ? `${value}` : value));

/** The response's body as a Blob. With a `body` it is a POST. Unless `unattended`, a 401 asks for a token. */
export async function request(place, { query = {}, body, unattended = false, timeout = TIMEOUT_MS } = {}) {
  const url = new URL(place, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  for (;;) {
    const sent = token.get();
    const headers = { ...(sent && { Authorization: `Bearer ${sent}` }) };
    const options = { headers, signal: AbortSignal.timeout(timeout) };
    if (body) {
      headers["Content-Type"] = "application/json";
      Object.assign(options, { method: "POST", body: toJson(body), keepalive: unattended });
    }
    let response, content;
    try {
      response = await fetch(url, options);
      content = await response.blob();
    } catch (error) {
      throw new ApiError(`The server ${error.name === "TimeoutError" ? "took too long" : "cannot be reached"}.`);
    }
    if (response.ok) return content;
    if (response.status !== 401 || unattended) throw await refusal(response.status, content);
    if (token.get() === sent) await askForToken();
  }
}

async function refusal(status, content) {
  try {
    return new ApiError(sentence(JSON.parse(await content.text()).detail), status);
  } catch {
    return new ApiError(`The server answered with status ${status}.`, status);
  }
}

export async function api(place, options) {
  const text = await (await request(place, options)).text();
  return text ? JSON.parse(text, exactly) : null;
}
