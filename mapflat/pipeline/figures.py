"""What a migration counted, and what of that a user should hear about."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from mapflat.descriptions.rows import differing_keys
from mapflat.flatten.columns import Branch, FlatTable
from mapflat.flatten.naming import Naming
from mapflat.flatten.survey import Survey
from mapflat.ledger.manifest import parts_of
from mapflat.ledger.records import Figures, SchemaChanges
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.convert.spec import Surveys
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.stage import Discovered, SourceSchema
from mapflat.pipeline.sample import Sample
from mapflat.text import counted, printable

_NAMED = 10


def keys_of(surveys: Surveys) -> set[tuple[object, ...]]:
    return {(table, path) for table, survey in surveys.items() for path in survey.keys()}  # noqa: SIM118


def key_density(survey: Survey) -> float | None:
    seen = [survey.tallies[path].seen for path in survey.keys() if path in survey.tallies]  # noqa: SIM118
    return round(sum(seen) / len(seen) / survey.rows, 6) if seen else None


def figures_of(
    discovered: Discovered,
    sample: Sample,
    converted: Converted,
    consolidated: Consolidated,
    seconds: dict[str, float],
) -> Figures:
    source = discovered.source
    work = discovered.work
    keys = keys_of(converted.surveys)
    sampled = keys_of(sample.surveys)
    columns = {
        (f.table.name, c.name): c.role for f in consolidated.folders for c in f.table.columns
    }
    roles = list(columns.values())
    key_orders = sum(f.table.is_key_order(c) for f in consolidated.folders for c in f.table.columns)
    parts = parts_of(consolidated.file_sets).values()
    figures = Figures(
        parts=len(parts),
        source_bytes=sum(part.size for part in parts),
        source_columns=len(source.root.children),
        schemas=len(source.variants),
        rows=sum(file_set.rows for file_set in consolidated.file_sets),
        columns=sum(not table for table, _ in columns),
        output_bytes=sum(file_set.size for file_set in consolidated.file_sets),
        units=converted.units,
        units_resumed=converted.units_resumed,
        keys=len(keys),
        keys_sampled=len(sampled) if sample.rows else None,
        keys_missed=len(keys - sampled) if sample.rows else None,
        key_density=key_density(converted.surveys[""]),
        json_columns=roles.count("json") + roles.count("other") - key_orders,
        companion_columns=roles.count("null") + roles.count("empty"),
        shadowed_entries=sum(survey.shadowed for survey in converted.surveys.values()),
        dropped_columns=source.dropped,
        dropped_entries=converted.dropped_entries,
        seconds={stage: round(time, 4) for stage, time in seconds.items()},
        rows_converted=source.rows,
        bytes_converted=source.size,
    )
    if work.version and work.staying_parts:
        return _with_earlier_runs(figures, work.version.figures, converted.tables)
    return figures


def _with_earlier_runs(new: Figures, old: Figures, tables: list[FlatTable]) -> Figures:
    """The figures of an increment, made to speak for the rows that it did not read too."""
    keys = sum(_keys_below(table.branch()) for table in tables)
    cells = (old.key_density or 0) * old.keys * (new.rows - new.rows_converted)
    cells += (new.key_density or 0) * new.keys * new.rows_converted
    dropped_entries = Counter(old.dropped_entries)
    dropped_entries.update(new.dropped_entries)
    return replace(
        new,
        keys=keys,
        key_density=round(min(cells / keys / new.rows, 1), 6) if keys and new.rows else None,
        dropped_columns=tuple(dict.fromkeys((*old.dropped_columns, *new.dropped_columns))),
        dropped_entries=dict(dropped_entries),
    )


def _keys_below(branch: Branch) -> int:
    own = len(branch.children) if branch.node.kind == "map" else 0
    return own + sum(map(_keys_below, branch.children))


def notes_on_change(
    discovered: Discovered, converted: Converted, changes: SchemaChanges, *, is_mirror: bool
) -> list[str]:
    """What a run on a published dataset did to its parts and columns."""
    work = discovered.work
    if not work.version:
        return []
    notes = [str(work.change.counts)]
    if work.change.replaced and not is_mirror:
        notes.append("the replaced rows are kept until `mapflat prune`")
    if work.given_up:
        gone = work.change.gone
        ranges = (row_range for file_set in work.given_up for row_range in file_set.ranges)
        rows = sum(row_range.rows for row_range in ranges if row_range.parts[0].id in gone)
        notes.append(f"without {counted(rows, 'row')} whose flat files and originals are lost")
    for label, names in (
        ("columns added", changes.added),
        ("columns retyped", changes.retyped),
        ("columns removed", changes.removed),
        ("published rows encoded again for", sorted(converted.encoded_again)),
    ):
        if names:
            notes.append(f"{label}: {_few(names)}")
    return notes


def notes_on_names(consolidated: Consolidated) -> list[str]:
    """The names that changed their meaning, and the columns that did not get the one they asked."""
    new = consolidated.new_names
    notes = []
    if reclaimed := _named(consolidated, [n for n in new if n.reclaimed], "{name} is now {source}"):
        notes.append(f"the meaning of {counted(len(reclaimed), 'name')} changed: {_few(reclaimed)}")
    if numbered := _named(
        consolidated, [n for n in new if n.name != n.asked], "{source} is {name}"
    ):
        notes.append(f"{counted(len(numbered), 'name collision')}: {_few(numbered)}")
    return notes


def _named(consolidated: Consolidated, namings: list[Naming], wording: str) -> list[str]:
    """The wording for each of these names, filled in with it and its column's source."""
    names = {(naming.table, naming.name) for naming in namings}
    tables = (folder.table for folder in consolidated.folders) if names else ()
    texts = (
        wording.format(name=column.name, source=table.source(column))
        for table in tables
        for column in table.columns
        if (table.name, column.name) in names
    )
    return list(dict.fromkeys(texts))


def _few(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - _NAMED:,} more" if len(texts) > _NAMED else ""
    return printable(", ".join(texts[:_NAMED])) + more


def notes_on(figures: Figures, source: SourceSchema) -> tuple[str, ...]:
    notes = []
    if figures.schemas > 1:
        notes.append(f"{figures.schemas:,} schemas unified")
    if figures.json_columns:
        notes.append(
            f"{counted(figures.json_columns, 'JSON column')} for what does not suit columns"
        )
    if figures.companion_columns:
        notes.append(
            f"{counted(figures.companion_columns, 'companion column')} for ambiguous nulls"
        )
    if figures.shadowed_entries:
        notes.append(f"{counted(figures.shadowed_entries, 'duplicate key')} (the last value wins)")
    if figures.dropped_columns:
        notes.append(f"dropped by rule: {', '.join(figures.dropped_columns)}")
    notes += (
        f"{counted(n, 'value')} of {c} dropped by rule"
        for c, n in figures.dropped_entries.items()
        if n
    )
    for rule, column in source.near_misses.items():
        notes.append(f"no column matches the rule for {rule} (did you mean {column}?)")
    for key in differing_keys([part.description for part in source.descriptions.values()]):
        notes.append(f"parts differ on footer key {printable(key)} (each part's value is kept)")
    return tuple(notes)
