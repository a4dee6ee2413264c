"""What a user should hear about a new version, as short notes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mapflat.descriptions.rows import differing_keys
from mapflat.flatten.naming import Naming
from mapflat.ledger.records import Figures, SchemaChanges
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.stage import Discovered, SourceSchema
from mapflat.pipeline.discover.work import Work
from mapflat.pipeline.job import Job
from mapflat.text import counted, printable

_MOST_LISTED = 10


def notes_on_run(
    job: Job,
    discovered: Discovered,
    converted: Converted,
    consolidated: Consolidated,
    *,
    figures: Figures,
    changes: SchemaChanges,
) -> list[str]:
    notes = []
    if job.dataset.table:
        notes.append(str(job.dataset.table.record.snapshot))
    if discovered.work.version:
        notes += _on_parts(discovered.work, is_mirror=job.settings.source_changes == "mirror")
        notes += _on_columns(changes, converted)
    notes += _on_figures(figures)
    notes += _on_source(discovered.source)
    notes += _on_names(consolidated)
    return notes


def _on_parts(work: Work, *, is_mirror: bool) -> Iterator[str]:
    yield str(work.change.counts)
    if work.change.replaced and not is_mirror:
        yield "the replaced rows are kept until `mapflat prune`"
    if work.given_up:
        gone = work.change.gone
        ranges = [row_range for file_set in work.given_up for row_range in file_set.ranges]
        rows = sum(row_range.rows for row_range in ranges if row_range.parts[0].id in gone)
        yield f"without {counted(rows, 'row')} whose flat files and originals are lost"


def _on_columns(changes: SchemaChanges, converted: Converted) -> Iterator[str]:
    for label, names in (
        ("columns added", changes.added),
        ("columns retyped", changes.retyped),
        ("columns removed", changes.removed),
        ("published rows encoded again for", sorted(converted.encoded_again)),
    ):
        if names:
            yield f"{label}: {_listed(names)}"


def _on_figures(figures: Figures) -> Iterator[str]:
    if figures.schemas > 1:
        yield f"{figures.schemas:,} schemas unified"
    if figures.json_columns:
        yield f"{counted(figures.json_columns, 'JSON column')} for what does not suit columns"
    if figures.companion_columns:
        yield f"{counted(figures.companion_columns, 'companion column')} for ambiguous nulls"
    if figures.shadowed_entries:
        yield f"{counted(figures.shadowed_entries, 'duplicate key')} (the last value wins)"
    if figures.dropped_columns:
        yield f"dropped by rule: {', '.join(figures.dropped_columns)}"
    for column, count in figures.dropped_entries.items():
        if count:
            yield f"{counted(count, 'value')} of {column} dropped by rule"


def _on_source(source: SourceSchema) -> Iterator[str]:
    for rule, column in source.near_misses.items():
        yield f"no column matches the rule for {rule} (did you mean {column}?)"
    for key in differing_keys([part.description for part in source.descriptions.values()]):
        yield f"parts differ on footer key {printable(key)} (each part's value is kept)"


def _on_names(consolidated: Consolidated) -> Iterator[str]:
    """Notes on names that changed their meaning, and on columns whose first choice was taken."""
    reclaimed = [naming for naming in consolidated.new_names if naming.reclaimed]
    texts = [f"{name} is now {source}" for name, source in _sources(reclaimed, consolidated)]
    if texts:
        yield f"the meaning of {counted(len(texts), 'name')} changed: {_listed(texts)}"

    collided = [naming for naming in consolidated.new_names if naming.name != naming.asked]
    texts = [f"{source} is {name}" for name, source in _sources(collided, consolidated)]
    if texts:
        yield f"{counted(len(texts), 'name collision')}: {_listed(texts)}"


def _sources(namings: list[Naming], consolidated: Consolidated) -> list[tuple[str, str]]:
    """Each of these names with its column's source, in the order of the columns."""
    if not namings:
        return []
    wanted = {(naming.table, naming.name) for naming in namings}
    pairs = []
    for folder in consolidated.folders:
        table = folder.table
        for column in table.columns:
            if (table.name, column.name) in wanted:
                pairs.append((column.name, table.source(column)))
    return list(dict.fromkeys(pairs))


def _listed(texts: Sequence[str]) -> str:
    listed = printable(", ".join(texts[:_MOST_LISTED]))
    if len(texts) > _MOST_LISTED:
        listed += f" and {len(texts) - _MOST_LISTED:,} more"
    return listed
