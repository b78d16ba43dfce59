// An operation as a curl command, with this pipeline's own names where they are known.

import { toJson } from "../shared/api.js";
import { ROOT, ownName } from "../shared/identity.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Without a `pipeline`, the server has refused to describe it, so it takes a token. */
export function curl({ path, bodyFields }, pipeline, task) {
  const hasTokens = !pipeline || pipeline.annotator;
  const values = {
    task: task?.name,
    name: pipeline?.samples[0],
    annotator: ownName.get() ?? "annotator-1",
    id: "ITEM_ID",
    label: task && (task.classes?.[0] ?? 12.5),
  };
  const value = (name) => values[name] ?? name.toUpperCase();
  const url = new URL(
    path.slice(1).replace(/{(\w+)}/g, (_, name) => encodeURIComponent(value(name))),
    ROOT,
  );
  const sent = bodyFields?.filter(({ name, required }) => required || (name === "annotator" && !hasTokens));
  const lines = [
    `curl ${quoted(url.href)}`,
    hasTokens && '-H "Authorization: Bearer $TOKEN"',
    sent && "-H 'Content-Type: application/json'",
    sent && `-d ${quoted(toJson(Object.fromEntries(sent.map(({ name }) => [name, value(name)]))))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}
