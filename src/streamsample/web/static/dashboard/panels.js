// Pollers, which fetch data at intervals, and the panels that draw it. A failure affects only its own panels.

import { toJson } from "../shared/api.js";
import { errorNotice, fill, h } from "../shared/dom.js";

const REFRESH_MS = 30_000;

/** Calls `load` at intervals while the tab is visible, and hands the result to its panels. */
export class Poller {
  #panels = [];
  #requestNumber = 0; // the reply to a request with an older number is ignored
  #nextRefreshTime = 0;

  constructor(load) {
    this.load = load;
  }

  /** Adds a panel whose content is `draw(data)`. If that also depends on a control, call the panel's `redraw`. */
  panel(draw) {
    const panel = new Panel(draw);
    this.#panels.push(panel);
    if (this.#panels.length === 1) setInterval(() => this.#refreshIfDue(), 1000);
    queueMicrotask(() => this.#refreshIfDue());
    return panel;
  }

  /** Fetches at once, after a control has changed. The old content is dimmed, and removed if the request fails. */
  reload() {
    for (const panel of this.#panels) panel.markOutdated();
    return this.#refresh();
  }

  #refreshIfDue() {
    if (!this.#nextRefreshTime || (!document.hidden && Date.now() >= this.#nextRefreshTime)) this.#refresh();
  }

  async #refresh() {
    const requestNumber = ++this.#requestNumber;
    this.#nextRefreshTime = Infinity;
    const [{ value, reason }] = await Promise.allSettled([this.load()]);
    if (requestNumber !== this.#requestNumber) return;
    this.#nextRefreshTime = Date.now() + REFRESH_MS;
    for (const panel of this.#panels) {
      if (reason) panel.fail(reason);
      else panel.show(value);
    }
  }
}

/** A part of the page that draws a poller's data, and draws again only when the data has changed. */
class Panel {
  #errorBox = h("div");
  #body = h("div.stack", h("p.quiet.loading", "Loading…"));
  #draw;
  #data;
  #drawnJson;
  element = h("div.stack.panel", { "aria-busy": "true" }, this.#errorBox, this.#body);

  constructor(draw) {
    this.#draw = draw;
  }

  markOutdated() {
    this.element.ariaBusy = "true";
  }

  show(data) {
    this.#data = data;
    const json = toJson(data);
    this.element.ariaBusy = "false";
    fill(this.#errorBox);
    if (json === this.#drawnJson) return;
    this.#drawnJson = json;
    this.redraw();
  }

  redraw() {
    try {
      keepingViewState(this.#body, () => fill(this.#body, this.#draw(this.#data)));
    } catch (error) {
      this.markOutdated();
      this.fail(error);
      reportError(error);
    }
  }

  fail({ message }) {
    if (this.element.ariaBusy === "true") {
      this.#drawnJson = undefined;
      fill(this.#body);
    }
    this.element.ariaBusy = "false";
    fill(
      this.#errorBox,
      errorNotice(this.#drawnJson ? "Not refreshed, so these figures may be old. " : "Not loaded. ", message),
    );
  }
}

/** Calls `replace`, and carries the focus, open details and scroll positions over to the new elements. */
function keepingViewState(parent, replace) {
  const statefulElements = () => [...parent.querySelectorAll(".plot, .scroll, details, summary, select")];
  const states = statefulElements().map((element) => [
    element.open,
    element.scrollLeft,
    element.scrollTop,
    element === document.activeElement,
  ]);
  replace();
  statefulElements()
    .slice(0, states.length)
    .forEach((element, index) => {
      const [open, left, top, hasFocus] = states[index];
      if (open) element.open = true;
      if (left || top) element.scrollTo(left, top);
      if (hasFocus) element.focus({ preventScroll: true });
    });
}

export const section = (title, controls, ...content) =>
  h("section.stack", { "aria-label": title }, h("div.heading", h("h2", title), h("div.options", controls)), content);

export const card = (...content) => h("div.card.stack", content);
export const columns = (...content) => h("div.columns", content);

/** Returns a large figure under its name, with smaller print below. */
export const stat = (name, value, detail) =>
  h("div.stat", h("dt", name), h("dd", h("strong", value), h("small", detail)));
export const stats = (...content) => h("dl.stats", content);
