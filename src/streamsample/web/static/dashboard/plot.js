// An SVG plot at its true pixel size, with a read-out that follows the pointer or the arrow keys.

import { fill, h, svg } from "../shared/dom.js";

const MARGIN = { top: 8, right: 14, bottom: 22, left: 44 };
const PIXELS_A_TICK = 70;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) target.dispatchEvent(new Event("resize"));
    else sizes.unobserve(target);
  }
});

/**
 * `stops` are the places that can be read: { x, y, title, rows }, where `rows` maps names to text.
 * `legend` maps a mark's class to its name. With `isCurve`, the nearest stop is found in both directions.
 */
export function plot({ title, unit, legend = {}, x, y, marks, stops, isCurve = false }) {
  const [picture, cursor] = [svg("svg", { "aria-hidden": "true" }), svg("g.cursor")];
  const readout = h("div.readout", { role: "status" });
  const about = { tabindex: 0, role: "group", "aria-label": `${title}. The arrow keys read its values.` };
  const events = { onresize: draw, onpointermove: point, onpointerdown: point, onkeydown: step };
  const hide = () => read(null);
  const leaving = { onblur: hide, onpointerleave: (event) => event.pointerType === "touch" || hide() };
  const frame = h(
    "div.plot",
    { ...about, ...events, ...leaving, onfocus: () => read(at ?? stops.length - 1) },
    picture,
    readout,
  );
  let [X, Y, at] = [null, null, null];

  function draw() {
    const { top, left } = MARGIN;
    const [right, bottom] = [frame.clientWidth - MARGIN.right, frame.clientHeight - MARGIN.bottom];
    if (right <= left) return;
    X = (value) => left + clamp(x.share(value), 0, 1) * (right - left);
    Y = (value) => bottom - clamp(y.share(value), 0, 1) * (bottom - top);
    const across = (tick) => [
      svg("path.grid", { d: `M${left},${Math.round(Y(tick)) + 0.5}H${right}` }),
      svg("text", { x: left - 7, y: Y(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    ];
    const along = (tick) => [
      svg("path.tick", { d: `M${Math.round(X(tick)) + 0.5},${bottom}v4` }),
      svg("text", { x: Math.min(X(tick), right - 4), y: bottom + 17, "text-anchor": "middle" }, x.format(tick)),
    ];
    const ticks = x.ticks(Math.max(3, (right - left) / PIXELS_A_TICK));
    fill(
      picture,
      y.ticks().map(across),
      ticks.map(along),
      marks.map((mark) => mark(X, Y)),
      cursor,
    );
    read(at);
  }

  function read(index) {
    const stop = stops[(at = index)];
    if (!stop || !X) return [cursor, readout].forEach((part) => fill(part));
    const [cx, cy] = [X(stop.x), Y(stop.y)];
    fill(
      cursor,
      svg("path.tick", { d: `M${cx},${Y(Infinity)}V${Y(-Infinity)}` }),
      svg("circle.ring", { cx, cy, r: 4 }),
    );
    const row = ([name, text]) => h("div", h("span.quiet", `${name} `), text);
    fill(readout, h("strong", stop.title), Object.entries(stop.rows).map(row));
    const { offsetWidth: width, offsetHeight: height } = readout;
    const left = clamp(cx > frame.clientWidth / 2 ? cx - width - 12 : cx + 12, 0, frame.clientWidth - width);
    const covers = cx > left && cx < left + width && cy < height + 12;
    Object.assign(readout.style, { left: `${left}px`, top: `${covers ? cy + 12 : 4}px` });
  }

  function point({ clientX, clientY }) {
    const { left, top } = frame.getBoundingClientRect();
    const distance = (stop) => Math.hypot(X(stop.x) + left - clientX, isCurve ? Y(stop.y) + top - clientY : 0);
    const distances = stops.map(distance);
    const nearest = distances.indexOf(Math.min(...distances));
    if (nearest !== at) read(nearest);
  }

  function step(event) {
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Escape") hide();
    if (next === undefined) return;
    event.preventDefault();
    read(clamp(next, 0, stops.length - 1));
  }

  sizes.observe(frame);
  return h("figure", h("figcaption", h("h4", title), h("span.quiet", unit), drawLegend(legend)), frame);
}

export const drawLegend = (legend) =>
  h(
    "span.legend",
    Object.entries(legend).map(([kind, name]) => h("span", h(`i.${kind}`), name)),
  );
