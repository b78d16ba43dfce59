// The controls' values. They live in the URL, so that a view can be reloaded and shared.

import { h, select } from "../shared/dom.js";

export const asked = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function ask(name, value) {
  const url = new URL(location);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

function changing(name, then) {
  return ({ target }) => {
    if (!target.checkValidity()) return target.type === "number" && target.reportValidity();
    ask(name, target.value.trim());
    then();
  };
}

export const field = (label, name, then, attributes) =>
  h(
    "label",
    label,
    h("input", { ...attributes, value: asked(name) || attributes.value, onchange: changing(name, then) }),
  );

export const choice = (label, name, then, options) =>
  h("label", label, select(options, asked(name), { onchange: changing(name, then) }));
