// A feed fetches one thing again and again; a panel draws it. One failing leaves the others as they are.

import { toJson } from "../shared/api.js";
import { fill, h, problem } from "../shared/dom.js";

const REFRESH_MS = 30_000;

export class Feed {
  #panels = [];
  #turn = 0;
  #dueAt = 0;

  constructor(load) {
    this.load = load;
  }

  /** `draw(data)` gives the panel's content. If `draw` also depends on a control, call the panel's `redraw`. */
  panel(draw) {
    const panel = new Panel(draw);
    if (this.#panels.push(panel) === 1) setInterval(() => this.#keepUp(), 1000);
    queueMicrotask(() => this.#keepUp());
    return panel;
  }

  /** For a new question: what is on screen no longer answers it, so it is dimmed, and goes if the request fails. */
  reload() {
    for (const panel of this.#panels) panel.outdate();
    return this.#refresh();
  }

  #keepUp() {
    if (!this.#dueAt || (!document.hidden && Date.now() >= this.#dueAt)) this.#refresh();
  }

  async #refresh() {
    const turn = ++this.#turn;
    this.#dueAt = Infinity;
    const [{ value, reason }] = await Promise.allSettled([this.load()]);
    if (turn !== this.#turn) return;
    this.#dueAt = Date.now() + REFRESH_MS;
    for (const panel of this.#panels) reason ? panel.fail(reason) : panel.show(value);
  }
}

class Panel {
  #trouble = h("div");
  #body = h("div.stack", h("p.quiet.loading", "Loading…"));
  #draw;
  #data;
  #drawn;
  element = h("div.stack.panel", { "aria-busy": "true" }, this.#trouble, this.#body);

  constructor(draw) {
    this.#draw = draw;
  }

  outdate() {
    this.element.ariaBusy = "true";
  }

  show(data) {
    const json = toJson((this.#data = data));
    this.element.ariaBusy = "false";
    fill(this.#trouble);
    if (json === this.#drawn) return;
    this.#drawn = json;
    this.redraw();
  }

  redraw() {
    try {
      keepingPlace(this.#body, () => fill(this.#body, this.#draw(this.#data)));
    } catch (error) {
      this.outdate();
      this.fail(error);
      reportError(error);
    }
  }

  fail({ message }) {
    if (this.element.ariaBusy === "true") {
      this.#drawn = undefined;
      fill(this.#body);
    }
    this.element.ariaBusy = "false";
    fill(
      this.#trouble,
      problem(this.#drawn ? "Not refreshed, so these figures may be old. " : "Not loaded. ", message),
    );
  }
}

/** Carries the focus, open folds and scroll positions over to the elements that take the old ones' places. */
function keepingPlace(parent, replace) {
  const parts = () => [...parent.querySelectorAll(".plot, .scroll, details, summary, select")];
  const states = parts().map((part) => [part.open, part.scrollLeft, part.scrollTop, part === document.activeElement]);
  replace();
  parts()
    .slice(0, states.length)
    .forEach((part, at) => {
      const [open, left, top, hasFocus] = states[at];
      if (open) part.open = true;
      if (left || top) part.scrollTo(left, top);
      if (hasFocus) part.focus({ preventScroll: true });
    });
}

export const section = (title, controls, ...content) =>
  h("section.stack", { "aria-label": title }, h("div.heading", h("h2", title), h("div.options", controls)), content);

export const card = (...content) => h("div.card.stack", content);
export const columns = (...content) => h("div.columns", content);

/** A large figure under its name, with smaller print below. */
export const stat = (name, value, detail) =>
  h("div.stat", h("dt", name), h("dd", h("strong", value), h("small", detail)));
export const stats = (...content) => h("dl.stats", content);
