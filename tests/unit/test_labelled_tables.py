"""A table's labels and classes are read however they are spelled."""

import math

import pytest

from streamsample.core.labels import LabelReader
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_rows import LabelColumn
from streamsample.formats.labelled_table import LabelledTable
from streamsample.formats.reading import read_records_or_errors
from support.saved_files import save_and_read


def with_labels(*labels):
    return [{"size": 2 * number, "label": label} for number, label in enumerate(labels)]


def test_na_is_no_label_unless_it_is_named_as_a_class(caplog):
    records = with_labels("EU", "NA", "US", "NA")
    assert LabelledTable.of(records, "label", classes=["EU", "NA", "US"]).labels == ["EU", "NA", "US", "NA"]
    assert not caplog.text
    table = LabelledTable.of(records, "label")
    assert (table.classes, table.labels) == (["EU", "US"], ["EU", None, "US", None])
    assert 'label = "NA" is taken for no label (2 of the rows)' in caplog.text


def test_na_does_not_keep_a_label_from_being_a_quantity():
    assert LabelledTable.of(with_labels("n/a", *range(30)), "label").labels == [None, *range(30)]


def test_a_class_of_one_row_is_pointed_out(caplog):
    assert LabelledTable.of(with_labels("fine.", *["fine", "fraud"] * 30), "label").classes == [
        "fine",
        "fine.",
        "fraud",
    ]
    assert 'may be slips: ["fine."]' in caplog.text


def test_a_class_takes_its_commonest_spelling():
    assert LabelledTable.of(with_labels("FINE", "fine", "fine ", "Fraud"), "label").labels == [
        "fine",
        "fine",
        "fine",
        "Fraud",
    ]


def test_a_label_may_be_typed_in_full_width_or_with_a_no_break_space():
    read = LabelReader(["ok", "not ok"])
    assert [read("\uff2f\uff2b"), read("not\xa0ok")] == ["ok", "not ok"]


def test_a_table_without_rows_says_so(tmp_path):
    with pytest.raises(InputError, match="the table has no rows"):
        LabelledTable.of(save_and_read(tmp_path / "table.csv", "size,label\n"), "label")


def test_nan_is_no_label():
    table = LabelledTable.of(with_labels("EU", math.nan, "US"), "label")
    assert table.labels == ["EU", None, "US"]
    assert table.targets.tolist() == pytest.approx([0, math.nan, 1], nan_ok=True)


def test_a_file_is_read_with_its_columns_in_any_letter_case_and_its_categories_verbatim(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Version,Note,LABEL\n1.10,a,ham\n1.1,b,spam\n")
    table = LabelledTable.read(path, "label", ignore=["note"], categorical=["version"])
    assert table.rows == [{"version": "1.10"}, {"version": "1.1"}]
    assert table.take([1]).labels == ["spam"]


def test_a_row_that_cannot_be_read_does_not_stop_the_rows_after_it(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("n,y\n0,1,too many\n1,high\n2,\n3,0\n4,NA\n")
    rows = LabelColumn("y", classes=None).read(read_records_or_errors(path, WantedColumns(verbatim=["y"])))
    assert [(row.number, row.label, row.is_na, row.error) for row in rows] == [
        (0, None, False, "line 2 has 3 cells, and the header 2"),
        (1, None, False, 'y = "high" is not a number'),
        (2, None, False, None),
        (3, 0, False, None),
        (4, None, True, None),
    ]
