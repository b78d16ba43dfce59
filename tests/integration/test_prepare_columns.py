"""`prepare` finds the columns that its steps name."""

from pathlib import Path

from streamsample.cli.main import main
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records


def test_steps_find_their_columns_in_any_letter_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new.csv").write_text("Day,TEXT\n2026-03-02,free prize\n2026-03-01,free lunch\n")
    Path("functions.toml").write_text('[functions.prize]\nfield = "text"\nkeywords = "free"\nlabel = "spam"\n')
    steps = ["--step", "split(shares=(50, 50), time='day')", "--step", "label_by_functions"]
    assert main(["prepare", "new.csv", "--label", "y", "--classes", "ham", "spam", *steps, "--out", "out.csv"]) == 0
    prepared = read_records(Path("out.csv"), WantedColumns())
    assert [(row["split"], row["y"]) for row in prepared] == [("test", None), ("train", "spam")]
