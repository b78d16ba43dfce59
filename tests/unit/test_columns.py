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

ODDITIES = [None, True, False, 0, -0.0, 2**53 + 1, 2**64 + 1, 10**400, 1e200, "1.5", "", "two words"]
ODDITIES += [[], [1, 2], ["x", "y"], {}, {"y": 1}]
KINDS = [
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
    """Of one shape, but for a share of odd values and of keys that are missing, extra or out of order."""
    oddness = rng.choice([0, 0, 0.03, 0.2])
    shape = {key: rng.choice(KINDS) for key in ["a", "b", *rng.sample(["c", "d.e", "é", "", 'q"'], 2)]}

    def spoiled(record):
        pairs = [(key, rng.choice(ODDITIES) if rng.random() < oddness else value) for key, value in record.items()]
        pairs = [pair for pair in pairs if rng.random() >= oddness / 2] + [("extra", 1)] * (rng.random() < oddness)
        return dict(rng.sample(pairs, len(pairs)) if rng.random() < oddness else pairs)

    return [
        spoiled({"g": shape["a"](rng), "f": spoiled({key: kind(rng) for key, kind in shape.items()}), "unused": [n]})
        for n in range(rng.choice([1, 2, 5, 20]))
    ]


def reading(records, used, encoder):
    """All that later steps ask of a batch. Fields are spelled out, since 1 == 1.0 == True."""
    table = encoder.table(records)
    return {
        "fields": {field: repr(fields.column(records, field)) for field in used},
        "names": table.names,
        "numbers": [[None if math.isnan(cell) else cell for cell in row] for row in table.numbers.tolist()],
        "tokens": sorted(zip(table.rows.tolist(), table.slots.tolist(), table.values.tolist(), strict=True)),
        "named": encoder.named(records),
        "whole": list(records),
    }


def assert_same_reading(values, used=(), features=("f",), categorical=(), mask=None):
    """Returns what the fast path gave."""
    parsed = BatchParser({*used, *features}, features, categorical).parse(values)
    assert isinstance(parsed, JsonColumns)
    readings = []
    for records in (parsed, [parse(value)[0] for value in values]):
        batch = Batch([""] * len(values), np.zeros(len(values), np.int64), records, values)
        kept = batch if mask is None else batch.keep(np.array(mask))
        readings.append(reading(kept.records, used, Encoder(features, categorical, 1)))
    assert readings[0] == readings[1]
    return parsed


def has_floats(parsed):
    inner = parsed.columns["f"]
    return isinstance(inner, JsonColumns) and any(isinstance(column, np.ndarray) for column in inner.columns.values())


@pytest.mark.parametrize("seed", range(4))
def test_random_batches_read_as_plain_parsing_does(seed):
    rng, with_floats = random.Random(seed), 0
    for _ in range(150):
        values = encoded(random_records(rng))
        parsed = assert_same_reading(
            values,
            used=rng.sample(["f", "f.a", "f.b", "f.d.e", "f.absent", "g", "g.y", "absent"], rng.randrange(3)),
            features=rng.choice([["f"], ["f", "g"]]),
            categorical=rng.choice([[], [], ["f.a"], ["f.b", "g"], ["f"]]),
            mask=rng.choice([None, [rng.random() < 0.5 for _ in values]]),
        )
        with_floats += has_floats(parsed)
    assert 20 < with_floats < 130  # both kinds of batch were tried


@pytest.mark.parametrize("oddity", ODDITIES, ids=lambda oddity: repr(oddity)[:20])
def test_it_does_not_matter_which_record_comes_first(oddity):
    values = encoded([{"f": {"a": oddity, "b": 1}}, {"f": {"a": 2.5, "b": 2}}])
    assert_same_reading(values)
    assert_same_reading(values[::-1])


@pytest.mark.parametrize("role", ["used", "categorical"])
def test_a_big_integer_among_the_features_keeps_its_digits_where_they_matter(role):
    values = encoded({"f": {"account": 2**60 + n, "amount": n}} for n in range(3))
    assert has_floats(assert_same_reading(values, **{role: ["f.account"]}))


@pytest.mark.parametrize("last", [{"a": 1, "b": "x"}, {"a": "text", "b": "x"}, {"a": 1}, {"a": 1, "b": "x", "c": 2}])
def test_a_batch_of_several_pages_whatever_its_last_record(last):
    records = [{"f": {"a": n, "b": str(n % 3)}, "pad": "x" * 2000} for n in range(100)]
    assert_same_reading(encoded([*records, {"f": last}]), used=["f.b"])


@pytest.mark.parametrize(
    "value", [None, b"", b"[1]", b"{", b'{"f": {"a": NaN}}', b'{"f": {"a": 1e999}}', b'{"u": "\xff"}']
)
def test_a_record_that_needs_a_closer_look_takes_its_batch_off_the_fast_path(value):
    parser, good = BatchParser(["f"], ["f"]), b'{"f": {"a": 1}}'
    assert parser.parse([good, value]) is None
    assert parser.parse([value, good]) is None


def test_a_field_with_a_quote_in_its_name_is_still_read(project):
    project.append("events.jsonl", [{"id": 1, 'the "kind"': "a"}, {"id": 2, 'the "kind"': "b"}])
    events = {"path": "events.jsonl", "id": "id", "where": {'the "kind"': "b"}}
    project.configure(events=events, samples={"s": {"size": 5}}).run()
    assert [row["id"] for row in project.rows("sample", "s")] == ["2"]


@pytest.mark.parametrize("value", [None, 3])
def test_a_path_below_a_feature_that_is_no_object_is_missing(value):
    assert_same_reading(encoded([{"f": {"geo": value, "amount": 1}}]), used=["f.geo.country"])


def test_a_number_out_of_range_in_a_field_that_nothing_reads():
    values = [b'{"f": {"a": 1}, "user": {"plan": "x"}}', b'{"f": {"a": 2}, "unused": 1e999}']
    assert_same_reading(values, used=["user.plan"])


def test_a_feature_that_is_also_named_by_itself_keeps_its_digits():
    values = encoded({"f": {"account": account}} for account in (2**60 + 1, None))
    assert_same_reading(values, used=["f.account"], features=["f", "f.account"])


def test_a_strategy_may_slice_its_events():
    records = [{"f": {"a": n}} for n in range(3)]
    assert list(BatchParser(["f"], ["f"]).parse(encoded(records))[1:]) == records[1:]


def test_a_boolean_is_a_number_whatever_else_its_batch_has():
    encoder = Encoder(["x"], [], 0)
    alone, among_words = (encoder.table([{"x": True}, {"x": other}]) for other in (False, "unknown"))
    assert alone.numbers[0].tolist() == among_words.numbers[0].tolist() == [1]
    assert 0 not in among_words.rows
