// The pipeline's warnings and vital signs.

import { h, table, withCode } from "../shared/dom.js";
import { bytes, count, minute, plural } from "../shared/format.js";
import { card, stat, stats } from "./panels.js";

const BOOKS = {
  true: ["Balanced", "every record is accounted for"],
  false: ["Unbalanced", "see the warning above"],
  null: ["Moving", "a batch is on its way"],
};

export function drawStatus({ warnings, sources, workers, balanced, memory }, { has_times }) {
  const troubles = Object.entries(workers).filter(([, state]) => state !== "running");
  const messages = [...troubles.map(([name, state]) => `worker ${name}: ${state}`), ...warnings];
  const { events } = sources;
  const lag = Object.values(sources).reduce((sum, source) => sum + source.lag, 0);
  const running = Object.keys(workers).length;
  const vitals = stats(
    stat("Events read", count(events.read), events.topic ?? events.path.split("/").at(-1)),
    stat("Lag", count(lag), `records, in ${plural(Object.keys(sources).length, "source")}`),
    has_times && stat("Events' clock", events.clock ? minute(events.clock) : "Not started", events.clock && "UTC"),
    stat("Workers", count(running), running ? `${count(running - troubles.length)} running well` : "none is running"),
    stat("Books", ...BOOKS[balanced]),
    stat("Redis", bytes(memory.used), memory.limit ? `of ${bytes(memory.limit)}` : "with no limit"),
  );
  return [messages.map((message) => h("p.notice.warning", withCode(message))), h("div.vitals", card(vitals))];
}

export function drawSources({ sources }, { has_times }) {
  const tally = (counts) => Object.entries(counts).map(([name, n]) => `${count(n)} ${name.replaceAll("_", " ")}`);
  const row = ([name, source]) => [
    name,
    tally(source.counts).join(", ") || "nothing yet",
    count(source.lag),
    ...(has_times ? [source.clock ? minute(source.clock) : "not started", source.clock_held_by] : []),
  ];
  return card(
    table(["Source", "Read", "Lag", ...(has_times ? ["Clock, UTC", "Held by"] : [])], Object.entries(sources).map(row)),
  );
}
