// The dashboard: decides which sections a pipeline and task get, and connects each to its route.

import { api, path } from "../shared/api.js";
import { emptyState, fill, h, withCode } from "../shared/dom.js";
import { openPage, pageUrl } from "../shared/header.js";
import { drawDepth, drawLag, drawTraffic } from "./activity.js";
import { inputControl, selectControl, urlParam } from "./controls.js";
import { drawCurves } from "./curves.js";
import { drawDelays } from "./delays.js";
import { Poller, card, columns, section } from "./panels.js";
import { drawGroups, drawQuality } from "./quality.js";
import { drawAnnotators, drawQueue, drawSpending } from "./queue.js";
import { samplesSection } from "./samples.js";
import { drawSources, drawStatus } from "./status.js";

const PERIODS = [
  ["", "auto"],
  ["1h", "hour"],
  ["6h", "6 hours"],
  ["1d", "day"],
  ["7d", "week"],
  ["28d", "4 weeks"],
];

const hasLabels = (task) => task?.queue || task?.has_feedback;
const { pipeline, task } = await openPage("Dashboard", hasLabels);

function loadReport(query) {
  const dates = pipeline.has_times && { since: urlParam("since"), until: urlParam("until") };
  return api(path`api/tasks/${task.name}/report`, { query: { ...dates, ...query } });
}

const status = new Poller(() => api("api/status"));
const activity = new Poller(() => api("api/activity"));
const spending = new Poller(() => api(path`api/tasks/${task.name}/spending`));
const report = new Poller(() => loadReport({ every: urlParam("every"), precision: urlParam("precision") / 100 }));
// The groups are fetched apart from the report, so that a mistyped field fails only their panel.
const groups = new Poller(() => (urlParam("by") ? loadReport({ by: urlParam("by") }) : null));

/** Returns an element that shows `draw(data, context)` for the poller's latest data. */
const panel = (poller, draw, context) => poller.panel((data) => draw(data, context)).element;

function qualitySection() {
  if (!hasLabels(task)) {
    const title = task ? `The task "${task.name}" gets no labels` : "This pipeline has no task";
    const remedy = "To judge production, give a task `feedback` or a `queue` in the config.";
    return section("Production's quality", null, card(emptyState(title, withCode(remedy))));
  }
  const reload = () => [report, groups].forEach((poller) => poller.reload());
  const date = { type: "date", min: "1900-01-01", title: "Midnight, UTC" };
  const controls = pipeline.has_times && [
    inputControl("Since", "since", reload, date),
    inputControl("Before", "until", reload, date),
    selectControl("Period", "every", () => report.reload(), PERIODS),
  ];
  return section("Production's quality", controls, panel(report, drawQuality));
}

function groupsSection() {
  const fieldInput = inputControl("Field", "by", () => groups.reload(), {
    type: "search",
    placeholder: "name, then Enter",
    maxlength: 1000,
  });
  return section("Quality by field", fieldInput, panel(groups, drawGroups));
}

function curvesSection() {
  const range = { type: "number", value: 90, min: 0.1, max: 100, step: "any" };
  const curves = report.panel((data) => drawCurves(data, () => curves.redraw()));
  return section(
    "Thresholds",
    inputControl("Wanted precision, %", "precision", () => report.reload(), range),
    curves.element,
  );
}

const queueSection = () =>
  section(
    "Queue",
    null,
    columns(
      card(panel(status, drawQueue, task), panel(activity, drawDepth, task)),
      card(panel(spending, drawSpending)),
    ),
    card(panel(report, drawAnnotators)),
  );

const trafficSection = () =>
  section(
    "Traffic",
    null,
    columns(card(panel(activity, drawTraffic, pipeline)), card(panel(activity, drawLag))),
    panel(status, drawSources, pipeline),
  );

const sections = () => [
  panel(status, drawStatus, pipeline),
  qualitySection(),
  hasLabels(task) && groupsSection(),
  hasLabels(task) && task.classes && curvesSection(),
  task?.has_feedback && section("Label delay", null, panel(report, drawDelays)),
  task?.queue && queueSection(),
  trafficSection(),
  samplesSection(pipeline),
];

function drawNoAccess() {
  const link = h("a", { href: pageUrl("Labelling", task) }, "Go to labelling");
  return card(emptyState("Your token is for labelling only", link, ", or sign out and use one that may read."));
}

fill(document.querySelector("main"), pipeline.may_read ? sections() : drawNoAccess());
