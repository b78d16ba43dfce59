// The header of every page: the pipeline, the navigation, the task and who you are.

import { api } from "./api.js";
import { emptyState, errorNotice, fill, h, select } from "./dom.js";
import { ROOT, askForName, storedName, storedToken } from "./identity.js";

const PAGES = { Labelling: "./", Dashboard: "dashboard/", API: "docs/" };
const RETRY_MS = 5000;

/**
 * Fetches the pipeline, draws the header, and resolves to { pipeline, task }. It retries until the server replies.
 * If the URL names a task that does not exist, it says so and never resolves.
 */
export async function openPage(page, suitsPage) {
  for (;;) {
    try {
      const pipeline = await api("api/pipeline");
      const task = chosenTask(pipeline, suitsPage);
      drawHeader(page, pipeline, task);
      if (!task && taskNameInUrl()) {
        drawNoSuchTask(page, pipeline);
        return new Promise(() => {});
      }
      addEventListener("tokenchange", () =>
        api("api/pipeline").then(
          (current) => drawHeader(page, current, task),
          () => {},
        ),
      );
      return { pipeline, task };
    } catch (error) {
      drawHeader(page);
      fill(document.querySelector("main"), errorNotice(error.message, " Trying again."));
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

const taskNameInUrl = () => new URLSearchParams(location.search).get("task");

/** Returns the task that the URL names, or undefined. If the URL names none, returns the first that suits the page. */
export function chosenTask({ tasks }, suitsPage = () => true) {
  if (taskNameInUrl()) return tasks.find((task) => task.name === taskNameInUrl());
  return tasks.find(suitsPage) ?? tasks[0];
}

function drawNoSuchTask(page, { tasks }) {
  const links = tasks.map((task, index) => [index ? ", " : "", h("a", { href: pageUrl(page, task) }, task.name)]);
  const remedy = tasks.length ? ["This pipeline has ", links, "."] : "This pipeline has none.";
  fill(document.querySelector("main"), h("div.card", emptyState(`There is no task "${taskNameInUrl()}"`, remedy)));
}

export function pageUrl(page, task) {
  const url = new URL(PAGES[page], ROOT);
  if (task) url.searchParams.set("task", task.name);
  return url;
}

export function drawHeader(page, pipeline, task) {
  const name = pipeline?.name ?? "streamsample";
  const pages = Object.keys(PAGES).filter((linkedPage) => linkedPage !== "Dashboard" || pipeline?.may_read !== false);
  const link = (linkedPage) =>
    h("a", { href: pageUrl(linkedPage, task), "aria-current": linkedPage === page && "page" }, linkedPage);
  document.title = `${page} · ${name}`;
  fill(
    document.querySelector("header"),
    h("h1", h("img", { src: new URL("shared/icon.svg", ROOT), alt: "" }), h("span", name)),
    h("nav", pages.map(link)),
    task && taskPicker(page, pipeline, task),
    pipeline && userControls(pipeline),
  );
}

function taskPicker(page, { tasks }, task) {
  const onchange = ({ target }) => location.assign(pageUrl(page, { name: target.value }));
  return h(
    "label",
    "Task",
    select(
      tasks.map(({ name }) => [name, name]),
      task.name,
      { onchange },
    ),
  );
}

function userControls({ annotator }) {
  const name = annotator ?? storedName.get();
  async function onclick() {
    if (annotator) storedToken.forget();
    else await askForName();
    location.reload();
  }
  return name && h("div.user", h("span", name), h("button.link", { onclick }, annotator ? "Sign out" : "Change"));
}
