"""Estimating the size of a dataset's output. It reads a few source columns.

How well a column compresses depends on the rows in its row group, so a thin sample of every
column misleads. A probe takes a few columns instead, chosen by their size in the source, and as
many rows of them as it can afford. How their size grew up to there gives that of a row group.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter

import msgspec
import numpy as np
from msgspec.structs import replace

from mapflat.flatten.columns import FlatColumn
from mapflat.flatten.survey import Survey
from mapflat.operations.surveying import COMPANIONS, ColumnSizer, Sizes, Surveyed, decoded_size
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.pipeline.consolidate.folders import OutputFolder
from mapflat.pipeline.convert.bands import Band, SourceRowGroup, plan_bands
from mapflat.pipeline.convert.unit_flattener import FieldValues, UnitFlattener
from mapflat.pipeline.convert.units import Unit
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.sources.tables.footers import TableFooters

_PROBED_COLUMNS = 8
# The probe decodes this fraction of the dataset, and at least this many bytes.
_PROBED_FRACTION = 1 / 32
_LEAST_PROBED_BYTES = 32 << 20
_MOST_PROBED_ROW_GROUPS = 32
# The bytes of a chunk that do not grow with it: page headers, and its entry in the footer.
_PAGE_HEADERS = 30
_FOOTER_ENTRY = 60
# The bytes of a footer beside its chunks, names and column map.
_FOOTER_FOR_EACH_COLUMN = 20
_FOOTER_FOR_EACH_FILE = 400
_ROW_NUMBER_BYTES = 1.1


def estimate_size(
    job: Job, source: SourceSchema, surveyed: Surveyed, folders: list[OutputFolder]
) -> int:
    """About how many bytes the flat files would have."""
    bands = plan_bands(source, job.runner.capacity, fold=job.settings.fold_partitions)
    size = _value_bytes(surveyed.sizes) if surveyed.exact else _probe(job, source, surveyed, bands)
    row_groups = sum(len(band.output_groups) for band in bands)
    files = len({band.output_groups[0].output for band in bands})
    for folder in folders:
        table = folder.table
        columns = len(table.columns)
        names = sum(len(column.name) for column in table.columns)
        column_map = len(msgspec.json.encode(table))
        footer = names + column_map + columns * _FOOTER_FOR_EACH_COLUMN + _FOOTER_FOR_EACH_FILE
        size += files * footer
        size += row_groups * (names + columns * (_PAGE_HEADERS + _FOOTER_ENTRY))
        survey = surveyed.surveys[table.name]
        rows = survey.rows * source.rows / max(surveyed.rows, 1)
        size += rows * sum(_added_bytes_per_row(column, survey) for column in table.columns)
    return round(size)


def _added_bytes_per_row(column: FlatColumn, survey: Survey) -> float:
    """The bytes per row of a row number or a companion, which the probe does not encode."""
    if column.role == "row":
        return _ROW_NUMBER_BYTES
    counts = survey.path_counts.get(column.path)
    if column.role not in COMPANIONS or not counts:
        return 0
    flagged = (counts.null if column.role == "null" else counts.empty) / survey.rows
    entropy = -sum(p * math.log2(p) for p in (flagged, 1 - flagged) if p > 0)
    return entropy / 8


def _value_bytes(sizes: Sizes) -> float:
    return sum(max(size - chunks * _PAGE_HEADERS, 0) for size, chunks in sizes.values())


def _probe(job: Job, source: SourceSchema, surveyed: Surveyed, bands: list[Band]) -> float:
    """The encoded bytes of all values, going by a few columns of some rows."""
    source_bytes = sum(band.size for band in bands)
    if not source_bytes or not source.root.children:
        return 0
    band = _from_middle(bands)
    # Opening a tiny part costs as much as reading it, so nothing is saved by taking few columns.
    if band.source_groups[0].is_tiny:
        weights = dict.fromkeys((column.name for column in source.root.children), 1.0)
    else:
        weights = _choose_columns(_column_sizes(job, source, band.source_groups[0]))
    decoded = decoded_size(source)
    budget = max(decoded * _PROBED_FRACTION, _LEAST_PROBED_BYTES)
    budget = min(budget, job.runner.capacity.unit_memory)
    decoded_in_chosen = sum(source.decoded_sizes.get(name, 0) for name in weights)
    head = _head(band, budget * decoded / max(decoded_in_chosen, 1))
    probed_rows = head.batches[0]
    of_row_group = probed_rows / band.batches[0]

    unit = Unit(head, tuple(weights), first=False)
    flattener = UnitFlattener(job.dataset.folder, surveyed.spec, unit, surveyed.layouts)
    sizer = ColumnSizer(flattener, of_row_group)
    quarter_sizer = ColumnSizer(flattener, of_row_group / 4)
    size = 0.0
    for field in flattener.fields():
        field_size = _value_bytes(sizer.sizes(field))
        if of_row_group < 1:
            field_size *= of_row_group ** _gain_with_rows(quarter_sizer, field, field_size)
        size += weights[field.table or field.node.name] * field_size
    # Source bytes stand for the rest better than rows do, where parts differ in what they hold.
    probed_bytes = head.size * probed_rows / head.source_rows
    return size * source_bytes / probed_bytes


def _from_middle(bands: list[Band]) -> Band:
    """The band with the dataset's middle byte, from the row group that has that byte on."""
    places = [(band, number) for band in bands for number in range(len(band.source_groups))]
    sizes = [band.source_groups[number].sizes.size for band, number in places]
    ends = list(itertools.accumulate(sizes))
    band, number = places[bisect.bisect(ends, ends[-1] / 2)]
    return replace(band, source_groups=band.source_groups[number:])


def _gain_with_rows(quarter_sizer: ColumnSizer, field: FieldValues, size: float) -> float:
    """The exponent e for which n times the rows take n ** -e times the bytes per row."""
    rows = field.values.length
    if rows < 8 or not size:
        return 0
    fewer = vec.take(field.values, field.node, np.arange(rows // 4))
    quarter = _value_bytes(quarter_sizer.sizes(replace(field, values=fewer, split=None)))
    in_quarters = max(quarter * rows / fewer.length, 1)
    return min(max(math.log(in_quarters / size, 4), 0), 0.25)


def _column_sizes(job: Job, source: SourceSchema, group: SourceRowGroup) -> dict[str, int]:
    reader = TableFooters(source.table) if source.table else FooterReader()
    footer = reader.read(job.dataset.folder / group.part.path, group.part.size)
    chunks = footer.decode(wire.FileMetaData).row_groups[group.number].chunks
    leaves = footer.schema.leaves
    sizes = {}
    for column in source.root.children:
        # Never 0, since a column's weight is divided by its size.
        sizes[column.name] = 1 + sum(chunks[leaf].size for leaf in leaves.get(column.name, ()))
    return sizes


def _choose_columns(sizes: dict[str, int]) -> dict[str, float]:
    """Columns at even steps through the bytes, each with the factor that makes it stand for all."""
    weights: dict[str, float] = {}
    rest = sorted(sizes, key=sizes.__getitem__)
    total = sum(sizes.values())
    while rest:
        all_fit = len(rest) + len(weights) <= _PROBED_COLUMNS
        is_longer_than_a_step = sizes[rest[-1]] * _PROBED_COLUMNS >= total
        if not all_fit and not is_longer_than_a_step:
            break
        weights[rest.pop()] = 1.0
    if rest:
        ends = list(itertools.accumulate(sizes[name] for name in rest))
        draws = max(_PROBED_COLUMNS - len(weights), 2)
        step = ends[-1] / draws
        hits = Counter(rest[bisect.bisect(ends, (n + 0.5) * step)] for n in range(draws))
        weights |= {name: count * step / sizes[name] for name, count in hits.items()}
    return weights


def _head(band: Band, decoded_bytes: float) -> Band:
    """The first rows of a band, as far as they decode to this many bytes."""
    first = band.source_groups[0]
    if first.sizes.decoded_size > decoded_bytes or len(band.output_groups) > 1:
        rows = math.ceil(first.rows * decoded_bytes / max(first.sizes.decoded_size, 1))
        return Band.of([first], [min(rows, band.batches[0])])
    candidates = band.source_groups[:_MOST_PROBED_ROW_GROUPS]
    ends = list(itertools.accumulate(group.sizes.decoded_size for group in candidates))
    groups = band.source_groups[: bisect.bisect(ends, decoded_bytes)]
    return Band.of(groups, [sum(group.rows for group in groups)])
