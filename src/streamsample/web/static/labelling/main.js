// The labelling page.

import { empty, fill, h, withCode } from "../shared/dom.js";
import { drawHeader, openPage, pageUrl } from "../shared/header.js";
import { askForName, ownName } from "../shared/identity.js";
import { openDesk } from "./desk.js";

const main = document.querySelector("main");
const { pipeline, task } = await openPage("Labelling", (task) => task.queue);

if (task?.queue) {
  if (!pipeline.annotator && !ownName.get()) {
    await askForName();
    drawHeader("Labelling", pipeline, task);
  }
  openDesk(main, pipeline, task, pipeline.annotator ?? ownName.get());
} else {
  const why = task ? `The task "${task.name}" has no queue, so it cannot be labelled` : "This pipeline has no task";
  const remedy = `Add \`[tasks.${task?.name ?? "NAME"}.queue]\` with a \`budget\` to the config, and restart. `;
  const other = pipeline.tasks.find((task) => task.queue);
  const instead = other
    ? h("a", { href: pageUrl("Labelling", other) }, `Label "${other.name}" instead`)
    : pipeline.may_read && h("a", { href: pageUrl("Dashboard", task) }, "Open the dashboard");
  fill(main, h("div.card", empty(why, withCode(remedy), instead)));
}
