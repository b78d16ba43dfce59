// The token and the name that this browser remembers, and the dialog that asks for them.

import { errorNotice, h } from "./dom.js";

// The server's root URL, which may be under a proxy's prefix.
export const ROOT = new URL("..", import.meta.url);

/** Returns a value that is kept in web storage or, where the browser forbids that, for as long as the page is open. */
export function storedValue(name, storage = "localStorage") {
  const key = `streamsample:${ROOT.pathname}:${name}`;
  let value = null;
  try {
    value = JSON.parse(window[storage].getItem(key));
  } catch {}
  return {
    get: () => value,
    set(newValue) {
      value = newValue;
      try {
        window[storage].setItem(key, JSON.stringify(value));
      } catch {}
    },
    /** Removes it from storage. This page keeps it, so that it can give back its items as it unloads. */
    forget() {
      try {
        window[storage].removeItem(key);
      } catch {}
    },
    /** Tells whether another tab has changed it. */
    isOutdated: () => storedValue(name, storage).get() !== value,
  };
}

export const storedToken = storedValue("token");
export const storedName = storedValue("name");

// A sign-out or a new name holds for every tab, and for a page that the Back button revives.
function reloadIfIdentityChanged() {
  if (storedToken.isOutdated() || storedName.isOutdated()) location.reload();
}
addEventListener("storage", reloadIfIdentityChanged);
addEventListener("pageshow", ({ persisted }) => persisted && reloadIfIdentityChanged());

/** Shows a dialog with one field, and resolves to what was typed. Escape keeps the field's initial value, if any. */
function askInDialog({ title, explanation, label, field, error }) {
  const input = h("input", { required: true, spellcheck: "false", ...field });
  const form = h("form", { method: "dialog" }, h("h2", title), h("p.quiet", explanation), error && errorNotice(error));
  form.append(h("label", label, input), h("button.primary", { value: "submitted" }, "Continue"));
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      const answer = dialog.returnValue ? input.value.trim() : field.value;
      if (!answer) return dialog.showModal();
      dialog.remove();
      resolve(answer);
    });
  });
}

export async function askForName() {
  const explanation = "Your answers are recorded under this name. This browser remembers it.";
  const field = { value: storedName.get(), maxlength: 100, pattern: ".*\\S.*", autocomplete: "nickname" };
  storedName.set(await askInDialog({ title: "Who is labelling?", explanation, label: "Your name", field }));
}

let tokenDialog = null;

/** Asks for a token, and stores it. Requests that are refused together share one dialog. */
export function askForToken() {
  tokenDialog ??= askInDialog({
    title: "Sign in",
    explanation: "This server needs a token. Whoever runs it can give you one.",
    label: "Token",
    field: { type: "password", pattern: "\\s*[!-~]+\\s*", title: "ASCII characters, with no space" },
    error: storedToken.get() && "That token was not accepted.",
  }).then((token) => {
    storedToken.set(token);
    tokenDialog = null;
    dispatchEvent(new Event("tokenchange"));
  });
  return tokenDialog;
}
