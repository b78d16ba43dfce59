"""A client for the HTTP API, and a small pipeline to use it on."""

import urllib3

from support.project import HOUR, T0

OWNER_TOKEN = "o" * 16
ANNOTATOR_TOKEN = "a" * 16
SERVE_WITH_TOKENS = {"tokens": {"owner": OWNER_TOKEN}, "annotator_tokens": {"annotator-1": ANNOTATOR_TOKEN}}


class ApiClient:
    """Sends requests with fixed headers. The labelling requests go to the task "t"."""

    def __init__(self, url, **headers):
        self.url = url
        self.headers = headers

    def request(self, path, body=None):
        """Sends a GET, or a POST if there is a body, and returns the response."""
        method = "GET" if body is None else "POST"
        return urllib3.request(method, self.url + path, json=body, headers=self.headers, retries=False)

    def post(self, action, annotator="a", status=200, **body):
        """Sends a labelling request, checks its status, and returns its JSON."""
        response = self.request(f"/api/tasks/t/{action}", {"annotator": annotator, **body})
        assert response.status == status, response.data
        return response.json() if response.data else None

    def claim(self, annotator="a", **body):
        """Returns the ids of the items that a claim gives."""
        return [item["id"] for item in self.post("claim", annotator, **body)["items"]]


def fill_queue(project, items=6, **queue_settings):
    """Runs a pipeline whose task "t" queues every event, with the ids "0", "1" and so on. Returns the project."""
    user = {"email": "private@example.org", "plan": "paid"}
    project.append(
        "events.jsonl", [{"id": n, "ts": T0 + n * HOUR // items, "p": 0.9, "user": user} for n in range(items)]
    )
    queue = {"budget": f"{items}/hour", "round": "1h", **queue_settings}
    return project.configure(
        events={"path": "events.jsonl", "id": "id", "time": "ts"},
        tasks={"t": {"classes": [False, True], "score": "p", "queue": queue}},
        samples={"s": {"size": 9, "by": "user.email"}},
    ).run()
