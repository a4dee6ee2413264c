"""A plan as lines for a terminal."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mapflat.cli.listing import aligned, capped, some
from mapflat.config import Config
from mapflat.config.write import assignment
from mapflat.operations.plan.recommended import withheld_settings
from mapflat.operations.plan.records import Advice, ColumnGrowth, DatasetPlan, Plan, PlanTotals
from mapflat.sources.snapshot import SIDE_FILE, Skipped
from mapflat.text import counted, size_text

# In a lake of more datasets, columns that are simply taken apart are counted, not listed.
_DETAILED = 5
_LISTED = 12  # lines
_NAMED = 3  # names in a line
_INDENT = "  "


def plan_lines(plan: Plan, *, everything: bool) -> Iterator[str]:
    detailed = everything or len(plan.datasets) <= _DETAILED
    for dataset in plan.datasets:
        yield from _dataset(dataset, detailed=detailed, everything=everything)
        if detailed:
            yield ""
    yield from _skipped(plan.skipped, everything=everything)
    if plan.skipped or not detailed:
        yield ""
    yield from _totals(plan.totals)
    if any(dataset.due and not dataset.exact for dataset in plan.datasets):
        yield "Rows outside the samples may bring more columns or a refusal; --exact reads them."
    bad = [dataset.name for dataset in plan.datasets if dataset.status in ("refused", "failed")]
    if bad:
        yield f"Would not be migrated: {some(bad, _LISTED)}"


def closing_lines(plan: Plan, config: Config, written: str | None) -> Iterator[str]:
    """How to follow the advice. `written` is the file that the configuration went to."""
    rules = counted(sum(len(dataset.advice) for dataset in plan.datasets), "recommendation")
    if written is not None:
        yield f"Wrote {written} with {rules}. Read it, then give it with --config."
        for name in withheld_settings(config):
            yield f"Copy `{name}` into it yourself, since that may hold credentials."
    elif any(dataset.advice for dataset in plan.datasets):
        yield f"--write-config FILE writes a configuration with the {rules}."


def _dataset(plan: DatasetPlan, *, detailed: bool, everything: bool) -> Iterator[str]:
    yield f"{plan.status:<10} {plan.name}: {_headline(plan)}"
    if not plan.due:
        return
    if detailed:
        read = "every row read" if plan.exact else f"{counted(plan.rows_read, 'row')} sampled"
        target = f", fitted to {plan.target}" if plan.target else ""
        yield f"{_INDENT}{counted(plan.parts, 'part')}, {read}{target}"
        if plan.grouping:
            yield f"{_INDENT}{'grouped':<9}{plan.grouping}"
    most_lines = None if everything else _LISTED
    most_names = None if everything else _NAMED
    yield from capped(_treated(plan, detailed=detailed, everything=everything), most_lines, _INDENT)
    for label, lines in _findings(plan, most_names, detailed=detailed).items():
        yield from capped(lines, most_lines, f"{_INDENT}{label:<9}")
    lines = [line for advice in plan.advice for line in _advised(advice)]
    yield from capped(lines, None if everything else 2 * _LISTED, _INDENT)


def _headline(plan: DatasetPlan) -> str:
    if plan.status in ("refused", "failed"):
        return plan.message
    shape = f"{counted(plan.rows, 'row')}, {_columns(plan)}"
    if plan.due:
        shape += f", {size_text(plan.source_bytes)} to about {size_text(plan.output_bytes)}"
    return f"{shape}; {plan.message}" if plan.message else shape


def _treated(plan: DatasetPlan, *, detailed: bool, everything: bool) -> list[str]:
    columns = [column for column in plan.treated if detailed or column.notable]
    if not everything:  # the list may be cut short
        columns.sort(key=lambda column: not column.notable)
    most_reasons = None if everything else _NAMED + 1
    rows = []
    for column in columns:
        reasons = some(column.reasons, most_reasons, "; ")
        rows.append((column.name, column.type, f"-> {column.becomes}: {reasons}"))
    return aligned(rows)


def _columns(plan: DatasetPlan) -> str:
    columns = counted(plan.columns, "column")
    if not plan.growth:
        return columns
    exploded = {table.items_of for table in plan.tables}
    in_main_table = [growth for growth in plan.growth if growth.column not in exploded]
    low = plan.columns + sum(growth.low - growth.sampled for growth in in_main_table)
    high = plan.columns + sum(growth.high - growth.sampled for growth in in_main_table)
    return f"{columns} in the sample ({_guess(plan.columns, low, high)})"


def _guess(sampled: int, low: int, high: int) -> str:
    if high == sampled:
        return "rare rows may bring more"
    if low == high:
        return f"perhaps {high:,} in all rows"
    return f"perhaps {low:,} to {high:,} in all rows"


def _unsure(growth: ColumnGrowth) -> str:
    guess = _guess(growth.sampled, growth.low, growth.high)
    return f"{growth.column}: {counted(growth.sampled, 'column')}, {guess}; {growth.reason}"


def _advised(advice: Advice) -> list[str]:
    settings = ", ".join(assignment(name, value) for name, value in advice.settings.items())
    subject = advice.kind if advice.column is None else f"{advice.column} ({advice.kind})"
    return [f"{'advice':<9}{subject}: {advice.now}", f"{'':<9}with {settings}: {advice.then}"]


def _renamed(plan: DatasetPlan) -> list[str]:
    lines = []
    lowered = 0  # where a target wants lower case, saying so once is enough
    for column in plan.renamed:
        if plan.target and column.name == column.wished.lower():
            lowered += 1
        else:
            change = f"{column.source} becomes {column.name}, not {column.wished}"
            lines.append(f"{change}: {column.reason}")
    if lowered:
        lines.insert(0, f"{counted(lowered, 'name')} in lower case, to fit {plan.target}")
    return lines


def _findings(plan: DatasetPlan, named: int | None, *, detailed: bool) -> dict[str, list[str]]:
    """The lines below a dataset's columns, by their label."""
    tables = plan.tables if len(plan.tables) > 1 else ()
    changes = plan.schema_changes
    return {
        "unsure": [_unsure(growth) for growth in plan.growth if detailed],
        "adds": [some(changes.added, named)] if changes.added else [],
        "retypes": list(changes.retyped),
        "removes": [some(changes.removed, named)] if changes.removed else [],
        "meaning": [f"changes for {some(plan.reclaimed, named)}"] if plan.reclaimed else [],
        "name": _renamed(plan),
        "type": [f"{r.change}: {some(r.columns, named)}" for r in plan.retyped],
        "drift": [f"{d.part} {some(d.differences, named, '; ')}" for d in plan.drift],
        "split": list(plan.splits),
        "table": [f"{t.folder}: {counted(len(t.columns), 'column')}" for t in tables],
    }


def _skipped(skipped: Sequence[Skipped], *, everything: bool) -> Iterator[str]:
    """A line for each skipped file. Side files are counted by name where they are many."""
    side_files = [file.path for file in skipped if file.is_side_file]
    counts_side_files = not everything and len(side_files) > _NAMED
    for file in skipped:
        if not (counts_side_files and file.is_side_file):
            yield f"{'skipped':<10} {file.path}: {file.reason}"
    if counts_side_files:
        for pattern, count in Counter(map(_pattern, side_files)).items():
            yield f"{'skipped':<10} {counted(count, 'file')} named {pattern}: {SIDE_FILE}"


def _pattern(path: str) -> str:
    name = path.rpartition("/")[2]
    return "*.crc" if name.endswith(".crc") else re.sub(r"\d+", "*", name)


def _totals(totals: PlanTotals) -> Iterator[str]:
    statuses = ", ".join(f"{count:,} {status}" for status, count in totals.datasets.items())
    yield f"{counted(sum(totals.datasets.values()), 'dataset')}: {statuses or 'none'}."
    if totals.parts:
        yield (
            f"To migrate: {counted(totals.rows, 'row')} in {counted(totals.parts, 'part')}, "
            f"{size_text(totals.source_bytes)} to about {size_text(totals.output_bytes)}, "
            f"on {counted(totals.workers, 'worker')}."
        )
