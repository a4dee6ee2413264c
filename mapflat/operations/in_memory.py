"""Flattening an Arrow table in memory, and its inverse, with a migration's kernel and rules."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.config import ConfigLike, Settings, as_config
from mapflat.config.settings import Placement
from mapflat.descriptions.source import users_keys
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.flatten.columns import MARK_ROLES, FlatColumn, FlatTable, flat_field
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.kernel import Flattener
from mapflat.flatten.layout import Layout
from mapflat.flatten.naming import NameHistory, assign_names
from mapflat.flatten.paths import Path, step_into
from mapflat.flatten.project import Projector
from mapflat.flatten.rebuild import Rebuilder, unparsed, unparsed_node
from mapflat.flatten.survey import Role, Survey
from mapflat.flatten.tables import Table, tables_of, without_dropped
from mapflat.ledger.store import decode
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.arrow_arrays import child_fields, node_of, to_array, to_vector
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node, dotted
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.tuning import Tuning

KEY = b"mapflat.flat_table"
# pandas finds its index and its types by name, and passes over columns that have gone.
_PANDAS_KEY = b"pandas"
# By the kind of their leaf, since no field of the source gives these columns a type.
_TYPES_IN_PARSED_JSON = {
    "string": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
}


class _FlatTableMetadata(Struct, frozen=True, kw_only=True):
    """What a flat table's metadata holds, so that it can be nested again."""

    format: int = 1
    table: FlatTable
    schema: str  # the nested table's, in base64


@contextmanager
def _blaming(column: str) -> Iterator[None]:
    """Name this column in any error of the block."""
    try:
        yield
    except MapflatError as error:
        raise error.at(f"column {column!r}") from None
    except pa.ArrowInvalid as error:
        raise RefusedError(str(error), "Cast the column.", f"column {column!r}") from None


def is_arrow_data(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")


def _as_table(data: Any) -> pa.Table:
    if not is_arrow_data(data):
        raise UsageError(
            f"a {type(data).__name__} is not Arrow data",
            "Give a pyarrow table or a data frame. For files, use `migrate`.",
        )
    return data if isinstance(data, pa.Table) else pa.table(data)


def flatten(table: Any, config: ConfigLike = None, *, dataset: str = "") -> pa.Table:
    """The flat columns that a migration would make of an Arrow table or a data frame.

    The configuration's defaults apply, and its overrides for the name `dataset`.
    """
    source = _as_table(table)
    config = as_config(config)
    settings = config.settings(dataset)
    settings = settings.placed(Placement())  # nothing is published, so no format need fit
    root = _root_of(source.schema, settings)
    (rules,) = tables_of(root, settings)
    projector = Projector([rules], settings, JsonReader())
    nested: list[tuple[Node, Vector]] = []
    for column, field in zip(root.children, rules.root.children, strict=True):
        if field.kind != "leaf":
            with _blaming(column.name):
                values = to_vector(arr.unchunked(source[column.name]), column)
                ((_, _, projected),) = projector.project(values, column, 0)
            nested.append((field, projected))

    schema = _without_dropped(source.schema, root)
    search = LayoutSearch([rules], None)
    tables = None
    # Nearly always once. Only the whole survey shows which lists and maps do not suit columns.
    while tables is None:
        columns = _ArrowColumns(rules, schema, source, config.tuning)
        survey = columns.fill(nested, search.layouts[rules.name])
        tables = search.settle({rules.name: survey})
    flat, _ = assign_names(tables[0], rules, settings.separator, str.__add__, NameHistory(), survey)

    arrays = [columns.array(flat, column) for column in flat.columns]
    fields = [
        _flat_field(schema, column, array.type)
        for column, array in zip(flat.columns, arrays, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields, _metadata(flat, schema)))


def _metadata(flat: FlatTable, nested: pa.Schema) -> dict[bytes, bytes]:
    """The flat table's metadata: the user's, that of pandas, and what `unflatten` needs."""
    given = nested.metadata or {}
    metadata = dict(users_keys(given))
    if _PANDAS_KEY in given:
        metadata[_PANDAS_KEY] = given[_PANDAS_KEY]
    encoded = base64.b64encode(nested.serialize()).decode()
    metadata[KEY] = msgspec.json.encode(_FlatTableMetadata(table=flat, schema=encoded))
    return metadata


def _flat_field(schema: pa.Schema, column: FlatColumn, kind: pa.DataType) -> pa.Field:
    if len(column.path) == 1 and column.role in ("value", "kept"):
        return schema.field(column.path[0]).with_name(column.name)
    return pa.field(column.name, kind)


def _root_of(schema: pa.Schema, settings: Settings) -> Node:
    """The schema less what rules drop. Settings that need files or parts are refused."""
    if len(set(schema.names)) < len(schema):
        raise RefusedError("two columns have the same name", "Rename one of them.")
    nodes = []
    for field in schema:
        if settings.rule(field.name).action != "drop":
            with _blaming(field.name):
                nodes.append(node_of(field.name, field.type))
    root = without_dropped(Node("", "struct", tuple(nodes), required=True), settings)
    if not root or not root.children:
        raise RefusedError("there is no column to flatten", "Check the table and the rules.")
    remedy = "Use `migrate` for targets, explode and cast."
    if settings.target:
        raise UsageError("target cannot be followed in memory", remedy)
    if settings.columns:
        for place, _ in root.walk():
            name = dotted(place)
            rule = settings.rule(name)
            if rule.action == "explode" or rule.cast:
                raise UsageError(f"the rule for {name!r} cannot be followed in memory", remedy)
    return root


def _without_dropped(schema: pa.Schema, root: Node) -> pa.Schema:
    """The schema with only those columns and fields that `root` has."""

    def pruned(field: pa.Field, node: Node) -> pa.Field:
        fields = child_fields(field.type)
        children = [pruned(fields[child.name], child) for child in node.children]
        if children == list(fields.values()):
            return field
        if node.kind == "struct":
            return field.with_type(pa.struct(children))
        return field.with_type(pa.map_(*children) if node.kind == "map" else pa.list_(*children))

    fields = [pruned(schema.field(node.name), node) for node in root.children]
    return pa.schema(fields, schema.metadata)


def _type_of(root: Node, schema: pa.Schema, path: Path, role: Role) -> pa.DataType:
    """The Arrow type of a flat column."""
    if role not in ("value", "kept"):
        return pa.bool_() if role in MARK_ROLES else pa.string()
    node = step_into(root, path[0])
    kind = schema.field(node.name).type
    is_parsed = False
    for step in path[1:]:
        is_parsed = is_parsed or node.kind == "union"
        is_added_step = bool(node.key_field)  # the source has no field for it
        node = step_into(node, step)
        if not is_parsed and not is_added_step:
            kind = child_fields(kind)[node.name].type
    return _TYPES_IN_PARSED_JSON[node.scalar.kind] if is_parsed else kind


class _ArrowColumns:
    """Receives the kernel's columns as Arrow arrays."""

    def __init__(self, rules: Table, schema: pa.Schema, source: pa.Table, tuning: Tuning) -> None:
        self._tuning = tuning
        self._rules = rules
        self._schema = schema
        self._source = source
        self._rows = source.num_rows
        self._arrays: dict[tuple[Path, Role], pa.Array | pa.ChunkedArray] = {}
        self._bits: dict[tuple[Path, Role], Array] = {}

    def fill(self, nested: list[tuple[Node, Vector]], layout: Layout) -> Survey:
        survey = Survey(self._rows)
        flattener = Flattener(
            self._rules, layout, survey, self._add, self._add_bits, tuning=self._tuning
        )
        for field, values in nested:
            with _blaming(field.name):
                flattener.flatten(field, values)
        for field in self._rules.root.children:
            if field.kind == "leaf":  # flat already, and passed on without a copy
                column = self._source[field.name]
                self._arrays[(field.name,), "value"] = column
                survey.count((field.name,), self._rows, column.null_count, 0)
        return survey

    def _add(self, paths: list[Path], role: Role, node: Node, cells: Cells) -> None:
        kind = _type_of(self._rules.root, self._schema, paths[0], role)
        field = flat_field("", role, node, plain=False)
        end_to_end = to_array(cells.values, field, kind, cells.present)
        for number, path in enumerate(paths):
            self._arrays[path, role] = end_to_end.slice(number * self._rows, self._rows)

    def _add_bits(self, paths: list[Path], role: Role, bits: Array) -> None:
        self._bits.update(zip(((path, role) for path in paths), bits, strict=True))

    def array(self, flat: FlatTable, column: FlatColumn) -> pa.Array | pa.ChunkedArray:
        key = (column.path, column.role)
        if key in self._bits:  # a companion is true where it is not null
            bits = pa.py_buffer(np.ascontiguousarray(self._bits[key]))
            return pa.Array.from_buffers(pa.bool_(), self._rows, [bits, bits])
        if key in self._arrays:
            return self._arrays[key]
        return pa.nulls(self._rows, _type_of(flat.root, self._schema, column.path, column.role))


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    # Even to its own type, a cast can break a column with a null-typed field.
    return column if column.type == kind else column.cast(kind)


def unflatten_table(table: Any) -> pa.Table:
    """The nested table that `flatten` was given, for those of its rows that `table` has."""
    source = _as_table(table)
    stored = (source.schema.metadata or {}).get(KEY)
    if stored is None:
        raise UsageError(
            "the table lacks the metadata that `flatten` gave it",
            "Give the pyarrow table itself. For files, give DEST/DATASET and a new file.",
        )
    description = decode(stored, _FlatTableMetadata, "the table's metadata")
    flat = description.table
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(description.schema)))
    if different := set(source.column_names) ^ {column.name for column in flat.columns}:
        raise UsageError(
            f"the column {min(different)!r} was added or removed after `flatten`",
            "Give the columns that it returned.",
        )

    def read(column: FlatColumn) -> Vector:
        kind = _type_of(flat.root, schema, column.path, column.role)
        array = arr.unchunked(_as_type(source[column.name], kind))
        if column.role in MARK_ROLES:  # a data frame may have made false of null
            is_true = arr.numbers(array.fill_null(False), np.bool_)
            return vec.fixed(is_true, is_true)
        if kind in (pa.string(), pa.large_string()) and 2 * array.null_count > len(array):
            # Or each null would be a string of its own when a map's columns are put together.
            array = compute.call("dictionary_encode", array)
        return to_vector(array, flat.field(column))

    rebuilder = Rebuilder(source.num_rows, read, JsonReader())
    arrays = []
    for node, field in zip(flat.root.children, schema, strict=True):
        branch = flat.branch(node.name)
        with _blaming(node.name):
            if branch.whole and branch.whole.role != "json":
                arrays.append(_as_type(source[branch.whole.name], field.type))
            else:
                values = unparsed(rebuilder.rebuild(branch), node)
                arrays.append(to_array(values, unparsed_node(node), field.type))
    return pa.Table.from_arrays(arrays, schema=schema)
