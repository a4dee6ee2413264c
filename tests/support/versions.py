"""Records of versions and file sets that have no files behind them."""

from datetime import UTC, datetime

from msgspec.structs import replace

from mapflat.ledger.manifest import FileSet, OutputFile, PartRecord, RowRange
from mapflat.ledger.records import Figures, Inputs, Version


def day(number):
    return datetime(2020, 1, number, tzinfo=UTC)


def file_set(name, parts, *, dropped=(), rows=1):
    """A set of one file, with a range of rows for each letter of `parts`."""
    records = [PartRecord(part, part, 1, "stamp", 0, dropped=dropped) for part in parts]
    return FileSet(
        version=name,
        schema=name,
        partition="",
        ranges=tuple(RowRange((record,), rows) for record in records),
        row_groups={},
        files=(OutputFile("", name, 1, "", rows * len(parts)),),
    )


def version(*file_sets, **fields):
    plain = Version(
        id="+".join(each.version for each in file_sets),
        created=day(1),
        run_id="run",
        source_url="source",
        source_columns=(),
        inputs=Inputs("source", "settings"),
        settings={},
        schema="schema",
        batch=0,
        next_row={},
        file_sets=file_sets,
        checks=(),
        figures=Figures(),
    )
    return replace(plain, **fields)
