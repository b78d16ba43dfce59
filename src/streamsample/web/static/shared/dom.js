// Builds elements. Strings only ever become text nodes, so no data can turn into markup.

const isNothing = (value) => value === null || value === undefined || value === false;

/** Replaces an element's children. Nested lists are flattened, and null and false left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => !isNothing(child)));
  return element;
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (!isNothing(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** h("a.quiet", { href, onclick }, "text"); the attributes are optional. */
export const h = (selector, ...children) => build((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Says why there is nothing to show, and what to do about it. */
export const empty = (why, ...remedy) => h("div.empty", h("strong", why), h("p", remedy));

export const problem = (...message) => h("p.notice.problem", { role: "alert" }, message);

/** Text in which `backticks` mark code. */
export const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export function select(options, chosen, attributes) {
  const option = ([value, name]) => h("option", { value, selected: value === chosen }, name);
  return h("select", attributes, options.map(option));
}

/** The first cell of a row is its heading. */
export function table(headings, rows, kind = "figures") {
  const row = ([first, ...rest]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", cell)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h("div.scroll", h(`table.${kind}`, head, h("tbody", rows.map(row))));
}
