"""Every item reaches Label Studio once, and every annotation comes back. LABEL_STUDIO_BIN picks a real server."""

import logging
import threading
import time
from contextlib import closing, contextmanager
from xml.etree.ElementTree import fromstring

import pytest

from streamsample.core import times
from streamsample.core.rows import LabelledRow, decode_rows
from streamsample.errors import UnavailableError, WipedError
from streamsample.label_studio import board, exchange
from streamsample.label_studio.api import Api
from streamsample.services.queue.annotations import AnnotationWriter
from support.label_studio import ANN, BOB, label_studio
from support.project import T0
from support.servers import free_port, wait_for

CLASSES = {"classes": ["ham", "spam"]}
CHOICES = '<Choices name="verdict" toName="body"><Choice value="Ham"/><Choice value="Junk" alias="spam"/></Choices>'
BODY = '<Text name="body" value="$text"/>'


@pytest.fixture(scope="module")
def server():
    with label_studio() as studio:
        yield studio


@pytest.fixture
def studio(server):
    server.faults.clear()
    server.log.clear()
    return server


class Consumer:
    """A pipeline with a queue of all its events, and its project."""

    def __init__(self, project, studio, events=({},) * 6, task=CLASSES, queue=None, **settings):
        self.project, self.studio = project, studio
        project.append("e.jsonl", [{"id": n, "ts": T0 + n, "text": f"mail {n}"} | e for n, e in enumerate(events)])
        project.configure(
            events={"path": "e.jsonl", "id": "id", "time": "ts"},
            tasks={"t": task | {"queue": {"budget": "100/hour", "round": "1h"} | (queue or {})}},
            label_studio={"url": studio.url, "token": studio.tokens[ANN], "backlog": 3} | settings,
        ).run()

    def set(self, **settings):
        self.project.configure(label_studio=self.project.settings["label_studio"] | settings)

    def use_own(self, tags, **settings):
        body = {"title": f"Own {self.project.settings['name']}", "label_config": f"<View>{tags}</View>"} | settings
        self.set(projects={"t": self.studio.call("POST", "/api/projects/", body)["id"]})

    def once(self):
        return self.project.ok("label-studio", "t", "--once").err

    def fails(self):
        error = self.project.fails("label-studio", "t", "--once")
        assert error.count("\n") == 1
        return error

    @contextmanager
    def running(self):
        """Gives the step of one long-lived process."""
        with self.project.session() as session, closing(Api(session.config.label_studio)) as api:
            yield exchange.Exchange(session, "t", session.config.label_studio, api).step

    def remote(self):
        (found,) = self.studio.projects(self.project.settings["name"][:30])
        return found

    def tasks(self):
        return self.studio.tasks(self.remote()["id"])

    def sent(self):
        return [item_of(task) for task in self.tasks()]

    def queued(self):
        return [item["id"] for item in self.project.rows("queue", "t")]

    def votes(self):
        answers = [entry for entry in self.project.written("journal") if entry["type"] == "answer"]
        return [(a["id"], *(a["votes"][-1][key] for key in ("action", "label", "annotator"))) for a in answers]

    def labels(self):
        return {row["id"]: row["label"] for row in self.project.rows("export", "t")}

    def claim_for_page(self):
        with self.project.session() as session:
            return [item.id for item in AnnotationWriter(session, "t").queue.claim("cy", 100).items]


@pytest.fixture
def new_feed(project, studio):
    return lambda *args, **kwargs: Consumer(project, studio, *args, **kwargs)


@pytest.fixture
def consumer(new_feed):
    return new_feed()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(exchange, "IMPORT_PATIENCE", 1000)


def item_of(task):
    return task["data"].get("streamsample_id")


def chose(label, control="label", target="event"):
    return [{"from_name": control, "to_name": target, "type": "choices", "value": {"choices": [label]}}]


def test_items_go_out_in_order_and_answers_come_back(consumer, studio):
    order = consumer.queued()
    assert "t in Label Studio: 3 sent" in consumer.once()
    assert consumer.sent() == order[:3]
    assert consumer.claim_for_page() == order[3:]
    assert consumer.once() == ""

    given = studio.annotate(consumer.tasks()[0], chose("spam"), BOB)
    assert consumer.once() == "streamsample: t in Label Studio: 1 answered\n"
    (row,) = consumer.project.written("labelled")  # with no worker running
    moment = times.iso(times.from_iso(given["updated_at"]))
    assert row["id"] == order[0]
    assert row["votes"] == [
        {"action": "answer", "label": "spam", "annotator": BOB, "via": "label-studio", "time": moment}
    ]


def test_a_skip_is_no_label_and_frees_its_place(consumer, studio):
    order = consumer.queued()
    consumer.once()
    studio.annotate(consumer.tasks()[0], chose("spam"), skips=True)
    assert "1 skipped, 1 sent" in consumer.once()
    assert (consumer.votes(), consumer.labels()) == ([(order[0], "skip", None, ANN)], {})
    assert consumer.sent() == order[:4]
    assert consumer.tasks()[0]["is_labeled"]


def test_edits_and_deletions_follow(consumer, studio):
    with consumer.running() as step:
        step()
        task = consumer.tasks()[0]
        first = studio.annotate(task, chose("ham"))
        step()
        studio.call("PATCH", f"/api/annotations/{first['id']}/", {"result": chose("spam")})
        assert step() == {"answered": 1}
        second = studio.annotate(task, chose("ham"))
        step()
        studio.call("DELETE", f"/api/annotations/{second['id']}/")
        step()
        assert consumer.labels() == {item_of(task): "spam"}
        studio.call("DELETE", f"/api/annotations/{first['id']}/")
        assert step() == {"undone": 1}
        assert step() == {}
    assert consumer.once() == ""
    assert [label for _, _, label, _ in consumer.votes()] == ["ham", "spam", "ham", "spam", None]
    assert consumer.labels() == {}
    assert item_of(task) in set(consumer.sent()) & set(consumer.queued())


def test_overlap_waits_for_each_annotator_and_a_deleted_task_takes_nothing_back(new_feed, studio, impatient):
    consumer = new_feed(queue={"overlap": 2}, backlog=1)
    with consumer.running() as step:
        step()
        (task,) = consumer.tasks()
        studio.annotate(task, chose("ham"))
        assert step() == {"answered": 1}
        studio.call("DELETE", f"/api/tasks/{task['id']}/")
        assert (step(), step()) == ({"sent": 1}, {})
        studio.annotate(consumer.tasks()[0], chose("ham"), BOB)
        assert step() == {"answered": 1, "sent": 1}
    assert consumer.votes() == [(item_of(task), "answer", "ham", user) for user in (ANN, BOB)]
    assert consumer.remote()["maximum_annotations"] == 2


def test_misfits_are_logged_once_and_do_not_clog_the_backlog(consumer, studio, caplog):
    with consumer.running() as step:
        step()
        for task, result in zip(consumer.tasks(), (chose("eggs"), [], chose("ham", "other")), strict=True):
            studio.annotate(task, result)
        logging.getLogger().addHandler(caplog.handler)
        assert (step(), step()) == ({"sent": 3}, {})
    assert consumer.votes() == []
    assert [message.split(ANN)[1] for message in caplog.messages if "not recorded" in message] == [
        ' has the label "eggs", which is not one of the classes "ham", "spam"',
        *[" has no label"] * 2,
    ]


def test_only_untouched_tasks_of_closed_items_are_removed(new_feed, studio):
    consumer = new_feed(backlog=4)
    consumer.once()
    idle, drafted, raced, wanted = tasks = consumer.tasks()
    foreign = {"streamsample_fields": "mine", "streamsample_id": item_of(idle)}
    studio.call("POST", f"/api/projects/{consumer.remote()['id']}/import", [{"data": foreign}])
    studio.call("POST", f"/api/tasks/{drafted['id']}/drafts", {"result": chose("ham")}, BOB)
    consumer.project.answer("t", [{"id": item_of(task), "label": "ham"} for task in tasks[:3]])
    studio.faults["actions"] = lambda request: studio.annotate(raced, chose("spam")) and studio.backend(request)
    assert "1 removed, 2 sent" in consumer.once()
    assert [task["data"] for task in consumer.tasks()[:4]] == [drafted["data"], raced["data"], wanted["data"], foreign]
    assert "1 answered" in consumer.once()


def test_work_done_while_the_feed_was_down_outlives_its_items(consumer, studio):
    consumer.once()
    kept, undone, _ = consumer.tasks()
    mistake = studio.annotate(undone, chose("ham"))
    consumer.once()
    with consumer.project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * times.DAY)
    studio.annotate(kept, chose("spam"))
    studio.call("DELETE", f"/api/annotations/{mistake['id']}/")
    assert "1 answered, 1 undone, 3 removed" in consumer.once()
    assert (consumer.labels(), consumer.sent()) == ({item_of(kept): "spam"}, [item_of(kept)])


def test_items_that_went_to_others_after_a_lapse_are_withdrawn(new_feed):
    consumer = new_feed()
    consumer.once()
    with consumer.project.session() as session:
        AnnotationWriter(session, "t").queue.release("label-studio")
    assert len(consumer.claim_for_page()) == 6
    assert "3 removed" in consumer.once()


@pytest.mark.parametrize("spoiled", ["/api/projects/", "import"])
def test_a_lost_response_makes_no_duplicates(consumer, studio, impatient, spoiled):
    def lose(request):
        if request.method == "GET":
            studio.faults[spoiled] = lose
            return studio.backend(request)
        studio.backend(request)
        return None

    studio.faults[spoiled] = lose
    assert consumer.project.call("label-studio", "t", "--once").code == 75
    consumer.once()
    assert consumer.sent() == consumer.queued()[:3]


def test_an_import_in_the_background_is_waited_for_and_copies_are_removed(consumer, studio):
    studio.faults["import"] = lambda _: (201, {"import": 1})
    consumer.once()
    late = studio.log[-1][0]
    assert (consumer.once(), consumer.sent()) == ("", [])
    studio.backend(late)
    studio.backend(late)
    studio.annotate(consumer.tasks()[3], chose("ham"))
    order = consumer.queued()
    assert "1 answered, 3 removed, 1 sent" in consumer.once()
    assert consumer.sent() == [order[1], order[2], order[0], order[3]]


def test_a_refused_import_is_one_line_and_is_sent_again_at_once(consumer, studio):
    studio.faults["import"] = lambda request: studio.backend(request._replace(body=[{"data": {"x": 1}}]))
    consumer.use_own(BODY + CHOICES)
    assert "is expected in task data" in consumer.fails()
    assert "3 sent" in consumer.once()


def test_a_wiped_redis_stops_the_feed_and_makes_no_duplicates(consumer, studio):
    with consumer.running() as step:
        step()
        studio.annotate(consumer.tasks()[0], chose("ham"))
        step()
        before = [task["id"] for task in consumer.tasks()]
        consumer.project.wipe_redis()
        with pytest.raises(WipedError):
            step()
    consumer.project.run("--rebuild")
    assert consumer.once() == ""
    assert ([task["id"] for task in consumer.tasks()], len(consumer.votes())) == (before, 1)


def test_annotations_are_read_again_if_recording_them_failed(consumer, studio, monkeypatch):
    def fail(*_):
        raise UnavailableError("Kafka is down")

    with consumer.running() as step:
        step()
        studio.annotate(consumer.tasks()[0], chose("ham"))
        for target in (
            "streamsample.services.queue.annotations.AnnotationWriter.record",
            "streamsample.services.results.flush",
        ):
            with monkeypatch.context() as patch:
                patch.setattr(target, fail)
                with pytest.raises(UnavailableError):
                    step()
        step()
    assert [row["label"] for row in consumer.project.written("labelled")] == ["ham"]


def test_a_poll_reads_the_backlog_and_the_news_but_not_the_history(new_feed, studio, monkeypatch):
    monkeypatch.setattr(board, "PAGE", 2)
    monkeypatch.setattr(board, "OVERLAP", 0)
    monkeypatch.setattr(board, "monotonic_ns", lambda: 0)
    consumer = new_feed(backlog=5)
    consumer.once()
    *history, waiting = consumer.tasks()
    given = [studio.annotate(task, chose("ham")) for task in history]
    with consumer.running() as step:
        assert step() == {"answered": 4, "sent": 1}
        studio.call("PATCH", f"/api/annotations/{given[0]['id']}/", {"result": chose("spam")})
        assert step() == {"answered": 1}
        studio.log.clear()
        step()
    read = {task["id"] for _, (_, page) in studio.log for task in page["tasks"]}
    assert read == {history[0]["id"], waiting["id"], consumer.tasks()[-1]["id"]}


def test_a_change_that_shows_late_is_still_read(consumer, studio):
    with consumer.running() as step:
        step()
        early, later, _ = consumer.tasks()
        given = studio.annotate(early, chose("ham"))
        step()
        step()
        studio.call("PATCH", f"/api/annotations/{given['id']}/", {"result": chose("spam")})
        time.sleep(0.1)
        studio.annotate(later, chose("ham"))

        def hide(request):
            status, page = studio.backend(request)
            return status, {"tasks": [task for task in page["tasks"] if task["id"] != early["id"]], "total": 0}

        studio.faults["/api/tasks/"] = hide
        step()
        assert consumer.labels()[item_of(early)] == "ham"
        step()
    assert consumer.labels()[item_of(early)] == "spam"


def test_text_stays_text_and_masked_fields_stay_home(new_feed, studio):
    odd, photo = '<b a="1">&$5', "https://images.invalid/1.png"
    events = [
        {"id": "ü %41/\0", "text": "<i>a</i>\nts: 1\0", "user": {"card": "4111", "age": 7}, "photo": photo, "p": 0.9},
        {"id": "603", "text": None, "photo": "/user/logout", "extra": [1]},
    ]
    queue = {"mask": ["user.card"], "images": ["photo"], "instructions": "Is <b> & c?\nSay."}
    consumer = new_feed(events, {"classes": ["ham", odd], "positive": "ham", "score": "p"}, queue)
    consumer.once()
    tasks = sorted(consumer.tasks(), key=item_of)
    plain, rich = (task["data"] for task in sorted(tasks, key=lambda task: item_of(task) != "603"))
    assert rich["streamsample_fields"].endswith('text: <i>a</i>\n| ts: 1\ufffd\nuser: {"age":7}')
    assert plain["streamsample_fields"] == f"photo: /user/logout\nid: 603\nts: {T0 + 1}\ntext: \nextra: [1]"
    assert (rich["streamsample_image_1"], plain["streamsample_image_1"][:11]) == (photo, "data:image/")
    assert [task["predictions"] for task in tasks] == [[], []]
    assert '"4111"' not in str(studio.log)
    assert consumer.remote()["expert_instruction"] == "Is &lt;b&gt; &amp; c?<br>Say."
    choices = fromstring(consumer.remote()["label_config"]).iter("Choice")
    assert [(c.get("alias") or c.get("value"), c.get("hotkey")) for c in choices] == [("ham", "1"), (odd, "2")]
    for task in tasks:
        studio.annotate(task, chose(odd))
    consumer.once()
    assert consumer.labels() == {event["id"]: odd for event in events}


def test_the_project_is_found_again_and_follows_the_config(project, new_feed, studio):
    project.settings["name"] += "-" + "long" * 9
    consumer = new_feed()
    consumer.once()
    made = consumer.remote()
    project.settings["tasks"]["t"]["queue"]["instructions"] = "New."
    consumer.set()
    assert consumer.once() == ""
    assert (consumer.remote()["id"], consumer.remote()["expert_instruction"]) == (made["id"], "New.")


def test_prefill_outlasts_a_change_of_model(project, studio):
    def mails(hour):
        return [{"id": n, "ts": T0 + hour * 3600 + n, "x": n % 2, "p": 0.9} for n in range(hour * 50, hour * 50 + 25)]

    project.append("e.jsonl", mails(0))
    project.configure(
        events={"path": "e.jsonl", "id": "id", "time": "ts", "features": "x"},
        tasks={"t": {"classes": [False, True], "score": "p", "queue": {"budget": "25/hour", "round": "1h"}}},
        label_studio={"url": studio.url, "token": studio.tokens[ANN], "backlog": 2, "prefill": True},
    )
    guesses = []
    for hour in (1, 2):
        items = project.run().rows("queue", "t")
        project.ok("label-studio", "t", "--once")
        (remote,) = studio.projects(project.settings["name"])
        for task, item in zip(studio.tasks(remote["id"]), items[:2], strict=True):
            (prediction,) = task["predictions"]
            assert prediction["model_version"] == remote["model_version"]  # or it would not be shown
            assert prediction["result"] == chose("false" if item["guess"] is False else "true")
            guesses.append(item["model_version"])
        project.answer("t", [{"id": item["id"], "label": bool(item["event"]["x"])} for item in items])
        project.append("e.jsonl", mails(hour))
    assert len(set(guesses)) > 1


def test_numbers(new_feed, studio):
    consumer = new_feed([{"eta": 2.5}], {"numeric": True, "prediction": "eta"}, prefill=True)
    consumer.once()
    (task,) = consumer.tasks()
    (result,) = task["predictions"][0]["result"]
    assert (result["type"], result["value"]) == ("number", {"number": 2.5})
    studio.annotate(task, [result | {"value": {"number": 0}}])
    consumer.once()
    assert consumer.labels() == {"0": 0.0}


def test_an_own_project_keeps_its_names_and_gets_what_it_shows(new_feed, studio):
    events = [{"text": None, "page": "<img src=x>", "user": {"name": "Al", "age": 7}, "p": 0.8}]
    consumer = new_feed(events, CLASSES | {"score": "p", "positive": "spam"}, prefill=True)
    others = '<HyperText name="h" value="$page"/><Text name="u" value="$user.name"/><Text name="s" value="$p"/>'
    consumer.use_own(BODY + others + CHOICES)
    consumer.once()
    (task,) = consumer.tasks()
    shown = {name: value for name, value in task["data"].items() if not name.startswith("streamsample")}
    assert shown == {"text": "", "page": "&lt;img src=x&gt;", "user": {"name": "Al"}, "p": ""}
    assert task["predictions"][0]["result"] == chose("spam", "verdict", "body")
    studio.annotate(task, chose("Ham", "verdict", "body"))
    consumer.once()
    assert consumer.labels() == {"0": "ham"}
    assert not [request for request, _ in studio.log if request.method == "PATCH"]


def test_an_own_project_that_does_not_fit_is_refused(new_feed):
    consumer = new_feed(queue={"overlap": 2, "mask": ["card"]})
    for tags, problem in [
        (BODY + CHOICES.replace("spam", "eggs"), 'has no <Choices> with a single choice among "ham", "spam"'),
        (BODY + CHOICES.replace('"body"', '"body" choice="multiple"'), "has no <Choices>"),
        (BODY + CHOICES + CHOICES.replace("verdict", "again"), "has several <Choices>"),
        (BODY.replace("$text", "$card") + CHOICES, "shows $card, which is not among"),
        (BODY + CHOICES, "has maximum_annotations = 1, below overlap = 2"),
    ]:
        consumer.use_own(tags)
        assert problem in consumer.fails()
    consumer.set(projects={"t": 999_999})
    assert "(404): No Project matches" in consumer.fails()


def test_a_personal_token_is_traded_again_when_its_access_ends(consumer, studio):
    with studio.without_legacy_tokens():
        assert "legacy token authentication has been disabled" in consumer.fails()
        consumer.set(token=studio.personal_token)
        studio.faults["import"] = lambda _: (401, {"detail": "Authentication credentials were not provided."})
        consumer.once()
    assert sum(request.target == "/api/token/refresh/" for request, _ in studio.log) == 2
    assert len(consumer.sent()) == 3


def test_refusals_never_show_a_token_and_redirects_are_not_followed(consumer, studio):
    for token in ("wrong-token", "wrong.personal.token", "wrong\ntoken"):
        consumer.set(token=token)
        assert "label_studio.token" in (error := consumer.fails())
        assert "wrong" not in error
    consumer.set(token=studio.personal_token)
    studio.faults["projects"] = lambda request: (403, {"detail": f"no\n{request.authorization}"})
    assert consumer.fails().endswith("(403): no Bearer ***\n")
    studio.faults["refresh"] = lambda _: (307, {})
    assert "redirects" in consumer.fails()
    assert not [request for request, _ in studio.log if "elsewhere" in request.target]
    studio.faults["projects"] = lambda _: (200, "a sign-in page")
    assert "does not answer GET /api/projects/ as Label Studio does" in consumer.fails()
    consumer.set(url=f"http://127.0.0.1:{free_port()}")
    assert consumer.project.call("label-studio", "t", "--once").code == 75


def test_the_loop_waits_out_trouble_and_renews_its_lease_in_time(new_feed, studio, caplog):
    consumer, stop = new_feed(queue={"lease": "100ms"}, poll="1h"), threading.Event()
    studio.faults |= {"projects": lambda _: (503, {}), "tasks": lambda _: None}
    logging.getLogger().addHandler(caplog.handler)
    with consumer.project.session() as session:
        loop = threading.Thread(target=exchange.keep_exchanging, args=(session, "t", stop, False))
        loop.start()
        try:
            wait_for(lambda: "t in Label Studio: 3 sent" in caplog.messages, 20)
        finally:
            stop.set()
            loop.join()
    assert [m for m in caplog.messages if "waiting" in m] == [
        "waiting: Label Studio answered GET /api/projects/ with status 503"
    ]


def test_the_section_is_required(consumer):
    del consumer.project.settings["label_studio"]
    consumer.project.configure()
    assert "needs a [label_studio] section" in consumer.fails()


def test_an_annotation_beyond_the_overlap_is_kept_but_replaces_nobodys(consumer, studio):
    consumer.once()
    task = consumer.tasks()[0]
    consumer.project.answer("t", [{"id": item_of(task), "label": "ham", "annotator": "first"}])
    studio.annotate(task, chose("spam"), BOB)
    said = consumer.once()
    assert consumer.labels() == {item_of(task): "ham"}
    assert consumer.votes()[-1] == (item_of(task), "answer", "spam", BOB)
    assert f"the answer of {BOB} is kept, but gives no label" in said


def test_an_author_is_the_same_annotator_in_any_case(new_feed, studio):
    consumer = new_feed(queue={"overlap": 2})
    consumer.once()
    task = consumer.tasks()[0]
    consumer.project.answer("t", [{"id": item_of(task), "label": "ham", "annotator": BOB.upper()}])
    studio.annotate(task, chose("spam"), BOB)
    consumer.once()
    assert item_of(task) in consumer.queued()


def test_tasks_stop_showing_a_field_once_it_is_masked(new_feed, studio):
    consumer = new_feed([{"card": "4111-1111"}] * 6)
    consumer.once()
    answered, drafted, _ = before = consumer.tasks()
    studio.annotate(answered, chose("ham"))
    studio.call("POST", f"/api/tasks/{drafted['id']}/drafts", {"result": chose("ham")}, BOB)
    studio.call("PATCH", f"/api/tasks/{drafted['id']}/", {"data": drafted["data"] | {"note": "added there"}})
    consumer.once()
    with consumer.project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * times.DAY)
    consumer.project.settings["tasks"]["t"]["queue"]["mask"] = "card"
    consumer.set()
    consumer.once()
    after = consumer.tasks()
    assert "4111-1111" not in str(after)
    assert [task["id"] for task in after] == [task["id"] for task in before[:2]]
    assert all(f"mail {item_of(task)}" in task["data"]["streamsample_fields"] for task in after)
    assert after[1]["data"]["note"] == "added there"
    assert (consumer.once(), consumer.labels()) == ("", {item_of(answered): "ham"})


@pytest.mark.parametrize(("user", "label"), [(ANN, "ham"), (BOB, "spam")])
def test_an_item_that_an_audit_reopens_is_asked_again(new_feed, studio, user, label):
    consumer = new_feed([{}])
    consumer.once()
    studio.annotate(consumer.tasks()[0], chose("ham"))
    consumer.once()
    with consumer.project.session() as session:
        AnnotationWriter(session, "t").ask_again(list(decode_rows(session.output.read("labelled"), LabelledRow)), 1)
    assert "1 sent" in consumer.once()
    assert (consumer.once(), consumer.queued()) == ("", ["0"])
    studio.annotate(consumer.tasks()[1], chose(label), user)
    assert "1 answered" in consumer.once()
    assert (consumer.once(), consumer.queued(), consumer.labels()) == ("", [], {"0": label})
