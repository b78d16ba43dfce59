// The API reference: Swagger UI, under the header that all pages share.

import { api } from "../shared/api.js";
import { errorNotice, fill } from "../shared/dom.js";
import { chosenTask, drawHeader } from "../shared/header.js";
import { ROOT, storedToken } from "../shared/identity.js";

const main = document.querySelector("main");

function drawReference(spec) {
  const swaggerUi = SwaggerUIBundle({
    domNode: main,
    // The server does not know its own address if it is under a proxy's prefix, but the page does.
    spec: { ...spec, servers: [{ url: ROOT.href.replace(/\/$/, "") }] },
    validatorUrl: null, // the default is a service on the internet
    deepLinking: true,
  });
  // Whoever has signed in on another page need not enter the token again under "Authorize".
  if (storedToken.get()) swaggerUi.preauthorizeApiKey("HTTPBearer", storedToken.get());
}

// The reference itself needs no token, so the header does without the pipeline rather than ask for one.
const pipeline = await api("api/pipeline", { background: true }).catch(() => null);
drawHeader("API", pipeline, pipeline && chosenTask(pipeline, (task) => task.queue));
await api("openapi.json").then(drawReference, (error) =>
  fill(main, errorNotice(error.message, " Reload to try again.")),
);
