"""The pages, used in Chromium as people would use them."""

import csv
import json
import os
import shutil
from contextlib import contextmanager

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from support.project import HOUR, T0
from support.servers import wait_for

MARKUP = '<img src="/planted" onerror="document.title = 1"><script>document.title = 1</script>'
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
QUEUE = {"budget": "6/hour", "round": "1h"}
BINARY = {"classes": ["ham", "spam"], "positive": "spam", "score": "p", "queue": QUEUE}
READER_TOKEN = "reader-0123456789abcdef"
ANNOTATOR_TOKEN = "labeller-0123456789abcdef"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


class Tab:
    """A browser tab that records its requests and errors. The test controls its clock."""

    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.requests = []
        self.errors = []
        expect.set_options(timeout=20_000)
        page.clock.install()
        # On a busy machine, a request sent just after a page's first route is added can slip past it. This route
        # matches nothing, and keeps interception on from the start.
        page.route("**/no-such-path", lambda route: route.abort())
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

    def wait_for_item(self, done):
        """Waits until `done` items have been answered and the next one accepts an answer. Returns its id."""
        expect(self.page.locator(".progress dd").first).to_have_text(str(done))
        item_id = self.page.locator("article .id").inner_text()
        self.page.clock.fast_forward(400)
        expect(self.page.locator("article")).to_have_attribute("aria-busy", "false")
        return item_id

    def sent(self, action):
        """Returns the bodies of the requests for one action, such as "claim"."""
        return [request.post_data_json for request in self.requests if request.url.endswith(f"/{action}")]

    def assert_clean(self, *expected_errors):
        """Asserts that no request went to another server, and that no other error was logged."""
        local_prefixes = (f"{self.url}/", f"blob:{self.url}/", "data:")
        assert [request.url for request in self.requests if not request.url.startswith(local_prefixes)] == []
        assert [error for error in self.errors if not any(part in error for part in expected_errors)] == []


@pytest.fixture
def open_tab(browser, project):
    """Gives a function that serves a pipeline and opens a tab on it. Production calls every event spam."""

    @contextmanager
    def serve_and_open(tasks, fields=None, **sections):
        events = [{"id": f"e{n}", "ts": T0 + n * HOUR // 20, "n": n, "p": 0.9, **(fields or {})} for n in range(20)]
        project.append("events.jsonl", events)
        project.configure(events={"path": "events.jsonl", "id": "id", "time": "ts"}, tasks=tasks, **sections).run()
        with project.serve() as url, browser.new_context() as context:
            yield Tab(context.new_page(), url)

    return serve_and_open


def labels(project, task="t"):
    return {row["id"]: row["label"] for row in project.rows("export", task)}


def test_answers_by_keyboard_reach_the_dashboard(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        ids = []
        tab.open(name="annotator-1")
        for done, key in enumerate("1s"):
            ids.append(tab.wait_for_item(done))
            page.keyboard.press(key)
        tab.wait_for_item(2)
        for done in (1, 0):
            page.keyboard.press("u")
            assert tab.wait_for_item(done) == ids[done]
        for done, key in enumerate("2s221"):
            ids[done:] = [tab.wait_for_item(done)]
            page.keyboard.press(key)
        last = tab.wait_for_item(5)
        assert labels(project) == {ids[0]: "spam", ids[2]: "spam", ids[3]: "spam", ids[4]: "ham"}

        page.get_by_role("link", name="Dashboard").click()
        quality = page.get_by_role("region", name="Production's quality")
        expect(quality.locator(".stat strong").first).to_have_text("75.0%")
        expect(quality).to_contain_text("and 1 without an answer")
        expect(quality.get_by_role("row", name="ham")).to_contain_text("undefined")  # production never says ham

        tab.enter("Field", "nonesuch")
        expect(page.get_by_role("alert")).to_contain_text('has a value for "nonesuch"')
        page.get_by_label("Field", exact=True).fill("half-typ")
        project.answer("t", [{"id": last, "label": "ham", "annotator": MARKUP}])
        page.clock.fast_forward(31_000)
        expect(quality.locator(".stat strong").first).to_have_text("60.0%")
        expect(page.get_by_role("region", name="Queue")).to_contain_text(MARKUP)
        expect(page.get_by_label("Field", exact=True)).to_have_value("half-typ")

        traffic = page.get_by_role("group", name="Events.")
        traffic.focus()
        expect(traffic.get_by_role("status")).to_contain_text("2023-11-15 00:00 UTCEvents 20")
        assert "NaN" not in page.content()

        page.get_by_role("link", name="Labelling").click()
        expect(page.locator("article")).to_contain_text("All 6 items so far are closed")
        tab.assert_clean("422")


def test_events_stay_text_and_the_guess_waits_to_be_asked_for(open_tab):
    fields = {"text": MARKUP, MARKUP: {"big": 2**63 + 1}, "pictures": [PIXEL, "/planted"], "link": PIXEL}
    queue = QUEUE | {"instructions": MARKUP, "images": ["pictures"]}
    with open_tab({"t": BINARY | {"classes": [MARKUP, "spam"], "queue": queue}}, fields) as tab:
        page = tab.page
        tab.open(name=MARKUP)
        tab.wait_for_item(0)
        assert page.locator("body").inner_text().count(MARKUP) == 5  # name, instructions, field, value and class
        assert [image.get_attribute("src") for image in page.locator("main img").all()] == [PIXEL]
        expect(page.locator("article")).to_contain_text("9223372036854775809")

        assert "90.0%" not in page.content()
        assert not any(claim["guess"] for claim in tab.sent("claim"))
        page.keyboard.press("g")
        expect(page.locator(".guess")).to_contain_text("Production spam 90.0%")
        page.keyboard.press("2")
        tab.wait_for_item(1)
        expect(page.locator(".guess")).to_be_empty()
        assert not tab.sent("claim")[-1]["guess"]
        tab.assert_clean()


def test_no_item_is_answered_unseen_or_lost_to_a_failure(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        first = tab.wait_for_item(0)
        page.clock.pause_at(page.evaluate("Date.now() / 1000") + 60)
        page.keyboard.press("1")
        expect(page.locator("article .id")).not_to_have_text(first)
        page.keyboard.down("1")  # the second half of a double press
        second = tab.wait_for_item(1)
        page.keyboard.down("1")  # still held
        page.keyboard.up("1")

        page.route("**/answer", lambda route: route.abort(), times=1)
        page.keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        assert tab.wait_for_item(1) == second
        page.keyboard.press("2")
        tab.wait_for_item(2)
        assert labels(project) == {first: "ham", second: "spam"}

        claims = len(tab.sent("claim"))
        page.clock.fast_forward(250_000)  # nobody is there
        with page.expect_response("**/claim"):
            page.mouse.move(5, 5)
            assert len(tab.sent("claim")) == claims
            page.clock.fast_forward(1000)
        tab.assert_clean("ERR_FAILED")


def test_numbers_many_classes_and_tasks_without_a_queue(open_tab, project):
    tasks = {
        "price": {"numeric": True, "queue": QUEUE},
        "topic": {"classes": [f"sub {n}" for n in range(40)], "queue": QUEUE},
        "idle": {"numeric": True},
    }
    with open_tab(tasks) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        price_item = tab.wait_for_item(0)
        for typed, reason in [("1,500", "1500 or 1.500"), ("1,234.5", "separators"), ("12us", "not a number")]:
            page.get_by_label("Number").clear()
            page.keyboard.type(f"{typed}\n")
            expect(page.get_by_role("alert")).to_contain_text(reason)
        tab.enter("Number", "-12,5")
        tab.wait_for_item(1)
        assert labels(project, "price") == {price_item: -12.5}

        page.get_by_label("Task").select_option("topic")
        topic_item = tab.wait_for_item(0)
        page.keyboard.type("sub 3")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        tab.wait_for_item(1)
        assert labels(project, "topic") == {topic_item: "sub 30"}

        page.get_by_label("Task").select_option("idle")
        expect(page.locator("main")).to_contain_text("has no queue")
        tab.assert_clean()


def test_tokens_are_asked_for_and_open_what_they_should(open_tab):
    serve = {"tokens": {"reader": READER_TOKEN}, "annotator_tokens": {"annotator-2": ANNOTATOR_TOKEN}}
    with open_tab({"t": BINARY}, serve=serve, samples={"s": {"size": 8}}) as tab:
        page = tab.page
        tab.open()
        tab.enter("Token", "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not accepted")
        tab.enter("Token", ANNOTATOR_TOKEN)
        tab.wait_for_item(0)
        expect(page.locator("header")).to_contain_text("annotator-2")
        expect(page.get_by_role("link", name="Dashboard")).to_have_count(0)

        page.get_by_role("button", name="Sign out").click()
        tab.enter("Token", READER_TOKEN)
        page.get_by_role("link", name="Dashboard").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 8

        page.get_by_role("link", name="API", exact=True).click()
        claim = try_out(page, "/api/tasks/{task}/claim", {"task": "t"}, body={"count": 1})  # with the page's token
        assert len(claim.json()["items"]) == 1
        tab.assert_clean("401")


def try_out(page, route, parameters=None, body=None):
    """Sends a request from Swagger UI, and returns the response once the page shows it."""
    operation = page.locator(".opblock", has=page.locator(f'[data-path="{route}"]'))
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    for name, value in (parameters or {}).items():
        operation.get_by_placeholder(name, exact=True).fill(value)
    if body:
        operation.locator("textarea").fill(json.dumps(body))
    page.clock.fast_forward(1000)  # Swagger UI takes in typed text after a delay
    with page.expect_response(f"**{route.format_map(parameters or {})}*") as pending:
        operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table tbody .response-col_status")).to_have_text(
        str(pending.value.status)
    )
    return pending.value


def test_the_api_reference_lists_every_route_and_tries_them_out_with_no_outside_request(open_tab):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        tab.open("/docs/")
        routes = urllib3.request("GET", f"{tab.url}/openapi.json").json()["paths"]
        expect(page.locator(".opblock-summary-path")).to_have_text(list(routes))

        assert try_out(page, "/api/status").status == 200
        expect(page.locator(".live-responses-table")).to_contain_text('"read": 20')
        claim = try_out(page, "/api/tasks/{task}/claim", {"task": "t"}, body={"annotator": "annotator-1", "count": 2})
        assert len(claim.json()["items"]) == 2
        assert try_out(page, "/api/samples/{name}", {"name": "nonesuch"}).status == 404
        expect(page.locator(".errors-wrapper")).to_have_count(0)  # where a reference that does not resolve is listed
        tab.assert_clean("404")  # a breach of the Content-Security-Policy would be logged too


def test_the_api_reference_opens_without_a_token_and_takes_one(open_tab):
    with open_tab({"t": BINARY}, serve={"tokens": {"reader": READER_TOKEN}}) as tab:
        page = tab.page
        tab.open("/docs/")
        assert try_out(page, "/api/status").status == 401

        page.get_by_role("button", name="Authorize", exact=True).click()
        dialog = page.locator(".modal-ux")
        dialog.get_by_role("textbox").fill(READER_TOKEN)
        dialog.get_by_role("button", name="Apply credentials").click()
        dialog.get_by_text("Close", exact=True).click()
        assert try_out(page, "/api/pipeline").json()["annotator"] == "reader"
        tab.assert_clean("401")


def lose_reply(route):
    """Lets a request reach the server, and drops its reply."""
    route.fetch()
    route.abort()


@pytest.mark.parametrize("done", [0, 1])
def test_undo_during_a_save_takes_back_that_answer(open_tab, project, done):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        for earlier in range(done):
            tab.wait_for_item(earlier)
            page.keyboard.press("1")
        mistaken = tab.wait_for_item(done)
        held_requests = []
        page.route("**/answer", lambda route: held_requests.append(route), times=1)
        page.keyboard.press("1")
        page.keyboard.press("u")

        def is_answer_held():
            page.wait_for_timeout(10)  # Playwright runs route handlers only during its own calls
            return held_requests

        wait_for(is_answer_held, 20, "the answer to be sent")
        with page.expect_response("**/undo"):
            held_requests[0].continue_()
        expect(page.locator("article .id")).to_have_text(mistaken)
        page.wait_for_timeout(500)
        assert tab.wait_for_item(done) == mistaken
        page.keyboard.press("2")
        tab.wait_for_item(done + 1)
        assert (labels(project)[mistaken], len(labels(project))) == ("spam", done + 1)
        tab.assert_clean()


def test_undo_during_a_save_that_fails_leaves_the_answer_before_it(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        first = tab.wait_for_item(0)
        page.keyboard.press("1")
        tab.wait_for_item(1)
        page.route("**/answer", lambda route: page.keyboard.press("u") or route.abort(), times=1)
        page.keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        assert (tab.sent("undo"), labels(project)) == ([], {first: "ham"})


def test_letters_in_the_number_box_are_no_commands(open_tab, project):
    with open_tab({"t": {"numeric": True, "queue": QUEUE}}) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        first = tab.wait_for_item(0)
        tab.enter("Number", "5")
        tab.wait_for_item(1)
        for word in ("unknown", "six", "good"):
            page.get_by_label("Number").clear()
            page.keyboard.type(f"{word}\n")
            expect(page.get_by_role("alert")).to_contain_text(f'"{word}" is not a number')
        assert labels(project) == {first: 5}
        page.keyboard.press("Escape")
        page.keyboard.press("u")
        assert tab.wait_for_item(0) == first
        tab.assert_clean()


def test_after_a_lost_reply_the_page_finds_out_what_happened(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        page = tab.page
        tab.open(name="annotator-1")
        first = tab.wait_for_item(0)
        page.route("**/answer", lose_reply, times=1)
        page.route("**/recall", lambda route: route.abort())
        page.keyboard.press("1")
        expect(page.get_by_role("alert")).to_contain_text("Checking whether")
        page.unroute("**/recall")
        page.clock.fast_forward(5000)
        tab.wait_for_item(1)
        expect(page.locator(".last-vote")).to_have_text(f"Saved ham for {first}")

        page.route("**/undo", lambda route: route.abort(), times=1)
        page.keyboard.press("u")
        expect(page.get_by_role("alert")).to_contain_text("Nothing was undone")
        assert labels(project) == {first: "ham"}
        page.route("**/undo", lambda route: route.fetch() and route.fulfill(status=504), times=1)
        page.keyboard.press("u")
        assert tab.wait_for_item(0) == first
        expect(page.get_by_role("alert")).to_have_count(0)
        assert labels(project) == {}
        tab.assert_clean("ERR_FAILED", "504")


def test_a_second_tab_replaces_an_answer_only_when_told_to(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        tab.open(name="annotator-1")
        other = Tab(tab.page.context.new_page(), tab.url)
        other.open()
        shared = tab.wait_for_item(0)
        assert other.wait_for_item(0) == shared
        tab.page.keyboard.press("1")
        tab.wait_for_item(1)
        other.page.keyboard.press("2")
        expect(other.page.get_by_role("alert")).to_contain_text('already answered "ham"')
        assert labels(project) == {shared: "ham"}
        other.page.get_by_role("button", name="Replace it").click()
        other.wait_for_item(1)
        assert labels(project) == {shared: "spam"}
        other.assert_clean("409")


def test_an_answer_that_came_second_gets_a_notice_that_it_gives_no_label(open_tab, project):
    with open_tab({"t": BINARY}) as tab:
        tab.open(name="annotator-1")
        first = tab.wait_for_item(0)
        project.answer("t", [{"id": first, "label": "ham", "annotator": "annotator-2"}])
        tab.page.keyboard.press("2")
        expect(tab.page.locator(".notice")).to_contain_text("their label stands")
        assert labels(project) == {first: "ham"}


@pytest.mark.parametrize("tabs", [1, 2])
def test_signing_out_ends_every_tab_and_the_lease(open_tab, project, tabs):
    with open_tab({"t": BINARY}, serve={"annotator_tokens": {"annotator-1": ANNOTATOR_TOKEN}}) as tab:
        tab.open()
        tab.enter("Token", ANNOTATOR_TOKEN)
        all_tabs = [tab, *(Tab(tab.page.context.new_page(), tab.url) for _ in range(tabs - 1))]
        for each_tab in all_tabs:
            each_tab.open()
            each_tab.wait_for_item(0)
        tab.page.get_by_role("button", name="Sign out").click()
        for each_tab in all_tabs:
            expect(each_tab.page.get_by_role("dialog", name="Sign in")).to_be_visible()
            expect(each_tab.page.locator("article")).to_have_count(0)
        wait_for(lambda: project.status()["tasks"]["t"]["queue"]["leased"] == 0, 5, "the lease to end")


def test_a_change_of_name_reaches_every_tab(open_tab):
    with open_tab({"t": BINARY}) as tab:
        tab.open(name="annotator-1")
        tab.wait_for_item(0)
        other = Tab(tab.page.context.new_page(), tab.url)
        other.open()
        other.wait_for_item(0)
        tab.page.get_by_role("button", name="Change").click()
        tab.enter("Your name", "annotator-2")
        expect(other.page.locator("header")).to_contain_text("annotator-2")


@pytest.mark.parametrize("path", ["/", "/dashboard/"])
def test_a_misspelt_task_opens_no_other(open_tab, path):
    with open_tab({"spam": BINARY}) as tab:
        tab.open(f"{path}?task=spma")
        expect(tab.page.locator("main")).to_contain_text('There is no task "spma"')
        assert not [request for request in tab.requests if "/api/tasks/" in request.url]
        tab.page.get_by_role("link", name="spam").click()
        expect(tab.page).to_have_url(f"{tab.url}{path}?task=spam")
        tab.assert_clean()


def test_the_dashboard_shows_a_threshold_exactly_and_a_missing_coverage_as_unknown(open_tab, project):
    def without_coverage(route):
        report = json.loads(route.fetch().text(), object_hook=lambda part: part | {"coverage": None})
        route.fulfill(json=report)

    with open_tab({"t": BINARY}, {"p": 0.99999985}) as tab:
        page = tab.page
        project.answer("t", [{"id": item["id"], "label": "spam"} for item in project.rows("queue", "t")])
        page.route("**/report*", without_coverage)
        tab.open("/dashboard/?by=p")
        expect(page.locator(".stat", has_text="Threshold for").locator("strong")).to_have_text("0.99999985")
        expect(page.locator(".stat", has_text="Covering").locator("strong")).to_have_text("unknown")
        expect(page.get_by_role("region", name="Quality by field")).to_contain_text("unknown")
        tab.assert_clean()
