"""Keywords match in any script, and no regular expression holds up a worker."""

import re
import time
from pathlib import Path

import pytest

from streamsample.config.functions import Function
from streamsample.labelling.functions import Functions


def functions(**settings):
    return Functions({"f": Function.parse({"field": "text", "label": "yes", **settings})}, ["yes", "no"], Path())


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("退款", "我想申请退款谢谢"),
        ("返金", "返金をお願いします"),
        ("エラー", "API2エラー500です"),
        ("คืนเงิน", "ขอคืนเงินด้วย"),
        ("환불", "환불을 원해요"),
        ("iphone", "我的iPhone坏了"),
        ("free", "\u2764\ufe0fFREE"),
        ("C++", "I like c++."),
        ("check out", "Check Out this"),
    ],
)
def test_a_keyword_is_found_in_any_script(keyword, text):
    assert functions(keywords=[keyword]).votes({"text": text})


@pytest.mark.parametrize(("keyword", "text"), [("phone", "我的iPhone坏了"), ("caf", "café"), ("कम", "कमी")])
def test_part_of_a_word_is_no_keyword(keyword, text):
    assert not functions(keywords=[keyword]).votes({"text": text})


@pytest.mark.parametrize(
    "pattern",
    [r"(?i)^FREE\b", r"(\w)\1", r"(?<!no )refund(?=s)", r"(?P<d>\d)-(?P=d)", r"\bcafé\Z", r"(?>a+)b", "x{,2}$"],
)
def test_a_regex_means_what_it_does_in_python(pattern):
    rules = functions(regex=pattern)
    for text in ("free refunds", "no refunds", "7-7", "un café", "aab", ""):
        assert bool(rules.votes({"text": text})) == bool(re.search(pattern, text))


@pytest.mark.parametrize("length", [22, 60], ids=["slow", "endless"])
def test_a_stream_of_texts_that_make_a_regex_backtrack_does_not_stall_the_worker(project, length):
    texts = ["aaaa" if n % 10 == 9 else "a" * length + "!" for n in range(2000)]
    project.append("events.jsonl", [{"text": text} for text in texts])
    function = {"field": "text", "regex": "^(a|aa|a{1,2})+$", "label": True}
    project.configure(
        events={"path": "events.jsonl"}, tasks={"t": {"classes": [False, True], "functions": {"f": function}}}
    )
    with project.spawn("run") as worker:
        assert worker.wait(30) == 0
    assert len(project.written("labelled")) == 200
    assert "its regex backtracks too much" in project.ok("status").out


def test_one_endless_search_gives_up_after_about_a_second():
    rules = functions(regex="^(a|aa)+$")
    start = time.process_time()
    assert not rules.votes({"text": "a" * 38 + "!"})
    assert time.process_time() - start < 2
