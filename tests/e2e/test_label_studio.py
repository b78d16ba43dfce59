"""Every item reaches Label Studio once, and every annotation comes back. LABEL_STUDIO_BIN picks a real server."""

import logging
import threading
import time
from contextlib import closing, contextmanager
from operator import itemgetter
from xml.etree.ElementTree import fromstring

import pytest

from streamsample.core import times
from streamsample.core.rows import LabelledRow, decode_rows
from streamsample.errors import UnavailableError, WipedError
from streamsample.label_studio.api import LabelStudioClient
from streamsample.label_studio.loop import keep_syncing
from streamsample.label_studio.sync import ProjectSync
from streamsample.services.queue.annotations import AnnotationWriter
from support.label_studio import OWNER_USER, SECOND_USER, label_studio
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


class SyncedPipeline:
    """A pipeline that queues all its events, and the Label Studio project that it syncs with."""

    def __init__(self, project, studio, events=({},) * 6, task=CLASSES, queue=None, **settings):
        self.project = project
        self.studio = studio
        project.append(
            "e.jsonl", [{"id": n, "ts": T0 + n, "text": f"mail {n}"} | fields for n, fields in enumerate(events)]
        )
        project.configure(
            events={"path": "e.jsonl", "id": "id", "time": "ts"},
            tasks={"t": task | {"queue": {"budget": "100/hour", "round": "1h"} | (queue or {})}},
            label_studio={"url": studio.url, "token": studio.tokens[OWNER_USER], "backlog": 3} | settings,
        ).run()

    def reconfigure(self, **settings):
        """Saves the config, with these changes to [label_studio]."""
        self.project.configure(label_studio=self.project.settings["label_studio"] | settings)

    def use_custom_project(self, tags, **settings):
        """Creates a project with these tags, as a user would, and names it in the config."""
        body = {"title": f"Own {self.project.settings['name']}", "label_config": f"<View>{tags}</View>"} | settings
        self.reconfigure(projects={"t": self.studio.call("POST", "/api/projects/", body)["id"]})

    def sync_once(self):
        """Runs the command once, and returns what it logged."""
        return self.project.ok("label-studio", "t", "--once").err

    def sync_error(self):
        """Runs the command once, and returns its one-line error."""
        error = self.project.fails("label-studio", "t", "--once")
        assert error.count("\n") == 1
        return error

    @contextmanager
    def running(self):
        """Yields the `step` function of one long-lived process."""
        with self.project.session() as session, closing(LabelStudioClient(session.config.label_studio)) as client:
            yield ProjectSync(session, "t", session.config.label_studio, client).step

    def studio_project(self):
        (studio_project,) = self.studio.projects(self.project.settings["name"][:30])
        return studio_project

    def tasks(self):
        return self.studio.tasks(self.studio_project()["id"])

    def sent_ids(self):
        return [item_of(task) for task in self.tasks()]

    def queued_ids(self):
        return [item["id"] for item in self.project.rows("queue", "t")]

    def votes(self):
        """Returns the journal's votes, each as (item id, action, label, annotator)."""
        vote_fields = itemgetter("action", "label", "annotator")
        answers = [entry for entry in self.project.written("journal") if entry["type"] == "answer"]
        return [(answer["id"], *vote_fields(answer["votes"][-1])) for answer in answers]

    def labels(self):
        return {row["id"]: row["label"] for row in self.project.rows("export", "t")}

    def claim_for_page(self):
        """Claims every free item, as an annotator on the labelling page would. Returns their ids."""
        with self.project.session() as session:
            return [item.id for item in AnnotationWriter(session, "t").queue.claim("page-user", 100).items]


@pytest.fixture
def new_pipeline(project, studio):
    return lambda *args, **kwargs: SyncedPipeline(project, studio, *args, **kwargs)


@pytest.fixture
def pipeline(new_pipeline):
    return new_pipeline()


@pytest.fixture
def short_import_timeout(monkeypatch):
    monkeypatch.setattr("streamsample.label_studio.sync.IMPORT_TIMEOUT", 1000)


def item_of(task):
    return task["data"].get("streamsample_id")


def chose(label, control="label", target="event"):
    """Returns the result of an annotation with one choice."""
    return [{"from_name": control, "to_name": target, "type": "choices", "value": {"choices": [label]}}]


def test_items_go_out_in_order_and_answers_come_back(pipeline, studio):
    order = pipeline.queued_ids()
    assert "t in Label Studio: 3 sent" in pipeline.sync_once()
    assert pipeline.sent_ids() == order[:3]
    assert pipeline.claim_for_page() == order[3:]
    assert pipeline.sync_once() == ""

    annotation = studio.annotate(pipeline.tasks()[0], chose("spam"), SECOND_USER)
    assert pipeline.sync_once() == "streamsample: t in Label Studio: 1 answered\n"
    (row,) = pipeline.project.written("labelled")  # with no worker running
    moment = times.iso(times.from_iso(annotation["updated_at"]))
    assert row["id"] == order[0]
    assert row["votes"] == [
        {"action": "answer", "label": "spam", "annotator": SECOND_USER, "via": "label-studio", "time": moment}
    ]


def test_a_skip_is_no_label_and_frees_its_place(pipeline, studio):
    order = pipeline.queued_ids()
    pipeline.sync_once()
    studio.annotate(pipeline.tasks()[0], chose("spam"), skips=True)
    assert "1 skipped, 1 sent" in pipeline.sync_once()
    assert (pipeline.votes(), pipeline.labels()) == ([(order[0], "skip", None, OWNER_USER)], {})
    assert pipeline.sent_ids() == order[:4]
    assert pipeline.tasks()[0]["is_labeled"]


def test_edits_and_deletions_follow(pipeline, studio):
    with pipeline.running() as step:
        step()
        task = pipeline.tasks()[0]
        first = studio.annotate(task, chose("ham"))
        step()
        studio.call("PATCH", f"/api/annotations/{first['id']}/", {"result": chose("spam")})
        assert step() == {"answered": 1}
        second = studio.annotate(task, chose("ham"))
        step()
        studio.call("DELETE", f"/api/annotations/{second['id']}/")
        step()
        assert pipeline.labels() == {item_of(task): "spam"}
        studio.call("DELETE", f"/api/annotations/{first['id']}/")
        assert step() == {"undone": 1}
        assert step() == {}
    assert pipeline.sync_once() == ""
    assert [label for _, _, label, _ in pipeline.votes()] == ["ham", "spam", "ham", "spam", None]
    assert pipeline.labels() == {}
    assert item_of(task) in set(pipeline.sent_ids()) & set(pipeline.queued_ids())


def test_overlap_waits_for_each_annotator_and_a_deleted_task_takes_nothing_back(
    new_pipeline, studio, short_import_timeout
):
    pipeline = new_pipeline(queue={"overlap": 2}, backlog=1)
    with pipeline.running() as step:
        step()
        (task,) = pipeline.tasks()
        studio.annotate(task, chose("ham"))
        assert step() == {"answered": 1}
        studio.call("DELETE", f"/api/tasks/{task['id']}/")
        assert (step(), step()) == ({"sent": 1}, {})
        studio.annotate(pipeline.tasks()[0], chose("ham"), SECOND_USER)
        assert step() == {"answered": 1, "sent": 1}
    assert pipeline.votes() == [(item_of(task), "answer", "ham", user) for user in (OWNER_USER, SECOND_USER)]
    assert pipeline.studio_project()["maximum_annotations"] == 2


def test_unusable_annotations_are_logged_once_and_do_not_count_towards_the_backlog(pipeline, studio, caplog):
    with pipeline.running() as step:
        step()
        for task, result in zip(pipeline.tasks(), (chose("eggs"), [], chose("ham", "other")), strict=True):
            studio.annotate(task, result)
        logging.getLogger().addHandler(caplog.handler)
        assert (step(), step()) == ({"sent": 3}, {})
    assert pipeline.votes() == []
    assert [message.split(OWNER_USER)[1] for message in caplog.messages if "not recorded" in message] == [
        ' has the label "eggs", which is not one of the classes "ham", "spam"',
        *[" has no label"] * 2,
    ]


def test_only_untouched_tasks_of_closed_items_are_removed(new_pipeline, studio):
    pipeline = new_pipeline(backlog=4)
    pipeline.sync_once()
    tasks = pipeline.tasks()
    idle, drafted, raced, wanted = tasks
    foreign = {"streamsample_fields": "mine", "streamsample_id": item_of(idle)}
    studio.call("POST", f"/api/projects/{pipeline.studio_project()['id']}/import", [{"data": foreign}])
    studio.call("POST", f"/api/tasks/{drafted['id']}/drafts", {"result": chose("ham")}, SECOND_USER)
    pipeline.project.answer("t", [{"id": item_of(task), "label": "ham"} for task in tasks[:3]])
    studio.faults["actions"] = lambda request: studio.annotate(raced, chose("spam")) and studio.backend(request)
    assert "1 removed, 2 sent" in pipeline.sync_once()
    assert [task["data"] for task in pipeline.tasks()[:4]] == [drafted["data"], raced["data"], wanted["data"], foreign]
    assert "1 answered" in pipeline.sync_once()


def test_annotations_made_while_the_sync_was_down_are_recorded_though_their_items_have_expired(pipeline, studio):
    pipeline.sync_once()
    kept, undone, _ = pipeline.tasks()
    mistake = studio.annotate(undone, chose("ham"))
    pipeline.sync_once()
    with pipeline.project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * times.DAY)
    studio.annotate(kept, chose("spam"))
    studio.call("DELETE", f"/api/annotations/{mistake['id']}/")
    assert "1 answered, 1 undone, 3 removed" in pipeline.sync_once()
    assert (pipeline.labels(), pipeline.sent_ids()) == ({item_of(kept): "spam"}, [item_of(kept)])


def test_items_that_went_to_others_after_the_lease_ended_are_withdrawn(new_pipeline):
    pipeline = new_pipeline()
    pipeline.sync_once()
    with pipeline.project.session() as session:
        AnnotationWriter(session, "t").queue.release("label-studio")
    assert len(pipeline.claim_for_page()) == 6
    assert "3 removed" in pipeline.sync_once()


@pytest.mark.parametrize("failing_path", ["/api/projects/", "import"])
def test_a_lost_response_makes_no_duplicates(pipeline, studio, short_import_timeout, failing_path):
    def lose_response(request):
        if request.method == "GET":
            studio.faults[failing_path] = lose_response
            return studio.backend(request)
        studio.backend(request)
        return None

    studio.faults[failing_path] = lose_response
    assert pipeline.project.call("label-studio", "t", "--once").code == 75
    pipeline.sync_once()
    assert pipeline.sent_ids() == pipeline.queued_ids()[:3]


def test_an_import_in_the_background_is_waited_for_and_copies_are_removed(pipeline, studio):
    studio.faults["import"] = lambda _: (201, {"import": 1})
    pipeline.sync_once()
    late = studio.log[-1][0]
    assert (pipeline.sync_once(), pipeline.sent_ids()) == ("", [])
    studio.backend(late)
    studio.backend(late)
    studio.annotate(pipeline.tasks()[3], chose("ham"))
    order = pipeline.queued_ids()
    assert "1 answered, 3 removed, 1 sent" in pipeline.sync_once()
    assert pipeline.sent_ids() == [order[1], order[2], order[0], order[3]]


def test_a_refused_import_is_one_line_and_is_sent_again_at_once(pipeline, studio):
    studio.faults["import"] = lambda request: studio.backend(request._replace(body=[{"data": {"x": 1}}]))
    pipeline.use_custom_project(BODY + CHOICES)
    assert "is expected in task data" in pipeline.sync_error()
    assert "3 sent" in pipeline.sync_once()


def test_a_wiped_redis_stops_the_sync_and_makes_no_duplicates(pipeline, studio):
    with pipeline.running() as step:
        step()
        studio.annotate(pipeline.tasks()[0], chose("ham"))
        step()
        before = [task["id"] for task in pipeline.tasks()]
        pipeline.project.wipe_redis()
        with pytest.raises(WipedError):
            step()
    pipeline.project.run("--rebuild")
    assert pipeline.sync_once() == ""
    assert ([task["id"] for task in pipeline.tasks()], len(pipeline.votes())) == (before, 1)


def test_annotations_are_read_again_if_recording_them_failed(pipeline, studio, monkeypatch):
    def fail(*_):
        raise UnavailableError("Kafka is down")

    with pipeline.running() as step:
        step()
        studio.annotate(pipeline.tasks()[0], chose("ham"))
        for target in (
            "streamsample.services.queue.annotations.AnnotationWriter.record",
            "streamsample.services.flushing.flush",
        ):
            with monkeypatch.context() as patch:
                patch.setattr(target, fail)
                with pytest.raises(UnavailableError):
                    step()
        step()
    assert [row["label"] for row in pipeline.project.written("labelled")] == ["ham"]


def test_a_poll_reads_the_backlog_and_the_changes_but_not_the_history(new_pipeline, studio, monkeypatch):
    monkeypatch.setattr("streamsample.label_studio.tasks.PAGE_SIZE", 2)
    monkeypatch.setattr("streamsample.label_studio.tasks.REREAD_MARGIN", 0)
    monkeypatch.setattr("streamsample.label_studio.tasks.monotonic_ns", lambda: 0)
    pipeline = new_pipeline(backlog=5)
    pipeline.sync_once()
    *history, waiting = pipeline.tasks()
    annotations = [studio.annotate(task, chose("ham")) for task in history]
    with pipeline.running() as step:
        assert step() == {"answered": 4, "sent": 1}
        studio.call("PATCH", f"/api/annotations/{annotations[0]['id']}/", {"result": chose("spam")})
        assert step() == {"answered": 1}
        studio.log.clear()
        step()
    read = {task["id"] for _, (_, page) in studio.log for task in page["tasks"]}
    assert read == {history[0]["id"], waiting["id"], pipeline.tasks()[-1]["id"]}


def test_a_change_that_shows_late_is_still_read(pipeline, studio):
    with pipeline.running() as step:
        step()
        early, later, _ = pipeline.tasks()
        annotation = studio.annotate(early, chose("ham"))
        step()
        step()
        studio.call("PATCH", f"/api/annotations/{annotation['id']}/", {"result": chose("spam")})
        time.sleep(0.1)
        studio.annotate(later, chose("ham"))

        def hide(request):
            status, page = studio.backend(request)
            return status, {"tasks": [task for task in page["tasks"] if task["id"] != early["id"]], "total": 0}

        studio.faults["/api/tasks/"] = hide
        step()
        assert pipeline.labels()[item_of(early)] == "ham"
        step()
    assert pipeline.labels()[item_of(early)] == "spam"


def test_text_stays_text_and_masked_fields_are_not_sent(new_pipeline, studio):
    odd_class = '<b a="1">&$5'
    photo = "https://images.invalid/1.png"
    events = [
        {"id": "ü %41/\0", "text": "<i>a</i>\nts: 1\0", "user": {"card": "4111", "age": 7}, "photo": photo, "p": 0.9},
        {"id": "603", "text": None, "photo": "/user/logout", "extra": [1]},
    ]
    queue = {"mask": ["user.card"], "images": ["photo"], "instructions": "Is <b> & c?\nSay."}
    pipeline = new_pipeline(events, {"classes": ["ham", odd_class], "positive": "ham", "score": "p"}, queue)
    pipeline.sync_once()
    tasks = sorted(pipeline.tasks(), key=item_of)
    plain, rich = (task["data"] for task in sorted(tasks, key=lambda task: item_of(task) != "603"))
    assert rich["streamsample_fields"].endswith('text: <i>a</i>\n| ts: 1\ufffd\nuser: {"age":7}')
    assert plain["streamsample_fields"] == f"photo: /user/logout\nid: 603\nts: {T0 + 1}\ntext: \nextra: [1]"
    assert (rich["streamsample_image_1"], plain["streamsample_image_1"][:11]) == (photo, "data:image/")
    assert [task["predictions"] for task in tasks] == [[], []]
    assert '"4111"' not in str(studio.log)
    assert pipeline.studio_project()["expert_instruction"] == "Is &lt;b&gt; &amp; c?<br>Say."
    choices = fromstring(pipeline.studio_project()["label_config"]).iter("Choice")
    assert [(choice.get("alias") or choice.get("value"), choice.get("hotkey")) for choice in choices] == [
        ("ham", "1"),
        (odd_class, "2"),
    ]
    for task in tasks:
        studio.annotate(task, chose(odd_class))
    pipeline.sync_once()
    assert pipeline.labels() == {event["id"]: odd_class for event in events}


def test_the_project_is_found_again_and_follows_the_config(project, new_pipeline, studio):
    project.settings["name"] += "-" + "long" * 9
    pipeline = new_pipeline()
    pipeline.sync_once()
    created = pipeline.studio_project()
    project.settings["tasks"]["t"]["queue"]["instructions"] = "New."
    pipeline.reconfigure()
    assert pipeline.sync_once() == ""
    assert (pipeline.studio_project()["id"], pipeline.studio_project()["expert_instruction"]) == (created["id"], "New.")


def test_prefill_outlasts_a_change_of_model(project, studio):
    def mails(hour):
        return [{"id": n, "ts": T0 + hour * 3600 + n, "x": n % 2, "p": 0.9} for n in range(hour * 50, hour * 50 + 25)]

    project.append("e.jsonl", mails(0))
    project.configure(
        events={"path": "e.jsonl", "id": "id", "time": "ts", "features": "x"},
        tasks={"t": {"classes": [False, True], "score": "p", "queue": {"budget": "25/hour", "round": "1h"}}},
        label_studio={"url": studio.url, "token": studio.tokens[OWNER_USER], "backlog": 2, "prefill": True},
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


def test_a_numeric_task_is_prefilled_and_answered_with_numbers(new_pipeline, studio):
    pipeline = new_pipeline([{"eta": 2.5}], {"numeric": True, "prediction": "eta"}, prefill=True)
    pipeline.sync_once()
    (task,) = pipeline.tasks()
    (result,) = task["predictions"][0]["result"]
    assert (result["type"], result["value"]) == ("number", {"number": 2.5})
    studio.annotate(task, [result | {"value": {"number": 0}}])
    pipeline.sync_once()
    assert pipeline.labels() == {"0": 0.0}


def test_a_users_project_keeps_its_names_and_gets_what_it_shows(new_pipeline, studio):
    events = [{"text": None, "page": "<img src=x>", "user": {"name": "Al", "age": 7}, "p": 0.8}]
    pipeline = new_pipeline(events, CLASSES | {"score": "p", "positive": "spam"}, prefill=True)
    others = '<HyperText name="h" value="$page"/><Text name="u" value="$user.name"/><Text name="s" value="$p"/>'
    pipeline.use_custom_project(BODY + others + CHOICES)
    pipeline.sync_once()
    (task,) = pipeline.tasks()
    shown = {name: value for name, value in task["data"].items() if not name.startswith("streamsample")}
    assert shown == {"text": "", "page": "&lt;img src=x&gt;", "user": {"name": "Al"}, "p": ""}
    assert task["predictions"][0]["result"] == chose("spam", "verdict", "body")
    studio.annotate(task, chose("Ham", "verdict", "body"))
    pipeline.sync_once()
    assert pipeline.labels() == {"0": "ham"}
    assert not [request for request, _ in studio.log if request.method == "PATCH"]


def test_a_users_project_that_does_not_fit_is_refused(new_pipeline):
    pipeline = new_pipeline(queue={"overlap": 2, "mask": ["card"]})
    for tags, problem in [
        (BODY + CHOICES.replace("spam", "eggs"), 'has no <Choices> with a single choice among "ham", "spam"'),
        (BODY + CHOICES.replace('"body"', '"body" choice="multiple"'), "has no <Choices>"),
        (BODY + CHOICES + CHOICES.replace("verdict", "again"), "has several <Choices>"),
        (BODY.replace("$text", "$card") + CHOICES, "shows $card, which is not among"),
        (BODY + CHOICES, "has maximum_annotations = 1, below overlap = 2"),
    ]:
        pipeline.use_custom_project(tags)
        assert problem in pipeline.sync_error()
    pipeline.reconfigure(projects={"t": 999_999})
    assert "(404): No Project matches" in pipeline.sync_error()


def test_a_personal_token_is_traded_again_when_its_access_ends(pipeline, studio):
    with studio.without_legacy_tokens():
        assert "legacy token authentication has been disabled" in pipeline.sync_error()
        pipeline.reconfigure(token=studio.personal_token)
        studio.faults["import"] = lambda _: (401, {"detail": "Authentication credentials were not provided."})
        pipeline.sync_once()
    assert sum(request.target == "/api/token/refresh/" for request, _ in studio.log) == 2
    assert len(pipeline.sent_ids()) == 3


def test_refusals_never_show_a_token_and_redirects_are_not_followed(pipeline, studio):
    for token in ("wrong-token", "wrong.personal.token", "wrong\ntoken"):
        pipeline.reconfigure(token=token)
        error = pipeline.sync_error()
        assert "label_studio.token" in error
        assert "wrong" not in error
    pipeline.reconfigure(token=studio.personal_token)
    studio.faults["projects"] = lambda request: (403, {"detail": f"no\n{request.authorization}"})
    assert pipeline.sync_error().endswith("(403): no Bearer ***\n")
    studio.faults["refresh"] = lambda _: (307, {})
    assert "redirects" in pipeline.sync_error()
    assert not [request for request, _ in studio.log if "elsewhere" in request.target]
    studio.faults["projects"] = lambda _: (200, "a sign-in page")
    assert "does not answer GET /api/projects/ as Label Studio does" in pipeline.sync_error()
    pipeline.reconfigure(url=f"http://127.0.0.1:{free_port()}")
    assert pipeline.project.call("label-studio", "t", "--once").code == 75


def test_the_loop_waits_out_trouble_and_renews_its_lease_in_time(new_pipeline, studio, caplog):
    pipeline = new_pipeline(queue={"lease": "100ms"}, poll="1h")
    stop = threading.Event()
    studio.faults |= {"projects": lambda _: (503, {}), "tasks": lambda _: None}
    logging.getLogger().addHandler(caplog.handler)
    with pipeline.project.session() as session:
        loop = threading.Thread(target=keep_syncing, args=(session, "t", stop, False))
        loop.start()
        try:
            wait_for(lambda: "t in Label Studio: 3 sent" in caplog.messages, 20)
        finally:
            stop.set()
            loop.join()
    assert [message for message in caplog.messages if "waiting" in message] == [
        "waiting: Label Studio answered GET /api/projects/ with status 503"
    ]


def test_the_section_is_required(pipeline):
    del pipeline.project.settings["label_studio"]
    pipeline.project.configure()
    assert "needs a [label_studio] section" in pipeline.sync_error()


def test_an_annotation_beyond_the_overlap_is_kept_but_replaces_no_other_answer(pipeline, studio):
    pipeline.sync_once()
    task = pipeline.tasks()[0]
    pipeline.project.answer("t", [{"id": item_of(task), "label": "ham", "annotator": "first"}])
    studio.annotate(task, chose("spam"), SECOND_USER)
    logged = pipeline.sync_once()
    assert pipeline.labels() == {item_of(task): "ham"}
    assert pipeline.votes()[-1] == (item_of(task), "answer", "spam", SECOND_USER)
    assert f"the answer of {SECOND_USER} is kept, but gives no label" in logged


def test_an_author_is_the_same_annotator_in_any_case(new_pipeline, studio):
    pipeline = new_pipeline(queue={"overlap": 2})
    pipeline.sync_once()
    task = pipeline.tasks()[0]
    pipeline.project.answer("t", [{"id": item_of(task), "label": "ham", "annotator": SECOND_USER.upper()}])
    studio.annotate(task, chose("spam"), SECOND_USER)
    pipeline.sync_once()
    assert item_of(task) in pipeline.queued_ids()


def test_tasks_stop_showing_a_field_once_it_is_masked(new_pipeline, studio):
    pipeline = new_pipeline([{"card": "4111-1111"}] * 6)
    pipeline.sync_once()
    before = pipeline.tasks()
    answered, drafted, _ = before
    studio.annotate(answered, chose("ham"))
    studio.call("POST", f"/api/tasks/{drafted['id']}/drafts", {"result": chose("ham")}, SECOND_USER)
    studio.call("PATCH", f"/api/tasks/{drafted['id']}/", {"data": drafted["data"] | {"note": "added there"}})
    pipeline.sync_once()
    with pipeline.project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * times.DAY)
    pipeline.project.settings["tasks"]["t"]["queue"]["mask"] = "card"
    pipeline.reconfigure()
    pipeline.sync_once()
    after = pipeline.tasks()
    assert "4111-1111" not in str(after)
    assert [task["id"] for task in after] == [task["id"] for task in before[:2]]
    assert all(f"mail {item_of(task)}" in task["data"]["streamsample_fields"] for task in after)
    assert after[1]["data"]["note"] == "added there"
    assert (pipeline.sync_once(), pipeline.labels()) == ("", {item_of(answered): "ham"})


@pytest.mark.parametrize(("user", "label"), [(OWNER_USER, "ham"), (SECOND_USER, "spam")])
def test_an_item_that_an_audit_reopens_is_asked_again(new_pipeline, studio, user, label):
    pipeline = new_pipeline([{}])
    pipeline.sync_once()
    studio.annotate(pipeline.tasks()[0], chose("ham"))
    pipeline.sync_once()
    with pipeline.project.session() as session:
        AnnotationWriter(session, "t").ask_again(list(decode_rows(session.output.read("labelled"), LabelledRow)), 1)
    assert "1 sent" in pipeline.sync_once()
    assert (pipeline.sync_once(), pipeline.queued_ids()) == ("", ["0"])
    studio.annotate(pipeline.tasks()[1], chose(label), user)
    assert "1 answered" in pipeline.sync_once()
    assert (pipeline.sync_once(), pipeline.queued_ids(), pipeline.labels()) == ("", [], {"0": label})
