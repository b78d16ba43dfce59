"""The pages, used in Chromium as people would use them."""

import csv
import json
import shlex
import shutil
from contextlib import contextmanager

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from support.project import HOUR, T0
from support.servers import UnavailableError, wait_for
from support.skipping import skipping_outside_ci

HOSTILE = '<img src="/planted" onerror="document.title = 1"><script>document.title = 1</script>'
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
QUEUE = {"budget": "6/hour", "round": "1h"}
BINARY = {"classes": ["ham", "spam"], "positive": "spam", "score": "p", "queue": QUEUE}
READER, LABELLER = "reader-0123456789abcdef", "labeller-0123456789abcdef"


@pytest.fixture(scope="module")
def browser():
    with skipping_outside_ci():
        if not (chromium := shutil.which("chromium")):
            raise UnavailableError("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


class Visit:
    """A tab whose clock the test moves, and which notes its requests and errors."""

    def __init__(self, page, url):
        self.page, self.url, self.requests, self.errors = page, url, [], []
        expect.set_options(timeout=20_000)
        page.clock.install()
        page.on("request", lambda request: self.requests.append(request))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def open(self, path="/", name=None):
        self.page.goto(self.url + path)
        if name:
            self.enter("Your name", name)

    def enter(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)
        self.page.keyboard.press("Enter")

    def item(self, done):
        """The id on screen, once `done` items are behind and it can be answered."""
        expect(self.page.locator(".progress dd").first).to_have_text(str(done))
        shown = self.page.locator("article .id").inner_text()
        self.page.clock.fast_forward(400)
        expect(self.page.locator("article")).to_have_attribute("aria-busy", "false")
        return shown

    def sent(self, action):
        return [request.post_data_json for request in self.requests if request.url.endswith(f"/{action}")]

    def check(self, *expected_errors):
        own = (f"{self.url}/", f"blob:{self.url}/", "data:")
        assert [request.url for request in self.requests if not request.url.startswith(own)] == []
        assert [error for error in self.errors if not any(part in error for part in expected_errors)] == []


@pytest.fixture
def visiting(browser, project):
    """Serves a project whose events production all calls spam, and gives a visit to it."""

    @contextmanager
    def visit(tasks, fields=None, **sections):
        events = [{"id": f"e{n}", "ts": T0 + n * HOUR // 20, "n": n, "p": 0.9, **(fields or {})} for n in range(20)]
        project.append("events.jsonl", events)
        project.configure(events={"path": "events.jsonl", "id": "id", "time": "ts"}, tasks=tasks, **sections).run()
        with project.serve() as url, browser.new_context() as context:
            yield Visit(context.new_page(), url)

    return visit


def labels(project, task="t"):
    return {row["id"]: row["label"] for row in project.rows("export", task)}


def test_answers_by_keyboard_reach_the_dashboard(visiting, project):
    with visiting({"t": BINARY}) as visit:
        page, ids = visit.page, []
        visit.open(name="annotator-1")
        for done, key in enumerate("1s"):
            ids.append(visit.item(done))
            page.keyboard.press(key)
        visit.item(2)
        for done in (1, 0):
            page.keyboard.press("u")
            assert visit.item(done) == ids[done]
        for done, key in enumerate("2s221"):
            ids[done:] = [visit.item(done)]
            page.keyboard.press(key)
        last = visit.item(5)
        assert labels(project) == {ids[0]: "spam", ids[2]: "spam", ids[3]: "spam", ids[4]: "ham"}

        page.get_by_role("link", name="Dashboard").click()
        quality = page.get_by_role("region", name="Production's quality")
        expect(quality.locator(".stat strong").first).to_have_text("75.0%")
        expect(quality).to_contain_text("and 1 without an answer")
        expect(quality.get_by_role("row", name="ham")).to_contain_text("undefined")  # production never says ham

        visit.enter("Field", "nonesuch")
        expect(page.get_by_role("alert")).to_contain_text('has a value for "nonesuch"')
        page.get_by_label("Field", exact=True).fill("half-typ")
        project.answer("t", [{"id": last, "label": "ham", "annotator": HOSTILE}])
        page.clock.fast_forward(31_000)
        expect(quality.locator(".stat strong").first).to_have_text("60.0%")
        expect(page.get_by_role("region", name="Queue")).to_contain_text(HOSTILE)
        expect(page.get_by_label("Field", exact=True)).to_have_value("half-typ")

        traffic = page.get_by_role("group", name="Events.")
        traffic.focus()
        expect(traffic.get_by_role("status")).to_contain_text("2023-11-15 00:00 UTCEvents 20")
        assert "NaN" not in page.content()

        page.get_by_role("link", name="Labelling").click()
        expect(page.locator("article")).to_contain_text("All 6 items so far are closed")
        visit.check("422")


def test_events_stay_text_and_the_guess_waits_to_be_asked_for(visiting):
    fields = {"text": HOSTILE, HOSTILE: {"big": 2**63 + 1}, "pictures": [PIXEL, "/planted"], "link": PIXEL}
    queue = QUEUE | {"instructions": HOSTILE, "images": ["pictures"]}
    with visiting({"t": BINARY | {"classes": [HOSTILE, "spam"], "queue": queue}}, fields) as visit:
        page = visit.page
        visit.open(name=HOSTILE)
        visit.item(0)
        assert page.locator("body").inner_text().count(HOSTILE) == 5  # name, instructions, field, value and class
        assert [image.get_attribute("src") for image in page.locator("main img").all()] == [PIXEL]
        expect(page.locator("article")).to_contain_text("9223372036854775809")

        assert "90.0%" not in page.content()
        assert not any(claim["guess"] for claim in visit.sent("claim"))
        page.keyboard.press("g")
        expect(page.locator(".guess")).to_contain_text("Production spam 90.0%")
        page.keyboard.press("2")
        visit.item(1)
        expect(page.locator(".guess")).to_be_empty()
        assert not visit.sent("claim")[-1]["guess"]
        visit.check()


def test_no_item_is_answered_unseen_or_lost_to_a_failure(visiting, project):
    with visiting({"t": BINARY}) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        first = visit.item(0)
        page.clock.pause_at(page.evaluate("Date.now() / 1000") + 60)
        page.keyboard.press("1")
        expect(page.locator("article .id")).not_to_have_text(first)
        page.keyboard.down("1")  # the tail of a double press
        second = visit.item(1)
        page.keyboard.down("1")  # still held
        page.keyboard.up("1")

        page.route("**/answer", lambda route: route.abort(), times=1)
        page.keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        assert visit.item(1) == second
        page.keyboard.press("2")
        visit.item(2)
        assert labels(project) == {first: "ham", second: "spam"}

        claims = len(visit.sent("claim"))
        page.clock.fast_forward(250_000)  # nobody is there
        with page.expect_response("**/claim"):
            page.mouse.move(5, 5)
            assert len(visit.sent("claim")) == claims
            page.clock.fast_forward(1000)
        visit.check("ERR_FAILED")


def test_numbers_many_classes_and_tasks_without_a_queue(visiting, project):
    tasks = {
        "price": {"numeric": True, "queue": QUEUE},
        "topic": {"classes": [f"sub {n}" for n in range(40)], "queue": QUEUE},
        "idle": {"numeric": True},
    }
    with visiting(tasks) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        priced = visit.item(0)
        for typed, why in [("1,500", "1500 or 1.500"), ("1,234.5", "separators"), ("12us", "not a number")]:
            page.get_by_label("Number").clear()
            page.keyboard.type(f"{typed}\n")
            expect(page.get_by_role("alert")).to_contain_text(why)
        visit.enter("Number", "-12,5")
        visit.item(1)
        assert labels(project, "price") == {priced: -12.5}

        page.get_by_label("Task").select_option("topic")
        sorted_item = visit.item(0)
        page.keyboard.type("sub 3")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        visit.item(1)
        assert labels(project, "topic") == {sorted_item: "sub 30"}

        page.get_by_label("Task").select_option("idle")
        expect(page.locator("main")).to_contain_text("has no queue")
        visit.check()


def test_tokens_are_asked_for_and_open_what_they_should(visiting):
    serve = {"tokens": {"reader": READER}, "annotator_tokens": {"annotator-2": LABELLER}}
    with visiting({"t": BINARY}, serve=serve, samples={"s": {"size": 8}}) as visit:
        page = visit.page
        visit.open()
        visit.enter("Token", "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not accepted")
        visit.enter("Token", LABELLER)
        visit.item(0)
        expect(page.locator("header")).to_contain_text("annotator-2")
        expect(page.get_by_role("link", name="Dashboard")).to_have_count(0)

        page.get_by_role("button", name="Sign out").click()
        visit.enter("Token", READER)
        page.get_by_role("link", name="Dashboard").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 8

        page.get_by_role("link", name="API", exact=True).click()
        paths = urllib3.request("GET", f"{visit.url}/openapi.json").json()["paths"]
        expect(page.locator("article h3 code")).to_have_text(list(paths))
        command = page.locator("#post-api-tasks-task-claim pre").inner_text()
        _, url, *options = shlex.split(command.replace("\\\n", "").replace("$TOKEN", READER))
        headers = dict(header.split(": ") for header in options[1:-2:2])
        assert len(json.loads(urllib3.request("POST", url, headers=headers, body=options[-1]).data)["items"]) == 1
        visit.check("401")


def lose_reply(route):
    route.fetch()
    route.abort()


@pytest.mark.parametrize("done", [0, 1])
def test_undo_during_a_save_takes_back_that_answer(visiting, project, done):
    with visiting({"t": BINARY}) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        for earlier in range(done):
            visit.item(earlier)
            page.keyboard.press("1")
        slipped = visit.item(done)
        held = []
        page.route("**/answer", lambda route: held.append(route), times=1)
        page.keyboard.press("1")
        page.keyboard.press("u")
        while not held:
            page.wait_for_timeout(10)
        with page.expect_response("**/undo"):
            held[0].continue_()
        expect(page.locator("article .id")).to_have_text(slipped)
        page.wait_for_timeout(500)
        assert visit.item(done) == slipped
        page.keyboard.press("2")
        visit.item(done + 1)
        assert (labels(project)[slipped], len(labels(project))) == ("spam", done + 1)
        visit.check()


def test_undo_during_a_save_that_fails_leaves_the_answer_before_it(visiting, project):
    with visiting({"t": BINARY}) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        first = visit.item(0)
        page.keyboard.press("1")
        visit.item(1)
        page.route("**/answer", lambda route: page.keyboard.press("u") or route.abort(), times=1)
        page.keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        assert (visit.sent("undo"), labels(project)) == ([], {first: "ham"})


def test_letters_in_the_number_box_are_no_commands(visiting, project):
    with visiting({"t": {"numeric": True, "queue": QUEUE}}) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        first = visit.item(0)
        visit.enter("Number", "5")
        visit.item(1)
        for word in ("unknown", "six", "good"):
            page.get_by_label("Number").clear()
            page.keyboard.type(f"{word}\n")
            expect(page.get_by_role("alert")).to_contain_text(f'"{word}" is not a number')
        assert labels(project) == {first: 5}
        page.keyboard.press("Escape")
        page.keyboard.press("u")
        assert visit.item(0) == first
        visit.check()


def test_after_a_lost_reply_the_page_finds_out_what_happened(visiting, project):
    with visiting({"t": BINARY}) as visit:
        page = visit.page
        visit.open(name="annotator-1")
        first = visit.item(0)
        page.route("**/answer", lose_reply, times=1)
        page.route("**/recall", lambda route: route.abort())
        page.keyboard.press("1")
        expect(page.get_by_role("alert")).to_contain_text("Checking whether")
        page.unroute("**/recall")
        page.clock.fast_forward(5000)
        visit.item(1)
        expect(page.locator(".last")).to_have_text(f"Saved ham for {first}")

        page.route("**/undo", lambda route: route.abort(), times=1)
        page.keyboard.press("u")
        expect(page.get_by_role("alert")).to_contain_text("Nothing was undone")
        assert labels(project) == {first: "ham"}
        page.route("**/undo", lambda route: route.fetch() and route.fulfill(status=504), times=1)
        page.keyboard.press("u")
        assert visit.item(0) == first
        expect(page.get_by_role("alert")).to_have_count(0)
        assert labels(project) == {}
        visit.check("ERR_FAILED", "504")


def test_a_second_tab_replaces_an_answer_only_when_told_to(visiting, project):
    with visiting({"t": BINARY}) as visit:
        visit.open(name="annotator-1")
        other = Visit(visit.page.context.new_page(), visit.url)
        other.open()
        shared = visit.item(0)
        assert other.item(0) == shared
        visit.page.keyboard.press("1")
        visit.item(1)
        other.page.keyboard.press("2")
        expect(other.page.get_by_role("alert")).to_contain_text('already answered "ham"')
        assert labels(project) == {shared: "ham"}
        other.page.get_by_role("button", name="Replace it").click()
        other.item(1)
        assert labels(project) == {shared: "spam"}
        other.check("409")


def test_an_answer_that_came_second_is_said_to_give_no_label(visiting, project):
    with visiting({"t": BINARY}) as visit:
        visit.open(name="annotator-1")
        first = visit.item(0)
        project.answer("t", [{"id": first, "label": "ham", "annotator": "annotator-2"}])
        visit.page.keyboard.press("2")
        expect(visit.page.locator(".notice")).to_contain_text("their label stands")
        assert labels(project) == {first: "ham"}


@pytest.mark.parametrize("tabs", [1, 2])
def test_signing_out_ends_every_tab_and_the_lease(visiting, project, tabs):
    with visiting({"t": BINARY}, serve={"annotator_tokens": {"annotator-1": LABELLER}}) as visit:
        visit.open()
        visit.enter("Token", LABELLER)
        visits = [visit, *(Visit(visit.page.context.new_page(), visit.url) for _ in range(tabs - 1))]
        for tab in visits:
            tab.open()
            tab.item(0)
        visit.page.get_by_role("button", name="Sign out").click()
        for tab in visits:
            expect(tab.page.get_by_role("dialog", name="Sign in")).to_be_visible()
            expect(tab.page.locator("article")).to_have_count(0)
        wait_for(lambda: project.status()["tasks"]["t"]["queue"]["leased"] == 0, 5, "the lease to end")


def test_a_change_of_name_reaches_every_tab(visiting):
    with visiting({"t": BINARY}) as visit:
        visit.open(name="annotator-1")
        visit.item(0)
        other = Visit(visit.page.context.new_page(), visit.url)
        other.open()
        other.item(0)
        visit.page.get_by_role("button", name="Change").click()
        visit.enter("Your name", "annotator-2")
        expect(other.page.locator("header")).to_contain_text("annotator-2")


@pytest.mark.parametrize("path", ["/", "/dashboard/"])
def test_a_misspelt_task_opens_no_other(visiting, path):
    with visiting({"spam": BINARY}) as visit:
        visit.open(f"{path}?task=spma")
        expect(visit.page.locator("main")).to_contain_text('There is no task "spma"')
        assert not [request for request in visit.requests if "/api/tasks/" in request.url]
        visit.page.get_by_role("link", name="spam").click()
        expect(visit.page).to_have_url(f"{visit.url}{path}?task=spam")
        visit.check()


def test_the_dashboard_shows_a_threshold_exactly_and_a_missing_coverage_as_unknown(visiting, project):
    def without_coverage(route):
        report = json.loads(route.fetch().text(), object_hook=lambda part: part | {"coverage": None})
        route.fulfill(json=report)

    with visiting({"t": BINARY}, {"p": 0.99999985}) as visit:
        page = visit.page
        project.answer("t", [{"id": item["id"], "label": "spam"} for item in project.rows("queue", "t")])
        page.route("**/report*", without_coverage)
        visit.open("/dashboard/?by=p")
        expect(page.locator(".stat", has_text="Threshold for").locator("strong")).to_have_text("0.99999985")
        expect(page.locator(".stat", has_text="Covering").locator("strong")).to_have_text("unknown")
        expect(page.get_by_role("region", name="Quality by field")).to_contain_text("unknown")
        visit.check()
