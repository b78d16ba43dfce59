// The three ways to give a label. Each returns its `element`, its `keys`, and `reset` for a new item.

import { fill, h, problem } from "../shared/dom.js";
import { readNumber } from "./number.js";

const CLASS_KEYS = "123456789abcdefhijklmnopqrtvwxyz"; // g, s and u are commands
const MOST_WITH_KEYS = 20;

export function labelInput({ classes }, answer) {
  if (!classes) return numberField(answer);
  return classes.length > MOST_WITH_KEYS ? classFilter(classes, answer) : classButtons(classes, answer);
}

export const keyed = (key, name, onclick) =>
  h("button", { onclick, "aria-keyshortcuts": key }, h("kbd", { "aria-hidden": "true" }, key), h("span", name));

// What is typed in a box is never a command, so there are keys to leave it and to return.
const boxHint = () => h("p.hint", "Enter answers. Esc leaves the box for the keys below, and / returns to it.");
const boxKeys = (input) => ({ "/": { click: () => input.focus() } });

function classButtons(classes, answer) {
  const buttons = classes.map((label, at) => keyed(CLASS_KEYS[at], `${label}`, () => answer(label)));
  const keys = Object.fromEntries(buttons.map((button, at) => [CLASS_KEYS[at], button]));
  return { element: h("div.classes", buttons), keys, reset() {} };
}

function classFilter(classes, answer) {
  let [matches, chosen] = [[], -1];
  const list = h("div.matches", { id: "matches", role: "listbox", "aria-label": "Classes", tabindex: -1 });
  const roles = { role: "combobox", "aria-label": "Class", "aria-controls": "matches", "aria-expanded": "true" };
  const input = h("input", { ...roles, placeholder: "Type to find a class", autocomplete: "off", oninput, onkeydown });

  function oninput() {
    const typed = input.value.trim().toLowerCase();
    const rank = (label) => {
      const name = `${label}`.toLowerCase();
      return [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
    };
    matches = classes.filter((label) => rank(label) >= 0).sort((a, b) => rank(a) - rank(b));
    const option = (label, at) =>
      h("div", { id: `match-${at}`, role: "option", onclick: () => answer(label) }, `${label}`);
    fill(list, matches.length ? matches.map(option) : h("p.quiet", "No class has that in its name."));
    list.scrollTop = 0;
    choose(typed && matches.length ? 0 : -1);
  }

  function choose(at) {
    list.children[chosen]?.removeAttribute("aria-selected");
    const option = list.children[(chosen = at)];
    option?.setAttribute("aria-selected", "true");
    option?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", option?.id ?? "");
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && matches.length) choose(Math.max(0, Math.min(matches.length - 1, chosen + step)));
    else if (event.key === "Enter" && chosen >= 0 && !event.repeat && !event.isComposing) answer(matches[chosen]);
    else if (event.key === "Escape") input.blur();
    else return;
    event.preventDefault();
  }

  function reset() {
    input.value = "";
    oninput();
    input.focus({ preventScroll: true });
  }

  return { element: h("div.stack", input, list, boxHint()), keys: boxKeys(input), reset };
}

function numberField(answer) {
  const input = h("input", {
    placeholder: "A number",
    autocomplete: "off",
    "aria-label": "Number",
    oninput: () => say(),
    onkeydown: ({ key }) => key === "Escape" && input.blur(),
  });
  const trouble = h("div");

  function say(message) {
    fill(trouble, message && problem(message));
    input.setAttribute("aria-invalid", `${Boolean(message)}`);
  }

  function onsubmit(event) {
    event.preventDefault();
    const { value, error } = readNumber(input.value);
    say(error);
    if (!error) answer(value);
  }

  function reset() {
    input.value = "";
    say();
    input.focus({ preventScroll: true });
  }

  const form = h("form.number", { onsubmit }, input, h("button.primary", "Enter"));
  return { element: h("div.stack", form, trouble, boxHint()), keys: boxKeys(input), reset };
}
