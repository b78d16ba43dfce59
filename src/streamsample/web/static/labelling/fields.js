// Lays out an event's fields for reading.

import { h } from "../shared/dom.js";

const MAX_SHORT_LENGTH = 60; // longer text is shown as prose, and so is text with a line break or five words
const LIST_PREVIEW_LENGTH = 50;
const IMAGE_URL = /^(https?:\/\/|data:image\/)/i;

const isScalar = (value) => value === null || typeof value !== "object";
const isProse = (value) => typeof value === "string" && (value.length > MAX_SHORT_LENGTH || /\n|( \S+){4}/.test(value));
/** Returns whether a value fits in a table's cell: a short scalar, or an empty list or object. */
const isShort = (value) => (isScalar(value) ? !isProse(value) : !Object.keys(value).length);

/** Draws the fields in their order. Neighbouring short values share one table; others get a section each. */
export function drawFields(fields) {
  const blocks = [];
  for (const { name, value, is_image: isImage } of fields) {
    if (isImage || !isShort(value)) {
      blocks.push(h("section", h("h3", name), isImage ? drawImages(name, value) : drawValue(value)));
    } else {
      if (!blocks.at(-1)?.matches("dl")) blocks.push(h("dl.pairs"));
      blocks.at(-1).append(drawPair([name, value]));
    }
  }
  return blocks.length ? blocks : h("p.quiet", "This event has no field to show. See the queue's show and mask.");
}

const drawPair = ([name, value]) => h(isShort(value) ? "div" : "div.wide", h("dt", name), h("dd", drawValue(value)));

function drawValue(value) {
  if (value === null) return h("span.quiet", "null");
  if (value === "" || (!isScalar(value) && isShort(value))) return h("span.quiet", "empty");
  if (isScalar(value)) return h(isProse(value) ? "p.prose" : "span", { dir: "auto" }, `${value}`);
  if (!Array.isArray(value)) return h("dl.pairs", Object.entries(value).map(drawPair));
  return drawList(value);
}

function drawList(values) {
  const drawElements = (shownValues) => shownValues.map((value) => h("li", drawValue(value)));
  const element = h(values.every(isShort) ? "ul.chips" : "ol", drawElements(values.slice(0, LIST_PREVIEW_LENGTH)));
  if (values.length > LIST_PREVIEW_LENGTH) {
    const onclick = () => element.replaceChildren(...drawElements(values));
    element.append(h("li", h("button.link", { onclick }, `Show all ${values.length}`)));
  }
  return element;
}

function drawImages(name, value) {
  function drawImage(url) {
    if (typeof url !== "string" || !IMAGE_URL.test(url)) return drawValue(url);
    const onerror = ({ target }) => target.replaceWith(h("p.quiet", `This image did not load: ${url.slice(0, 200)}`));
    return h("img", { referrerpolicy: "no-referrer", alt: name, onerror, src: url });
  }
  return h("div.images", [value].flat().map(drawImage));
}
