"""Label Studio for tests: a fake of version 1.23, or the program that LABEL_STUDIO_BIN names.

Either is reached through a proxy that logs streamsample's requests and can inject faults.
"""

import json
import os
import re
import socket
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, product
from operator import eq, ge, gt
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener
from xml.etree.ElementTree import fromstring

import urllib3

from streamsample.core import times
from support.servers import LocalServer, wait_for

OWNER_USER = "owner@example.com"  # the account that owns the server
SECOND_USER = "annotator@example.com"
NO_TELEMETRY = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


class Request(NamedTuple):
    method: str
    target: str
    authorization: str
    body: Any


class RealServer(LocalServer):
    """The real Label Studio. Calling it with a Request returns (status, JSON)."""

    def command(self):
        environment = NO_TELEMETRY | dict.fromkeys(("LABEL_STUDIO_BASE_DATA_DIR", "XDG_CONFIG_HOME"), self.folder)
        options = ["--no-browser", "--internal-host", "127.0.0.1", "--port", str(self.port)]
        owner = ["--username", OWNER_USER, "--password", uuid.uuid4().hex, "--user-token", "legacy-token-1"]
        settings = [f"{name}={value}" for name, value in environment.items()]
        return [
            "env",
            *settings,
            os.environ["LABEL_STUDIO_BIN"],
            "start",
            *options,
            *owner,
            "--enable-legacy-api-token",
        ]

    def answers(self):
        """Waits until it listens. The first start migrates a database, so it is given longer than other servers."""

        def is_listening():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        return wait_for(is_listening, 300, "Label Studio")

    def tokens(self):
        """Signs up the second user, and returns both users' legacy tokens."""
        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        url = f"http://127.0.0.1:{self.port}"
        page = browser.open(f"{url}/user/signup/").read().decode()
        csrf = re.search(r'csrfmiddlewaretoken" value="(\w+)"', page)[1]
        form = {"email": SECOND_USER, "password": uuid.uuid4().hex, "csrfmiddlewaretoken": csrf}
        browser.open(f"{url}/user/signup/", urlencode(form).encode())
        return {
            OWNER_USER: "legacy-token-1",
            SECOND_USER: json.load(browser.open(f"{url}/api/current-user/token"))["token"],
        }

    def __call__(self, request):
        url = f"http://127.0.0.1:{self.port}{request.target}"
        headers = {"Authorization": request.authorization}
        reply = urllib3.request(request.method, url, json=request.body, headers=headers, retries=False, timeout=60)
        return reply.status, reply.json() if reply.data else None


class FakeServer:
    """The part of Label Studio's API that the tests use, in memory. It is called as RealServer is."""

    def __init__(self):
        self._ids = count(1)
        self._lock = threading.Lock()
        self._accepts_legacy_tokens = True
        self._projects = {}
        self._tasks = {}

    def tokens(self):
        return {OWNER_USER: "legacy-token-1", SECOND_USER: "legacy-token-2"}

    def __call__(self, request):
        if request.target == "/api/token/refresh/":
            is_valid = request.body == {"refresh": "personal.refresh.token"}
            return (200, {"access": "short.access.token"}) if is_valid else (401, {"detail": "Token is invalid"})
        users = {f"Token {token}": user for user, token in self.tokens().items()} | {
            "Bearer short.access.token": OWNER_USER
        }
        if request.authorization not in users:
            return 401, {"detail": "Invalid token."}
        if request.authorization.startswith("Token") and not self._accepts_legacy_tokens:
            return 401, {"detail": "legacy token authentication has been disabled for this organization"}
        _, _, path, query, _ = urlsplit(request.target)
        # "GET /api/projects/7/" becomes the route "GET projects/N" and the id 7.
        route = f"{request.method} {re.sub(r'[0-9]+', 'N', path).removeprefix('/api/').strip('/')}"
        object_id = int("".join(filter(str.isdigit, path)) or 0)
        with self._lock:
            if "projects/N" in route and object_id not in self._projects:
                return 404, {"detail": "No Project matches the given query."}
            reply = self._serve(route, object_id, dict(parse_qsl(query)), request.body, users[request.authorization])
            status = 400 if "validation_errors" in reply else 200
            return status, json.loads(json.dumps(reply))  # a copy, which later changes do not reach

    def _serve(self, route, object_id, query, body, user):
        now = times.iso(times.system_clock())
        match route:
            case "POST token":
                return {"token": "personal.refresh.token"}
            case "POST jwt/settings":
                self._accepts_legacy_tokens = body["legacy_api_tokens_enabled"]
            case "GET projects":
                newest_first = reversed(self._projects.values())
                return {"results": [project for project in newest_first if query["title"] in project["title"]]}
            case "POST projects":
                if len(body["title"]) > 50:
                    return {"validation_errors": {"title": ["Ensure this field has no more than 50 characters."]}}
                project = {"id": next(self._ids), "maximum_annotations": 1, "model_version": ""} | body
                return self._projects.setdefault(project["id"], project)
            case "GET projects/N" | "PATCH projects/N":
                self._projects[object_id] |= body or {}
                return self._projects[object_id]
            case "POST projects/N/import":
                return self._import(self._projects[object_id], body, now)
            case "GET tasks":
                selected = self._select(query["project"], json.loads(query.get("query", "{}")))
                page = selected[: int(query["page_size"])]
                for task in page:  # each user sees only their own drafts
                    task["drafts"] = [draft for draft in task["drafts"] if draft["user"] == user]
                return {"total": len(selected), "tasks": page}
            case "POST dm/actions":
                selected = self._select(query["project"], body)
                for task in selected:
                    del self._tasks[task["id"]]
                return {"processed_items": len(selected)}
            case "PATCH tasks/N":
                self._tasks[object_id] |= {"data": body["data"], "updated_at": now}
            case "DELETE tasks/N":
                del self._tasks[object_id]
            case "POST tasks/N/drafts":
                self._tasks[object_id]["drafts"].append({"user": user})
            case "POST tasks/N/annotations":
                annotation = {"id": next(self._ids), "created_username": f" {user}, 1", "updated_at": now} | body
                self._tasks[object_id]["annotations"].append(annotation)
                self._tasks[object_id]["updated_at"] = now
                return annotation
            case "PATCH annotations/N" | "DELETE annotations/N":
                task, annotation = self._find_annotation(object_id)
                task["updated_at"] = now
                if body:
                    annotation.update(body, updated_at=now)
                else:
                    task["annotations"].remove(annotation)
            case _:
                raise AssertionError(f"the fake has no {route}")
        return {}

    def _find_annotation(self, annotation_id):
        for task in self._tasks.values():
            for annotation in task["annotations"]:
                if annotation["id"] == annotation_id:
                    return task, annotation
        raise AssertionError(f"there is no annotation {annotation_id}")

    def _import(self, project, tasks, now):
        """Adds all the tasks, or none if one of them lacks a variable of the labelling config."""
        tags = fromstring(project["label_config"]).findall(".//*[@name][@value]")
        for task, tag in product(tasks, tags):
            value = task["data"]
            for key in tag.get("value")[1:].split("."):
                value = value.get(key, {})
            if not isinstance(value, dict if tag.tag == "Table" else str):
                return {"validation_errors": {"non_field_errors": [f"{tag.get('value')} is expected in task data"]}}
        for task in tasks:
            blank = {"id": next(self._ids), "project": project["id"], "annotations": [], "drafts": []}
            self._tasks[blank["id"]] = blank | {"predictions": [], "created_at": now, "updated_at": now} | task
            for prediction in task.get("predictions", ()):
                project["model_version"] = project["model_version"] or prediction["model_version"]
        return {"task_count": len(tasks)}

    def _select(self, project_id, query):
        """Returns copies of the tasks that a Data Manager query selects."""
        project = self._projects[int(project_id)]
        included = query.get("selectedItems", {}).get("included")
        tasks = [self._with_counts(task, project) for task in self._tasks.values() if task["project"] == project["id"]]
        for rule in query.get("filters", {}).get("items", ()):
            tasks = [task for task in tasks if _passes(task, rule)]
        return [task for task in tasks if not included or task["id"] in included]

    def _with_counts(self, task, project):
        answers = [annotation for annotation in task["annotations"] if not annotation["was_cancelled"]]
        counted = task["annotations"] if project.get("skip_queue") == "IGNORE_SKIPPED" else answers
        annotators = {annotation["created_username"] for annotation in counted}
        return task | {
            "total_annotations": len(answers),
            "cancelled_annotations": len(task["annotations"]) - len(answers),
            "draft_exists": bool(task["drafts"]),
            "is_labeled": len(annotators) >= project["maximum_annotations"],
        }


def _passes(task, rule):
    column = rule["filter"].removeprefix("filter:tasks:")
    value = task["data"].get(column.removeprefix("data.")) if column.startswith("data.") else task[column]
    return {"equal": eq, "greater": gt, "greater_or_equal": ge}[rule["operator"]](value, rule["value"])


class ProxyRequestHandler(BaseHTTPRequestHandler):
    """Passes each request to the backend, or to the fault that waits for its path, and logs it."""

    def serve(self):
        studio = self.server.studio
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers.get("Authorization", ""), json.loads(body or "null"))
        faulty_path = next((part for part in studio.faults if part in self.path), None)
        handler = studio.faults.pop(faulty_path) if faulty_path else studio.backend
        reply = handler(request)
        studio.log.append((request, reply))
        if reply:  # otherwise the connection drops
            self.send_response(reply[0])
            self.send_header("Location", f"{studio.url}/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(reply[1]).encode())

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass


class Studio:
    """Acts in Label Studio as its users would, without going through the proxy.

    `faults` maps a part of a path to a function that answers the next request for it, with (status, JSON), or with None
    to drop the connection. `log` has each request that went through the proxy, with its reply.
    """

    def __init__(self, backend, port):
        self.backend = backend
        self.url = f"http://127.0.0.1:{port}"
        self.tokens = backend.tokens()
        self.faults = {}
        self.log = []
        self.personal_token = self.call("POST", "/api/token/", {})["token"]

    def call(self, method, target, body=None, user=OWNER_USER):
        status, reply = self.backend(Request(method, target, f"Token {self.tokens[user]}", body))
        assert status < 300, reply
        return reply

    def projects(self, title):
        return self.call("GET", f"/api/projects/?{urlencode({'title': title})}")["results"]

    def tasks(self, project):
        tasks = self.call("GET", f"/api/tasks/?project={project}&fields=all&page_size=1000")["tasks"]
        return sorted(tasks, key=lambda task: task["id"])

    def annotate(self, task, result, user=OWNER_USER, skips=False):
        body = {"result": result, "was_cancelled": skips}
        return self.call("POST", f"/api/tasks/{task['id']}/annotations/", body, user)

    @contextmanager
    def without_legacy_tokens(self):
        def allow(allowed):
            settings = {"api_tokens_enabled": True, "legacy_api_tokens_enabled": allowed}
            assert self.backend(Request("POST", "/api/jwt/settings", f"Bearer {access}", settings))[0] == 200

        access = self.backend(Request("POST", "/api/token/refresh/", "", {"refresh": self.personal_token}))[1]["access"]
        allow(False)
        try:
            yield
        finally:
            allow(True)


@contextmanager
def label_studio():
    """Starts a backend and its proxy, and yields the Studio."""
    with ExitStack() as stack:
        backend = stack.enter_context(RealServer()) if os.environ.get("LABEL_STUDIO_BIN") else FakeServer()
        proxy = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), ProxyRequestHandler))
        proxy.studio = Studio(backend, proxy.server_port)
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(proxy.shutdown)
        yield proxy.studio
