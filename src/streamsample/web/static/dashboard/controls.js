// The dashboard's controls. Their values live in the URL, so that a view can be reloaded and shared.

import { h, select } from "../shared/dom.js";

export const urlParam = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** Sets a parameter of the URL, or removes it if the value is empty. */
export function setUrlParam(name, value) {
  const url = new URL(location);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

/** Returns a handler that puts a control's value in the URL, if it is valid, and then calls `onChange`. */
function changeHandler(name, onChange) {
  return ({ target }) => {
    if (target.checkValidity()) {
      setUrlParam(name, target.value.trim());
      onChange();
    } else if (target.type === "number") {
      target.reportValidity();
    }
  };
}

/** Returns a labelled box for the URL's parameter `name`. */
export function inputControl(label, name, onChange, attributes) {
  const value = urlParam(name) || attributes.value;
  return h("label", label, h("input", { ...attributes, value, onchange: changeHandler(name, onChange) }));
}

/** Returns a labelled drop-down list for the URL's parameter `name`. Each option is [value, text]. */
export function selectControl(label, name, onChange, options) {
  return h("label", label, select(options, urlParam(name), { onchange: changeHandler(name, onChange) }));
}
