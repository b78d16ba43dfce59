import re
from pathlib import Path

import pytest

from streamsample.cli.main import parser
from streamsample.config import functions, pipeline, samples, servers, sources, tasks

ROOT = Path(__file__).parent.parent


def test_the_readmes_config_is_valid(tmp_path):
    (tmp_path / "c.toml").write_text(re.search(r"```toml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    assert pipeline.Config.load(tmp_path / "c.toml").tasks["fraud"].queue.budget.items == 500


def test_the_documented_settings_are_the_real_ones():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    sections = (
        servers.Kafka,
        servers.Redis,
        servers.Monitoring,
        servers.Serve,
        servers.LabelStudio,
        sources.Outputs,
        sources.Events,
        samples.Sample,
        tasks.Task,
        tasks.Feedback,
        tasks.Queue,
        functions.Function,
    )
    real = {key for section in sections for key in section.model_fields} - {"feedback", "functions", "queue"} | {
        "name",
        "seed",
    }
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == real


def test_every_command_and_option_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        assert f"| `{name}" in page
        assert [o for o in re.findall(r"--[\w-]+", command.format_usage()) if o != "--config" and o not in page] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
