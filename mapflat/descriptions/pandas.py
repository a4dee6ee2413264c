"""The key `pandas`: which columns are the index, and the dtypes that Arrow's types do not give."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions.common import Json, agreed, from_json, to_json
from mapflat.parquet.schema import Node
from mapflat.parquet.types import INT64, Scalar

KEY = b"pandas"
# `DataFrame.attrs`, which pandas writes as a key of its own, and pyarrow into `KEY`.
ATTRS_KEY = b"PANDAS_ATTRS"

# pyarrow's name for the column of an index that has no name, or the name of another column.
_SPARE_INDEX_NAME = "__index_level_0__"
_NULLABLE = re.compile(r"(U?Int|Float)\d+")
_ARROW_BACKED = re.compile(r"(u?int\d+|float|double|halffloat)\[pyarrow\]")
# The dtypes that a column gets from its Arrow type alone.
_IMPLIED = re.compile(r"(u?int|float)\d+|bool|object|str|(datetime|timedelta)64\[\w+\]")
_INT64_VALUES = range(-(2**63), 2**63)


class Range(Struct, frozen=True, array_like=True):
    """The labels of a RangeIndex."""

    start: int
    stop: int
    step: int

    @property
    def labels(self) -> range:
        return range(self.start, self.stop, self.step)

    @property
    def is_default(self) -> bool:
        return self.start == 0 and self.step == 1


class RangeColumn(Struct, frozen=True, array_like=True):
    """A named RangeIndex: a column whose values only the footer holds."""

    name: str
    start: int
    step: int

    @property
    def field(self) -> Node:
        return Node(self.name, scalar=INT64)


class PandasColumn(Struct, frozen=True, omit_defaults=True):
    """A column's dtype, where its Arrow type does not imply it."""

    numpy_type: str
    pandas_type: str
    metadata: Json = None


class IndexLevel(Struct, frozen=True):
    column: str
    name: Json


class Frame(Struct, frozen=True, omit_defaults=True):
    """What the key says of the table as a whole."""

    index: tuple[IndexLevel, ...] = ()
    # The levels of the column labels, where these are not plain strings.
    column_indexes: list[Json] = []
    version: str = ""


class PandasKey(Struct, frozen=True):
    """All that one part's key says."""

    frame: Frame | None = None
    columns: dict[str, PandasColumn] = {}
    # The categorical columns, each with its number of categories.
    categoricals: dict[str, int] = {}
    range_column: RangeColumn | None = None
    row_labels: Range | None = None  # a RangeIndex without a name
    attrs: bytes | None = None
    # A RangeIndex that is not the default and is of other rows, as when a frame is cut into files.
    unmatched_index: bytes | None = None


NO_KEY = PandasKey()


class _StoredRange(Struct):
    start: int
    stop: int
    step: int
    name: Json = None


class _StoredColumn(Struct):
    name: Json = None
    field_name: str | None = None
    pandas_type: str = "object"
    numpy_type: str = "object"
    metadata: dict[str, Json] | None = None


class _StoredColumns(Struct):
    columns: list[_StoredColumn] = []

    def by_field(self) -> dict[str, _StoredColumn]:
        """The entries by their columns' names in the file, which old releases did not add."""
        return {entry.field_name or str(entry.name): entry for entry in self.columns}


class _StoredPandasKey(_StoredColumns):
    index_columns: list[str | _StoredRange] = []
    column_indexes: list[dict[str, Json]] = []
    attributes: Json = None
    pandas_version: str = ""


def read(value: bytes, root: Node, rows: int) -> PandasKey:
    """What the key says of a part with this schema and number of rows."""
    stored = from_json(value, _StoredPandasKey)
    if stored == _StoredPandasKey():
        return NO_KEY
    names = {node.name for node in root.children}
    entries = {name: entry for name, entry in stored.by_field().items() if name in names}

    index = []
    range_column = None
    row_labels = None
    unmatched = None
    for level in stored.index_columns:
        if isinstance(level, str):
            if level in entries:
                index.append(IndexLevel(level, entries[level].name))
        elif not _labels_every_row(level, rows):
            is_default = level.name is None and level.start == 0 and level.step == 1
            if not is_default:
                unmatched = to_json(level)
        elif level.name is None:
            row_labels = Range(level.start, level.stop, level.step)
        else:
            range_column = RangeColumn(_free_name(str(level.name), names), level.start, level.step)
            index.append(IndexLevel(range_column.name, level.name))

    columns = {}
    categoricals = {}
    for name, entry in entries.items():
        metadata = entry.metadata or {}
        if entry.pandas_type == "categorical":
            categoricals[name] = metadata.get("num_categories", 0)
        elif entry.pandas_type == "datetimetz" or not _IMPLIED.fullmatch(entry.numpy_type):
            columns[name] = PandasColumn(entry.numpy_type, entry.pandas_type, entry.metadata)

    levels = stored.column_indexes
    if _are_strings(levels) and not any(level.get("name") for level in levels):
        levels = []
    return PandasKey(
        frame=Frame(tuple(index), levels, stored.pandas_version),
        columns=columns,
        categoricals=categoricals,
        range_column=range_column,
        row_labels=row_labels,
        attrs=json.dumps(stored.attributes).encode() if stored.attributes else None,
        unmatched_index=unmatched,
    )


def columns_with_zone(value: bytes) -> set[str]:
    """The columns to which the key gives a time zone. Raises ValueError if it cannot be read."""
    entries = from_json(value, _StoredColumns).by_field()
    return {name for name, entry in entries.items() if entry.pandas_type == "datetimetz"}


def _labels_every_row(level: _StoredRange, rows: int) -> bool:
    bounds = (level.start, level.stop, level.step)
    if not level.step or not all(number in _INT64_VALUES for number in bounds):
        return False
    return range(*bounds) == range(level.start, level.start + rows * level.step, level.step)


def _free_name(name: str, taken: set[str]) -> str:
    folded = set(map(str.casefold, taken))
    if name.casefold() in folded:
        name = _SPARE_INDEX_NAME
    while name.casefold() in folded:
        name += "_"
    return name


def _are_strings(levels: Sequence[Json]) -> bool:
    kinds = [level.get("pandas_type") for level in levels]
    return kinds in ([], ["unicode"], ["string"])


def retyped(column: PandasColumn, node: Node) -> PandasColumn | None:
    """The dtype of the same family for a column whose type was changed, if there is one."""
    if node.kind != "leaf":
        return None
    if column.pandas_type == "datetimetz" and node.scalar.kind == "timestamp":
        is_arrow_backed = column.numpy_type.endswith("[pyarrow]")
        if not is_arrow_backed and node.scalar.utc:
            return replace(column, numpy_type=f"datetime64[{node.scalar.unit}]")
    number = str(node.scalar)
    if node.scalar.kind not in ("int", "uint", "float") or number == "float16":
        return None
    if _NULLABLE.fullmatch(column.numpy_type):
        return PandasColumn(number.capitalize().replace("Uint", "UInt"), number)
    if _ARROW_BACKED.fullmatch(column.numpy_type):
        return PandasColumn(f"{number}[pyarrow]", number)
    return None


def merge(first: PandasColumn | None, second: PandasColumn | None) -> PandasColumn | None:
    """The dtype for the values of both. A nullable one also holds those of its plain kind."""
    if first and second:
        return agreed(first, second)
    only = first or second
    return only if only and _is_nullable(only.numpy_type) else None


def _is_nullable(dtype: str) -> bool:
    return dtype in ("boolean", "string") or bool(_NULLABLE.fullmatch(dtype))


def merge_frames(first: Frame | None, second: Frame | None) -> Frame | None:
    """What is true of both. Where their indexes differ, all become ordinary columns."""
    if first is None or second is None:
        return first or second
    return Frame(
        index=agreed(first.index, second.index) or (),
        column_indexes=agreed(first.column_indexes, second.column_indexes) or [],
        version=first.version,
    )


def join(first: Range | None, second: Range | None) -> Range | None:
    """The labels of the rows of one and then the other, if those still form a range."""
    if first is None or second is None:
        return None
    follows = first.start + len(first.labels) * first.step == second.start
    if follows and first.step == second.step:
        return Range(first.start, second.stop, first.step)
    return None


def relocated(frame: Frame, names: Mapping[str, str], fields: Sequence[Node]) -> Frame:
    """The frame of a file with `fields`, given what it calls the source's whole columns."""
    index = tuple(
        IndexLevel(names[level.column], _index_name(level, names[level.column]))
        for level in frame.index
        if level.column in names
    )
    # pandas parses every label as a number or a tuple, and would fail on a name that is new.
    unchanged = all(names.get(field.name) == field.name for field in fields)
    levels = frame.column_indexes if unchanged or _are_strings(frame.column_indexes) else []
    return Frame(index, levels, frame.version)


def _index_name(level: IndexLevel, column: str) -> Json:
    """The index's name in a file: a rule that renames its column renames the index too."""
    return level.name if column == level.column else column


def write(
    fields: Sequence[Node],
    frame: Frame,
    columns: Mapping[str, PandasColumn],
    row_labels: Range | None,
    attrs: bytes | None,
) -> bytes | None:
    """The key's value, or None if pandas reads the file the same without it."""
    if frame.index or (row_labels and row_labels.is_default):
        row_labels = None
    if not (frame.index or frame.column_indexes or columns or row_labels or attrs):
        return None
    index: list[Json] = [level.column for level in frame.index]
    if row_labels:
        bounds = {"start": row_labels.start, "stop": row_labels.stop, "step": row_labels.step}
        index = [{"kind": "range", "name": None, **bounds}]
    labels = {level.column: level.name for level in frame.index}
    entries = []
    for field in fields:
        column = columns.get(field.name) or _implied(field.scalar)
        label = labels.get(field.name, field.name)
        entries.append(
            _StoredColumn(label, field.name, column.pandas_type, column.numpy_type, column.metadata)
        )
    return to_json(
        {
            "index_columns": index,
            "column_indexes": frame.column_indexes,
            "columns": entries,
            "attributes": _attributes(attrs),
            "pandas_version": frame.version,
        }
    )


def _attributes(attrs: bytes | None) -> Json:
    try:
        return from_json(attrs or b"{}", dict)
    except ValueError:
        return {}


def _implied(scalar: Scalar) -> PandasColumn:
    if scalar.kind in ("int", "uint", "float", "bool"):
        return PandasColumn(str(scalar), str(scalar))
    if scalar.kind == "timestamp":
        return PandasColumn(f"datetime64[{scalar.unit}]", "datetime")
    return PandasColumn("object", "unicode" if scalar.kind == "string" else "object")
