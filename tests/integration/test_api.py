"""The HTTP API: who gets which item, what they see of it, and who is kept out."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from support.api import ANNOTATOR_TOKEN, OWNER_TOKEN, SERVE_WITH_TOKENS, ApiClient, fill_queue
from support.servers import wait_for


def item_counts(project):
    queue = project.status()["tasks"]["t"]["queue"]
    return queue["items"] | {"open": queue["open"]}


def test_items_are_handed_out_in_serving_order_and_can_be_skipped_undone_and_corrected(project):
    order = [item["id"] for item in fill_queue(project).rows("queue", "t")]
    with project.serve() as url:
        api = ApiClient(url)
        assert api.claim() == api.claim() == order[:1]
        assert api.claim("b", count=2) == order[1:3]
        assert [api.post("answer", id=order[0], label="yes")["recorded"] for _ in range(2)] == [True, False]
        assert api.claim() == [order[3]]
        api.post("skip", id=order[3])
        assert item_counts(project) == {"queued": 6, "answered": 1, "skipped": 1, "open": 4}

        api.post("undo", id=order[0])
        assert (project.outcomes("t"), api.claim("c"), api.claim()) == ({}, [order[4]], [order[0]])
        api.post("answer", id=order[0], label=False)
        api.post("correct", id=order[3], label=True)
        api.post("correct", "reviewer", id=order[0], label=True)
        api.post("answer", "late", id=order[0], label=False)
        assert item_counts(project) == {"queued": 6, "answered": 2, "open": 4}
        assert api.claim() == order[5:]
        assert api.post("claim", "d")["why_empty"] == "the open items are leased to others (4)"
        api.post("release", "b", status=204)
        assert api.claim("d") == [order[1]]
    assert project.outcomes("t") == {order[0]: ("observed", True, 5), order[3]: ("observed", True, 2)}


def test_a_file_given_again_undoes_no_correction_and_a_lower_overlap_closes_what_is_answered(project):
    rows = [{"id": n, "label": True, "annotator": "a"} for n in range(4)]
    fill_queue(project, overlap=2).answer("t", rows)
    with project.serve() as url:
        ApiClient(url).post("correct", id="0", label=False)
    assert project.answer("t", rows).out.startswith("0 answers recorded")
    project.settings["tasks"]["t"]["queue"]["overlap"] = 1
    assert item_counts(project.configure().run()) == {"queued": 6, "answered": 4, "open": 2}


def test_a_lease_expires_without_a_release(project):
    with fill_queue(project, 1, lease="300ms", overlap=2).serve() as url:
        api = ApiClient(url)
        assert (api.claim("a"), api.claim("b"), api.claim("c")) == (["0"], ["0"], [])
        api.post("answer", "b", id="0", label=True)
        time.sleep(0.35)
        assert api.post("claim", "b")["why_empty"] == "the open items are waiting for other annotators (1)"
        assert api.claim("a") == ["0"]


@pytest.mark.parametrize("overlap", [1, 3])
def test_eight_annotators_at_once_never_share_an_item_beyond_the_overlap(project, overlap):
    def answer_until_empty(name):
        answered_ids = []
        while held := api.claim(name):
            api.post("answer", name, id=held[0], label=True)
            answered_ids += held
        return answered_ids

    with fill_queue(project, 40, overlap=overlap).serve() as url:
        api = ApiClient(url)
        with ThreadPoolExecutor(8) as pool:
            ids_by_annotator = list(pool.map(answer_until_empty, map(str, range(8))))
    assert all(len(set(ids)) == len(ids) for ids in ids_by_annotator)
    assert Counter(item for ids in ids_by_annotator for item in ids) == dict.fromkeys(map(str, range(40)), overlap)
    assert item_counts(project) == {"queued": 40, "answered": 40, "open": 0}


def test_a_claim_looks_past_any_number_of_items_that_the_annotator_has_answered(project):
    order = [item["id"] for item in fill_queue(project, 2500, overlap=2).rows("queue", "t")]
    project.answer("t", [{"id": item, "label": True, "annotator": "a"} for item in order[:-1]])
    with project.serve() as url:
        assert (ApiClient(url).claim("a"), ApiClient(url).claim("b")) == (order[-1:], order[:1])


def test_masked_fields_and_guesses_are_not_given_away(project):
    with fill_queue(project, mask="user.email").serve() as url:
        api = ApiClient(url)
        [item] = api.post("claim")["items"]
        assert [field["name"] for field in item["fields"]] == ["id", "ts", "user"]
        assert (item["fields"][2]["value"], item["guesses"]) == ({"plan": "paid"}, None)
        [item] = api.post("claim", guess=True)["items"]
        assert item["guesses"] == [{"by": "production", "label": True, "confidence": 0.9}]
        api.post("answer", id=item["id"], label=True)
        for path in ("samples/s", "samples/s?format=csv", "samples/s/drift", "tasks/t/report?by=user.plan"):
            body = api.request(f"/api/{path}").data
            assert b"paid" in body
            assert b"private" not in body
        assert [api.request(f"/api/tasks/t/report?by={by}").status for by in ("user", "user.email")] == [422, 422]
    assert "private" not in project.ok("queue", "t").out
    assert "private" in project.ok("export", "t").out


def test_other_sites_are_kept_out(project):
    with fill_queue(project).serve() as url:
        for headers in (
            {"Origin": "https://other.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
            {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
        ):
            ApiClient(url, **headers).post("claim", status=403)
            assert ApiClient(url, **headers).request("/api/samples/s").status == 403
        response = ApiClient(url, Origin=url).request("/api/status")
        assert response.json() == project.status() | {"memory": response.json()["memory"]}
        assert "access-control-allow-origin" not in response.headers
        assert response.headers["content-security-policy"].startswith("default-src 'self'; img-src 'self' data:;")


def test_every_page_has_the_strict_content_security_policy(project):
    strict = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    with fill_queue(project).serve() as url:
        for page in ("/", "/dashboard/", "/docs/"):
            response = ApiClient(url).request(page)
            assert response.status == 200
            assert response.headers["content-security-policy"] == strict


def test_tokens_name_the_annotator_and_bound_what_they_may_do(project):
    assert "needs tokens" in fill_queue(project).fails("serve", "--listen", "0.0.0.0:0")
    assert "short" not in project.configure(serve={"tokens": {"a": "short"}}).fails("serve")
    with project.configure(serve=SERVE_WITH_TOKENS).serve() as url:
        owner = ApiClient(url, Authorization=f"Bearer {OWNER_TOKEN}")
        annotator = ApiClient(url, Authorization=f"Bearer {ANNOTATOR_TOKEN}")
        for stranger in (ApiClient(url), ApiClient(url, Authorization="Bearer wrông")):
            stranger.post("claim", status=401)
            assert {stranger.request(f"/api/{path}").status for path in ("status", "pipeline")} == {401}
        assert [api.request("/api/tasks/t/report").status for api in (owner, annotator)] == [200, 403]
        annotator.post("answer", "owner", id="1", label=True)
        owner.post("answer", id="2", label=True)
        annotator.post("correct", id="2", label=False, status=403)
    assert [row["annotator"] for row in project.rows("export", "t")] == ["annotator-1", "owner"]


def test_bad_requests_get_one_clear_line(project):
    with fill_queue(project).serve() as url:
        api = ApiClient(url)
        assert (
            "is not one of the classes false, true" in api.post("answer", id="1", label="maybe", status=422)["detail"]
        )
        assert "is not in the queue" in api.post("answer", id="77", label=True, status=404)["detail"]
        assert "no answer to correct" in api.post("correct", id="1", label=True, status=409)["detail"]
        assert api.post("answer", id="1", status=422)["detail"] == "label: Field required"
        assert api.post("claim", None, status=422)["detail"] == "annotator is required"
        assert "65,536 bytes" in api.post("answer", id="1", label="x" * 70_000, status=413)["detail"]
        assert 'there is no task "x"' in api.request("/api/tasks/x/report").json()["detail"]
        assert api.request("/api/samples/s?since=soon").status == 422
        assert "/api/tasks/{task}/claim" in json.loads(api.request("/openapi.json").data)["paths"]
    assert not project.rows("export", "t")


def test_an_answer_after_a_lapsed_lease_is_kept_but_replaces_no_other_answer(project):
    with fill_queue(project, 1, lease="50ms").serve() as url:
        api = ApiClient(url)
        assert api.claim("slow") == ["0"]
        wait_for(lambda: api.claim("quick"))
        api.post("answer", "quick", id="0", label=True)
        receipt = api.post("answer", "slow", id="0", label=False)
        assert project.outcomes("t")["0"][1] is True
        assert receipt == {"recorded": True, "set_aside": True}
        api.post("undo", "quick", id="0")
        assert project.outcomes("t")["0"][1] is False
        api.post("answer", "quick", id="0", label=True)
        assert project.outcomes("t")["0"][1] is False
        api.post("correct", "quick", id="0", label=True)
        assert project.outcomes("t")["0"][1] is True


def test_an_annotator_is_the_same_in_any_case(project):
    with fill_queue(project, 1, overlap=2).serve() as url:
        api = ApiClient(url)
        assert (api.claim("A"), api.claim("a"), api.claim("b")) == (["0"], ["0"], ["0"])
        api.post("answer", "A", id="0", label=True)
        assert api.claim("a") == []
        api.post("correct", "a", id="0", label=False)
        assert api.post("recall", "A", id="0") == {"action": "answer", "label": False, "set_aside": False}
        api.post("release", "B", status=204)
        assert api.claim("c") == ["0"]
    project.settings["tasks"]["t"]["exclude"] = "Vendor"
    with project.configure().serve() as url:
        ApiClient(url).post("claim", "vENDOR", status=403)


@pytest.mark.parametrize("field", ["label", "annotator", "id", "\ud800"])
def test_half_a_surrogate_pair_is_a_wrong_value(project, field):
    body = json.dumps({"annotator": "a", "id": "1", "label": True} | {field: "\ud800"})
    with fill_queue(project).serve() as url:
        headers = {"Content-Type": "application/json"}
        for action in ("answer", "correct"):
            assert urllib3.request("POST", f"{url}/api/tasks/t/{action}", body=body, headers=headers).status == 422
