"""A table of days whose source changes, and a plain model of what DEST must then hold."""

import json
import random
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

KEYS = ["a", "b", "c", "d", "e"]


@dataclass(frozen=True, eq=False)
class Part:
    """Two parts are the same only if they are one object."""

    path: str
    table: pa.Table

    @property
    def day(self):
        return self.path.partition("/")[0]

    @property
    def ids(self):
        return self.table["id"].to_pylist()


def random_table(ids, seed):
    """Rows whose keys, list lengths, kinds of blank, fields and widths drift from seed to seed."""
    r = random.Random(seed)
    keys = KEYS[: r.choice([1, 1, 2, 3, 5])]
    blanks = r.choice([0, 0, 0.3])
    longest = r.choice([1, 2, 4])
    number = r.choice([pa.int32(), pa.int32(), pa.int64()])
    fields = ["x", "y"][: r.choice([1, 1, 2])]

    def maybe(value):
        return None if r.random() < blanks else value

    def a_map():
        return [(key, maybe(r.randrange(99))) for key in keys if r.random() >= blanks]

    def a_list():
        return [maybe(f"t{r.randrange(9)}") for _ in range(r.randint(0 if blanks else 1, longest))]

    def a_struct():
        return {field: maybe(r.randrange(99)) for field in fields}

    def entries():
        chosen = r.choices(keys, k=r.randint(0, longest))
        return [maybe({"key": key, "value": maybe(r.randrange(99))}) for key in chosen]

    def a_document():
        return json.dumps({r.choice(keys): r.choice(amounts)})

    entry = pa.struct([("key", pa.string()), ("value", number)])
    amounts = r.choice([[1, 2], [0.5, 2.0], [3, 3.0], [4, 2**60]])
    columns = {
        "id": pa.array(ids, pa.int64()),
        "m": pa.array([maybe(a_map()) for _ in ids], pa.map_(pa.string(), number)),
        "l": pa.array([maybe(a_list()) for _ in ids], pa.list_(pa.string())),
        "s": pa.array([maybe(a_struct()) for _ in ids], pa.struct([(f, number) for f in fields])),
        "p": pa.array([maybe(entries()) for _ in ids], pa.list_(entry)),
        "j": pa.array([maybe(a_document()) for _ in ids], pa.string()),
    }
    if r.random() < 0.15:
        columns["late"] = pa.array([maybe(n / 2) for n in ids], pa.float64())
    return pa.table(columns)


def plain(row, day=None):
    """A nested row without what a wider schema adds to it, and with maps in no order."""
    row = {name: value for name, value in row.items() if value is not None}
    if "m" in row:
        row["m"] = sorted(row["m"], key=lambda entry: entry[0])
    if "s" in row:
        row["s"] = {field: value for field, value in row["s"].items() if value is not None}
    if "j" in row:
        row["j"] = json.dumps(json.loads(row["j"], object_pairs_hook=lambda pairs: {"": pairs}))
    if "day" in row:
        row["day"] = str(row["day"])
    return row | ({"day": day.removeprefix("day=")} if day else {})


def rows_by_id(parts):
    return {row["id"]: plain(row, part.day) for part in parts for row in part.table.to_pylist()}


def ids_in(files):
    ids = []
    for file in files:
        with pq.ParquetFile(file) as opened:
            if "id" in opened.schema_arrow.names:
                ids += opened.read(["id"], use_threads=False)["id"].to_pylist()
    return ids


def expected_change(published, listed, gone, retired):
    """The published parts after a run under "auto", each with its batch; None for a refusal."""
    batch = 1 + max(published.values(), default=0)
    after = {}
    days_gone = []
    others_overwritten = []
    for day in {part.day for part in (*published, *listed)}:
        old = [part for part in published if part.day == day]
        new = [part for part in listed if part.day == day and part not in published]
        unchanged = [part for part in old if part in listed]
        missing = [part for part in old if part not in listed]
        if new and any(part in gone or part in retired for part in missing):
            return None
        fresh = [part for part in missing if part not in gone and part not in retired]
        rewritten = [part for part in fresh if part.path in {each.path for each in new}]
        vanished = [part for part in fresh if part not in rewritten]
        if vanished and unchanged:
            oldest = min(published[part] for part in vanished)
            if new or any(published[part] > oldest for part in unchanged):
                return None
        is_overwritten = bool(new and fresh and not unchanged)
        if vanished and not unchanged and not new:
            days_gone.append(day)
        elif unchanged or is_overwritten:
            others_overwritten.append(is_overwritten)
        staying = [] if is_overwritten else [part for part in old if part not in rewritten]
        after |= {part: published[part] for part in staying} | dict.fromkeys(new, batch)
    if days_gone and others_overwritten and all(others_overwritten):
        return None
    return after
