"""A label is read as the same class however it is spelled."""

import pytest

from streamsample.core.labels import LabelReader
from streamsample.errors import RecordError


@pytest.mark.parametrize("value", [1, 1.0, True, "true", "True", " TRUE", "1", "yes"])
def test_every_spelling_of_true_is_the_class_true(value):
    assert LabelReader([False, True])(value) is True


def test_letter_case_and_the_format_of_a_number_do_not_matter():
    read_label = LabelReader(["ham", "Spam", 3])
    assert [read_label(value) for value in ("HAM", "spam", "3.0")] == ["ham", "Spam", 3]


def test_an_unknown_label_is_refused_with_the_list_of_classes():
    with pytest.raises(RecordError, match="not one of the classes false, true"):
        LabelReader([False, True])(2)
