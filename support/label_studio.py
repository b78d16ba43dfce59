"""Label Studio for tests: a stand-in for version 1.23, or the program that LABEL_STUDIO_BIN names.

Either is reached through a front that logs the feed's requests and can spoil them.
"""

import json
import os
import re
import socket
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from operator import eq, ge, gt
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener
from xml.etree.ElementTree import fromstring

import urllib3

from streamsample.core import times
from support.servers import LocalServer, wait_for

ANN, BOB = "ann@example.com", "bob@example.com"
QUIET = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}


class Request(NamedTuple):
    method: str
    target: str
    authorization: str
    body: Any


class RealServer(LocalServer):
    def command(self):
        environment = QUIET | dict.fromkeys(("LABEL_STUDIO_BASE_DATA_DIR", "XDG_CONFIG_HOME"), self.folder)
        options = ["--no-browser", "--internal-host", "127.0.0.1", "--port", str(self.port)]
        owner = ["--username", ANN, "--password", uuid.uuid4().hex, "--user-token", "legacy-token-of-ann"]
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
        """The first start migrates a database, which takes longer than other servers are given."""

        def is_listening():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        return wait_for(is_listening, 300, "Label Studio")

    def tokens(self):
        browser, url = build_opener(ProxyHandler({}), HTTPCookieProcessor()), f"http://127.0.0.1:{self.port}"
        page = browser.open(f"{url}/user/signup/").read().decode()
        csrf = re.search(r'csrfmiddlewaretoken" value="(\w+)"', page)[1]
        form = {"email": BOB, "password": uuid.uuid4().hex, "csrfmiddlewaretoken": csrf}
        browser.open(f"{url}/user/signup/", urlencode(form).encode())
        return {ANN: "legacy-token-of-ann", BOB: json.load(browser.open(f"{url}/api/current-user/token"))["token"]}

    def __call__(self, request):
        url, headers = f"http://127.0.0.1:{self.port}{request.target}", {"Authorization": request.authorization}
        reply = urllib3.request(request.method, url, json=request.body, headers=headers, retries=False, timeout=60)
        return reply.status, reply.json() if reply.data else None


class StandIn:
    def __init__(self):
        self._ids, self._lock, self._takes_legacy = count(1), threading.Lock(), True
        self._projects, self._tasks = {}, {}

    def tokens(self):
        return {ANN: "legacy-token-of-ann", BOB: "legacy-token-of-bob"}

    def __call__(self, request):
        if request.target == "/api/token/refresh/":
            is_valid = request.body == {"refresh": "refresh.of.ann"}
            return (200, {"access": "access.of.ann"}) if is_valid else (401, {"detail": "Token is invalid"})
        users = {f"Token {token}": user for user, token in self.tokens().items()} | {"Bearer access.of.ann": ANN}
        if request.authorization not in users:
            return 401, {"detail": "Invalid token."}
        if request.authorization.startswith("Token") and not self._takes_legacy:
            return 401, {"detail": "legacy token authentication has been disabled for this organization"}
        _, _, path, query, _ = urlsplit(request.target)
        route = f"{request.method} {re.sub(r'[0-9]+', 'N', path).removeprefix('/api/').strip('/')}"
        number = int("".join(filter(str.isdigit, path)) or 0)
        with self._lock:
            if "projects/N" in route and number not in self._projects:
                return 404, {"detail": "No Project matches the given query."}
            reply = self._serve(route, number, dict(parse_qsl(query)), request.body, users[request.authorization])
            return 400 if "validation_errors" in reply else 200, json.loads(json.dumps(reply))

    def _serve(self, route, number, query, body, user):
        now = times.iso(times.system_clock())
        match route:
            case "POST token":
                return {"token": "refresh.of.ann"}
            case "POST jwt/settings":
                self._takes_legacy = body["legacy_api_tokens_enabled"]
            case "GET projects":
                return {"results": [p for p in self._projects.values() if query["title"] in p["title"]][::-1]}
            case "POST projects":
                if len(body["title"]) > 50:
                    return {"validation_errors": {"title": ["Ensure this field has no more than 50 characters."]}}
                project = {"id": next(self._ids), "maximum_annotations": 1, "model_version": ""} | body
                return self._projects.setdefault(project["id"], project)
            case "GET projects/N" | "PATCH projects/N":
                self._projects[number] |= body or {}
                return self._projects[number]
            case "POST projects/N/import":
                return self._import(self._projects[number], body, now)
            case "GET tasks":
                found = self._select(query["project"], json.loads(query.get("query", "{}")))
                page = found[: int(query["page_size"])]
                own = [task | {"drafts": [d for d in task["drafts"] if d["user"] == user]} for task in page]
                return {"total": len(found), "tasks": own}
            case "POST dm/actions":
                found = self._select(query["project"], body)
                return {"processed_items": len([self._tasks.pop(task["id"]) for task in found])}
            case "PATCH tasks/N":
                self._tasks[number] |= {"data": body["data"], "updated_at": now}
            case "DELETE tasks/N":
                del self._tasks[number]
            case "POST tasks/N/drafts":
                self._tasks[number]["drafts"].append({"user": user})
            case "POST tasks/N/annotations":
                made = {"id": next(self._ids), "created_username": f" {user}, 1", "updated_at": now} | body
                self._tasks[number]["annotations"].append(made)
                self._tasks[number]["updated_at"] = now
                return made
            case "PATCH annotations/N" | "DELETE annotations/N":
                task, own = next((t, a) for t in self._tasks.values() for a in t["annotations"] if a["id"] == number)
                task["updated_at"] = now
                own.update(body, updated_at=now) if body else task["annotations"].remove(own)
            case _:
                raise AssertionError(f"the stand-in has no {route}")
        return {}

    def _import(self, project, tasks, now):
        tags = fromstring(project["label_config"]).findall(".//*[@name][@value]")
        for task, tag in ((task, tag) for task in tasks for tag in tags):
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
        project, included = self._projects[int(project_id)], query.get("selectedItems", {}).get("included")
        tasks = [self._counted(task, project) for task in self._tasks.values() if task["project"] == project["id"]]
        for rule in query.get("filters", {}).get("items", ()):
            tasks = [task for task in tasks if _passes(task, rule)]
        return [task for task in tasks if not included or task["id"] in included]

    def _counted(self, task, project):
        given = [own for own in task["annotations"] if not own["was_cancelled"]]
        counted = task["annotations"] if project.get("skip_queue") == "IGNORE_SKIPPED" else given
        return task | {
            "total_annotations": len(given),
            "cancelled_annotations": len(task["annotations"]) - len(given),
            "draft_exists": bool(task["drafts"]),
            "is_labeled": len({own["created_username"] for own in counted}) >= project["maximum_annotations"],
        }


def _passes(task, rule):
    column = rule["filter"].removeprefix("filter:tasks:")
    value = task["data"].get(column[5:]) if column.startswith("data.") else task[column]
    return {"equal": eq, "greater": gt, "greater_or_equal": ge}[rule["operator"]](value, rule["value"])


class Front(BaseHTTPRequestHandler):
    def serve(self):
        studio, body = self.server.studio, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers.get("Authorization", ""), json.loads(body or "null"))
        spoiled = next((part for part in studio.faults if part in self.path), None)
        reply = (studio.faults.pop(spoiled) if spoiled else studio.backend)(request)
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
    """What people do in Label Studio. `faults` maps a part of a path to what answers the next request for it."""

    def __init__(self, backend, port):
        self.backend, self.url, self.tokens = backend, f"http://127.0.0.1:{port}", backend.tokens()
        self.faults, self.log = {}, []
        self.personal_token = self.call("POST", "/api/token/", {})["token"]

    def call(self, method, target, body=None, user=ANN):
        status, reply = self.backend(Request(method, target, f"Token {self.tokens[user]}", body))
        assert status < 300, reply
        return reply

    def projects(self, title):
        return self.call("GET", f"/api/projects/?{urlencode({'title': title})}")["results"]

    def tasks(self, project):
        tasks = self.call("GET", f"/api/tasks/?project={project}&fields=all&page_size=1000")["tasks"]
        return sorted(tasks, key=lambda task: task["id"])

    def annotate(self, task, result, user=ANN, skips=False):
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
    with ExitStack() as stack:
        backend = stack.enter_context(RealServer()) if os.environ.get("LABEL_STUDIO_BIN") else StandIn()
        front = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Front))
        front.studio = Studio(backend, front.server_port)
        threading.Thread(target=front.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(front.shutdown)
        yield front.studio
