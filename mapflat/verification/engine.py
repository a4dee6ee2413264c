"""All that DuckDB does: it decodes both sides, and it tells which pairs of cells differ.

It reads the files that it is given, and writes nothing.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import duckdb
import pyarrow as pa

from mapflat import duck
from mapflat.storage import LocalLocation, Location
from mapflat.verification.arrays import Mask, mask_of, numbers_of
from mapflat.verification.sparse import end_to_end
from mapflat.verification.verdict import DamagedError, LargeRowsError, UnreadableError

if TYPE_CHECKING:
    from mapflat.verification.filesystem import NumberedFiles

# DuckDB decodes so many rows at once, whatever it is asked for.
VECTOR_ROWS = 2_048
# DuckDB's name for a row's position in its file, unless a column has taken it.
ROW_POSITION = "file_row_number"

# DuckDB keeps something of every file in a query until the query ends.
_FILES_PER_QUERY = 64
# DuckDB does not count its batches against its limit, and comparing one copies it.
_COPIES_OF_A_BATCH = 2
_SIZE_FUNCTIONS = {pa.large_string(): "strlen", pa.large_binary(): "octet_length"}
_GLOB_CHARACTERS = frozenset("*?[\\")
# Other optimizers cost time for each column, and may answer from statistics in place of the data.
_OPTIMIZERS = ("unused_columns", "filter_pushdown")
# What DuckDB says of sound files that are beyond it. Any other error is taken for damage.
_LIMITS = (
    "Not implemented Error",
    "Conversion Error",
    "Invalid string encoding",
    "Int96 timestamp is out of range",
    "encoding is only supported for",
    "MAP_KEY_VALUE requires two children",
    "Need at least one non-root column",
    "Recursion level in ArrowSchema",
)


class SizedFile(NamedTuple):
    location: Location
    size: int
    footer: bytes = b""  # to be read after the file, and so in the place of its own


def _connect(memory_limit: int | None, **settings: int) -> duckdb.DuckDBPyConnection:
    connection = duck.connect(
        threads=1,
        arrow_large_buffer_size=True,
        enable_external_file_cache=False,
        temp_directory="",
        **settings,
    )
    if memory_limit:
        connection.execute(f"set global memory_limit = '{memory_limit}B'")
    # It would turn binary columns into geometries on the word of a footer key.
    connection.execute("set global enable_geoparquet_conversion = false")
    optimizers = connection.execute("select name from duckdb_optimizers()").fetchall()
    disabled = ",".join(name for (name,) in optimizers if name not in _OPTIMIZERS)
    connection.execute(f"set global disabled_optimizers = {duck.quote_text(disabled)}")
    return connection


@functools.lru_cache(maxsize=16)
def _lasting_connection(
    _process: int, _thread: int, memory_limit: int | None
) -> duckdb.DuckDBPyConnection:
    """One for each thread, since opening one takes as long as comparing a small dataset.

    It serves local files only, so it keeps nothing of them and needs no threads to fetch them.
    """
    return _connect(memory_limit, async_threads=0)


@contextmanager
def open_engine(memory_limit: int | None = None) -> Iterator[DuckDbEngine]:
    """An engine that raises LargeRowsError rather than take more than `memory_limit` bytes."""
    try:
        with ExitStack() as cleanup:
            yield DuckDbEngine(cleanup, memory_limit)
    except Exception:
        _lasting_connection.cache_clear()  # after some errors DuckDB refuses every later query
        raise


class DuckDbEngine:
    """DuckDB, for one task. Columns go by their position in the file, since it renames some."""

    def __init__(self, cleanup: ExitStack, memory_limit: int | None) -> None:
        self._cleanup = cleanup
        self._memory_limit = memory_limit
        self._connection = _lasting_connection(os.getpid(), threading.get_ident(), memory_limit)
        self._numbered_files: NumberedFiles | None = None

    def require_memory(self, size: int) -> None:
        """Raise LargeRowsError if so many bytes of what it has decoded are over its limit."""
        if self._memory_limit and size > self._memory_limit:
            raise LargeRowsError

    def require_memory_for_batch(self, size: int) -> None:
        self.require_memory(_COPIES_OF_A_BATCH * size)

    def read(
        self,
        files: Sequence[SizedFile],
        columns: Sequence[int],
        batch_rows: int,
        *,
        skipped_rows: int = 0,
    ) -> Iterator[list[pa.Array]]:
        """Batches of files of one schema, less the `skipped_rows` that begin the first file."""
        if skipped_rows:
            query = _select(columns, _scan([self._name(files[0])]))
            yield from self._batches(f"{query} where {ROW_POSITION} >= {skipped_rows}", batch_rows)
            files = files[1:]
        for scan in self._scans(files):
            yield from self._batches(_select(columns, scan), batch_rows)

    def read_content(self, content: bytes, batch_rows: int) -> Iterator[list[pa.Array]]:
        """Batches of all columns of a file that is in memory."""
        files = self._file_system()
        name = files.add(content, len(content))
        try:
            # Hundreds of these queries may be under way, and each would keep 10 MiB at hand.
            yield from self._batches(f"from {_scan([name])}", batch_rows, decodes_ahead=False)
        finally:
            files.forget(name)

    def string_sizes(self, files: Sequence[SizedFile], columns: Sequence[int]) -> Iterator[int]:
        """The bytes of the strings in some columns, for each run of rows that is decoded at once.

        A dictionary's strings are not spelled out for this.
        """
        sizes = []
        for position, data_type in zip(columns, self.types(files[0], columns), strict=True):
            if data_type in _SIZE_FUNCTIONS:
                sizes.append(f"{_SIZE_FUNCTIONS[data_type]}(#{position + 1})")
        if not sizes:
            return
        for scan in self._scans(files):
            for batch in self._batches(f"select {', '.join(sizes)} from {scan}", VECTOR_ROWS):
                yield sum(int(numbers_of(column).sum()) for column in batch)

    def count_rows(self, files: Sequence[SizedFile]) -> int:
        rows = 0
        for scan in self._scans(files):
            with self._cursor() as cursor:
                rows += cursor.execute(f"select count(*) from {scan}").fetchall()[0][0]
        return rows

    def types(self, file: SizedFile, columns: Sequence[int]) -> list[pa.DataType]:
        """The types that `read` gives for some of a file's columns."""
        query = f"{_select(columns, _scan([self._name(file)]))} limit 0"
        with self._cursor() as cursor:
            return cursor.sql(query).to_arrow_table().schema.types

    def unequal(self, source: pa.ChunkedArray, output: pa.ChunkedArray) -> Mask:
        """Which pairs differ. Null equals null and NaN equals NaN, but -0.0 is not 0.0."""
        test = "a is distinct from b"
        if source.type != output.type:  # a cast may round, so it has to hold both ways
            test = (
                "try(cast_to_type(a, b) is distinct from b) is not false"
                " or try(cast_to_type(b, a)) is distinct from a"
            )
        if pa.types.is_floating(output.type):
            test += " or coalesce(a = 0 and signbit(a::double) <> signbit(b), false)"
        # The limit is for reading, which may have used up nearly all of it.
        unlimited = _lasting_connection(os.getpid(), threading.get_ident(), None)
        with unlimited.cursor() as cursor:
            cursor.register("pairs", pa.table([source, output], ["a", "b"]))
            answers = cursor.sql(f"select {test} from pairs").to_arrow_table()
        return mask_of(answers.column(0).combine_chunks())

    def _scans(self, files: Sequence[SizedFile]) -> Iterator[str]:
        """The files, as many at a time as one query should read."""
        for start in range(0, len(files), _FILES_PER_QUERY):
            yield _scan([self._name(file) for file in files[start : start + _FILES_PER_QUERY]])

    def _name(self, file: SizedFile) -> str:
        path = file.location.path
        is_plain = path.isprintable() and _GLOB_CHARACTERS.isdisjoint(path)
        if isinstance(file.location, LocalLocation) and is_plain and not file.footer:
            return path
        return self._file_system().add(file.location, file.size, file.footer)

    def _file_system(self) -> NumberedFiles:
        """It must not outlast the engine, so all later queries use a connection of their own."""
        if self._numbered_files is None:
            from mapflat.verification.filesystem import NumberedFiles  # fsspec is slow to import

            self._numbered_files = NumberedFiles()
            self._connection = self._cleanup.enter_context(_connect(self._memory_limit))
            self._connection.register_filesystem(self._numbered_files)
        return self._numbered_files

    def _batches(
        self, query: str, batch_rows: int, *, decodes_ahead: bool = True
    ) -> Iterator[list[pa.Array]]:
        with self._cursor() as cursor:
            if not decodes_ahead:
                cursor.execute("set streaming_buffer_size = '64KiB'")
            for batch in cursor.sql(query).to_arrow_reader(batch_rows):
                self.require_memory_for_batch(batch.get_total_buffer_size())
                if len(batch):
                    yield batch.columns

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A cursor whose errors say whether a file is damaged, or only beyond DuckDB."""
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            if self._numbered_files and self._numbered_files.failure:
                raise self._numbered_files.failure from None
            message = str(error).partition("\n")[0]
            cause = message[:200]
            # Through Arrow only the text of an error arrives. This one is not the file's fault.
            if cause.startswith("Out of Memory"):
                raise (LargeRowsError if self._memory_limit else MemoryError)(cause) from None
            if any(limit in message for limit in _LIMITS):
                raise UnreadableError(f"DuckDB cannot read it ({cause})") from None
            raise DamagedError(f"DuckDB finds it damaged ({cause})") from None


def _select(columns: Sequence[int], scan: str) -> str:
    selected = ", ".join(f"#{position + 1} as c{position}" for position in columns)
    return f"select {selected} from {scan}"


def _scan(names: Sequence[str]) -> str:
    listed = ", ".join(map(duck.quote_text, names))
    # As a date and a time, INT96 keeps both its far years and its nanoseconds.
    return f"read_parquet([{listed}], hive_partitioning = false, int96_as = 'struct')"


class RowStream:
    """Batches of columns, handed out again in whatever lengths are asked for."""

    def __init__(self, batches: Iterator[list[pa.Array]]) -> None:
        self._batches = batches
        self._batch: list[pa.Array] = []
        self._length = 0
        self._used = 0

    def take(self, count: int) -> list[pa.Array]:
        pieces = []
        while count:
            step = min(count, self.rows_at_hand())
            if step == self._length:
                pieces.append(self._batch)
            else:
                pieces.append([column.slice(self._used, step) for column in self._batch])
            self._used += step
            count -= step
        if len(pieces) == 1:
            return pieces[0]
        return [end_to_end(column) for column in zip(*pieces, strict=True)]

    def rows_at_hand(self) -> int:
        """How many rows can be taken from one batch. There have to be some."""
        if not self._has_rows():
            raise DamagedError("DuckDB finds fewer rows than the footers declare")
        return self._length - self._used

    def require_end(self) -> None:
        if self._has_rows():
            raise DamagedError("DuckDB finds more rows than the footers declare")

    def _has_rows(self) -> bool:
        if self._used == self._length:
            self._batch = []  # so that two batches are not in memory at once
            self._batch = next(self._batches, [])
            self._length = len(self._batch[0]) if self._batch else 0
            self._used = 0
        return bool(self._batch)
