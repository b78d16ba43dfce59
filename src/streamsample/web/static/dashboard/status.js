// The pipeline's status: its warnings, a summary, and its sources.

import { h, table, withCode } from "../shared/dom.js";
import { bytes, count, minute, plural } from "../shared/format.js";
import { card, stat, stats } from "./panels.js";

const BALANCE_TEXTS = {
  true: ["Balanced", "every record is accounted for"],
  false: ["Unbalanced", "see the warning above"],
  null: ["Updating", "a batch is under way"],
};

export function drawStatus({ warnings, sources, workers, balanced, memory }, { has_times }) {
  const waitingWorkers = Object.entries(workers).filter(([, state]) => state !== "running");
  const messages = [...waitingWorkers.map(([name, state]) => `worker ${name}: ${state}`), ...warnings];
  const { events } = sources;
  const lag = Object.values(sources).reduce((sum, source) => sum + source.lag, 0);
  const workerCount = Object.keys(workers).length;
  const overview = stats(
    stat("Events read", count(events.read), events.topic ?? events.path.split("/").at(-1)),
    stat("Lag", count(lag), `records, in ${plural(Object.keys(sources).length, "source")}`),
    has_times && stat("Events' watermark", events.clock ? minute(events.clock) : "Not started", events.clock && "UTC"),
    stat(
      "Workers",
      count(workerCount),
      workerCount ? `${count(workerCount - waitingWorkers.length)} running well` : "none is running",
    ),
    stat("Record counts", ...BALANCE_TEXTS[balanced]),
    stat("Redis", bytes(memory.used), memory.limit ? `of ${bytes(memory.limit)}` : "with no limit"),
  );
  return [messages.map((message) => h("p.notice.warning", withCode(message))), h("div.overview", card(overview))];
}

export function drawSources({ sources }, { has_times }) {
  const describeCounts = (counts) =>
    Object.entries(counts).map(([name, records]) => `${count(records)} ${name.replaceAll("_", " ")}`);
  const row = ([name, source]) => [
    name,
    describeCounts(source.counts).join(", ") || "nothing yet",
    count(source.lag),
    ...(has_times ? [source.clock ? minute(source.clock) : "not started", source.clock_held_by] : []),
  ];
  return card(
    table(
      ["Source", "Read", "Lag", ...(has_times ? ["Watermark, UTC", "Held by"] : [])],
      Object.entries(sources).map(row),
    ),
  );
}
