"""Planting faults in a published file, and asking `verify` what it makes of them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from mapflat.operations.verify import verify
from tests.support.lake import read

COLUMN_MAP = b"mapflat.column_map"


def verdict_of(lake, toml="", name="d"):
    return {v.name: v for v in verify(lake.source, lake.dest, lake.config(toml))}[name]


def forget_state(lake):
    """Leave `verify` without checksums, so that it judges a rewritten file by its cells alone."""
    for state in lake.dest.glob("_mapflat/datasets/*"):
        state.unlink()


class Output:
    """One published file. Each change writes it again, with its footer keys."""

    def __init__(self, lake, name="d", number=0):
        self.path = lake.files(name)[number]
        self._original = self.path.read_bytes()
        self.table = read(self.path)
        self.keys = dict(self.table.schema.metadata)
        self.column_map = json.loads(self.keys[COLUMN_MAP])

    def save(self):
        self.keys[COLUMN_MAP] = json.dumps(self.column_map).encode()
        options = {"store_schema": False, "store_decimal_as_integer": True}
        with (
            self.path.open("wb") as out,
            pq.ParquetWriter(out, self.table.schema, **options) as writer,
        ):
            writer.write_table(self.table)
            writer.add_key_value_metadata(self.keys)

    def set(self, column, row, value):
        number, cells = self.table.schema.get_field_index(column), self.table[column]
        pieces = [*cells[:row].chunks, pa.array([value], cells.type), *cells[row + 1 :].chunks]
        field = self.table.field(number)
        self.table = self.table.set_column(number, field, pa.concat_arrays(pieces))
        self.save()

    def drop(self, column):
        """Take a column out of the file and its column map, as if it had never been made."""
        described = self.column_map["table"]
        described["columns"] = [c for c in described["columns"] if c["name"] != column]
        self.table = self.table.drop_columns([column])
        self.save()

    def keep_rows(self, rows):
        self.table = self.table.take(rows)
        self.save()

    def restore(self):
        self.path.write_bytes(self._original)


def published(lake, *parts, toml="", **options):
    """Migrate these parts, require that they verify, and give the first file."""
    lake.write(*parts, **options)
    lake.migrate(toml)
    verdict = verdict_of(lake, toml)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message
    return Output(lake)


def difference(lake, toml=""):
    verdict = verdict_of(lake, toml)
    assert verdict.status == "differs", verdict
    found = verdict.difference
    return found.row, found.column or found.path, found.source, found.output


def problem(lake, toml=""):
    verdict = verdict_of(lake, toml)
    assert verdict.status == "differs", verdict
    assert "does not have the checksum" not in verdict.message  # which any planted fault would do
    return verdict.message


def named(output, role):
    """The one column that has this role."""
    (column,) = (c for c in output.column_map["table"]["columns"] if c.get("role") == role)
    return column["name"]
