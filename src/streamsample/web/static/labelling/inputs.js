// The three ways to enter a label: a button per class, a box that filters many classes, and a box for a number.

import { errorNotice, fill, h } from "../shared/dom.js";
import { readNumber } from "./number.js";

const CLASS_KEYS = "123456789abcdefhijklmnopqrtvwxyz"; // g, s and u are commands
const MAX_CLASS_BUTTONS = 20;

/**
 * Returns the input that suits a task, as { element, shortcuts, reset }. It calls `answer(label)`.
 * `shortcuts` maps keys to what they click, and `reset` makes the input ready for a new item.
 */
export function labelInput({ classes }, answer) {
  if (!classes) return numberField(answer);
  return classes.length > MAX_CLASS_BUTTONS ? classFilter(classes, answer) : classButtons(classes, answer);
}

export const shortcutButton = (key, name, onclick) =>
  h("button", { onclick, "aria-keyshortcuts": key }, h("kbd", { "aria-hidden": "true" }, key), h("span", name));

// What is typed in a box is never a command, so there are keys to leave it and to return.
const boxHint = () => h("p.hint", "Enter answers. Esc leaves the box for the keys below, and / returns to it.");
const boxShortcuts = (input) => ({ "/": { click: () => input.focus() } });

function classButtons(classes, answer) {
  const buttons = classes.map((label, index) => shortcutButton(CLASS_KEYS[index], `${label}`, () => answer(label)));
  const shortcuts = Object.fromEntries(buttons.map((button, index) => [CLASS_KEYS[index], button]));
  return { element: h("div.classes", buttons), shortcuts, reset() {} };
}

function classFilter(classes, answer) {
  let matches = [];
  let selectedIndex = -1;
  const list = h("div.matches", { id: "matches", role: "listbox", "aria-label": "Classes", tabindex: -1 });
  const ariaAttributes = {
    role: "combobox",
    "aria-label": "Class",
    "aria-controls": "matches",
    "aria-expanded": "true",
  };
  const input = h("input", {
    ...ariaAttributes,
    placeholder: "Type to find a class",
    autocomplete: "off",
    oninput,
    onkeydown,
  });

  function oninput() {
    const typed = input.value.trim().toLowerCase();
    // An exact match ranks 0, a prefix 1 and a substring 2. No match is -1.
    const rank = (label) => {
      const name = `${label}`.toLowerCase();
      return [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
    };
    matches = classes.filter((label) => rank(label) >= 0).sort((a, b) => rank(a) - rank(b));
    const option = (label, index) =>
      h("div", { id: `match-${index}`, role: "option", onclick: () => answer(label) }, `${label}`);
    fill(list, matches.length ? matches.map(option) : h("p.quiet", "No class has that in its name."));
    list.scrollTop = 0;
    selectOption(typed && matches.length ? 0 : -1);
  }

  function selectOption(index) {
    list.children[selectedIndex]?.removeAttribute("aria-selected");
    selectedIndex = index;
    const option = list.children[index];
    option?.setAttribute("aria-selected", "true");
    option?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", option?.id ?? "");
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isFreshEnter = event.key === "Enter" && !event.repeat && !event.isComposing;
    if (step && matches.length) selectOption(Math.max(0, Math.min(matches.length - 1, selectedIndex + step)));
    else if (isFreshEnter && selectedIndex >= 0) answer(matches[selectedIndex]);
    else if (event.key === "Escape") input.blur();
    else return;
    event.preventDefault();
  }

  function reset() {
    input.value = "";
    oninput();
    input.focus({ preventScroll: true });
  }

  return { element: h("div.stack", input, list, boxHint()), shortcuts: boxShortcuts(input), reset };
}

function numberField(answer) {
  const input = h("input", {
    placeholder: "A number",
    autocomplete: "off",
    "aria-label": "Number",
    oninput: () => showError(),
    onkeydown: ({ key }) => key === "Escape" && input.blur(),
  });
  const errorBox = h("div");

  function showError(message) {
    fill(errorBox, message && errorNotice(message));
    input.setAttribute("aria-invalid", `${Boolean(message)}`);
  }

  function onsubmit(event) {
    event.preventDefault();
    const { value, error } = readNumber(input.value);
    showError(error);
    if (!error) answer(value);
  }

  function reset() {
    input.value = "";
    showError();
    input.focus({ preventScroll: true });
  }

  const form = h("form.number", { onsubmit }, input, h("button.primary", "Enter"));
  return { element: h("div.stack", form, errorBox, boxHint()), shortcuts: boxShortcuts(input), reset };
}
