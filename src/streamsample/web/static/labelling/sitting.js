// One person's work on one queue: the item that they hold, its lease, and what they can undo.

import { api, path } from "../shared/api.js";
import { stored } from "../shared/identity.js";

const SEEN_AFTER_MS = 300; // an answer that comes sooner is the tail of a double press
const POLL_MS = 4000;
const TIMEOUT_MS = 20_000;

export class Sitting {
  item = null;
  queue = null; // the last claim's answer
  guesses = null;
  notice = null; // { text, isProblem, canMoveOn }
  isReady = false; // whether the item has been on screen long enough to be answered

  #isBusy = false;
  #isActive = false;
  #claims = 0;
  #claimAgainAt = 0;
  #readyTimer;

  /** `onChange` is called whenever there is something new to draw. */
  constructor(pipeline, task, annotator, onChange) {
    Object.assign(this, { task, annotator, onChange });
    this.saved = stored(`history:${pipeline.name}:${task.name}:${annotator}`, "sessionStorage");
    this.history = this.saved.get() ?? [];
  }

  start() {
    for (const kind of ["keydown", "pointermove", "pointerdown", "scroll"]) {
      addEventListener(kind, () => (this.#isActive = true), { capture: true, passive: true });
    }
    addEventListener("pagehide", () => this.#post("release", {}, { unattended: true }).catch(() => {}));
    setInterval(() => this.#keepUp(), 250);
    this.#keepUp();
  }

  answer(label) {
    return this.#vote("answer", { label });
  }

  skip() {
    return this.#vote("skip", {});
  }

  async undo() {
    const last = this.history.at(-1);
    if (!last) return;
    await this.#alone(async () => {
      try {
        await this.#post("undo", { id: last.id });
      } catch (error) {
        if (error.status === 404) this.#remember(this.history.slice(0, -1));
        return this.#complain(`Nothing was undone. ${error.message}`);
      }
      this.#remember(this.history.slice(0, -1));
      await this.#next();
      if (this.item && this.item.id !== last.id) this.notice = { text: "Undone. That item needs no answer any more." };
    });
  }

  async toggleGuess() {
    if (!this.item) return;
    await this.#alone(async () => {
      if (this.guesses) this.guesses = null;
      else await this.#claim(true);
    });
  }

  /** Leaves an item that the queue no longer has. */
  moveOn() {
    return this.#alone(() => this.#next());
  }

  async #vote(action, said) {
    if (!this.item || !this.isReady) return;
    const { id } = this.item;
    await this.#alone(async () => {
      try {
        await this.#post(action, { id, ...said });
      } catch (error) {
        const canMoveOn = error.status === 404;
        return this.#complain(`Not saved. ${error.message}${canMoveOn ? "" : " Try again."}`, { canMoveOn });
      }
      const earlier = this.history.filter((vote) => vote.id !== id);
      this.#remember([...earlier, { id, label: action === "skip" ? null : `${said.label}` }]);
      await this.#next();
    });
  }

  /** What the person asks for runs one at a time, and overtakes any claim made in the background. */
  async #alone(work) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#claims++;
    this.notice = null;
    try {
      await work();
    } finally {
      this.#isBusy = false;
      this.#claimAgainAt = Math.min(this.#claimAgainAt, Date.now() + this.#patience());
      this.onChange();
    }
  }

  #next() {
    this.item = this.guesses = null;
    return this.#claim();
  }

  /** Polls an empty queue, and renews the lease of someone who is still there. */
  async #keepUp() {
    const isWanted = this.item ? this.#isActive : !document.hidden;
    if (this.#isBusy || !isWanted || Date.now() < this.#claimAgainAt) return;
    await this.#claim();
    if (!this.#isBusy) this.onChange();
  }

  #patience() {
    return this.item ? (this.queue.lease_seconds * 1000) / 3 : POLL_MS;
  }

  async #claim(guess = false) {
    const turn = ++this.#claims;
    this.#claimAgainAt = Infinity;
    this.#isActive = false;
    try {
      const claimed = await this.#post("claim", { guess });
      if (turn !== this.#claims) return;
      if (this.notice?.isAboutClaim) this.notice = null;
      this.#take(claimed);
      this.#claimAgainAt = Date.now() + this.#patience();
    } catch (error) {
      if (turn !== this.#claims) return;
      const what = guess ? "The guess did not come." : this.item ? "The lease was not renewed." : "No item came.";
      if (!this.notice) this.#complain(`${what} ${error.message}`, { isAboutClaim: true });
      this.#claimAgainAt = Date.now() + POLL_MS;
    }
  }

  #take(claimed) {
    const [item = null] = claimed.items;
    this.queue = claimed;
    if (item?.id === this.item?.id) {
      this.guesses = item?.guesses ?? this.guesses;
      return;
    }
    if (this.item) this.notice = { text: "The item that you had was closed, or went to someone else." };
    Object.assign(this, { item, guesses: null, isReady: false });
    clearTimeout(this.#readyTimer);
    this.#readyTimer = setTimeout(() => {
      this.isReady = true;
      if (!this.#isBusy) this.onChange();
    }, SEEN_AFTER_MS);
  }

  #remember(history) {
    this.saved.set((this.history = history));
  }

  #complain(text, more) {
    this.notice = { text, isProblem: true, ...more };
  }

  #post(action, body, options) {
    const place = path`api/tasks/${this.task.name}/${action}`;
    return api(place, { body: { annotator: this.annotator, ...body }, timeout: TIMEOUT_MS, ...options });
  }
}
