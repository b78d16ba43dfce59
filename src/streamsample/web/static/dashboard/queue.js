// The queue: its state, its budget, and the people who answer it.

import { emptyState, h, table, withCode } from "../shared/dom.js";
import { DAY, amount, count, epoch, percent, period, plural, sentence } from "../shared/format.js";
import { bars, horizontalRule } from "./marks.js";
import { stat, stats } from "./panels.js";
import { plot } from "./plot.js";
import { countScale, timeScale } from "./scales.js";

const OUTCOMES = { answered: "Answered", by_feedback: "By feedback", skipped: "Skipped", unanswered: "Unanswered" };

export function drawQueue({ tasks }, task) {
  const { open, leased, items, why_empty, model } = tasks[task.name].queue;
  return [
    stats(
      stat("Open", count(open), `${count(leased)} leased`),
      stat("Answered", count(items.answered ?? 0), `of ${count(items.queued ?? 0)} queued`),
      stat("Skipped", count(items.skipped ?? 0)),
      stat("Expired", count(items.expired ?? 0)),
    ),
    h("p.note", why_empty && `Empty: ${why_empty}. `, sentence(`Model: ${model ?? "has scored nothing yet"}`)),
  ];
}

export function drawSpending({ days, budget_a_day: budget, round_seconds: roundSeconds }) {
  if (!days.length)
    return emptyState("No round has closed yet", withCode("The budget is spent as `streamsample run` closes rounds."));
  // A round of several days is counted on its first, and set against the budget of them all.
  const daysPerBar = Math.max(1, Math.round(roundSeconds / DAY));
  const step = daysPerBar * DAY;
  const stacks = days.map((day) => {
    const parts = { ...day, unanswered: day.picked - day.answered - day.by_feedback - day.skipped };
    return { start: epoch(day.start), sizes: Object.keys(OUTCOMES).map((outcome) => parts[outcome]) };
  });
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const layer = (index) =>
    stacks.map(({ start, sizes }) => [start, start + step, sum(sizes.slice(0, index)), sum(sizes.slice(0, index + 1))]);
  const total = (key) => sum(days.map((day) => day[key]));
  return [
    stats(
      stat("Budget", amount(budget * daysPerBar), daysPerBar === 1 ? "items a day" : `items in ${daysPerBar} days`),
      stat("Picked", count(total("picked")), `since ${days[0].start.slice(0, 10)}`),
      stat("Answered", percent(total("picked") ? total("answered") / total("picked") : null), "of those, by people"),
    ),
    plot({
      title: "Items",
      unit: "by their round's day, UTC",
      legend: {
        ...Object.fromEntries(Object.entries(OUTCOMES).filter((_, index) => stacks.some(({ sizes }) => sizes[index]))),
        rule: "Budget",
      },
      x: timeScale(Math.min(stacks[0].start, stacks.at(-1).start - 6 * step), stacks.at(-1).start + step),
      y: countScale([budget * daysPerBar, ...days.map(({ picked }) => picked)]),
      marks: [
        ...Object.keys(OUTCOMES).map((outcome, index) => bars(layer(index), outcome)),
        horizontalRule(budget * daysPerBar),
      ],
      stops: days.map((day, index) => ({
        x: stacks[index].start + step / 2,
        y: day.picked,
        title: period(day.start, step),
        rows: Object.fromEntries(
          Object.values(OUTCOMES).map((name, layerIndex) => [name, count(stacks[index].sizes[layerIndex])]),
        ),
      })),
    }),
  ];
}

export function drawAnnotators({ annotators: { people, shared_items: shared, agreement, alpha } }) {
  if (!people.length)
    return emptyState("Nobody has answered yet", "Annotators and their agreement appear with the first answers.");
  const accuracy = (person) => (person.accuracy === null ? h("span.quiet", "undefined") : percent(person.accuracy));
  const row = (person) => [
    person.name ?? "(unnamed)",
    count(person.answers),
    count(person.skips),
    person.excluded ? h("span.badge.warning", "excluded") : accuracy(person),
  ];
  return [
    stats(
      stat("Annotators", count(people.length)),
      stat("Agreement", percent(agreement), `on ${plural(shared, "shared item")}`),
      stat("Krippendorff's alpha", alpha === null ? "undefined" : alpha.toFixed(2), "1 is perfect, 0 is chance"),
    ),
    !shared &&
      h("p.note", withCode("No item has two answers. Set the queue's `overlap` to 2 or more to measure agreement.")),
    table(["Annotator", "Answers", "Skips", "Estimated accuracy"], people.map(row)),
  ];
}
