"""CSV and TSV cells are read as spreadsheets, R and databases mean them."""

import csv
import io

import pytest

from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records
from streamsample.formats.writing import write_table
from support.saved_files import save_and_read


@pytest.fixture
def read(tmp_path):
    def records(content, name="table.csv", **wanted_columns):
        return save_and_read(tmp_path / name, content, **wanted_columns)

    return records


@pytest.fixture
def column(read):
    """Reads cells as the column `x` of a CSV file, and returns their values."""

    def values(cells, **wanted_columns):
        content = "".join(f"{cell};a\n" for cell in ("x", *cells))
        return [row["x"] for row in read(content, **wanted_columns)]

    return values


@pytest.mark.parametrize(
    "texts",
    [
        ["plain", '"Great" is too kind', "fine"],
        ['"Never closed', "fine", "awful"],
        ['"Opened here', "swallowed", 'a screen of 12"', "after"],
        ['"', "a ditto mark", '"'],
        ["plain"] * 300 + ['"Late', 'and closed"', '"Last'],
    ],
)
def test_quotes_in_a_plain_tsv_are_characters(read, texts):
    expected = [{"text": text, "n": n} for n, text in enumerate(texts)]
    assert read("text\tn\n" + "".join(f"{text}\t{n}\n" for n, text in enumerate(texts)), "t.tsv") == expected
    assert read("n\ttext\r\n" + "".join(f"{n}\t{text}\r\n" for n, text in enumerate(texts)), "t.tsv") == expected


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("names", [["text", "a", "b"], ["a", "text", "b"], ["a", "b", "text"]])
def test_a_quoted_tsv_keeps_its_tabs_quotes_and_line_ends(read, quoting, names):
    rows = [{"text": text, "a": 1, "b": 2} for text in ("two\nlines", "a\ttab", '"Great" it is', "a\tb\n\nc")]
    content = io.StringIO()
    writer = csv.DictWriter(content, names, delimiter="\t", quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert read(content.getvalue(), "t.tsv") == rows


def test_a_tsv_that_ends_within_a_quoted_cell_is_refused(read):
    with pytest.raises(InputError, match="line 3 has a quote out of place"):
        read('n\ttext\n1\tfine\n2\t"one line\nand anoth', "t.tsv")


@pytest.mark.parametrize(
    "cells",
    [
        ["4a1f0", "12e34", "120e33", "12345"],
        ["12e34", "120e33"],
        ["250.00", "401.10", "038.9"],
        ["10115", "94107", "94107-1234"],
        ["02139", "10115", "94107"],
        [*map(str, range(10_000, 11_000)), "02139"],
        [*map(str, range(500)), *(f"C{n}" for n in range(20))],
        ["great", "1.10", "TRUE", "so so", "bad"],
        ["18446744073709551615", "7"],
    ],
)
def test_a_column_of_codes_or_words_is_all_text(column, cells):
    assert column(cells) == cells


def test_a_column_of_ids_is_all_text_or_all_numbers(column):
    assert column(["02139", "10115", "8.0"], verbatim=["x"]) == ["02139", "10115", "8"]
    assert column(["10115", "8.0"], verbatim=["x"]) == [10115, 8]


def test_a_typo_or_a_placeholder_leaves_numbers_as_they_are(column):
    assert column([*range(500), "1o", "05"]) == [*range(500), "1o", "05"]
    assert column(["unknown", "unknown", "1.5"]) == ["unknown", "unknown", 1.5]


def test_late_rows_count_towards_a_columns_type(column):
    assert column([""] * 300 + ["1.5", "NA"])[-2:] == [1.5, None]
    assert column(["1,250"] * 300 + ["1,5"])[-2:] == [1.25, 1.5]
    assert column(["1"] * 300 + ["EU", "US", "NA"] * 300)[-1] == "NA"


def test_small_numbers_are_numbers(column):
    assert column([".5", "-.25", "1.5e-120", "1e3"]) == [0.5, -0.25, 1.5e-120, 1000]


@pytest.mark.parametrize(
    "cell", ["\u22123.5", "\u22123,5", "\u20133.5", "\uff0d\uff13\uff0e\uff15", "\u221235e\u22121"]
)
def test_a_typeset_number_is_a_number(column, cell):
    assert column([cell]) == [-3.5]


def test_text_and_ids_keep_their_dashes(column):
    assert column(["18\u201324", "a \u2212 b"]) == ["18\u201324", "a \u2212 b"]
    assert column(["\u22123"], verbatim=["x"]) == ["\u22123"]


@pytest.mark.parametrize("cell", ["NA", "n/a", "NaN", "-Inf", "NULL", "\\N", "?", "-", "None", "#N/A", "#DIV/0!"])
def test_an_na_word_is_blank_among_numbers_only(column, cell):
    assert column([cell, cell, "1.5"]) == [None, None, 1.5]
    assert column(["TRUE", cell]) == [True, None]
    assert column([cell, "EU"]) == [cell, "EU"]
    assert column([cell]) == [cell]


@pytest.mark.parametrize("cell", ["$7.50", "7,50 €", "75%", "7.5 kg", "(7.50)", "7.50-"])
def test_a_formatted_number_stays_text_with_a_warning_that_does_not_quote_it(column, caplog, cell):
    assert column(["1", "2", cell]) == [1, 2, cell]
    assert 'the column "x" has numbers with a unit' in caplog.text
    assert cell not in caplog.text


def test_plain_text_gives_no_warning(column, caplog):
    assert len(column(["see you at 5", "5 pm", "ok", "2024-03-05"])) == 4
    assert not caplog.text


def test_a_separator_at_the_end_of_each_line_adds_no_column(read):
    assert read("a,b,,\n1,2,,\n") == [{"a": 1, "b": 2}]
    assert read(",a,b,c,\n0,1,2,3,x\n") == [{"column_1": 0, "a": 1, "b": 2, "c": 3, "column_5": "x"}]


def test_formulas_are_unescaped_whatever_the_case_of_the_files_ending(read):
    assert read("a,b\n'=1+2,x\n", "TABLE.CSV") == [{"a": "=1+2", "b": "x"}]


def test_a_column_name_that_looks_like_a_formula_is_unescaped(tmp_path):
    write_table(tmp_path / "t.csv", [{"@type": "a", "n": 1}])
    assert list(read_records(tmp_path / "t.csv", WantedColumns(["@type"]))) == [{"@type": "a", "n": 1}]
