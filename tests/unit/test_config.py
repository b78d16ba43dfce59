"""Loading a config: its one-line errors, its secrets and its overrides from the environment."""

import pytest

from streamsample.config.pipeline import Config
from streamsample.errors import ConfigError

EVENTS = '[events]\npath = "e.jsonl"\nid = "id"\ntime = "ts"\n'
TASK = EVENTS + "[tasks.t]\nclasses = [false, true]\n"
FEEDBACK = TASK + '[tasks.t.feedback]\npath = "l.jsonl"\nid = "id"\ntime = "ts"\nwindow = "1h"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "streamsample.toml").write_text(text)
        return Config.load(tmp_path / "streamsample.toml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "events is required"),
        ("[events\n", "line 1"),
        ("[events]", "events.topic is required, or else path"),
        ('[events]\ntopic = "t"', 'events.topic = "t" needs kafka.bootstrap'),
        (EVENTS + 'topic = "t"', 'events.path = "e.jsonl" cannot go with topic'),
        (EVENTS + "[sample.s]", 'sample is not a setting; did you mean "samples"? choices: name, seed, kafka,'),
        (EVENTS + "[samples.s]\nsise = 5", 'samples.s.sise = 5 is not a setting; did you mean "size"? choices: size,'),
        (EVENTS + "[samples.s]\nsize = 0", "samples.s.size = 0 should be greater than or equal to 1"),
        (EVENTS + "[samples.s]", "samples.s.size is required, or else rate"),
        (EVENTS + "[samples.s]\nrate = 5", "samples.s.rate = 5 should be a share from 0 to 1"),
        (EVENTS + '[samples.s]\nsize = 1\nevery = "1 month"', 'every = "1 month" should be a duration such as'),
        (EVENTS + "[samples.s]\nsize = 1\nevery = 60", "units: ms, s, m, h, d, w"),
        (EVENTS + "[samples.s]\nsize = 1\nweight = { a = 1 }", "like { plan = { paid = 5, free = 1 } }"),
        (TASK + '[samples.s]\nsize = 1\nof = "x"', 'samples.s.of = "x" is not a task; choices: t'),
        (EVENTS + '[samples."a b"]\nsize = 1', 'samples.a b = "a b" should be a name'),
        (EVENTS + 'drop = ["id"]', 'events.drop = "id" removes "id", which is in use'),
        (EVENTS + '[kafka]\nbootstrap = "b"\nclient = "x"', "kafka.client = \"x\" should be 'kafka-python'"),
        (EVENTS + 'time_format = "%d/%m/%Y %H:%m"', "should be a strptime format with each code once"),
        (EVENTS + '[redis]\nurl = "redis://host:63x9"', "redis.url should be a redis:// or"),
        (EVENTS + '[kafka]\nbootstrap = "b"\npassword = "x"', '"PLAINTEXT" takes no password; choices: SASL_SSL'),
        (EVENTS + "[tasks.t]", "tasks.t.classes or numeric = true is required"),
        (EVENTS + '[tasks.t]\nclasses = ["a", "A"]', "names a class twice"),
        (EVENTS + '[tasks.t]\nclasses = ["a", "b"]\nscore = "p"', "tasks.t.positive is required"),
        (TASK + 'model = "forest"', 'tasks.t.model = "forest" should be "default", "production" or'),
        (TASK + '[tasks.t.queue]\nbudget = "5/month"', '"5/month" should be like "500/day"; periods: minute, hour,'),
        (TASK + '[tasks.t.queue]\nbudget = "5/day"\nround = "1h"', 'round = "1h" gives 0.208 items a round'),
        (FEEDBACK + 'combine = "avg"', "combine = \"avg\" should be 'first', 'last', 'max' or 'sum'"),
        (FEEDBACK + 'default = "x"', 'tasks.t.feedback.default = "x" is not one of the classes false, true'),
        (FEEDBACK + 'on = ["a", "b"]', 'feedback.id = ["id"] should have one field for each of: a, b'),
        (FEEDBACK.replace('time = "ts"\nwindow', "window"), "tasks.t.feedback.time is required"),
    ],
)
def test_a_mistake_gets_one_line_with_the_key_the_value_and_the_choices(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "line", ['url = "http://:hunter2@host"', 'uri = "redis://:hunter2@host"', 'password = "hunter2"']
)
def test_secrets_stay_out_of_messages(load, line):
    with pytest.raises(ConfigError) as raised:
        load(f"{EVENTS}[redis]\n{line}")
    assert "hunter2" not in str(raised.value)


def test_the_environment_overrides_the_file(load, monkeypatch):
    monkeypatch.setenv("STREAMSAMPLE_SEED", "9")
    monkeypatch.setenv("STREAMSAMPLE_REDIS__PASSWORD", "{secret")
    monkeypatch.setenv("STREAMSAMPLE_REDIS__URL", "redis://:secret@host")
    monkeypatch.setenv("STREAMSAMPLE_SAMPLES__MIXEDCASE__SIZE", "7")
    monkeypatch.setenv("STREAMSAMPLE_SERVICE_PORT", "set by Kubernetes")
    config = load(f"seed = 1\n{EVENTS}[samples.MixedCase]\nsize = 1")
    assert (config.seed, config.samples["MixedCase"].size) == (9, 7)
    assert config.redis.url.get_secret_value() == "redis://:secret@host"
    assert "secret" not in repr(config)
