// The dashboard: which sections a pipeline and task get, and what feeds them.

import { api, path } from "../shared/api.js";
import { empty, fill, h, withCode } from "../shared/dom.js";
import { openPage, pageUrl } from "../shared/header.js";
import { drawDepth, drawLag, drawTraffic } from "./activity.js";
import { drawCurves } from "./curves.js";
import { drawDelays } from "./delays.js";
import { Feed, card, columns, section } from "./panels.js";
import { drawGroups, drawQuality } from "./quality.js";
import { asked, choice, field } from "./question.js";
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
  const dates = pipeline.has_times && { since: asked("since"), until: asked("until") };
  return api(path`api/tasks/${task.name}/report`, { query: { ...dates, ...query } });
}

const status = new Feed(() => api("api/status"));
const activity = new Feed(() => api("api/activity"));
const spending = new Feed(() => api(path`api/tasks/${task.name}/spending`));
const report = new Feed(() => loadReport({ every: asked("every"), precision: asked("precision") / 100 }));
const groups = new Feed(() => (asked("by") ? loadReport({ by: asked("by") }) : null)); // apart, as a name may be wrong

const panel = (feed, draw, about) => feed.panel((data) => draw(data, about)).element;

function qualitySection() {
  if (!hasLabels(task)) {
    const why = task ? `The task "${task.name}" gets no labels` : "This pipeline has no task";
    const remedy = "To judge production, give a task `feedback` or a `queue` in the config.";
    return section("Production's quality", null, card(empty(why, withCode(remedy))));
  }
  const reload = () => [report, groups].forEach((feed) => feed.reload());
  const date = { type: "date", min: "1900-01-01", title: "Midnight, UTC" };
  const controls = pipeline.has_times && [
    field("Since", "since", reload, date),
    field("Before", "until", reload, date),
    choice("Period", "every", () => report.reload(), PERIODS),
  ];
  return section("Production's quality", controls, panel(report, drawQuality));
}

function groupsSection() {
  const box = field("Field", "by", () => groups.reload(), {
    type: "search",
    placeholder: "name, then Enter",
    maxlength: 1000,
  });
  return section("Quality by field", box, panel(groups, drawGroups));
}

function curvesSection() {
  const range = { type: "number", value: 90, min: 0.1, max: 100, step: "any" };
  const curves = report.panel((data) => drawCurves(data, () => curves.redraw()));
  return section(
    "Thresholds",
    field("Wanted precision, %", "precision", () => report.reload(), range),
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

function refusal() {
  const link = h("a", { href: pageUrl("Labelling", task) }, "Go to labelling");
  return card(empty("Your token is for labelling only", link, ", or sign out and use one that may read."));
}

fill(document.querySelector("main"), pipeline.may_read ? sections() : refusal());
