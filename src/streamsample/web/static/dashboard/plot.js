// Draws an SVG plot at its true pixel size, with a tooltip that follows the pointer or the arrow keys.

import { fill, h, svg } from "../shared/dom.js";

const MARGIN = { top: 8, right: 14, bottom: 22, left: 44 };
const PIXELS_PER_TICK = 70;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) target.dispatchEvent(new Event("resize"));
    else resizeObserver.unobserve(target);
  }
});

/**
 * Returns a figure. `x` and `y` come from scales.js, and `marks` from marks.js.
 * `stops` are the points that have a tooltip: { x, y, title, rows }, where `rows` maps names to text.
 * `legend` maps a mark's class to its name. With `isCurve`, the stop nearest to the pointer is found by x and y.
 */
export function plot({ title, unit, legend = {}, x, y, marks, stops, isCurve = false }) {
  const picture = svg("svg", { "aria-hidden": "true" });
  const cursor = svg("g.cursor");
  const tooltip = h("div.tooltip", { role: "status" });
  const ariaAttributes = { tabindex: 0, role: "group", "aria-label": `${title}. The arrow keys read its values.` };
  const events = { onresize: draw, onpointermove: followPointer, onpointerdown: followPointer, onkeydown: followKeys };
  const hide = () => selectStop(null);
  const leaveEvents = { onblur: hide, onpointerleave: (event) => event.pointerType === "touch" || hide() };
  const frame = h(
    "div.plot",
    { ...ariaAttributes, ...events, ...leaveEvents, onfocus: () => selectStop(selectedIndex ?? stops.length - 1) },
    picture,
    tooltip,
  );
  // These map values to pixels, once the frame has a size.
  let toX = null;
  let toY = null;
  let selectedIndex = null;

  function draw() {
    const { top, left } = MARGIN;
    const right = frame.clientWidth - MARGIN.right;
    const bottom = frame.clientHeight - MARGIN.bottom;
    if (right <= left) return;
    toX = (value) => left + clamp(x.position(value), 0, 1) * (right - left);
    toY = (value) => bottom - clamp(y.position(value), 0, 1) * (bottom - top);
    const drawYTick = (tick) => [
      svg("path.grid", { d: `M${left},${Math.round(toY(tick)) + 0.5}H${right}` }),
      svg("text", { x: left - 7, y: toY(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    ];
    const drawXTick = (tick) => [
      svg("path.tick", { d: `M${Math.round(toX(tick)) + 0.5},${bottom}v4` }),
      svg("text", { x: Math.min(toX(tick), right - 4), y: bottom + 17, "text-anchor": "middle" }, x.format(tick)),
    ];
    const ticks = x.ticks(Math.max(3, (right - left) / PIXELS_PER_TICK));
    fill(
      picture,
      y.ticks().map(drawYTick),
      ticks.map(drawXTick),
      marks.map((mark) => mark(toX, toY)),
      cursor,
    );
    selectStop(selectedIndex);
  }

  /** Moves the cursor and the tooltip to a stop, or hides them if `index` is null. */
  function selectStop(index) {
    selectedIndex = index;
    const stop = stops[index];
    if (!stop || !toX) {
      fill(cursor);
      fill(tooltip);
      return;
    }
    const cx = toX(stop.x);
    const cy = toY(stop.y);
    fill(
      cursor,
      svg("path.tick", { d: `M${cx},${toY(Infinity)}V${toY(-Infinity)}` }),
      svg("circle.ring", { cx, cy, r: 4 }),
    );
    const row = ([name, text]) => h("div", h("span.quiet", `${name} `), text);
    fill(tooltip, h("strong", stop.title), Object.entries(stop.rows).map(row));
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const left = clamp(cx > frame.clientWidth / 2 ? cx - width - 12 : cx + 12, 0, frame.clientWidth - width);
    const wouldCoverStop = cx > left && cx < left + width && cy < height + 12;
    Object.assign(tooltip.style, { left: `${left}px`, top: `${wouldCoverStop ? cy + 12 : 4}px` });
  }

  function followPointer({ clientX, clientY }) {
    const { left, top } = frame.getBoundingClientRect();
    const distance = (stop) => Math.hypot(toX(stop.x) + left - clientX, isCurve ? toY(stop.y) + top - clientY : 0);
    const distances = stops.map(distance);
    const nearest = distances.indexOf(Math.min(...distances));
    if (nearest !== selectedIndex) selectStop(nearest);
  }

  function followKeys(event) {
    const next = { ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Escape") hide();
    if (next === undefined) return;
    event.preventDefault();
    selectStop(clamp(next, 0, stops.length - 1));
  }

  resizeObserver.observe(frame);
  return h("figure", h("figcaption", h("h4", title), h("span.quiet", unit), drawLegend(legend)), frame);
}

export const drawLegend = (legend) =>
  h(
    "span.legend",
    Object.entries(legend).map(([className, name]) => h("span", h(`i.${className}`), name)),
  );
