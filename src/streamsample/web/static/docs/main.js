// The API's reference, drawn from its OpenAPI description.

import { api } from "../shared/api.js";
import { fill, h, problem, table, withCode } from "../shared/dom.js";
import { chosenTask, drawHeader } from "../shared/header.js";
import { ROOT } from "../shared/identity.js";
import { curl } from "./curl.js";
import { Schemas } from "./schema.js";

const INTRODUCTION = [
  "Where the server has tokens, send one as `Authorization: Bearer TOKEN`. An annotator's token opens only Labelling.",
  'A refusal is `{"detail": "one line"}`, with 401 or 403 for access, 404 for an unknown name or item, 409 for ' +
    "a conflict, 422 for a wrong value, and 503 while Redis or the output cannot be used.",
];

const main = document.querySelector("main");
const pipeline = await api("api/pipeline", { unattended: true }).catch(() => null); // the reference needs no token
const task = pipeline && chosenTask(pipeline, (task) => task.queue);
drawHeader("API", pipeline, task);
await api("openapi.json").then(draw, (error) => fill(main, problem(error.message, " Reload to try again.")));

function draw(spec) {
  const schemas = new Schemas(spec);
  const groups = new Map();
  for (const operation of operations(spec, schemas)) {
    const [tag = "Other"] = operation.tags ?? [];
    groups.set(tag, [...(groups.get(tag) ?? []), operation]);
  }
  const link = ({ id, verb, path }) => h("a", { href: `#${id}` }, h("small", verb), path.replace("/api", ""));
  const raw = h("a", { href: new URL("openapi.json", ROOT) }, "openapi.json");
  main.classList.add("reference");
  fill(
    main,
    h(
      "nav.contents",
      { "aria-label": "Operations" },
      [...groups].map(([tag, own]) => [h("strong", tag), own.map(link)]),
    ),
    h(
      "div.stack",
      h("h2", "HTTP API"),
      h("p.quiet", `${spec.info.title} ${spec.info.version} · `, raw),
      INTRODUCTION.map((text) => h("p", withCode(text))),
      [...groups].map(([tag, own]) => [h("h2.group", tag), own.map((operation) => drawOperation(operation, schemas))]),
    ),
  );
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

function operations(spec, schemas) {
  const fields = (part) => part && schemas.fields(part.content?.["application/json"]?.schema ?? {});
  return Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => {
      const [code, response] = Object.entries(operation.responses).find(([code]) => code.startsWith("2"));
      const about = {
        path,
        code,
        verb: method.toUpperCase(),
        id: `${method}${path.replace(/\W+/g, "-").replace(/-$/, "")}`,
      };
      const isJson = Boolean(response.content?.["application/json"]);
      return {
        ...operation,
        ...about,
        isJson,
        bodyFields: fields(operation.requestBody),
        responseFields: fields(response),
      };
    }),
  );
}

function drawOperation(operation, schemas) {
  const { id, verb, path, description = "", parameters = [], bodyFields, responseFields, code, isJson } = operation;
  function fields(title, all, isSent = true) {
    const row = ({ name, schema, required, description }) => [
      [h("code", name), isSent && required && h("small", " required")],
      schemas.type(schema),
      withCode([description, ...schemas.limits(schema)].filter(Boolean).join(" ")),
    ];
    return all?.length > 0 && table([title, "Type", "Meaning"], all.map(row), "fields");
  }
  const gives = code === "204" ? "no content" : isJson ? "a JSON object" : "a file";
  return h(
    "article.card.stack",
    { id },
    h("h3", h(`span.badge.${verb.toLowerCase()}`, verb), " ", h("code", path)),
    h("p", withCode(description)),
    fields("Parameter", parameters),
    fields("Request field", bodyFields),
    fields("Response field", responseFields, false) || h("p.quiet", `Answers ${code} with ${gives}.`),
    example(curl(operation, pipeline, task)),
  );
}

function example(command) {
  const text = h("pre", command);
  async function onclick({ target }) {
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text); // over plain HTTP, pages get no clipboard
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  return h("div.example", text, h("button", { onclick, "aria-live": "polite" }, "Copy"));
}
