// One person's work on one queue: the item that they hold, its lease, and what they can undo.

import { api, path } from "../shared/api.js";
import { stored } from "../shared/identity.js";

const SEEN_AFTER_MS = 300; // an answer that comes sooner is the tail of a double press
const POLL_MS = 4000;
const TIMEOUT_MS = 20_000;

/** Whether the server turned a request down. After any other failure, the request may have taken effect. */
const isRefusal = ({ status }) => status >= 400 && status < 500;

export class Sitting {
  item = null;
  queue = null; // the last claim's answer
  guesses = null;
  notice = null; // { text, isProblem, canMoveOn, onReplace }
  isSaving = false;
  isReady = false; // whether the item has been on screen long enough to be answered

  #isBusy = false;
  #undosWaiting = 0; // asked for while something else was under way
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

  /** Takes back the last vote. One that is still being saved counts as the last, so the undo waits for it. */
  async undo() {
    if (this.#isBusy) {
      this.#undosWaiting++;
      return;
    }
    const last = this.history.at(-1);
    if (!last) {
      this.#undosWaiting = 0;
      return;
    }
    await this.#alone(async () => {
      try {
        await this.#record("undo", { id: last.id }, (vote) => vote.action === null);
      } catch (error) {
        this.#undosWaiting = 0;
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

  /** Leaves an item that needs no answer from this tab. */
  moveOn() {
    return this.#alone(() => this.#next());
  }

  /** Saves an answer or a skip. Only with `replace` may it replace one that the person gave elsewhere. */
  async #vote(action, said, replace = false) {
    if (!this.item || !this.isReady) return;
    const { id } = this.item;
    const isThisVote = (vote) => vote.action !== null && `${vote.label}` === `${said.label ?? null}`;
    await this.#alone(async () => {
      let receipt;
      this.isSaving = true;
      this.onChange();
      try {
        receipt = await this.#record(action, { id, ...said, replace }, isThisVote);
      } catch (error) {
        this.#undosWaiting = 0; // they were meant for this vote, not for the one before it
        const canMoveOn = error.status === 404 || error.status === 409;
        const onReplace = error.status === 409 && (() => this.item?.id === id && this.#vote(action, said, true));
        return this.#complain(`Not saved. ${error.message}${canMoveOn ? "" : " Try again."}`, { canMoveOn, onReplace });
      } finally {
        this.isSaving = false;
      }
      const earlier = this.history.filter((vote) => vote.id !== id);
      this.#remember([...earlier, { id, label: action === "skip" ? null : `${said.label}` }]);
      await this.#next();
      if (receipt.set_aside) this.notice ??= { text: `Saved, but others answered ${id} first, so their label stands.` };
    });
  }

  /** Sends a vote, and throws only if it was not recorded. `isDone` tells that from the person's vote on the server. */
  async #record(action, body, isDone) {
    try {
      return await this.#post(action, body);
    } catch (error) {
      if (isRefusal(error)) throw error;
      const vote = await this.#recall(body.id);
      if (isDone(vote)) return vote;
      throw error;
    }
  }

  /** Asks for the person's vote on an item until the server gives it. */
  async #recall(id) {
    for (;;) {
      try {
        const vote = await this.#post("recall", { id });
        this.notice = null;
        return vote;
      } catch (error) {
        if (isRefusal(error)) throw error;
        if (!this.notice) this.#complain(`${error.message} Checking whether that went through.`);
        this.onChange();
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    }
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
    if (this.#undosWaiting) {
      this.#undosWaiting--;
      await this.undo();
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
