"""Cells and labels as spreadsheets, R and databases write them."""

from pathlib import Path

import pytest

from streamsample.cli.main import main
from streamsample.core.labels import LabelReader
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_table import LabelledTable
from streamsample.formats.reading import read_records


@pytest.fixture
def read(tmp_path):
    def records(content, name="table.csv", **columns):
        (tmp_path / name).write_text(content, "utf-8")
        return list(read_records(tmp_path / name, WantedColumns(**columns)))

    return records


@pytest.fixture
def column(read):
    def values(*cells, **columns):
        return [row["x"] for row in read("".join(f"{cell};a\n" for cell in ("x", *cells)), **columns)]

    return values


@pytest.mark.parametrize(
    "cell", ["\u22123.5", "\u22123,5", "\u20133.5", "\uff0d\uff13\uff0e\uff15", "\u221235e\u22121"]
)
def test_a_typeset_number_is_a_number(column, cell):
    assert column(cell) == [-3.5]


def test_text_and_ids_keep_their_dashes(column):
    assert column("18\u201324", "a \u2212 b") == ["18\u201324", "a \u2212 b"]
    assert column("\u22123", verbatim=["x"]) == ["\u22123"]


@pytest.mark.parametrize("cell", ["NA", "n/a", "NaN", "-Inf", "NULL", "\\N", "?", "-", "None", "#N/A", "#DIV/0!"])
def test_a_word_for_nothing_is_blank_among_numbers_only(column, cell):
    assert column(cell, cell, "1.5") == [None, None, 1.5]
    assert column("TRUE", cell) == [True, None]
    assert column(cell, "EU") == [cell, "EU"]
    assert column(cell) == [cell]


@pytest.mark.parametrize("cell", ["$7.50", "7,50 €", "75%", "7.5 kg", "(7.50)", "7.50-"])
def test_a_dressed_number_stays_text_with_a_warning_that_does_not_quote_it(column, caplog, cell):
    assert column("1", "2", cell) == [1, 2, cell]
    assert 'the column "x" has numbers with a unit' in caplog.text
    assert cell not in caplog.text


def test_plain_text_gives_no_warning(column, caplog):
    assert len(column("see you at 5", "5 pm", "ok", "2024-03-05")) == 4
    assert not caplog.text


def test_a_separator_at_the_end_of_each_line_adds_no_column(read):
    assert read("a,b,,\n1,2,,\n") == [{"a": 1, "b": 2}]
    assert read(",a,b,c,\n0,1,2,3,x\n") == [{"column_1": 0, "a": 1, "b": 2, "c": 3, "column_5": "x"}]


def test_the_guard_against_formulas_comes_off_whatever_the_endings_case(read):
    assert read("a,b\n'=1+2,x\n", "TABLE.CSV") == [{"a": "=1+2", "b": "x"}]


def rows(*labels):
    return [{"size": 2 * place, "label": label} for place, label in enumerate(labels)]


def test_na_is_no_label_unless_it_is_named_as_a_class(caplog):
    table = rows("EU", "NA", "US", "NA")
    assert LabelledTable.of(table, "label", classes=["EU", "NA", "US"]).labels == ["EU", "NA", "US", "NA"]
    assert not caplog.text
    found = LabelledTable.of(table, "label")
    assert (found.classes, found.labels) == (["EU", "US"], ["EU", None, "US", None])
    assert 'label = "NA" is taken for no label (2 of the rows)' in caplog.text


def test_na_does_not_keep_a_label_from_being_a_quantity():
    assert LabelledTable.of(rows("n/a", *range(30)), "label").labels == [None, *range(30)]


def test_a_class_of_one_row_is_pointed_out(caplog):
    assert LabelledTable.of(rows("fine.", *["fine", "fraud"] * 30), "label").classes == ["fine", "fine.", "fraud"]
    assert 'may be slips: ["fine."]' in caplog.text


def test_a_class_takes_its_commonest_spelling():
    assert LabelledTable.of(rows("FINE", "fine", "fine ", "Fraud"), "label").labels == ["fine", "fine", "fine", "Fraud"]


def test_steps_find_their_columns_in_any_letter_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new.csv").write_text("Day,TEXT\n2026-03-02,free prize\n2026-03-01,free lunch\n")
    Path("functions.toml").write_text('[functions.prize]\nfield = "text"\nkeywords = "free"\nlabel = "spam"\n')
    steps = ["--step", "split(shares=(50, 50), time='day')", "--step", "label_by_functions"]
    assert main(["prepare", "new.csv", "--label", "y", "--classes", "ham", "spam", *steps, "--out", "out.csv"]) == 0
    made = read_records(Path("out.csv"), WantedColumns())
    assert [(row["split"], row["y"]) for row in made] == [("test", None), ("train", "spam")]


def test_a_label_may_be_typed_in_full_width_or_with_a_no_break_space():
    read = LabelReader(["ok", "not ok"])
    assert [read("\uff2f\uff2b"), read("not\xa0ok")] == ["ok", "not ok"]


def test_a_table_without_rows_says_so(read):
    with pytest.raises(InputError, match="the table has no rows"):
        LabelledTable.of(read("size,label\n"), "label")
