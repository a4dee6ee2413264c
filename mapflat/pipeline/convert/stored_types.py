"""The types that a table's columns have in its files, where a target cannot read their own."""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.flatten.tables import Table
from mapflat.pipeline.discover.published import PublishedSchema


def with_stored_types(
    flat: FlatTable, table: Table, published: PublishedSchema | None
) -> FlatTable:
    """The flat table, in which each column notes the type that it is stored as, if another."""
    stored = table.stored
    staying = published.staying_columns(table) if published else None
    if staying:
        # The first release stored Athena's timestamps as counts, which have the same bytes.
        earlier = {
            staying.branch(*c.path).node.scalar: c.stored for c in staying.columns if c.stored
        }
        stored = earlier | stored
    if not stored:
        return flat
    columns = (
        replace(c, stored=stored.get(flat.field(c).scalar)) if c.role == "value" else c
        for c in flat.columns
    )
    return replace(flat, columns=tuple(columns))
