// One annotator's work on one queue: the item that they hold, its lease, and the votes that they can undo.

import { api, path } from "../shared/api.js";
import { storedValue } from "../shared/identity.js";

const MIN_VIEW_MS = 300; // an answer that comes sooner after an item appears is the second half of a double press
const POLL_MS = 4000;
const TIMEOUT_MS = 20_000;

/** Returns whether the server turned a request down. After any other failure, the request may have taken effect. */
const isRefusal = ({ status }) => status >= 400 && status < 500;

/** Holds the state and talks to the server. It draws nothing: view.js reads its public fields. */
export class LabellingSession {
  item = null;
  lastClaim = null; // the server's reply to the latest claim
  guesses = null;
  notice = null; // { text, isError, isAboutClaim, canMoveOn, onReplace }
  history; // the votes that can be undone, oldest first, each as { id, label }; a skip's label is null
  isSaving = false;
  acceptsAnswer = false; // whether the item has been on screen long enough to have been seen

  #task;
  #annotator;
  #onChange;
  #storedHistory;
  #isBusy = false; // whether one of the annotator's actions is under way
  #pendingUndos = 0; // asked for while another action was under way
  #isAnnotatorActive = false; // whether they have touched the page since the last claim
  #claimNumber = 0; // the reply to a claim with an older number is ignored
  #nextClaimTime = 0;
  #minViewTimer;

  /** `onChange` is called whenever there is something new to draw. */
  constructor(pipeline, task, annotator, onChange) {
    this.#task = task;
    this.#annotator = annotator;
    this.#onChange = onChange;
    this.#storedHistory = storedValue(`history:${pipeline.name}:${task.name}:${annotator}`, "sessionStorage");
    this.history = this.#storedHistory.get() ?? [];
  }

  /** Begins to claim items. The item held is given back when the page closes. */
  start() {
    for (const type of ["keydown", "pointermove", "pointerdown", "scroll"]) {
      addEventListener(type, () => (this.#isAnnotatorActive = true), { capture: true, passive: true });
    }
    addEventListener("pagehide", () => this.#post("release", {}, { background: true }).catch(() => {}));
    setInterval(() => this.#claimIfDue(), 250);
    this.#claimIfDue();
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
      this.#pendingUndos++;
      return;
    }
    const lastVote = this.history.at(-1);
    if (!lastVote) {
      this.#pendingUndos = 0;
      return;
    }
    await this.#runExclusively(async () => {
      try {
        await this.#sendVote("undo", { id: lastVote.id }, (recalled) => recalled.action === null);
      } catch (error) {
        this.#pendingUndos = 0;
        if (error.status === 404) this.#setHistory(this.history.slice(0, -1)); // the item has expired
        this.#showError(`Nothing was undone. ${error.message}`);
        return;
      }
      this.#setHistory(this.history.slice(0, -1));
      await this.#claimNextItem();
      if (this.item && this.item.id !== lastVote.id) {
        this.notice = { text: "Undone. That item needs no answer any more." };
      }
    });
  }

  /** Shows or hides the models' guesses. They are fetched only when asked for. */
  async toggleGuess() {
    if (!this.item) return;
    await this.#runExclusively(async () => {
      if (this.guesses) this.guesses = null;
      else await this.#claim({ withGuesses: true });
    });
  }

  /** Leaves an item that needs no answer from this tab. */
  moveOn() {
    return this.#runExclusively(() => this.#claimNextItem());
  }

  /** Saves an answer or a skip. Only with `replace` may it replace one that the annotator gave elsewhere. */
  async #vote(action, fields, replace = false) {
    if (!this.item || !this.acceptsAnswer) return;
    const { id } = this.item;
    const isThisVote = (recalled) => recalled.action !== null && `${recalled.label}` === `${fields.label ?? null}`;
    await this.#runExclusively(async () => {
      let receipt;
      this.isSaving = true;
      this.#onChange();
      try {
        receipt = await this.#sendVote(action, { id, ...fields, replace }, isThisVote);
      } catch (error) {
        this.#pendingUndos = 0; // they were meant for this vote, not for the one before it
        const isAlreadyAnswered = error.status === 409;
        const canMoveOn = isAlreadyAnswered || error.status === 404;
        const voteAgain = () => this.item?.id === id && this.#vote(action, fields, true);
        const advice = canMoveOn ? "" : " Try again.";
        this.#showError(`Not saved. ${error.message}${advice}`, {
          canMoveOn,
          onReplace: isAlreadyAnswered && voteAgain,
        });
        return;
      } finally {
        this.isSaving = false;
      }
      const otherVotes = this.history.filter((vote) => vote.id !== id);
      this.#setHistory([...otherVotes, { id, label: action === "skip" ? null : `${fields.label}` }]);
      await this.#claimNextItem();
      if (receipt.set_aside) this.notice ??= { text: `Saved, but others answered ${id} first, so their label stands.` };
    });
  }

  /**
   * Sends a vote, and throws only if it was not recorded.
   * If the reply is lost, `tookEffect` decides that from the annotator's vote as the server recalls it.
   */
  async #sendVote(action, body, tookEffect) {
    try {
      return await this.#post(action, body);
    } catch (error) {
      if (isRefusal(error)) throw error;
      const recalled = await this.#recall(body.id);
      if (tookEffect(recalled)) return recalled;
      throw error;
    }
  }

  /** Asks for the annotator's vote on an item, again and again until the server replies. */
  async #recall(id) {
    for (;;) {
      try {
        const recalled = await this.#post("recall", { id });
        this.notice = null;
        return recalled;
      } catch (error) {
        if (isRefusal(error)) throw error;
        if (!this.notice) this.#showError(`${error.message} Checking whether that went through.`);
        this.#onChange();
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    }
  }

  /** Runs one of the annotator's actions, unless another is under way. It overtakes any claim in the background. */
  async #runExclusively(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#claimNumber++;
    this.notice = null;
    try {
      await action();
    } finally {
      this.#isBusy = false;
      this.#nextClaimTime = Math.min(this.#nextClaimTime, Date.now() + this.#claimIntervalMs());
      this.#onChange();
    }
    if (this.#pendingUndos) {
      this.#pendingUndos--;
      await this.undo();
    }
  }

  #claimNextItem() {
    this.item = null;
    this.guesses = null;
    return this.#claim();
  }

  /** Polls an empty queue while the tab is visible, and renews the lease of an annotator who is still active. */
  async #claimIfDue() {
    const isWanted = this.item ? this.#isAnnotatorActive : !document.hidden;
    if (this.#isBusy || !isWanted || Date.now() < this.#nextClaimTime) return;
    await this.#claim();
    if (!this.#isBusy) this.#onChange();
  }

  #claimIntervalMs() {
    return this.item ? (this.lastClaim.lease_seconds * 1000) / 3 : POLL_MS;
  }

  /** Asks for an item. If one is held already, the server returns it again and renews its lease. */
  async #claim({ withGuesses = false } = {}) {
    const claimNumber = ++this.#claimNumber;
    this.#nextClaimTime = Infinity;
    this.#isAnnotatorActive = false;
    try {
      const claim = await this.#post("claim", { guess: withGuesses });
      if (claimNumber !== this.#claimNumber) return;
      if (this.notice?.isAboutClaim) this.notice = null;
      this.#applyClaim(claim);
      this.#nextClaimTime = Date.now() + this.#claimIntervalMs();
    } catch (error) {
      if (claimNumber !== this.#claimNumber) return;
      let consequence = this.item ? "The lease was not renewed." : "No item came.";
      if (withGuesses) consequence = "The guess did not come.";
      if (!this.notice) this.#showError(`${consequence} ${error.message}`, { isAboutClaim: true });
      this.#nextClaimTime = Date.now() + POLL_MS;
    }
  }

  #applyClaim(claim) {
    const item = claim.items[0] ?? null;
    this.lastClaim = claim;
    if (item?.id === this.item?.id) {
      this.guesses = item?.guesses ?? this.guesses;
      return;
    }
    if (this.item) this.notice = { text: "The item that you had was closed, or went to someone else." };
    this.item = item;
    this.guesses = null;
    this.acceptsAnswer = false;
    clearTimeout(this.#minViewTimer);
    this.#minViewTimer = setTimeout(() => {
      this.acceptsAnswer = true;
      if (!this.#isBusy) this.#onChange();
    }, MIN_VIEW_MS);
  }

  #setHistory(history) {
    this.history = history;
    this.#storedHistory.set(history);
  }

  #showError(text, options) {
    this.notice = { text, isError: true, ...options };
  }

  #post(action, body, options) {
    const route = path`api/tasks/${this.#task.name}/${action}`;
    return api(route, { body: { annotator: this.#annotator, ...body }, timeout: TIMEOUT_MS, ...options });
  }
}
