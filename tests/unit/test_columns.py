"""A batch that is parsed into columns reads the same as its records parsed one by one."""

import json
import math
import random

import numpy as np
import pytest

from streamsample.core import fields
from streamsample.core.batch import Batch
from streamsample.core.json_columns import JsonColumns
from streamsample.decoding.parsing import BatchParser, parse
from streamsample.learning.features import Encoder

ODD_VALUES = [None, True, False, 0, -0.0, 2**53 + 1, 2**64 + 1, 10**400, 1e200, "1.5", "", "two words"]
ODD_VALUES += [[], [1, 2], ["x", "y"], {}, {"y": 1}]
VALUE_MAKERS = [
    lambda rng: rng.randrange(10),
    lambda rng: rng.randrange(2**60, 2**61),
    lambda rng: rng.choice([rng.random(), None]),
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.choice(["red", "green", "a longer text"]),
    lambda rng: {"y": rng.randrange(3)},
    lambda rng: [rng.random(), rng.random()],
]


def encoded(records):
    return [json.dumps(record).encode() for record in records]


def random_records(rng):
    """Returns records of one shape, apart from some odd values and some missing, extra or reordered keys."""
    odd_share = rng.choice([0, 0, 0.03, 0.2])
    makers = {key: rng.choice(VALUE_MAKERS) for key in ["a", "b", *rng.sample(["c", "d.e", "é", "", 'q"'], 2)]}

    def perturbed(record):
        pairs = [(key, rng.choice(ODD_VALUES) if rng.random() < odd_share else value) for key, value in record.items()]
        pairs = [pair for pair in pairs if rng.random() >= odd_share / 2]
        if rng.random() < odd_share:
            pairs.append(("extra", 1))
        if rng.random() < odd_share:
            pairs = rng.sample(pairs, len(pairs))
        return dict(pairs)

    records = []
    for n in range(rng.choice([1, 2, 5, 20])):
        top_level_value = makers["a"](rng)
        features = perturbed({key: make(rng) for key, make in makers.items()})
        records.append(perturbed({"g": top_level_value, "f": features, "unused": [n]}))
    return records


def observable_content(records, used, encoder):
    """Returns all that later steps read from a batch. Fields are compared by `repr`, since 1 == 1.0 == True."""
    table = encoder.table(records)
    return {
        "fields": {field: repr(fields.column(records, field)) for field in used},
        "names": table.names,
        "numbers": [[None if math.isnan(cell) else cell for cell in row] for row in table.numbers.tolist()],
        "tokens": sorted(zip(table.rows.tolist(), table.slots.tolist(), table.values.tolist(), strict=True)),
        "named": encoder.named(records),
        "whole": list(records),
    }


def assert_same_as_plain_parsing(values, used=(), features=("f",), categorical=(), mask=None):
    """Parses the values both into columns and one by one, and compares the two. Returns the columns."""
    parsed = BatchParser({*used, *features}, features, categorical).parse(values)
    assert isinstance(parsed, JsonColumns)
    contents = []
    for records in (parsed, [parse(value)[0] for value in values]):
        batch = Batch([""] * len(values), np.zeros(len(values), np.int64), records, values)
        kept = batch if mask is None else batch.keep(np.array(mask))
        contents.append(observable_content(kept.records, used, Encoder(features, categorical, 1)))
    assert contents[0] == contents[1]
    return parsed


def has_floats(parsed):
    inner = parsed.columns["f"]
    return isinstance(inner, JsonColumns) and any(isinstance(column, np.ndarray) for column in inner.columns.values())


@pytest.mark.parametrize("seed", range(4))
def test_random_batches_read_as_plain_parsing_does(seed):
    rng = random.Random(seed)
    with_floats = 0
    for _ in range(150):
        values = encoded(random_records(rng))
        parsed = assert_same_as_plain_parsing(
            values,
            used=rng.sample(["f", "f.a", "f.b", "f.d.e", "f.absent", "g", "g.y", "absent"], rng.randrange(3)),
            features=rng.choice([["f"], ["f", "g"]]),
            categorical=rng.choice([[], [], ["f.a"], ["f.b", "g"], ["f"]]),
            mask=rng.choice([None, [rng.random() < 0.5 for _ in values]]),
        )
        with_floats += has_floats(parsed)
    assert 20 < with_floats < 130  # both kinds of batch were tried


@pytest.mark.parametrize("odd_value", ODD_VALUES, ids=lambda odd_value: repr(odd_value)[:20])
def test_it_does_not_matter_which_record_comes_first(odd_value):
    values = encoded([{"f": {"a": odd_value, "b": 1}}, {"f": {"a": 2.5, "b": 2}}])
    assert_same_as_plain_parsing(values)
    assert_same_as_plain_parsing(values[::-1])


@pytest.mark.parametrize("role", ["used", "categorical"])
def test_a_big_integer_among_the_features_keeps_its_digits_where_they_matter(role):
    values = encoded({"f": {"account": 2**60 + n, "amount": n}} for n in range(3))
    assert has_floats(assert_same_as_plain_parsing(values, **{role: ["f.account"]}))


@pytest.mark.parametrize("last", [{"a": 1, "b": "x"}, {"a": "text", "b": "x"}, {"a": 1}, {"a": 1, "b": "x", "c": 2}])
def test_a_batch_of_several_pages_is_read_whatever_the_shape_of_its_last_record(last):
    records = [{"f": {"a": n, "b": str(n % 3)}, "pad": "x" * 2000} for n in range(100)]
    assert_same_as_plain_parsing(encoded([*records, {"f": last}]), used=["f.b"])


@pytest.mark.parametrize(
    "value", [None, b"", b"[1]", b"{", b'{"f": {"a": NaN}}', b'{"f": {"a": 1e999}}', b'{"u": "\xff"}']
)
def test_an_unusual_record_takes_its_batch_off_the_fast_path(value):
    parser = BatchParser(["f"], ["f"])
    good = b'{"f": {"a": 1}}'
    assert parser.parse([good, value]) is None
    assert parser.parse([value, good]) is None


@pytest.mark.parametrize("value", [None, 3])
def test_a_path_below_a_feature_that_is_not_an_object_is_missing(value):
    assert_same_as_plain_parsing(encoded([{"f": {"geo": value, "amount": 1}}]), used=["f.geo.country"])


def test_a_number_out_of_range_in_a_field_that_nothing_reads_does_no_harm():
    values = [b'{"f": {"a": 1}, "user": {"plan": "x"}}', b'{"f": {"a": 2}, "unused": 1e999}']
    assert_same_as_plain_parsing(values, used=["user.plan"])


def test_a_feature_that_is_also_named_by_itself_keeps_its_digits():
    values = encoded({"f": {"account": account}} for account in (2**60 + 1, None))
    assert_same_as_plain_parsing(values, used=["f.account"], features=["f", "f.account"])


def test_a_strategy_may_slice_its_events():
    records = [{"f": {"a": n}} for n in range(3)]
    assert list(BatchParser(["f"], ["f"]).parse(encoded(records))[1:]) == records[1:]


def test_a_boolean_is_a_number_whatever_else_its_batch_has():
    encoder = Encoder(["x"], [], 0)
    alone = encoder.table([{"x": True}, {"x": False}])
    among_words = encoder.table([{"x": True}, {"x": "unknown"}])
    assert alone.numbers[0].tolist() == among_words.numbers[0].tolist() == [1]
    assert 0 not in among_words.rows
