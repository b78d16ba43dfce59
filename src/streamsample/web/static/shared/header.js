// The header of every page: the pipeline, the navigation, the task and who you are.

import { api } from "./api.js";
import { fill, h, problem, select } from "./dom.js";
import { ROOT, askForName, ownName, token } from "./identity.js";

const PAGES = { Labelling: "./", Dashboard: "dashboard/", API: "docs/" };
const RETRY_MS = 5000;

/** Waits for the server, says so meanwhile, and draws the header. */
export async function openPage(page, suits) {
  for (;;) {
    try {
      const pipeline = await api("api/pipeline");
      const task = chosenTask(pipeline, suits);
      drawHeader(page, pipeline, task);
      addEventListener("tokenchange", () =>
        api("api/pipeline").then(
          (now) => drawHeader(page, now, task),
          () => {},
        ),
      );
      return { pipeline, task };
    } catch (error) {
      drawHeader(page);
      fill(document.querySelector("main"), problem(error.message, " Trying again."));
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** The task that the URL names, or else the first that suits the page. */
export function chosenTask({ tasks }, suits = () => true) {
  const wanted = new URLSearchParams(location.search).get("task");
  return tasks.find((task) => task.name === wanted) ?? tasks.find(suits) ?? tasks[0];
}

export function pageUrl(page, task) {
  const url = new URL(PAGES[page], ROOT);
  if (task) url.searchParams.set("task", task.name);
  return url;
}

export function drawHeader(page, pipeline, task) {
  const name = pipeline?.name ?? "streamsample";
  const pages = Object.keys(PAGES).filter((other) => other !== "Dashboard" || pipeline?.may_read !== false);
  const link = (other) => h("a", { href: pageUrl(other, task), "aria-current": other === page && "page" }, other);
  document.title = `${page} · ${name}`;
  fill(
    document.querySelector("header"),
    h("h1", h("img", { src: new URL("shared/icon.svg", ROOT), alt: "" }), h("span", name)),
    h("nav", pages.map(link)),
    task && taskPicker(page, pipeline, task),
    pipeline && visitor(pipeline),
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

function visitor({ annotator }) {
  const name = annotator ?? ownName.get();
  async function onclick() {
    if (annotator) token.set(null);
    else await askForName();
    location.reload();
  }
  return name && h("div.visitor", h("span", name), h("button.link", { onclick }, annotator ? "Sign out" : "Change"));
}
