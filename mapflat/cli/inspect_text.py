"""An inspection as lines for a terminal."""

from __future__ import annotations

import itertools
import json
import statistics
from collections.abc import Iterator, Sequence

from mapflat.cli.listing import aligned, capped, first, some
from mapflat.operations.inspect.records import (
    FooterKey,
    InspectedField,
    InspectedLeaf,
    Inspection,
    ListLengths,
    MapKeys,
    PhysicalView,
)
from mapflat.text import counted, size_text

_MOST_FIELDS = 40
_MOST_LEAVES = 20
_MOST_LINES = 10
_MOST_KEYS = 3
_FEWEST_IN_ONE_LINE = 4
_LONGEST_TEXT = 40
_INDENT = "  "

_Row = tuple[str, ...]


def lake_lines(datasets: Sequence[Inspection]) -> Iterator[str]:
    rows: list[_Row] = [("dataset", "parts", "rows", "size", "columns", "nested", "keys seen", "")]
    for dataset in datasets:
        note = some(dataset.problems, 1, " ")
        if not note and len(dataset.schemas) > 1:
            note = f"{len(dataset.schemas):,} schemas"
        row = (
            dataset.name,
            f"{dataset.parts:,}",
            f"{dataset.rows:,}",
            size_text(dataset.bytes),
            f"{len(dataset.columns):,}",
            f"{sum(bool(column.children) for column in dataset.columns):,}",
            f"{sum(map(_key_count, dataset.columns)):,}",
            note,
        )
        rows.append(row)
    yield from aligned(rows)
    yield ""
    yield f"{counted(len(datasets), 'dataset')}. For a schema, name one of them, or add --all."


def _key_count(field: InspectedField) -> int:
    return (len(field.keys.found) if field.keys else 0) + sum(map(_key_count, field.children))


def inspection_lines(dataset: Inspection, *, everything: bool) -> Iterator[str]:
    limit = None if everything else _MOST_LINES
    figures = [
        counted(dataset.parts, "part"),
        counted(dataset.row_groups, "row group"),
        counted(dataset.rows, "row"),
        counted(len(dataset.columns), "column"),
        size_text(dataset.bytes),
    ]
    yield f"{dataset.name}: {', '.join(figures)}"
    if dataset.partition_keys:
        yield f"Partition folders: {', '.join(dataset.partition_keys)}"
    if dataset.rows_read:
        sampled = f"sampled from {counted(dataset.rows_read, 'row')}; --exact reads them all"
        yield f"Keys, lengths and nulls are {'exact' if dataset.exact else sampled}."
    if dataset.columns:
        yield ""
        yield from aligned(_rows(dataset.columns, "", everything=everything))
    if len(dataset.schemas) > 1:
        yield ""
        yield f"The parts have {len(dataset.schemas):,} schemas:"
        lines = list(_schemas(dataset, everything=everything))
        yield from capped(lines, None if everything else 2 * _MOST_LINES, _INDENT)
    if dataset.physical:
        yield from _physical(dataset.physical, dataset.parts, everything=everything)
    skipped = [f"{s.path}: {s.reason}" for s in dataset.skipped if not s.is_side_file]
    for label, texts in (("skipped", skipped), ("problem", dataset.problems)):
        if texts:
            yield ""
            yield from capped(texts, limit, f"{label}  ")


def _schemas(dataset: Inspection, *, everything: bool) -> Iterator[str]:
    most_parts = None if everything else 1
    most_differences = None if everything else 5
    for group in dataset.schemas:
        sizes = f"{counted(len(group.parts), 'part')}, {counted(group.rows, 'row')}"
        yield f"{sizes}: {some(group.parts, most_parts)}"
        yield _INDENT + (some(group.differences, most_differences, "; ") or "as above")


def _percent(fraction: float) -> str:
    """A fraction in percent, which is never 0% or 100% for what is only near it."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    if fraction in (0, 1) or 0.1 <= fraction < 0.99:
        return f"{fraction:.0%}"
    return f"{fraction:.1%}"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


def _rows(fields: Sequence[InspectedField], indent: str, *, everything: bool) -> Iterator[_Row]:
    runs = [[field] for field in fields]
    if not everything and len(fields) > _MOST_FIELDS:
        runs = list(_runs(fields))
    shown, _ = first(runs, None if everything else _MOST_FIELDS)
    for field, *others in shown:
        if others:
            names = f"{field.name} ... {others[-1].name}"
            yield indent + names, field.type, f"{len(others) + 1:,} of this type"
        else:
            yield from _field(field, indent, everything=everything)
    if more := len(fields) - sum(map(len, shown)):
        yield (f"{indent}... {more:,} more; --column GLOB picks some, --all shows all",)


def _runs(fields: Sequence[InspectedField]) -> Iterator[list[InspectedField]]:
    """The fields for each line. Many plain neighbours of one type go on one."""
    alike = itertools.groupby(fields, lambda field: (field.type, bool(field.children)))
    for (_, is_nested), neighbours in alike:
        run = list(neighbours)
        if is_nested or len(run) < _FEWEST_IN_ONE_LINE:
            yield from ([field] for field in run)
        else:
            yield run


def _plain_item(field: InspectedField) -> InspectedField | None:
    """The item of a list or map, if the type names it in full, so that it needs no line."""
    if not field.type.startswith(("map<", "list<")) or len(field.children) != 1:
        return None
    (item,) = field.children
    return None if item.children else item


def _field(field: InspectedField, indent: str, *, everything: bool) -> Iterator[_Row]:
    plain = _plain_item(field)
    notes = []
    if field.keys:
        notes.append(_keys(field.keys, listed=not everything))
    if field.lengths:
        notes.append(_lengths(field.lengths))
    if field.nulls:
        notes.append(f"{_percent(field.nulls)} null")
    elif field.required:
        notes.append("required")
    if plain and plain.nulls:
        notes.append(f"{_percent(plain.nulls)} of values null")
    yield indent + field.name, field.type, "; ".join(notes)
    if everything and field.keys:
        for key in field.keys.found:
            yield f"{indent}{_INDENT}[{_quoted(key.key)}]", "", _percent(key.density)
    if not plain:
        yield from _rows(field.children, indent + _INDENT, everything=everything)


def _quoted(key: str) -> str:
    return key if key.replace("_", "").isalnum() else json.dumps(key, ensure_ascii=False)


def _keys(keys: MapKeys, *, listed: bool) -> str:
    if keys.more_than is not None:
        text = f"over {keys.more_than:,} keys, {len(keys.found):,} frequent"
    elif keys.density is None:
        return "always empty"
    else:
        text = f"{counted(len(keys.found), 'key')}, {_percent(keys.density)} dense"
    if not listed or not keys.found:
        return text
    shown, more = first(keys.found, _MOST_KEYS)
    names = []
    for key in shown:
        name = _short(_quoted(key.key))
        names.append(name if keys.density == 1 else f"{name} {_percent(key.density)}")
    if more:
        names.append("...")
    return f"{text} ({', '.join(names)})"


def _lengths(lengths: ListLengths) -> str:
    if lengths.least is None:
        return f"up to {counted(lengths.most, 'item')}"
    if lengths.least == lengths.most:
        return f"always {counted(lengths.most, 'item')}"
    return f"{lengths.least:,} to {counted(lengths.most, 'item')}, mean {lengths.mean:,.1f}"


def _physical(view: PhysicalView, parts: int, *, everything: bool) -> Iterator[str]:
    limit = None if everything else _MOST_LINES
    yield ""
    if view.parts_read < parts:
        yield f"As stored in {view.parts_read:,} of the {parts:,} parts; --exact reads them all:"
    else:
        yield "As stored:"
    writers = [f"{name or 'unnamed'}, {counted(n, 'part')}" for name, n in view.writers.items()]
    yield from capped(writers, limit, f"{_INDENT}writer      ")
    if groups := view.row_groups:
        rows = sorted(group.rows for group in groups)
        spread = f"{rows[0]:,} to {rows[-1]:,} rows, median {statistics.median_low(rows):,}"
        if rows[0] == rows[-1]:
            spread = counted(rows[0], "row")
        yield f"{_INDENT}row groups  {len(groups):,} of {spread}"
        lines = aligned(
            (g.part, counted(g.rows, "row"), _bytes(g.bytes, g.uncompressed_bytes)) for g in groups
        )
        yield from capped(lines, limit, 2 * _INDENT)
    keys = [_footer_key(key, view.parts_read, everything=everything) for key in view.footer_keys]
    yield from capped(keys or ["none"], limit, f"{_INDENT}footer key  ")
    leaves, more = first(view.leaves, None if everything else _MOST_LEAVES)
    yield ""
    for leaf in leaves:
        yield from (_INDENT + line for line in _leaf(leaf, view.parts_read))
    if more:
        yield f"{_INDENT}... {more:,} more leaves; --column GLOB picks some, --all shows all"


def _footer_key(key: FooterKey, parts: int, *, everything: bool) -> str:
    text = f"{key.key} = {key.value if everything else _short(key.value)}"
    if key.parts < parts:
        text += f" (in {counted(key.parts, 'part')})"
    if key.differs:
        text += " (other parts differ)"
    return text


def _bytes(size: int, uncompressed: int) -> str:
    return f"{size_text(size)} ({size_text(uncompressed)} uncompressed)"


def _leaf(leaf: InspectedLeaf, parts: int) -> Iterator[str]:
    declared = [
        f"{leaf.physical} as {leaf.logical}",
        f"max definition {leaf.max_definition}, repetition {leaf.max_repetition}",
    ]
    if leaf.field_id is not None:
        declared.append(f"field id {leaf.field_id}")
    if leaf.legacy:
        declared.append(f"legacy: {', '.join(leaf.legacy)}")
    if leaf.parts < parts:
        declared.append(f"in {counted(leaf.parts, 'part')}")
    yield f"{leaf.path}: {'; '.join(declared)}"
    stored = [
        _bytes(leaf.bytes, leaf.uncompressed_bytes),
        ", ".join(leaf.compression),
        ", ".join(leaf.encodings),
    ]
    yield 2 * _INDENT + "; ".join(filter(None, stored))
    nulls = "" if leaf.nulls is None else f", {leaf.nulls:,} null"
    bounds = "no min or max"
    if leaf.min is not None and leaf.max is not None:
        bounds = f"min {_short(leaf.min)}, max {_short(leaf.max)}"
    yield f"{2 * _INDENT}{counted(leaf.values, 'value')}{nulls}; {bounds}"
