// Requests to the server. Paths are relative to its root, which may be under a proxy's prefix.

import { sentence } from "./format.js";
import { ROOT, askForToken, storedToken } from "./identity.js";

const TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** A template tag that escapes each value for a URL, as in path`api/tasks/${name}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** A reviver for JSON.parse. It turns integers that a double would round into BigInts. */
function keepLargeIntegers(_, value, context) {
  const isLarge = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isLarge ? BigInt(context.source) : value;
}

export const toJson = (data) => JSON.stringify(data, (_, value) => (typeof value === "bigint" ? `${value}` : value));

/**
 * Sends a GET, or a POST if there is a `body`, and returns the response's body as a Blob.
 * On status 401 it asks for a token and tries again. A `background` request never asks, and may outlive the page.
 */
export async function request(route, { query = {}, body, background = false, timeout = TIMEOUT_MS } = {}) {
  const url = new URL(route, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  for (;;) {
    const token = storedToken.get();
    const headers = { ...(token && { Authorization: `Bearer ${token}` }) };
    const options = { headers, signal: AbortSignal.timeout(timeout) };
    if (body) {
      headers["Content-Type"] = "application/json";
      Object.assign(options, { method: "POST", body: toJson(body), keepalive: background });
    }
    let response;
    let content;
    try {
      response = await fetch(url, options);
      content = await response.blob();
    } catch (error) {
      throw new ApiError(`The server ${error.name === "TimeoutError" ? "took too long" : "cannot be reached"}.`);
    }
    if (response.ok) return content;
    if (response.status !== 401 || background) throw await errorFromResponse(response.status, content);
    // Another request may have got a new token meanwhile.
    if (storedToken.get() === token) await askForToken();
  }
}

async function errorFromResponse(status, content) {
  try {
    return new ApiError(sentence(JSON.parse(await content.text()).detail), status);
  } catch {
    return new ApiError(`The server answered with status ${status}.`, status);
  }
}

/** Sends a request as `request` does, and returns its parsed JSON, or null if the response is empty. */
export async function api(route, options) {
  const text = await (await request(route, options)).text();
  return text ? JSON.parse(text, keepLargeIntegers) : null;
}
