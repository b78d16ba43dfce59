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

/** Creates an HTML element, as in h("a.quiet", { href, onclick }, "text"). The attributes are optional. */
export const h = (selector, ...children) => build((tag) => document.createElement(tag), selector, children);

/** Creates an SVG element, in the same way as `h`. */
export const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Returns a placeholder that says why there is nothing to show, and what to do about it. */
export const emptyState = (title, ...remedy) => h("div.empty", h("strong", title), h("p", remedy));

export const errorNotice = (...message) => h("p.notice.error", { role: "alert" }, message);

/** Returns text as nodes, with whatever is in `backticks` set as code. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Creates a drop-down list. Each option is [value, name]. */
export function select(options, selectedValue, attributes) {
  const option = ([value, name]) => h("option", { value, selected: value === selectedValue }, name);
  return h("select", attributes, options.map(option));
}

/** Creates a table that scrolls if it is too large. The first cell of each row is that row's heading. */
export function table(headings, rows, className = "figures") {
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
  return h("div.scroll", h(`table.${className}`, head, h("tbody", rows.map(row))));
}
