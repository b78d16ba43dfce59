"""The manual against the product. Its `>>>` examples are doctests, and the tutorial has a test of its own."""

import ast
import inspect
import re
import shlex
import tomllib
from argparse import _SubParsersAction
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import streamsample
from streamsample.cli.main import parser
from streamsample.config import feedback, functions, queues, samples, servers, sources, tasks
from streamsample.config.pipeline import Config
from streamsample.dataset.steps import STEPS, read_steps, templates
from streamsample.dataset.table import Dataset
from streamsample.dataset.weak_labels import read_rules

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
# By heading in config.md. A heading leaves out the keys that another describes.
SECTIONS = {
    "Top level": (Config, Config.model_fields.keys() - {"name", "seed"}),
    "[kafka]": (servers.Kafka, servers.Server.model_fields),
    "[redis]": (servers.Redis, servers.Server.model_fields),
    "[registry]": (servers.Registry, servers.Server.model_fields),
    "Credentials": (servers.Server, ()),
    "Sources": (sources.SourceSettings, ()),
    "[events]": (sources.Events, sources.SourceSettings.model_fields),
    "[samples.NAME]": (samples.Sample, ()),
    "[tasks.NAME]": (tasks.Task, ("feedback", "functions", "queue")),
    "[tasks.NAME.feedback]": (feedback.Feedback, sources.SourceSettings.model_fields),
    "[tasks.NAME.functions.NAME]": (functions.Function, ()),
    "[tasks.NAME.queue]": (queues.Queue, ()),
    "[output]": (sources.Outputs, ()),
    "[monitoring]": (servers.Monitoring, ()),
    "[serve]": (servers.Serve, ()),
    "[label_studio]": (servers.LabelStudio, ()),
}


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def blocks(language, text):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def headings(page):
    """The text under each."""
    parts = re.split(r"^## (.*)", text_of(page), flags=re.MULTILINE)
    return {heading.strip("`"): text for heading, text in zip(parts[1::2], parts[2::2], strict=True)}


def table_rows(text):
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines() if line.startswith("| `")]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        other = page.parent / target if target else page
        assert other.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_every_heading_of_the_config_page_is_a_section():
    assert list(headings("config.md")) == list(SECTIONS)


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_documented_settings_and_defaults_are_the_real_ones(heading):
    (section, elsewhere), rows = SECTIONS[heading], table_rows(headings("config.md")[heading])
    assert {key for keys, *_ in rows for key in code_in(keys)} == section.model_fields.keys() - set(elsewhere)
    for keys, default, _ in rows:
        field = section.model_fields[code_in(keys)[-1]]
        if field.default or field.default == 0:
            if field.is_required():
                assert default == "required", keys
            elif keys != "`classes`, `numeric`":
                stated = tomllib.loads(f"value = {code_in(default)[-1]}")["value"]
                assert TypeAdapter(field.rebuild_annotation()).validate_python(stated) == field.default, keys


@pytest.mark.parametrize(
    ("page", "block"),
    [
        pytest.param(page, block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks("toml", page.read_text()))
        if page.name not in ("labels.md", "steps.md")
    ],
)
def test_a_toml_example_is_a_config_or_a_part_of_one(tmp_path, monkeypatch, page, block):
    if "[events]" not in block:
        block += '\n[events]\npath = "events.jsonl"\n'
        block += "".join(f'[tasks.{name}]\nclasses = ["a", "b"]\n' for name in tomllib.loads(block).get("tasks", ()))
    if "[label_studio]" in block:
        monkeypatch.setenv("STREAMSAMPLE_LABEL_STUDIO__TOKEN", "secret")
    (tmp_path / "c.toml").write_text(block)
    assert Config.load(tmp_path / "c.toml").model_fields_set == tomllib.loads(block).keys()


def test_the_example_of_labelling_functions_loads(tmp_path):
    (tmp_path / "functions.toml").write_text(*blocks("toml", text_of("labels.md")))
    assert list(read_rules(tmp_path / "functions.toml")) == ["plea", "known_sender", "short"]


def test_the_example_of_templates_fills_them(tmp_path):
    (tmp_path / "templates.toml").write_text(*blocks("toml", text_of("steps.md")))
    data = Dataset.of([{"text": "see you soon", "label": "ham"}, {"text": "win now", "label": "spam"}], "label")
    made = templates(data, file=str(tmp_path / "templates.toml"), column="text")
    assert "You have won a phone!" in set(made.frame["text"])


def test_the_example_of_a_strategy_prefers_large_amounts():
    exec(*blocks("python", text_of("model.md")), names := {})
    learner = streamsample.Learner(classes=[0, 1], features="features.x", strategy=names["doubtful_and_large"])
    learner.learn([{"features": {"x": x}} for x in range(40)], [x >= 20 for x in range(40)])
    small, large = learner.score([{"features": {"x": 20, "amount": amount}} for amount in (1, 1000)]).uncertainty
    assert 0 < small < large


def command_lines():
    for page in PAGES:
        text = page.read_text()
        lines = [line.removeprefix("$ ") for block in blocks("sh|console", text) for line in block.splitlines()]
        inline = re.findall(r"`(streamsample [\w-]+ [^`]+)`", text)
        yield from (line for line in lines + inline if line.startswith("streamsample "))


@pytest.mark.parametrize("line", sorted(set(command_lines())))
def test_a_command_line_parses(line):
    words = shlex.split(line.partition(" | ")[0], comments=True)[1:]
    args = parser().parse_args(words)
    assert args.command == words[0]
    assert len(read_steps(vars(args).get("step", []))) == words.count("--step")


def commands(above, prefix=""):
    """Each one's name and options."""
    for name, own in next(a for a in above._actions if isinstance(a, _SubParsersAction)).choices.items():
        if own._subparsers:
            yield from commands(own, f"{name} ")
        else:
            yield prefix + name, set(re.findall(r"--[\w-]+", own.format_usage())) - {"--config"}


@pytest.mark.parametrize(("name", "options"), dict(commands(parser())).items())
def test_a_commands_documented_options_are_the_real_ones(name, options):
    table, _, notes = text_of("commands.md").partition("\n## ")[0].rpartition("|\n")
    rows = re.findall(rf"^\| `{name}[ `].*", table, re.MULTILINE)
    own, shared = (set(re.findall(r"--[\w-]+", text)) for text in (" ".join(rows), notes))
    assert rows
    assert own <= options <= own | shared


def test_the_documented_steps_and_their_defaults_are_the_real_ones():
    documented = {}
    for spelled, _ in table_rows(text_of("steps.md")):
        call = ast.parse(re.sub(r", ([a-z]+)(?=[,)])", r", \1=...", spelled.strip("`")), mode="eval").body
        options = {own.arg: ast.literal_eval(own.value) for own in getattr(call, "keywords", ())}
        documented[getattr(call, "func", call).id] = options
    assert documented.keys() == STEPS.keys()
    for name, options in documented.items():
        real = dict(list(inspect.signature(STEPS[name]).parameters.items())[1:])
        assert options.keys() == real.keys() - {"seed"}, name
        for key, value in options.items():
            assert value is ... or str(real[key].default) == str(value) or real[key].default == value, (name, key)


@pytest.mark.parametrize(
    "instance",
    [
        streamsample.Sampler(size=1),
        streamsample.Joiner(numeric=True, events={}, feedback={"id": "id", "window": "1h"}),
        streamsample.Learner(numeric=True),
    ],
    ids=lambda instance: type(instance).__name__,
)
def test_the_documented_calls_are_real(instance):
    kind = type(instance)
    for call in (call for row in table_rows(headings("python.md")[kind.__name__]) for call in code_in(row[0])):
        name, *arguments = re.findall(r"(?<![=\w])\w+", call)
        found = kind if name == kind.__name__ else getattr(instance, name)
        assert not arguments or set(arguments) <= inspect.signature(found).parameters.keys()


def test_the_documented_modules_have_their_names():
    for module, names, _ in table_rows(headings("python.md")["Offline work"]):
        assert set(code_in(names)) <= set(dir(import_module(f"streamsample.{module.strip('`')}")))
