// A sample's latest events against a reference, field by field, and its download.

import { api, path, request } from "../shared/api.js";
import { empty, fill, h, problem, withCode } from "../shared/dom.js";
import { minute, percent, plural, utc } from "../shared/format.js";
import { Feed, card, section } from "./panels.js";
import { drawLegend } from "./plot.js";
import { ask, asked, choice, field } from "./question.js";

const SHOWN_AT_FIRST = 6;

export function samplesSection({ samples, has_times }) {
  if (!samples.length) {
    const remedy = "Add `[samples.NAME]` with a `size` to the config, to watch the events' fields for drift.";
    return section("Drift", null, card(empty("This pipeline has no sample", withCode(remedy))));
  }
  const name = () => (samples.includes(asked("sample")) ? asked("sample") : samples[0]);
  const feed = new Feed(() => api(path`api/samples/${name()}/drift`, { query: { reference: asked("reference") } }));
  const [reference, trouble] = [h("div"), h("div")];

  let offered = null;
  function offerReferences({ sample, windows }) {
    const key = JSON.stringify([sample, windows]);
    if (key === offered) return;
    offered = key;
    const reload = () => feed.reload();
    const options = windows.slice(0, -1).map((start) => [start, minute(start)]);
    if (options.length) fill(reference, choice("Reference, UTC", "reference", reload, options));
    else fill(reference, has_times && field("Reference before, UTC", "reference", reload, { type: "datetime-local" }));
  }

  function changeSample() {
    ask("reference", "");
    feed.reload();
  }

  async function download() {
    const file = `${name()}.csv`;
    fill(trouble);
    try {
      const href = URL.createObjectURL(await request(path`api/samples/${name()}`, { query: { format: "csv" } }));
      h("a", { href, download: file }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      fill(trouble, problem(`${file} was not downloaded. ${error.message}`));
    }
  }

  const panel = feed.panel((drift) => {
    offerReferences(drift);
    return drawDrift(drift, has_times);
  });
  const picker = choice(
    "Sample",
    "sample",
    changeSample,
    samples.map((name) => [name, name]),
  );
  return section(
    "Drift",
    [picker, reference, h("button", { onclick: download }, "Download CSV")],
    trouble,
    panel.element,
  );
}

function drawDrift({ fields, reference, current }, hasTimes) {
  if (!fields.length) {
    if (!current.rows)
      return card(empty("Too few rows to compare", withCode("The sample fills as `streamsample run` reads events.")));
    if (!reference.rows) return card(empty("The reference has no rows", "Choose a later one."));
    return card(empty("No field to compare", "The events have only ids, times and masked fields."));
  }
  const drifted = fields.filter((field) => field.drifted).length;
  const about = (name, side) =>
    `${name}: ${plural(side.rows, "row")}${hasTimes ? `, ${minute(side.first)} to ${utc(side.last)}` : ""}`;
  const untested = fields.filter((field) => field.p_value === null).length;
  const verdict = [
    `Drift in ${drifted || "none"} of ${plural(fields.length, "field")}`,
    untested > 0 && `; ${untested} would need a larger sample to test`,
  ];
  const cut = Math.max(SHOWN_AT_FIRST, drifted);
  const grid = (part) => h("div.fields", part.map(drawField));
  return card(
    h(
      "div.heading",
      h("h3", verdict),
      drawLegend({ reference: about("Reference", reference), bar: about("Latest", current) }),
    ),
    grid(fields.slice(0, cut)),
    fields.length > cut &&
      h("details", h("summary", `${plural(fields.length - cut, "more field")}`), grid(fields.slice(cut))),
    h("p.note", "A field is flagged if it has moved beyond doubt, and by 10% of the traffic or more."),
  );
}

function drawField({ field, kind, bins, reference, current, distance, p_value: p, drifted }) {
  const most = Math.max(...reference, ...current);
  const bar = (kind, share) => {
    const element = h(`i.${kind}`);
    element.style.width = `${(100 * share) / most}%`;
    return element;
  };
  const row = (bin, at) =>
    h(
      "tr",
      h("th", { scope: "row", title: bin }, bin),
      h("td.pair", bar("reference", reference[at]), bar("bar", current[at])),
      h("td.quiet", percent(reference[at])),
      h("td", percent(current[at])),
    );
  const test = p === null
    ? "too few rows to test"
    : p < 0.001
      ? "p < 0.001"
      : `p = ${p.toFixed(3)}`;
  const evidence = `${percent(distance)} moved, ${test}`;
  return h(
    drifted ? "figure.drifted" : "figure",
    h(
      "figcaption",
      h("h4", kind === "length" ? `length of ${field}` : field),
      drifted && h("span.badge.warning", "drifted"),
      h("span.legend", evidence),
    ),
    h("table.bins", { "aria-label": `${field}: share of the reference, and of the latest` }, bins.map(row)),
  );
}
