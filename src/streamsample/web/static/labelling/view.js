// Draws a labelling session, and turns keys and clicks into its actions.

import { emptyState, errorNotice, fill, h, withCode } from "../shared/dom.js";
import { amount, count, percent, sentence, utc } from "../shared/format.js";
import { drawFields } from "./fields.js";
import { labelInput, shortcutButton } from "./inputs.js";
import { LabellingSession } from "./session.js";

/** Fills `main` with the labelling screen for one task, and starts claiming items. */
export function startLabelling(main, pipeline, task, annotator) {
  const session = new LabellingSession(pipeline, task, annotator, draw);
  const input = labelInput(task, (label) => session.answer(label));
  const skipButton = shortcutButton("s", "Skip", () => session.skip());
  const undoButton = shortcutButton("u", "Undo", () => session.undo());
  const guessButton = shortcutButton("g", "Guess", () => session.toggleGuess());
  skipButton.title = "You cannot tell. Skips widen the report's intervals.";
  guessButton.title = "Show the model's guess. It may sway you.";

  const { instructions } = task.queue;
  const eventCard = h("article.card.stack.event");
  const progress = h("dl.progress");
  const notice = h("div");
  const guessBox = h("div.guess", { role: "status" });
  const lastVote = h("p.hint.last-vote", { role: "status" });
  const answerFields = h("fieldset", { "aria-label": "Your answer" }, input.element);
  const buttons = h("div.stack.buttons", answerFields, h("div.commands", skipButton, undoButton, guessButton));
  // Messages come and go on the side where they move no button, so that a second click lands where the first did.
  const controls = h("div.card.stack.controls", buttons, notice, guessBox, lastVote);
  const instructionsBox = instructions && h("section.instructions", h("h2", "Instructions"), h("p", instructions));
  fill(main, h("div.stack", instructionsBox, eventCard), h("aside.stack", progress, controls));
  main.classList.add("labelling");

  const drawnValues = new Map();

  /**
   * Fills `element` with `content()` if `value` is not the one that it was last drawn for. Returns whether it did.
   * Drawing only on a change means that a renewed lease disturbs no text selection or screen reader.
   */
  function redrawIfChanged(element, value, content) {
    if (drawnValues.has(element) && drawnValues.get(element) === value) return false;
    drawnValues.set(element, value);
    fill(element, content());
    return true;
  }

  function draw() {
    const { item, lastClaim, history, guesses } = session;
    for (const control of [answerFields, skipButton, guessButton]) control.disabled = !item;
    undoButton.disabled = !history.length && !session.isSaving;
    guessButton.setAttribute("aria-pressed", `${Boolean(guesses)}`);
    eventCard.setAttribute("aria-busy", `${Boolean(item) && !session.acceptsAnswer}`);

    if (!item) {
      const whyEmpty = lastClaim?.items.length ? null : lastClaim?.why_empty;
      redrawIfChanged(eventCard, whyEmpty, () => drawWaiting(whyEmpty));
    } else if (redrawIfChanged(eventCard, item, () => drawItem(item, pipeline))) {
      scrollTo(0, 0);
      input.reset();
    }
    if (redrawIfChanged(notice, session.notice, () => drawNotice(session))) {
      notice.scrollIntoView({ block: "nearest" });
    }
    redrawIfChanged(guessBox, guesses, () => drawGuesses(guesses, task));
    redrawIfChanged(lastVote, history.at(-1), () => drawLastVote(history.at(-1)));
    fill(
      progress,
      drawCount("this session", history.length),
      drawCount("open", lastClaim?.open),
      drawCount("done overall", lastClaim?.done),
    );
  }

  listenForShortcuts({ ...input.shortcuts, s: skipButton, u: undoButton, g: guessButton });
  draw();
  session.start();
}

/** Makes each key click its button, except while the annotator is typing in a box or a dialog is open. */
function listenForShortcuts(buttonsByKey) {
  addEventListener("keydown", (event) => {
    const { target, key, repeat } = event;
    if (repeat && key === "Enter") {
      event.preventDefault(); // a held Enter would press the focused button again and again
      return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (target.matches("input, select")) return;
    const button = buttonsByKey[key?.toLowerCase()];
    if (!button) return;
    event.preventDefault();
    if (!repeat) button.click();
  });
}

function drawItem({ id, time, fields }, { has_times: hasTimes }) {
  return [h("div.event-header", h("span.id", id), hasTimes && h("time", utc(time))), drawFields(fields)];
}

function drawWaiting(whyEmpty) {
  if (!whyEmpty) return emptyState("Waiting for an item", "This page keeps asking the server for one.");
  const remedy = "Items come as `streamsample run` closes each round. The next one will appear here by itself.";
  return emptyState("Nothing to label", sentence(whyEmpty), h("br"), withCode(remedy));
}

function drawNotice(session) {
  if (!session.notice) return null;
  const { text, isError, canMoveOn, onReplace } = session.notice;
  if (!isError) return h("p.notice", { role: "status" }, text);
  return errorNotice(
    withCode(text),
    onReplace && h("button.link", { onclick: onReplace }, "Replace it"),
    canMoveOn && h("button.link", { onclick: () => session.moveOn() }, "Go to the next item"),
  );
}

function drawGuesses(guesses, task) {
  if (!guesses) return null;
  if (!guesses.length) return h("p.quiet", "No model has a guess for this item.");
  return guesses.map(({ by, label, confidence }) =>
    h(
      "p",
      h("span.quiet", { title: by }, by === "production" ? "Production " : "Online model "),
      h("strong", task.classes ? `${label}` : amount(label)),
      confidence !== null && ` ${percent(confidence)} sure`,
    ),
  );
}

function drawLastVote(vote) {
  if (!vote) return null;
  return vote.label === null ? `Skipped ${vote.id}` : ["Saved ", h("strong", vote.label), ` for ${vote.id}`];
}

function drawCount(name, value) {
  return h("div", h("dt", name), h("dd", value === undefined ? "–" : count(value)));
}
