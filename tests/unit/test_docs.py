"""Compares the manual with the product. Its `>>>` examples are doctests, and the tutorial has a test of its own."""

import ast
import inspect
import io
import re
import shlex
import tomllib
from contextlib import redirect_stdout, suppress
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
DOCS = ROOT / "docs"
INDEX = DOCS / "README.md"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", ROOT / "examples/README.md", *MANUAL]
CONFIG = DOCS / "reference/config.md"
COMMANDS = DOCS / "reference/commands.md"
MODEL = DOCS / "reference/model.md"
PYTHON = DOCS / "reference/python.md"
FUNCTIONS = DOCS / "guides/write-labelling-functions.md"
STEPS_GUIDE = DOCS / "guides/prepare-training-data.md"
# For each heading of the config page: its settings class, and the keys that are described under another heading.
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


def code_blocks(language, page):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def sections_of(page):
    """Returns the text under each second-level heading."""
    parts = re.split(r"^## (.*)", page.read_text(), flags=re.MULTILINE)
    return {heading.strip("`"): text for heading, text in zip(parts[1::2], parts[2::2], strict=True)}


def table_rows(text):
    """Returns the cells of each table row that begins with code."""
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines() if line.startswith("| `")]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def options_in(text):
    return set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_index_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", INDEX.read_text(), re.MULTILINE)
    assert sorted(DOCS / path for path in listed) == [page for page in MANUAL if page != INDEX]


def test_the_readme_leads_to_the_index():
    assert "](docs/README.md)" in (ROOT / "README.md").read_text()


def test_the_documented_layers_are_those_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract["type"] == "layers")
    rows = table_rows(sections_of(ROOT / "CONTRIBUTING.md")["Layers"])
    assert [" | ".join(code_in(packages)) for packages, _ in rows] == layers


def test_every_heading_of_the_config_page_is_a_section():
    assert list(sections_of(CONFIG)) == list(SECTIONS)


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_documented_settings_and_defaults_are_the_real_ones(heading):
    settings, described_elsewhere = SECTIONS[heading]
    rows = table_rows(sections_of(CONFIG)[heading])
    documented_keys = {key for keys, *_ in rows for key in code_in(keys)}
    assert documented_keys == settings.model_fields.keys() - set(described_elsewhere)
    for keys, default, _ in rows:
        field = settings.model_fields[code_in(keys)[-1]]
        if field.is_required():
            assert default == "required", keys
        elif (field.default or field.default == 0) and keys != "`classes`, `numeric`":
            documented = tomllib.loads(f"value = {code_in(default)[-1]}")["value"]
            assert TypeAdapter(field.rebuild_annotation()).validate_python(documented) == field.default, keys


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        if page not in (FUNCTIONS, STEPS_GUIDE)  # Their examples are other kinds of file, and are tested below.
        for number, block in enumerate(code_blocks("toml", page))
    ],
)
def test_a_toml_example_is_a_config_or_a_part_of_one(tmp_path, monkeypatch, block):
    if "[events]" not in block:
        block += '\n[events]\npath = "events.jsonl"\n'
        block += "".join(f'[tasks.{name}]\nclasses = ["a", "b"]\n' for name in tomllib.loads(block).get("tasks", ()))
    if "[label_studio]" in block:
        monkeypatch.setenv("STREAMSAMPLE_LABEL_STUDIO__TOKEN", "secret")
    (tmp_path / "c.toml").write_text(block)
    assert Config.load(tmp_path / "c.toml").model_fields_set == tomllib.loads(block).keys()


def test_the_example_of_labelling_functions_loads(tmp_path):
    (example,) = code_blocks("toml", FUNCTIONS)
    (tmp_path / "functions.toml").write_text(example)
    assert list(read_rules(tmp_path / "functions.toml")) == ["plea", "known_sender", "short"]


def test_the_example_of_templates_fills_them(tmp_path):
    (example,) = code_blocks("toml", STEPS_GUIDE)
    (tmp_path / "templates.toml").write_text(example)
    data = Dataset.of([{"text": "see you soon", "label": "ham"}, {"text": "win now", "label": "spam"}], "label")
    augmented = templates(data, file=str(tmp_path / "templates.toml"), column="text")
    assert "You have won a phone!" in set(augmented.frame["text"])


def test_the_example_of_a_strategy_prefers_large_amounts():
    (example,) = (block for block in code_blocks("python", MODEL) if "def doubtful_and_large" in block)
    namespace = {}
    exec(example, namespace)
    learner = streamsample.Learner(classes=[0, 1], features="features.x", strategy=namespace["doubtful_and_large"])
    learner.learn([{"features": {"x": x}} for x in range(40)], [x >= 20 for x in range(40)])
    small, large = learner.score([{"features": {"x": 20, "amount": amount}} for amount in (1, 1000)]).uncertainty
    assert 0 < small < large


def documented_command_lines():
    for page in PAGES:
        lines = [line.removeprefix("$ ") for block in code_blocks("sh|console", page) for line in block.splitlines()]
        lines += re.findall(r"`(streamsample [\w-]+ [^`]+)`", page.read_text())
        yield from (line for line in lines if line.startswith("streamsample "))


# --version exits before it parses a command, and has its own test.
@pytest.mark.parametrize("line", sorted(set(documented_command_lines()) - {"streamsample --version"}))
def test_a_command_line_parses(line):
    words = shlex.split(line.partition(" | ")[0], comments=True)[1:]
    args = parser().parse_args(words)
    assert args.command == words[0]
    assert len(read_steps(vars(args).get("step", []))) == words.count("--step")


def real_commands(*words):
    """Yields the name and options of each command under these words, as `--help` gives them."""
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        parser().parse_args([*words, "--help"])
    usage, _, details = printed.getvalue().partition("\n\n")
    subcommands = re.findall(r"^ {4}([a-z][\w-]*)", details, re.MULTILINE)
    for subcommand in subcommands:
        yield from real_commands(*words, subcommand)
    if not subcommands:
        yield " ".join(words), options_in(usage) - {"--config"}


def test_the_documented_commands_are_the_real_ones():
    tables = COMMANDS.read_text().partition("## Shared options")[0]
    documented = {code_in(row[0])[0].split()[0] for row in table_rows(tables)}
    assert documented == {name.split()[0] for name, _ in real_commands()}


@pytest.mark.parametrize(("name", "real_options"), dict(real_commands()).items())
def test_a_commands_documented_options_are_the_real_ones(name, real_options):
    tables = COMMANDS.read_text().partition("## Shared options")[0]
    rows = re.findall(rf"^\| `{name}[ `].*", tables, re.MULTILINE)
    documented_options = options_in(" ".join(rows))
    shared_options = options_in(sections_of(COMMANDS)["Shared options"])
    assert rows
    assert documented_options <= real_options <= documented_options | shared_options


def documented_steps():
    """Returns each step's options with their defaults. An option that is shown with no default gets `...`."""
    tables = STEPS_GUIDE.read_text().partition("## Mix several tasks")[0]
    steps = {}
    for signature, _ in table_rows(tables):
        source = re.sub(r", ([a-z]+)(?=[,)])", r", \1=...", signature.strip("`"))
        node = ast.parse(source, mode="eval").body
        if isinstance(node, ast.Call):
            steps[node.func.id] = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        else:
            steps[node.id] = {}
    return steps


def test_the_documented_steps_and_their_defaults_are_the_real_ones():
    documented = documented_steps()
    assert documented.keys() == STEPS.keys()
    for name, options in documented.items():
        _data, *parameters = inspect.signature(STEPS[name]).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters}
        assert options.keys() == defaults.keys() - {"seed"}, name
        for key, value in options.items():
            assert value is ... or str(defaults[key]) == str(value) or defaults[key] == value, (name, key)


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
    class_name = type(instance).__name__
    for calls, _ in table_rows(sections_of(PYTHON)[class_name]):
        for call in code_in(calls):
            name, *arguments = re.findall(r"(?<![=\w])\w+", call)
            member = type(instance) if name == class_name else getattr(instance, name)
            assert not arguments or set(arguments) <= inspect.signature(member).parameters.keys()


def test_the_documented_modules_have_their_names():
    for module, names, _ in table_rows(sections_of(PYTHON)["Offline work"]):
        assert set(code_in(names)) <= set(dir(import_module(f"streamsample.{module.strip('`')}")))
