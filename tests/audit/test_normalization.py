import json
import sys
import tracemalloc
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, SecretStr, computed_field, field_serializer

from edrid.audit import (
    BINARY,
    CYCLE,
    REDACTION_FAILED,
    REQUEST_USAGE_FIELDS,
    TOO_DEEP,
    TRUNCATED,
    UNSUPPORTED,
    NormalizationBudget,
    NormalizationLimits,
    capture_content,
    describe_error,
    normalize,
    project_fields,
    usage_snapshot,
)
from edrid.router import Event

CALLS = []
armed = False


def budget(**limits):
    return NormalizationBudget(NormalizationLimits(**limits))


def trapped(base, **namespace):
    """A subclass whose every method, and every method of its metaclass, reports and raises while armed."""

    def traps(parent):
        def trap(name):
            def method(*args, **kwargs):
                if armed:
                    CALLS.append(name)
                    raise RuntimeError(name)
                return getattr(parent, name)(*args, **kwargs)

            return method

        skipped = {"__new__", "__init__", "__init_subclass__", "__class_getitem__", "__subclasshook__"}
        skipped |= {"__class__", "__base__", "__prepare__", "__abstractmethods__"}
        return {n: trap(n) for n in dir(parent) if n not in skipped and callable(getattr(parent, n, 0))}

    metaclass = type("TrappedType", (type,), traps(type))
    return metaclass("Trapped", (base,), traps(base) | namespace)


def never_calling_the_application(function, *args, **kwargs):
    global armed
    CALLS.clear()
    armed = True
    try:
        result = function(*args, **kwargs)
    finally:
        armed = False
    assert CALLS == []
    return result


@dataclass
class Point:
    x: int = 1


def reporting(self):
    CALLS.append("property")


HOSTILE = [
    trapped(object)(),
    trapped(object),
    trapped(str)("text"),
    trapped(int)(1),
    trapped(float)(1.0),
    trapped(bytes)(b"x"),
    trapped(dict)({"a": 1}),
    trapped(list)([1]),
    trapped(tuple)([1]),
    trapped(frozenset)([1]),
    trapped(datetime)(2027, 1, 1),
    trapped(Point)(),
    trapped(Point, __dict__=property(reporting), __class__=property(reporting))(),
    datetime(2027, 1, 1, tzinfo=trapped(tzinfo)()),
]


class Box:
    """Keeps a hostile value from hypothesis, which would print and hash it."""

    def __init__(self, value):
        self.value = value


def cyclic(items):
    items.append({"again": items})
    return items


texts = st.text(st.characters(exclude_categories=()), max_size=30) | st.sampled_from(["\ud800", "é" * 9000])
keys = texts | st.none() | st.floats() | st.integers() | st.binary(max_size=2) | st.uuids() | st.just((1, 2))
leaves = (keys | st.datetimes() | st.sampled_from([Decimal("NaN"), {1}, float("inf")])).map(Box)
leaves |= st.sampled_from([Box(value) for value in (*HOSTILE, 10**5000, -(2**1000))])
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=5).map(lambda boxes: Box([box.value for box in boxes])),
        st.lists(inner, max_size=3).map(lambda boxes: Box(cyclic([box.value for box in boxes]))),
        st.lists(inner, max_size=3).map(lambda boxes: Box((tuple(box.value for box in boxes),) * 50)),
        st.dictionaries(keys, inner, max_size=5).map(lambda d: Box({k: box.value for k, box in d.items()})),
    ),
    max_leaves=12,
)
limits = st.builds(
    NormalizationLimits, st.integers(1, 9), st.integers(1, 200), st.integers(1, 60), st.integers(1, 2000)
)


def measure(value, depth=0):
    """The depth, the number of values and the bytes of text, markers aside."""
    if type(value) is str:
        return depth, value != TRUNCATED, len(value.removesuffix(TRUNCATED).encode()) * (value[:1] != "<")
    if type(value) not in (dict, list):
        assert type(value) in (int, float, bool, type(None))
        return depth, 1, 0
    assert type(value) is list or all(type(key) is str for key in value)
    inner = [measure(item, depth + 1) for item in (value.values() if type(value) is dict else value)]
    depths, counts, sizes = zip((depth + 1, 1, 0), *inner, strict=True)
    return max(depths), sum(counts), sum(sizes)


@settings(max_examples=250)
@given(values, limits, st.sampled_from([None, project_fields]), st.booleans())
def test_any_value_becomes_bounded_json_without_running_application_code(box, limits, project, keep_last):
    result = never_calling_the_application(
        normalize, box.value, NormalizationBudget(limits), project=project, keep_last=keep_last
    )
    encoded = json.dumps(result, allow_nan=False, ensure_ascii=False).encode()
    assert json.loads(encoded) == json.loads(msgspec.json.encode(result)) == result
    depth, count, size = measure(result)
    assert depth <= limits.max_depth and count <= limits.max_values and size <= limits.max_total_bytes


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(max_size=9),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
        max_leaves=10,
    )
)
def test_json_within_the_limits_is_copied_exactly(value):
    assert normalize(value, budget(max_depth=100)) == value


@given(
    st.dictionaries(st.text("ab", max_size=5), st.integers(0, 2**25) | st.text("ab", max_size=9), max_size=4),
    limits,
)
def test_the_short_cut_for_plain_dicts_agrees_with_the_long_way(value, limits):
    short, long = NormalizationBudget(limits), NormalizationBudget(limits)
    assert normalize(value, short) == normalize(OrderedDict(value), long, project=project_fields)
    assert (short.values_left, short.bytes_left) == (long.values_left, long.bytes_left)


@pytest.mark.parametrize("index", range(len(HOSTILE)))
def test_an_object_or_a_subclass_is_unsupported(index):
    value = HOSTILE[index]
    assert never_calling_the_application(normalize, [value], budget()) == [UNSUPPORTED]
    assert never_calling_the_application(normalize, {value: 1} if index < 3 else {(): 1}, budget()) == {
        UNSUPPORTED: 1
    }
    never_calling_the_application(normalize, value, budget(), project=project_fields)


def test_each_kind_of_value_has_its_form():
    shared = [1]
    value = [
        b"x",
        bytearray(9),
        {1},
        float("nan"),
        10**5000,
        Point(),
        UUID(int=1),
        "a\ud800",
        (shared, shared),
    ]
    assert normalize([*value, datetime(2027, 1, 2, tzinfo=UTC), cyclic([])], budget()) == [
        *(BINARY, BINARY, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, str(UUID(int=1)), "a?"),
        *([[1], [1]], "2027-01-02T00:00:00+00:00", [{"again": CYCLE}]),
    ]


def test_keys_that_become_the_same_text_keep_their_values():
    assert normalize({1: "a", "1": "b"}, budget()) == {"1": "a", "1#1": "b"}


def test_each_limit_leaves_a_marker():
    assert normalize([[[1]]], budget(max_depth=2)) == [[TOO_DEEP]]
    assert normalize([1, 2, 3, 4], budget(max_values=3)) == [1, 2, TRUNCATED]
    assert normalize([1, 2, 3, 4], budget(max_values=3), keep_last=True) == [TRUNCATED, 3, 4]
    assert normalize({"a": 1, "b": 2}, budget(max_values=2)) == {"a": 1, TRUNCATED: TRUNCATED}
    assert normalize("abcdef", budget(max_string_characters=3)) == "abc" + TRUNCATED
    assert normalize("ééé", budget(max_total_bytes=5)) == "éé" + TRUNCATED


def test_a_generous_depth_is_not_cut_short_by_the_interpreters_stack():
    value = []
    for _ in range(5001):
        value = [value]
    result, depth = normalize(value, budget(max_depth=5000, max_values=10**6)), 0
    while result != TOO_DEEP:
        result, depth = result[0], depth + 1
    assert depth == 5000


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "é" * n,
        lambda n: [0] * n,
        lambda n: [[[""] * n] * n] * n,
        lambda n: dict.fromkeys(range(n)),
        lambda n: {"k" * n: 1 << n},
        lambda n: Point(set(range(n))),
    ],
)
@pytest.mark.parametrize("keep_last", [False, True])
def test_work_and_memory_follow_the_limits_not_the_input(make, keep_last):
    def cost(value):
        steps = []
        sys.setprofile(lambda *_: steps.append(None))
        tracemalloc.start()
        normalize(value, budget(max_values=50), project=project_fields, keep_last=keep_last)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        sys.setprofile(None)
        return len(steps), peak

    (few_steps, _), (steps, peak) = cost(make(5000)), cost(make(300_000))
    assert steps <= few_steps * 1.1 and peak < 150_000


def test_a_budget_spends_nothing_on_what_does_not_fit_and_never_splits_a_character():
    left = budget(max_total_bytes=11)
    assert not left.spend(12) and left.spend()
    assert (left.fit_text("éé"), left.fit_text("é"), left.fit_text("e")) == ("é", None, "e")


def test_a_redactor_gets_a_copy_and_what_it_returns_is_bounded_again():
    live = {"card": "4111", "nested": {"n": 1}}

    def redactor(value):
        del value["card"], value["nested"]["n"]
        return [value, object(), "x" * 99, cyclic([])]

    assert capture_content(live, budget=budget(max_string_characters=6), redactor=redactor) == [
        *({"nested": {}}, UNSUPPORTED, "xxxxxx" + TRUNCATED, [{"again": CYCLE}])
    ]
    assert live == {"card": "4111", "nested": {"n": 1}}


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_a_failing_redactor_publishes_nothing(error):
    def redactor(value):
        raise error(value)

    assert capture_content("secret", budget=budget(), redactor=redactor) == REDACTION_FAILED


def test_fields_are_read_from_storage():
    class Colour(Enum):
        RED = "red"

    class Pair(NamedTuple):
        a: int
        b: int

    @dataclass(slots=True)
    class Slotted:
        colour: Colour
        _private: str = "no"

    class Order(BaseModel, extra="allow"):
        at: datetime
        price: Decimal
        url: HttpUrl
        token: SecretStr
        internal: str = Field("no", exclude=True)

        @computed_field
        def computed(self) -> str:
            CALLS.append("computed")

        @field_serializer("price")
        def serialized(self, value):
            CALLS.append("serializer")

    class Placed(Event[None]):
        order: Order
        rest: list

    order = Order(at="2027-01-02T03:00:00+01:00", price="1.50", url="http://a.example", token="no", more=1)
    rest = [Slotted(Colour.RED), Pair(1, 2), {3}, date(2027, 1, 2), timedelta(minutes=1), Path("a/b")]
    assert never_calling_the_application(
        normalize, Placed(order, rest), budget(), project=project_fields
    ) == {
        "order": {
            "at": "2027-01-02T03:00:00+01:00",
            "price": "1.50",
            "url": "http://a.example/",
            "token": UNSUPPORTED,
            "more": 1,
        },
        "rest": [{"colour": "red"}, [1, 2], [3], "2027-01-02", 60.0, "a/b"],
    }


def test_an_error_is_described_without_its_text_or_its_code():
    error = trapped(Exception, args=property(reporting), __cause__=property(reporting))("secret", 7, object())
    error.status_code = 429

    def describe(**options):
        return never_calling_the_application(describe_error, error, budget=budget(), **options)

    assert describe(include_message=False) == {"type": "Trapped", "status_code": 429}
    assert describe(include_message=True)["message"] == f"secret 7 {UNSUPPORTED}"
    assert describe(include_message=True, redactor=str.upper)["message"].startswith("SECRET")
    error.status_code = "secret"
    assert describe(include_message=False) == {"type": "Trapped"}


def test_usage_has_only_listed_counters_that_were_measured():
    usage = SimpleNamespace(requests=2, input_tokens=0, output_tokens=None, novel=5)
    assert usage_snapshot(usage, budget()) == {"requests": 2, "input_tokens": 0}
    assert usage_snapshot(usage, budget(), REQUEST_USAGE_FIELDS) == {"input_tokens": 0}
    assert usage_snapshot(object(), budget()) is None
