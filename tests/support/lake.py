"""A lake in a temporary folder, with the steps that most tests take on it."""

import json
import shutil
import subprocess
import sys
import tomllib
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

import mapflat
from mapflat.tuning import DEFAULT_TUNING

STRING_INT = pa.map_(pa.string(), pa.int64())


def maps(*rows, kind=STRING_INT, name="m"):
    """A table of one map column. A row is None, a dict, or a list of pairs."""
    entries = [list(row.items()) if isinstance(row, dict) else row for row in rows]
    return pa.table({name: pa.array(entries, kind)})


def cli(*arguments, **options):
    """Run the real program in a process of its own."""
    command = [sys.executable, "-m", "mapflat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def comparable(value, kind):
    """A Python value in which NaN equals NaN, and maps have no order.

    Numbers that Python takes as equal stay apart: 0.0 and -0.0, or 1, 1.0, True and Decimal(1).
    """
    if value is None:
        return None
    if pa.types.is_map(kind):
        pairs = [(comparable(k, kind.key_type), comparable(v, kind.item_type)) for k, v in value]
        return sorted(pairs, key=lambda pair: repr(pair[0]))
    if isinstance(kind, pa.BaseExtensionType):
        return comparable(value, kind.storage_type)
    if isinstance(value, list):
        return [comparable(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: comparable(value[field.name], field.type) for field in kind}
    if isinstance(value, float):
        return "float", value.hex()
    if isinstance(value, bool | Decimal):
        return type(value).__name__, value
    return value


def rows_of(table):
    assert len(set(table.column_names)) == table.num_columns, "two columns have the same name"
    return [comparable(row, pa.struct(table.schema)) for row in table.to_pylist()]


class Lake:
    def __init__(self, root):
        self.root = root
        self.source = root / "source"
        self.dest = root / "dest"
        self.tuning = DEFAULT_TUNING

    def tune(self, **values):
        """Use these values of `Tuning` from now on."""
        self.tuning = replace(self.tuning, **values)

    def write(self, *parts, name="d", **options):
        """A dataset as Spark lays it out, in place of any of that name."""
        folder = self.source / name
        shutil.rmtree(folder, ignore_errors=True)
        for number, table in enumerate(parts):
            self.write_file(f"{name}/part-{number:05d}.parquet", table, **options)
        (folder / "_SUCCESS").touch()
        return folder

    def write_file(self, path, table, **options):
        file = self.source / path
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as out:
            pq.write_table(table, out, **{"store_schema": False, **options})
        return file

    def config(self, toml=""):
        config = mapflat.parse_config({"workers": 1, **tomllib.loads(toml)})
        return replace(config, tuning=self.tuning)

    def run(self, toml="", **options):
        """Migrate the lake. Gives the outcomes by name."""
        outcomes = mapflat.migrate(self.source, self.dest, self.config(toml), **options)
        return {outcome.name: outcome for outcome in outcomes}

    def migrate(self, toml="", name="d", **options):
        """Migrate, expect `name` to be published, and give its flat table."""
        outcome = self.run(toml, **options)[name]
        assert outcome.status == "published", outcome.message
        return self.flat(name)

    def refusal(self, toml="", name="d"):
        """Migrate, expect `name` to be refused with nothing published, and give the message."""
        outcome = self.run(toml)[name]
        assert outcome.status == "refused", outcome
        assert not self.files(name)
        return outcome.message

    def files(self, name="d"):
        return sorted(path for path in (self.dest / name).rglob("*") if path.is_file())

    def flat(self, name="d"):
        return pa.concat_tables(read(file) for file in self.files(name))

    def column_map(self, name="d"):
        return json.loads(pq.read_metadata(self.files(name)[0]).metadata[b"mapflat.column_map"])

    def unflatten_file(self, name="d"):
        out = self.root / f"{uuid.uuid4().hex}.parquet"
        mapflat.unflatten(self.dest / name, out)
        return out

    def unflatten(self, name="d"):
        return read(self.unflatten_file(name))

    def round_trip(self, *parts, toml=""):
        """Migrate these parts, require that they come back the same, and give the flat table."""
        self.write(*parts)
        flat = self.migrate(toml)
        assert rows_of(self.unflatten()) == rows_of(pa.concat_tables(parts))
        return flat


def read(file):
    with open(file, "rb") as source:
        return pq.ParquetFile(source).read(use_threads=False)
