// Draws a sitting, and turns keys and clicks into its actions.

import { empty, fill, h, problem, withCode } from "../shared/dom.js";
import { amount, count, percent, sentence, utc } from "../shared/format.js";
import { drawFields } from "./fields.js";
import { keyed, labelInput } from "./inputs.js";
import { Sitting } from "./sitting.js";

export function openDesk(main, pipeline, task, annotator) {
  const sitting = new Sitting(pipeline, task, annotator, draw);
  const input = labelInput(task, (label) => sitting.answer(label));
  const commands = {
    s: keyed("s", "Skip", () => sitting.skip()),
    u: keyed("u", "Undo", () => sitting.undo()),
    g: keyed("g", "Guess", () => sitting.toggleGuess()),
  };
  commands.s.title = "You cannot tell. Skips widen the report's intervals.";
  commands.g.title = "Show the model's guess. It may sway you.";

  const { instructions } = task.queue;
  const [event, notice, progress] = [h("article.card.stack.event"), h("div"), h("dl.progress")];
  const [guess, last] = [h("div.guess", { role: "status" }), h("p.hint.last", { role: "status" })];
  const choices = h("fieldset", { "aria-label": "Your answer" }, input.element);
  const buttons = h("div.stack.buttons", choices, h("div.commands", Object.values(commands)));
  // Messages come and go on the side where they move no button, so that a second click lands where the first did.
  const controls = h("div.card.stack.controls", buttons, notice, guess, last);
  fill(
    main,
    h("div.stack", instructions && h("section.instructions", h("h2", "Instructions"), h("p", instructions)), event),
    h("aside.stack", progress, controls),
  );
  main.classList.add("desk");

  // Each part is drawn again only when it changes, so that a renewed lease disturbs no selection or screen reader.
  const drawn = new Map();
  function update(element, key, content) {
    if (drawn.has(element) && drawn.get(element) === key) return false;
    drawn.set(element, key);
    return fill(element, content());
  }

  function draw() {
    const { item, queue, history, guesses } = sitting;
    const whyEmpty = queue?.items.length ? null : queue?.why_empty;
    choices.disabled = commands.s.disabled = commands.g.disabled = !item;
    commands.u.disabled = !history.length && !sitting.isSaving;
    commands.g.setAttribute("aria-pressed", `${Boolean(guesses)}`);
    event.setAttribute("aria-busy", `${Boolean(item) && !sitting.isReady}`);
    if (update(event, item ?? whyEmpty, () => (item ? drawItem(item, pipeline) : drawWaiting(whyEmpty))) && item) {
      scrollTo(0, 0);
      input.reset();
    }
    if (update(notice, sitting.notice, () => drawNotice(sitting))) notice.scrollIntoView({ block: "nearest" });
    update(guess, guesses, () => drawGuesses(guesses, task));
    update(last, history.at(-1), () => drawLast(history.at(-1)));
    const figures = { "this sitting": history.length, open: queue?.open, "done overall": queue?.done };
    const figure = ([name, value]) => h("div", h("dt", name), h("dd", value === undefined ? "–" : count(value)));
    fill(progress, Object.entries(figures).map(figure));
  }

  listen({ ...input.keys, ...commands });
  draw();
  sitting.start();
}

function listen(keys) {
  addEventListener("keydown", (event) => {
    const { target, key, repeat } = event;
    if (repeat && key === "Enter") return event.preventDefault(); // it would press the focused button again and again
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (target.matches("input, select")) return;
    const button = keys[key?.toLowerCase()];
    if (!button) return;
    event.preventDefault();
    if (!repeat) button.click();
  });
}

function drawItem({ id, time, fields }, { has_times }) {
  return [h("div.about", h("span.id", id), has_times && h("time", utc(time))), drawFields(fields)];
}

function drawWaiting(why) {
  if (!why) return empty("Waiting for an item", "This page keeps asking the server for one.");
  const remedy = "Items come as `streamsample run` closes each round. The next one will appear here by itself.";
  return empty("Nothing to label", sentence(why), h("br"), withCode(remedy));
}

function drawNotice(sitting) {
  const { text, isProblem, canMoveOn, onReplace } = sitting.notice ?? {};
  const replace = onReplace && h("button.link", { onclick: onReplace }, "Replace it");
  const moveOn = canMoveOn && h("button.link", { onclick: () => sitting.moveOn() }, "Go to the next item");
  return text && (isProblem ? problem(withCode(text), replace, moveOn) : h("p.notice", { role: "status" }, text));
}

function drawGuesses(guesses, task) {
  if (guesses?.length === 0) return h("p.quiet", "No model has a guess for this item.");
  return guesses?.map(({ by, label, confidence }) =>
    h(
      "p",
      h("span.quiet", { title: by }, by === "production" ? "Production " : "Online model "),
      h("strong", task.classes ? `${label}` : amount(label)),
      confidence !== null && ` ${percent(confidence)} sure`,
    ),
  );
}

const drawLast = (vote) =>
  vote && (vote.label === null ? `Skipped ${vote.id}` : ["Saved ", h("strong", vote.label), ` for ${vote.id}`]);
