// An event's fields, laid out for reading.

import { h } from "../shared/dom.js";

const PROSE_FROM = 60; // characters; a line break or five words will do too
const SHOWN_AT_FIRST = 50; // elements of a list
const IMAGE_URL = /^(https?:\/\/|data:image\/)/i;

const isScalar = (value) => value === null || typeof value !== "object";
const isProse = (value) => typeof value === "string" && (value.length > PROSE_FROM || /\n|( \S+){4}/.test(value));
const isShort = (value) => (isScalar(value) ? !isProse(value) : !Object.keys(value).length);

/** In their order, with neighbouring short values gathered in one table. */
export function drawFields(fields) {
  const blocks = [];
  for (const { name, value, is_image } of fields) {
    if (is_image || !isShort(value))
      blocks.push(h("section", h("h3", name), is_image ? images(name, value) : draw(value)));
    else if (blocks.at(-1)?.matches("dl")) blocks.at(-1).append(pair([name, value]));
    else blocks.push(h("dl.pairs", pair([name, value])));
  }
  return blocks.length ? blocks : h("p.quiet", "This event has no field to show. See the queue's show and mask.");
}

const pair = ([name, value]) => h(isShort(value) ? "div" : "div.wide", h("dt", name), h("dd", draw(value)));

function draw(value) {
  if (value === null) return h("span.quiet", "null");
  if (value === "" || (!isScalar(value) && isShort(value))) return h("span.quiet", "empty");
  if (isScalar(value)) return h(isProse(value) ? "p.prose" : "span", { dir: "auto" }, `${value}`);
  if (!Array.isArray(value)) return h("dl.pairs", Object.entries(value).map(pair));
  return list(value);
}

function list(values) {
  const entries = (part) => part.map((value) => h("li", draw(value)));
  const element = h(values.every(isShort) ? "ul.chips" : "ol", entries(values.slice(0, SHOWN_AT_FIRST)));
  if (values.length > SHOWN_AT_FIRST) {
    const onclick = () => element.replaceChildren(...entries(values));
    element.append(h("li", h("button.link", { onclick }, `Show all ${values.length}`)));
  }
  return element;
}

function images(name, value) {
  function image(url) {
    if (typeof url !== "string" || !IMAGE_URL.test(url)) return draw(url);
    const onerror = ({ target }) => target.replaceWith(h("p.quiet", `This image did not load: ${url.slice(0, 200)}`));
    return h("img", { referrerpolicy: "no-referrer", alt: name, onerror, src: url });
  }
  return h("div.images", [value].flat().map(image));
}
