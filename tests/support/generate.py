"""Random nested schemas and values. The same seed gives the same table.

Hypothesis draws the histories of the ledger, but not these. Over 200 tables of the same sizes, its
strategies took 11 ms a table against 0.6, gave half as many schemas, and gave no map whose rows all
share their keys, which is the kernel's fast path. Each step of shrinking would cost a migration.
"""

import datetime as dt
import itertools
import json
import os
from decimal import Decimal

import pyarrow as pa
import pytest

WORDS = [
    "a",
    "A",
    "b",
    "b_c",
    "",
    "ключ",
    "x y",
    'q"\\\n',
    "0",
    "01",
    "null",
    "'; --",
    "\x00",
    "é" * 40,
]
FLOATS = [0.0, -0.0, 1.5, -2.0, float("nan"), float("inf"), float("-inf"), 2.0**70, 2.0**-20]
EPOCH = dt.datetime(2000, 1, 1)
TIGHT_LIMITS = [
    "max_keys = 3",
    "max_list_length = 2",
    "max_depth = 1",
    "max_columns = 8",
    "min_density = 0.4",
    "",
]

LEAVES = {
    pa.bool_(): lambda r: r.random() < 0.5,
    pa.int8(): lambda r: r.randint(-128, 127),
    pa.int32(): lambda r: r.choice([0, 1, -1, 7, 2**31 - 1, -(2**31)]),
    pa.int64(): lambda r: r.choice([0, 1, -1, 2**63 - 1, -(2**63), r.randint(0, 9)]),
    pa.uint32(): lambda r: r.choice([0, 5, 2**32 - 1]),
    pa.uint64(): lambda r: r.choice([0, 5, 2**64 - 1]),
    pa.float32(): lambda r: r.choice([*FLOATS, 0.1]),
    pa.float64(): lambda r: r.choice([*FLOATS, 1e308, 5e-324, r.random()]),
    pa.string(): lambda r: r.choice(WORDS),
    pa.binary(): lambda r: r.choice([b"", b"\xff\x00", b"abc", r.randbytes(11)]),
    pa.binary(3): lambda r: r.choice([b"\x00\x00\x00", b"\xff\x01\x02", b"abc"]),
    pa.decimal128(9, 2): lambda r: Decimal(r.choice([0, 110, -1, 10**9 - 1])).scaleb(-2),
    pa.decimal128(15, 12): lambda r: Decimal(r.choice([0, 1, -70, 10**15 - 1])).scaleb(-12),
    pa.decimal128(38, 10): lambda r: Decimal(f"{r.choice([0, 1, -(10**38) + 1, 10**30])}E-10"),
    pa.date32(): lambda r: r.choice(
        [dt.date(1, 1, 1), dt.date(9999, 12, 31), dt.date(2024, 2, 29)]
    ),
    pa.timestamp("us"): lambda r: EPOCH + dt.timedelta(microseconds=r.randint(-3, 3) * 10**15 + 1),
    pa.timestamp("ms", "UTC"): lambda r: (
        EPOCH.replace(tzinfo=dt.UTC) + dt.timedelta(r.randint(0, 3))
    ),
    pa.time64("us"): lambda r: dt.time(r.randint(0, 2), 0, 0, 5),
}


def seeds(count, quick=None):
    """A property test's seeds. Those past the first `quick` are in the slow group.

    The variable MAPFLAT_TEST_SEEDS gives another count, and runs them all.
    """
    if "MAPFLAT_TEST_SEEDS" in os.environ:
        return list(range(int(os.environ["MAPFLAT_TEST_SEEDS"])))
    quick = quick or count
    slow = [pytest.param(seed, marks=pytest.mark.more_seeds) for seed in range(quick, count)]
    return [*range(quick), *slow]


def random_type(r, depth):
    kind = r.choice(["leaf", "struct", "list", "map", "map", "entries"]) if depth else "leaf"
    if kind == "leaf":
        return r.choice(list(LEAVES))
    if kind == "struct":
        names = r.sample(["a", "b", "c", "b_c", "A", "x.y"], r.randint(1, 3))
        return pa.struct([random_field(r, name, depth - 1) for name in names])
    if kind == "list":
        return pa.list_(random_field(r, "element", depth - 1))
    if kind == "entries":
        key = pa.field("key", pa.string(), nullable=r.random() < 0.7)
        entry = pa.struct(r.sample([key, random_field(r, "value", depth - 1)], 2))
        return pa.list_(pa.field("element", entry, nullable=r.random() < 0.7))
    key = r.choices(
        [pa.string(), r.choice(list(LEAVES)), pa.struct([("k", pa.int32())])], [6, 3, 1]
    )
    return pa.map_(key[0], random_field(r, "value", depth - 1))


def random_field(r, name, depth):
    return pa.field(name, random_type(r, depth), nullable=r.random() < 0.85)


class Values:
    """Draws values, from wholly regular ones (which take the fast path) to wholly ragged ones."""

    def __init__(self, r):
        self.r = r
        self.nulls = r.choice([0, 0, 0.05, 0.3])
        self.ragged = r.choice([0, 0, 0.05, 1])
        self.duplicates = r.random() < 0.25
        self.shapes = {}

    def of(self, field):
        r, kind = self.r, field.type
        if field.nullable and r.random() < self.nulls:
            return None
        if kind in LEAVES:
            return LEAVES[kind](r)
        if pa.types.is_struct(kind):
            return {child.name: self.of(child) for child in kind}
        shape = self.shapes.setdefault(kind, self._shape(kind))
        shape = self._shape(kind) if r.random() < self.ragged else shape
        if pa.types.is_map(kind):
            return [(key, self.of(kind.item_field)) for key in shape]
        return [self.of(kind.value_field) for _ in shape]

    def _shape(self, kind):
        size = self.r.randint(0, 4)
        if not pa.types.is_map(kind):
            return range(size)
        keys = [self.of(kind.key_field) for _ in range(size)]
        return keys if self.duplicates else list({repr(key): key for key in keys}.values())


def random_schema(r):
    """A schema with at least one nested column."""
    while True:
        names = r.sample(["m", "m_a", "M", "s", "l", "a b"], r.randint(1, 4))
        schema = pa.schema([random_field(r, name, r.randint(0, 3)) for name in names])
        if any(map(pa.types.is_nested, schema.types)):
            return schema


def random_table(r, lengths=(1, 7, 40)):
    schema = random_schema(r)
    values = Values(r)
    rows = [{field.name: values.of(field) for field in schema} for _ in range(r.choice(lengths))]
    return pa.Table.from_pylist(rows, schema)


def random_split(r, table):
    cuts = sorted(r.choices(range(len(table) + 1), k=r.randint(0, 3)))
    bounds = zip([0, *cuts], [*cuts, len(table)], strict=True)
    return [table.slice(start, end - start) for start, end in bounds]


def random_filled_split(r, table):
    """Two to four parts, none of them empty."""
    cuts = sorted(r.sample(range(1, len(table)), r.randint(1, 3)))
    return [table[start:end] for start, end in itertools.pairwise([0, *cuts, len(table)])]


def random_rules(r, table, target=None):
    """Limits that send values to JSON, and an action for each column. Targets keep few types."""
    rules = ["[defaults]", *r.sample(TIGHT_LIMITS, 2)]
    if target:
        rules.append(f'target = "{target}"')
    for field in table.schema:
        actions = ["flatten", "flatten", "json"]
        if not target:
            actions.append("keep")
        if pa.types.is_map(field.type) or pa.types.is_list(field.type):
            actions.append("explode")
        rules.append(f'columns.{json.dumps(field.name)}.action = "{r.choice(actions)}"')
    return "\n".join(rules)
