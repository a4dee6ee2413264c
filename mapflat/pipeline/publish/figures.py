"""What a migration counted: parts, rows, columns, keys and seconds."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from mapflat.flatten.columns import Branch, FlatTable
from mapflat.flatten.survey import Survey
from mapflat.ledger.manifest import MAIN_TABLE, parts_of
from mapflat.ledger.records import Figures
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.convert.spec import Surveys
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.sample import Sample


def keys_of(surveys: Surveys) -> set[tuple[object, ...]]:
    """The map keys that were seen, each as its table and its path."""
    return {(table, path) for table, survey in surveys.items() for path in survey.keys()}  # noqa: SIM118


def key_density(survey: Survey) -> float | None:
    """The fraction of the rows that have a key, on average over the keys."""
    seen = [survey.path_counts[path].seen for path in survey.keys() if path in survey.path_counts]  # noqa: SIM118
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
    roles = {}  # by table and name, since the folders of one table repeat its row number
    key_orders = 0
    for folder in consolidated.folders:
        for column in folder.table.columns:
            roles[folder.table.name, column.name] = column.role
            key_orders += folder.table.is_key_order(column)
    role_counts = Counter(roles.values())
    parts = parts_of(consolidated.file_sets).values()
    figures = Figures(
        parts=len(parts),
        source_bytes=sum(part.size for part in parts),
        source_columns=len(source.root.children),
        schemas=len(source.variants),
        rows=sum(file_set.rows for file_set in consolidated.file_sets),
        columns=sum(table == MAIN_TABLE for table, _ in roles),
        output_bytes=sum(file_set.size for file_set in consolidated.file_sets),
        units=converted.units,
        units_resumed=converted.units_resumed,
        keys=len(keys),
        keys_sampled=len(sampled) if sample.rows else None,
        keys_missed=len(keys - sampled) if sample.rows else None,
        key_density=key_density(converted.surveys[MAIN_TABLE]),
        json_columns=role_counts["json"] + role_counts["other"] - key_orders,
        companion_columns=role_counts["null"] + role_counts["empty"],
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
    filled_cells = (old.key_density or 0) * old.keys * (new.rows - new.rows_converted)
    filled_cells += (new.key_density or 0) * new.keys * new.rows_converted
    dropped_entries = Counter(old.dropped_entries)
    dropped_entries.update(new.dropped_entries)
    return replace(
        new,
        keys=keys,
        key_density=round(min(filled_cells / keys / new.rows, 1), 6) if keys and new.rows else None,
        dropped_columns=tuple(dict.fromkeys((*old.dropped_columns, *new.dropped_columns))),
        dropped_entries=dict(dropped_entries),
    )


def _keys_below(branch: Branch) -> int:
    keys = len(branch.children) if branch.node.kind == "map" else 0
    return keys + sum(map(_keys_below, branch.children))
