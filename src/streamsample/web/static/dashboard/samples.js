// Compares a sample's latest events with a reference, field by field, and offers the sample for download.

import { api, path, request } from "../shared/api.js";
import { emptyState, errorNotice, fill, h, withCode } from "../shared/dom.js";
import { minute, percent, plural, utc } from "../shared/format.js";
import { inputControl, selectControl, setUrlParam, urlParam } from "./controls.js";
import { Poller, card, section } from "./panels.js";
import { drawLegend } from "./plot.js";

const MIN_FIELDS_SHOWN = 6;

export function samplesSection({ samples, has_times }) {
  if (!samples.length) {
    const remedy = "Add `[samples.NAME]` with a `size` to the config, to watch the events' fields for drift.";
    return section("Drift", null, card(emptyState("This pipeline has no sample", withCode(remedy))));
  }
  const sampleName = () => (samples.includes(urlParam("sample")) ? urlParam("sample") : samples[0]);
  const poller = new Poller(() =>
    api(path`api/samples/${sampleName()}/drift`, { query: { reference: urlParam("reference") } }),
  );
  const referenceControl = h("div");
  const errorBox = h("div");

  let offeredKey = null;

  /** Draws the control for the reference, unless its options are unchanged, since someone may be using it. */
  function offerReferences({ sample, windows }) {
    const key = JSON.stringify([sample, windows]);
    if (key === offeredKey) return;
    offeredKey = key;
    const reload = () => poller.reload();
    const options = windows.slice(0, -1).map((start) => [start, minute(start)]);
    if (options.length) fill(referenceControl, selectControl("Reference, UTC", "reference", reload, options));
    else
      fill(
        referenceControl,
        has_times && inputControl("Reference before, UTC", "reference", reload, { type: "datetime-local" }),
      );
  }

  function changeSample() {
    setUrlParam("reference", "");
    poller.reload();
  }

  async function download() {
    const file = `${sampleName()}.csv`;
    fill(errorBox);
    try {
      const href = URL.createObjectURL(await request(path`api/samples/${sampleName()}`, { query: { format: "csv" } }));
      h("a", { href, download: file }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      fill(errorBox, errorNotice(`${file} was not downloaded. ${error.message}`));
    }
  }

  const panel = poller.panel((drift) => {
    offerReferences(drift);
    return drawDrift(drift, has_times);
  });
  const picker = selectControl(
    "Sample",
    "sample",
    changeSample,
    samples.map((name) => [name, name]),
  );
  return section(
    "Drift",
    [picker, referenceControl, h("button", { onclick: download }, "Download CSV")],
    errorBox,
    panel.element,
  );
}

function drawDrift({ fields, reference, current }, hasTimes) {
  if (!fields.length) {
    if (!current.rows)
      return card(
        emptyState("Too few rows to compare", withCode("The sample fills as `streamsample run` reads events.")),
      );
    if (!reference.rows) return card(emptyState("The reference has no rows", "Choose a later one."));
    return card(emptyState("No field to compare", "The events have only ids, times and masked fields."));
  }
  const drifted = fields.filter((field) => field.drifted).length;
  const describeRows = (name, side) =>
    `${name}: ${plural(side.rows, "row")}${hasTimes ? `, ${minute(side.first)} to ${utc(side.last)}` : ""}`;
  const untested = fields.filter((field) => field.p_value === null).length;
  const verdict = [
    `Drift in ${drifted || "none"} of ${plural(fields.length, "field")}`,
    untested > 0 && `; ${untested} would need a larger sample to test`,
  ];
  const shownCount = Math.max(MIN_FIELDS_SHOWN, drifted);
  const grid = (someFields) => h("div.fields", someFields.map(drawField));
  return card(
    h(
      "div.heading",
      h("h3", verdict),
      drawLegend({ reference: describeRows("Reference", reference), bar: describeRows("Latest", current) }),
    ),
    grid(fields.slice(0, shownCount)),
    fields.length > shownCount &&
      h("details", h("summary", `${plural(fields.length - shownCount, "more field")}`), grid(fields.slice(shownCount))),
    h("p.note", "A field is flagged if it has moved beyond doubt, and by 10% of the traffic or more."),
  );
}

function describePValue(pValue) {
  if (pValue === null) return "too few rows to test";
  return pValue < 0.001 ? "p < 0.001" : `p = ${pValue.toFixed(3)}`;
}

function drawField({ field, kind, bins, reference, current, distance, p_value: pValue, drifted }) {
  const largestShare = Math.max(...reference, ...current);
  const bar = (className, share) => {
    const element = h(`i.${className}`);
    element.style.width = `${(100 * share) / largestShare}%`;
    return element;
  };
  const row = (bin, index) =>
    h(
      "tr",
      h("th", { scope: "row", title: bin }, bin),
      h("td.pair", bar("reference", reference[index]), bar("bar", current[index])),
      h("td.quiet", percent(reference[index])),
      h("td", percent(current[index])),
    );
  const evidence = `${percent(distance)} moved, ${describePValue(pValue)}`;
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
