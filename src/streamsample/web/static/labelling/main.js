// The labelling page: asks who the annotator is, and starts labelling if the task has a queue.

import { emptyState, fill, h, withCode } from "../shared/dom.js";
import { drawHeader, openPage, pageUrl } from "../shared/header.js";
import { askForName, storedName } from "../shared/identity.js";
import { startLabelling } from "./view.js";

const main = document.querySelector("main");
const { pipeline, task } = await openPage("Labelling", (task) => task.queue);

if (task?.queue) {
  if (!pipeline.annotator && !storedName.get()) {
    await askForName();
    drawHeader("Labelling", pipeline, task);
  }
  startLabelling(main, pipeline, task, pipeline.annotator ?? storedName.get());
} else {
  const title = task ? `The task "${task.name}" has no queue, so it cannot be labelled` : "This pipeline has no task";
  const remedy = `Add \`[tasks.${task?.name ?? "NAME"}.queue]\` with a \`budget\` to the config, and restart. `;
  const taskWithQueue = pipeline.tasks.find((task) => task.queue);
  const link = taskWithQueue
    ? h("a", { href: pageUrl("Labelling", taskWithQueue) }, `Label "${taskWithQueue.name}" instead`)
    : pipeline.may_read && h("a", { href: pageUrl("Dashboard", task) }, "Open the dashboard");
  fill(main, h("div.card", emptyState(title, withCode(remedy), link)));
}
