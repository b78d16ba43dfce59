// The token and the name that this browser remembers, and the dialog that asks for them.

import { h, problem } from "./dom.js";

export const ROOT = new URL("..", import.meta.url);

/** A value kept in web storage or, where the browser forbids that, for as long as the page is open. */
export function stored(name, storage = "localStorage") {
  const key = `streamsample:${ROOT.pathname}:${name}`;
  let value = null;
  try {
    value = JSON.parse(window[storage].getItem(key));
  } catch {}
  return {
    get: () => value,
    set(next) {
      value = next;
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
    isOutdated: () => stored(name, storage).get() !== value,
  };
}

export const token = stored("token");
export const ownName = stored("name");

// A sign-out or a new name holds for every tab, and for a page that the Back button revives.
function followOtherTabs() {
  if (token.isOutdated() || ownName.isOutdated()) location.reload();
}
addEventListener("storage", followOtherTabs);
addEventListener("pageshow", ({ persisted }) => persisted && followOtherTabs());

/** Resolves to what was typed; Escape gives the field's first value, if it has one. */
function ask({ title, why, label, field, trouble }) {
  const input = h("input", { required: true, spellcheck: "false", ...field });
  const form = h("form", { method: "dialog" }, h("h2", title), h("p.quiet", why), trouble && problem(trouble));
  form.append(h("label", label, input), h("button.primary", { value: "given" }, "Continue"));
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
  const why = "Your answers are recorded under this name. This browser remembers it.";
  const field = { value: ownName.get(), maxlength: 100, pattern: ".*\\S.*", autocomplete: "nickname" };
  ownName.set(await ask({ title: "Who is labelling?", why, label: "Your name", field }));
}

let asking = null;

/** Requests that are refused together share one dialog. */
export function askForToken() {
  asking ??= ask({
    title: "Sign in",
    why: "This server needs a token. Whoever runs it can give you one.",
    label: "Token",
    field: { type: "password", pattern: "\\s*[!-~]+\\s*", title: "ASCII characters, with no space" },
    trouble: token.get() && "That token was not accepted.",
  }).then((given) => {
    token.set(given);
    asking = null;
    dispatchEvent(new Event("tokenchange"));
  });
  return asking;
}
