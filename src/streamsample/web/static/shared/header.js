// The header of every page: the pipeline, the navigation, the task and who you are.

import { api } from "./api.js";
import { empty, fill, h, problem, select } from "./dom.js";
import { ROOT, askForName, ownName, token } from "./identity.js";

const PAGES = { Labelling: "./", Dashboard: "dashboard/", API: "docs/" };
const RETRY_MS = 5000;

/** Waits for the server, says so meanwhile, and draws the header. It never resolves if the URL names no real task. */
export async function openPage(page, suits) {
  for (;;) {
    try {
      const pipeline = await api("api/pipeline");
      const task = chosenTask(pipeline, suits);
      drawHeader(page, pipeline, task);
      if (!task && wantedTask()) return new Promise(() => drawNoSuchTask(page, pipeline));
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

const wantedTask = () => new URLSearchParams(location.search).get("task");

/** The task that the URL names, if there is one such. If it names none, the first that suits the page. */
export function chosenTask({ tasks }, suits = () => true) {
  if (wantedTask()) return tasks.find((task) => task.name === wantedTask());
  return tasks.find(suits) ?? tasks[0];
}

function drawNoSuchTask(page, { tasks }) {
  const links = tasks.map((task, at) => [at ? ", " : "", h("a", { href: pageUrl(page, task) }, task.name)]);
  const remedy = tasks.length ? ["This pipeline has ", links, "."] : "This pipeline has none.";
  fill(document.querySelector("main"), h("div.card", empty(`There is no task "${wantedTask()}"`, remedy)));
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
    if (annotator) token.forget();
    else await askForName();
    location.reload();
  }
  return name && h("div.visitor", h("span", name), h("button.link", { onclick }, annotator ? "Sign out" : "Change"));
}
