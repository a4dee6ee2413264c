"""Refusing a footer that contradicts itself.

A footer has no checksum, and a damaged one often still decodes: as a file with fewer rows, or with
another column's values. But it says most things twice, so the two statements are compared.
"""

from __future__ import annotations

from collections.abc import Iterator

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, Footer, encode_schema, parse_schema
from mapflat.parquet.reader import check_thrift
from mapflat.parquet.schema import Place, Stored

# A second parse of a footer this small costs little beside the rest of the work on its part.
_SMALL_FOOTER = 4 << 10
_EMPTY_SCHEMA = parse_schema(encode_schema([wire.SchemaElement(name="schema", num_children=0)]))


def checked_outline(footer: Footer, file_size: int, *, new_schema: bool) -> wire.FileOutline:
    """The row groups of a source part, once its footer is shown to be sound.

    Damage to a schema makes a new schema, so only the first part of each has its names checked.
    """
    outline = footer.decode(wire.FileOutline)
    _check_row_groups(outline, footer, file_size)
    if new_schema:
        _check_names(footer)
        _check_map_keys(footer.schema.stored)
        check_thrift(footer)
    elif footer.size <= _SMALL_FOOTER:
        # The bytes of this schema have passed already, and take two thirds of pyarrow's time.
        check_thrift(Footer(_EMPTY_SCHEMA, footer.rest))
    return outline


def _check_row_groups(outline: wire.FileOutline, footer: Footer, file_size: int) -> None:
    if outline.stated_rows is None:
        raise damaged("its footer has no row count")
    # Early parquet-rs states a total of 0 whatever the row groups hold.
    if outline.stated_rows not in (outline.num_rows, 0):
        raise damaged(
            f"its footer counts {outline.stated_rows:,} rows, but its row groups hold "
            f"{outline.num_rows:,}"
        )
    starts = []
    for group in outline.row_groups:
        starts += _checked_starts(group, footer.schema)
    if len(set(starts)) < len(starts):
        raise damaged("two column chunks begin at the same byte")
    footer_start = file_size - footer.size
    if starts and (min(starts) < wire.FIRST_CHUNK or max(starts) >= footer_start):
        raise damaged("a column chunk lies outside the file")


def _checked_starts(group: wire.GroupOutline, schema: FileSchema) -> list[int]:
    """Where the chunks of a row group begin, once they are shown to fit it and the schema."""
    rows = group.num_rows
    if rows < 0 or group.stated_size is None:
        raise damaged("a row group lacks its row count or its size")
    if rows == 0 and not any(column.meta and column.meta.num_values for column in group.columns):
        return []
    if rows == 0 or len(group.columns) != schema.leaf_count:
        raise damaged("a row group does not match the schema")
    starts = []
    for column, (physical, repeats) in zip(group.columns, schema.leaf_shapes, strict=True):
        chunk = column.meta
        if chunk is None or chunk.type != physical:
            raise damaged("a row group does not match the schema")
        # Even a null or an empty list counts as one value.
        if chunk.num_values < rows or (chunk.num_values > rows and not repeats):
            raise damaged(f"a row group of {rows:,} rows has a column of {chunk.num_values:,}")
        if chunk.codec < 0 or chunk.size < 0 or chunk.uncompressed_size < 0:
            raise damaged("a column chunk lacks its codec or its size")
        starts.append(chunk.start)
    return starts


def _check_names(footer: Footer) -> None:
    """Require that the chunks have the schema's names. A damaged one passes for a new column."""
    groups = footer.decode(wire.FileMetaData).row_groups
    chunks = groups[0].chunks if groups else []
    for chunk, place in zip(chunks, _places(footer.schema.stored), strict=False):
        # Some writers split a name at its dots, or capitalize it, or leave the path empty.
        if not chunk.path or not place:
            continue
        in_schema = ".".join(place)
        in_chunk = ".".join(chunk.path)
        if not f"{in_chunk}.".casefold().startswith(f"{in_schema}.".casefold()):
            raise damaged(f"its schema has {in_schema!r} where its row groups have {in_chunk!r}")


def _check_map_keys(group: Stored) -> None:
    """Refuse a map whose key is marked as repeated. It would decode, but as empty lists."""
    if group.container == "map" and group.children[0].children[0].repeated:
        raise damaged(f"the map {group.element.name!r} has a repeated key")
    for child in group.children:
        if child.children:
            _check_map_keys(child)


def _places(group: Stored, place: Place = ()) -> Iterator[Place]:
    """Each leaf's names, as far as its first list or map, whose inner names writers vary."""
    for child in group.children:
        if child.repeated:
            yield from [place] * child.leaf_count
        elif child.is_leaf:
            yield (*place, child.element.name)
        else:
            yield from _places(child, (*place, child.element.name))
