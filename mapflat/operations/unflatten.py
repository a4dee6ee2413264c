"""Rebuilding a nested dataset from its flat files alone.

It reads those files and the state, and writes only a file or folder that does not exist yet.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, overload

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Config, ConfigLike, as_config
from mapflat.descriptions import columns
from mapflat.descriptions.columns import Statement
from mapflat.descriptions.output import FileKeys, encoded_anew
from mapflat.descriptions.rows import Description, RowOrigin, combine
from mapflat.errors import RefusedError, UsageError
from mapflat.execution.capacity import Capacity, capacity_for
from mapflat.execution.runner import Runner
from mapflat.flatten.cast import own_field, own_values
from mapflat.flatten.json_reader import JsonReader
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.output.completeness import CompletenessCheck, version_on_record
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file import FlatFile
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.nesting import RowGroupNester, nested_fields, tables_in
from mapflat.output.type_runs import BeforeCasts, Run, has_several_types, runs_of
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells, Encoder
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.nested_encoder import encode_field
from mapflat.parquet.schema import Node
from mapflat.parquet.writer import FileWriter, Placed
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location, locate
from mapflat.text import counted
from mapflat.workspace import Where

_MISSING_NAMED = 3
# Even in long columns a quarter of the work is Python's, which threads cannot share.
_MOST_THREADS = 4


class IncompleteError(RefusedError):
    """The file was written, but without the rows of flat files that are missing."""


@overload
def unflatten(dataset: Where, out: Where, config: ConfigLike = None) -> int: ...
@overload
def unflatten(dataset: pa.Table) -> pa.Table: ...
def unflatten(dataset: Any, out: Where | None = None, config: ConfigLike = None) -> Any:
    """Write the rows of a flat dataset, partition or file to one new nested file, and count them.

    Where a cast has joined parts of different types, `out` becomes a folder, with a file for each
    run of parts that were alike.

    The values of partition folders become string columns at the end. Where flat files are missing,
    the rows of the others are written, and then IncompleteError says what is lacking.

    Given only a table that `flatten` returned, this returns the nested table.
    """
    if out is None:
        from mapflat.operations.in_memory import unflatten_table  # it loads the whole pipeline

        return unflatten_table(dataset)
    if not isinstance(dataset, str | os.PathLike):
        raise UsageError("only a folder or file is written to `out`", "For a table, leave it out.")
    config = as_config(config)
    flat = FlatDataset(locate(dataset, config.storage.dest))
    target = locate(out, config.storage.dest)
    if target.stat() or target.is_folder():
        raise UsageError(f"{target.url} exists", "Name a new file.")
    if any(flat.folder(suffix).holds(target) for suffix in flat.column_map.folders):
        raise UsageError(f"{target.url} is inside the flat dataset", "Name a file outside it.")
    with _runner_for(flat.first_file(), config) as runner:
        return _write_nested(flat, target, config, runner)


@contextmanager
def _runner_for(first_file: FlatFile, config: Config) -> Iterator[Runner]:
    """Threads to nest row groups on. Unlike processes, they share footers and copy no result."""
    threads = min(capacity_for(config).workers, _MOST_THREADS)
    is_mostly_python = first_file.meta.num_rows < config.tuning.short_column_rows
    if threads == 1 or is_mostly_python or not first_file.location.suits_threads:
        yield Runner()
        return
    with ThreadPoolExecutor(threads) as pool:
        yield Runner(pool, Capacity(threads))


def _write_nested(flat: FlatDataset, target: Location, config: Config, runner: Runner) -> int:
    """Write the rows of every complete file set, and count them. Raise if any set is not."""
    completeness = CompletenessCheck(flat, version_on_record(flat, config))
    incomplete: list[RefusedError] = []

    def complete_sets() -> Iterator[FlatFileSet]:
        for file_set in flat.file_sets():
            if isinstance(file_set, RefusedError):
                incomplete.append(file_set)
            else:
                completeness.add(file_set)
                yield file_set

    runs = (run for file_set in complete_sets() for run in runs_of(file_set))
    first = next(runs, None)
    if first is None:
        raise incomplete[0]
    all_runs = itertools.chain([first], runs)
    if has_several_types(flat):
        rows = 0
        by_types = itertools.groupby(all_runs, lambda run: run.before_casts)
        for number, (_, alike) in enumerate(by_types):
            rows += _write(target / f"part-{number:05d}.parquet", alike, runner)
    else:
        rows = _write(target, all_runs, runner)

    missing = completeness.missing() or [error.cause for error in incomplete]
    if missing:
        more = (
            f"; and {len(missing) - _MISSING_NAMED:,} more" if len(missing) > _MISSING_NAMED else ""
        )
        raise IncompleteError(
            f"{'; '.join(missing[:_MISSING_NAMED])}{more}",
            f"The other files' {counted(rows, 'row')} went to {target.url}.",
        )
    return rows


def _write(location: Location, runs: Iterator[Run], runner: Runner) -> int:
    """Write one nested file, and count its rows."""
    first = next(runs)
    with location.create(durable=True) as file:
        nested = _NestedFile(FileWriter(file), first.file_set, first.before_casts)
        nested.write(itertools.chain([first], runs), runner)
    return nested.rows


def _folder_columns(first: FlatFileSet, source_columns: list[Node]) -> dict[str, str]:
    """By partition key, the name of the column that gets its values."""
    taken = {column.name for column in source_columns}
    flat_names = {column.name for column in tables_in(first)[MAIN_TABLE].columns}
    names = {}
    for key in first.column_map.partition_keys:
        if key in taken and key in flat_names:  # that column repeats the folder
            continue
        name = key
        number = 1
        while name in taken:
            number += 1
            name = f"{key}_{number}"
        names[key] = name
        taken.add(name)
    return names


class _RowGroup(Struct, frozen=True):
    """Some rows of a flat row group, which become one row group of the nested file."""

    file_set: FlatFileSet
    number: int
    rows: range


class _NestedFile:
    """The file that is written. It has the schema of the `first` set, which all must share."""

    def __init__(self, writer: FileWriter, first: FlatFileSet, before_casts: BeforeCasts) -> None:
        self._writer = writer
        self._before_casts = before_casts
        self._types_before_casts = dict(before_casts.types)
        self._first_file = first.main_file
        # By thread. One for each row group would connect to DuckDB each time.
        self._json_readers: dict[int, JsonReader] = defaultdict(JsonReader)
        self._columns = nested_fields(tables_in(first))
        self._fields = [own_field(c, self._types_before_casts, (c.name,)) for c in self._columns]
        self._key_names = _folder_columns(first, self._columns)
        self._keys = [Node(name, scalar=types.STRING) for name in self._key_names.values()]
        if not self._columns and not self._keys:  # a file needs at least one column
            self._keys = [Node("_row")]
        self._meanings = [first.main_file.description.columns]  # each distinct one
        self._meanings_before_casts = encoded_anew(before_casts.meanings)
        in_flat_files = self._meanings[0].needs.categories.items()
        self._categories = {
            name: values
            for name, values in in_flat_files
            if (name,) not in self._types_before_casts
        }
        self._categories |= self._meanings_before_casts.needs.categories
        self._origins: list[RowOrigin] = []
        self.rows = 0

    def write(self, runs: Iterator[Run], runner: Runner) -> None:
        groups = itertools.chain.from_iterable(map(self._row_groups_of, runs))
        for rows, chunks in runner.map(self._nested, groups):
            self._writer.add_row_group(rows, chunks)
            self.rows += rows
        self._finish()

    def _row_groups_of(self, run: Run) -> Iterator[_RowGroup]:
        file_set = run.file_set
        has_same_types = run.before_casts == self._before_casts
        if nested_fields(tables_in(file_set)) != self._columns or not has_same_types:
            raise RefusedError(
                f"{file_set.main_file.location.url} is of another version, with other columns, "
                f"than {self._first_file.location.url}",
                "Migrate again, which gives all files one schema, or unflatten the two apart.",
            )
        self._note_description(file_set)
        group_start = 0
        for group, numbers in enumerate(file_set.row_groups[MAIN_TABLE]):
            rows = range(max(run.start - group_start, 0), min(run.end - group_start, numbers.rows))
            if rows:
                yield _RowGroup(file_set, group, rows)
            group_start += numbers.rows

    def _note_description(self, file_set: FlatFileSet) -> None:
        file = file_set.main_file
        if file.description.columns not in self._meanings:
            self._meanings.append(file.description.columns)
        meanings = self._meanings[self._meanings.index(file.description.columns)]
        parts = (part for row_range in file.column_map.ranges for part in row_range.parts)
        # Format 1 has no record of the parts, so that the file stands for them.
        file_name = f"{file.column_map.partition}/{file.location.name}".lstrip("/")
        names = tuple(part.path or file_name for part in parts) or (file_name,)
        self._origins.append(RowOrigin(names, Description(meanings, file.description.rows)))

    def _nested(self, group: _RowGroup) -> tuple[int, list[Placed]]:
        """The number of rows and the encoded chunks. Several threads call this at once."""
        encoder = Encoder()
        chunks: list[Placed] = []
        for field, values in self._values(group):
            _, present = vec.without_nulls(values, field)
            cells = Cells(values.valid, present)
            categories = self._categories.get(field.name, ())
            for chunk in encode_field(encoder, cells, field, categories=categories):
                chunks.append((chunk.meta, chunk.data, field.name))
        return len(group.rows), chunks

    def _values(self, group: _RowGroup) -> Iterator[tuple[Node, vec.Vector]]:
        """Each field of the nested file with its values, which are decoded when its turn comes."""
        rows = group.rows
        json = self._json_readers[threading.get_ident()]
        nester = RowGroupNester(group.file_set, group.number, json)
        for column, field in zip(self._columns, self._fields, strict=True):
            values = nester.column(column.name)
            if len(rows) < values.length:
                values = vec.sliced(values, column, rows.start, rows.stop)
            if self._types_before_casts:
                values = own_values(values, column, self._types_before_casts, (field.name,), json)
            yield field, values
        by_key = partition_values(group.file_set.column_map.partition)
        by_name = {name: by_key.get(key) for key, name in self._key_names.items()}
        for field in self._keys:
            yield field, vec.constant(by_name.get(field.name), field, len(rows))

    def _finish(self) -> None:
        fields = [*self._fields, *self._keys]
        stored = Node("", "struct", tuple(self._columns))
        root = Node("", "struct", tuple(self._fields))
        statements = [
            Statement("", stored, encoded_anew(meanings), keeps_its_chunks=True)
            for meanings in self._meanings
        ]
        # Files of different versions may disagree, which must not keep their rows from the user.
        meanings = columns.merge(statements, root, is_cast=lambda place: True)
        restored = meanings.by_place | self._meanings_before_casts.by_place
        meanings = replace(meanings, fields=tuple(restored.items()))
        file_keys = FileKeys.nested(fields, meanings, [key.name for key in self._keys])
        keys = file_keys.of(combine(self._origins, meanings).rows, self.rows, {})
        self._writer.finish(OutputSchema(fields), keys)
