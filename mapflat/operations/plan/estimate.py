"""The size of the output and the time to make it.

How well a column compresses depends on the rows in its row group, so a thin sample of every
column misleads. A probe takes a few columns instead, chosen by their size in the source, and as
many rows of them as it can afford. How their size grew up to there gives that of a row group.
"""

from __future__ import annotations

import bisect
import itertools
import math
import time
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from mapflat.flatten.columns import FlatColumn
from mapflat.flatten.survey import Survey
from mapflat.operations.surveying import COMPANIONS, Scales, Sizes, Surveyed, load_of
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.pipeline.consolidate.folders import OutputFolder
from mapflat.pipeline.convert.bundles import bundled
from mapflat.pipeline.convert.recipe import Field, UnitFlattener
from mapflat.pipeline.convert.units import Band, Span, Unit, plan_bands
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.sources.tables.footers import TableFooters

_DRAWS = 8
_PROBED_SHARE = 1 / 32
_LEAST_LOAD = 32 << 20
_MOST_SPANS = 32
# The bytes of a chunk that do not grow with it: page headers, and its entry in the footer.
_CHUNK_HEADERS, _CHUNK_ENTRY = 30, 60
_ROW_NUMBER_BYTES = 1.1
# Digests, copying and reading back add this to the time of reading, flattening and encoding.
_WITH_CHECKS = 1.4
_SECONDS_FOR_EACH_FOLDER, _SECONDS_FOR_EACH_FILE = 0.006, 0.002


class Estimate(Struct, frozen=True):
    size: int
    seconds: float  # of one worker


def estimate(
    job: Job, source: SourceSchema, found: Surveyed, folders: list[OutputFolder]
) -> Estimate:
    capacity = job.runner.capacity
    bands = plan_bands(source, capacity, fold=job.settings.fold_partitions)
    if found.exact:
        data, seconds = _net(found.sizes), found.seconds
    else:
        data, seconds = _probe(job, source, found, bands)
        bundles = bundled(bands, capacity, job.tuning.most_folders_per_band)
        if len(found.tables) == 1 and len(bundles) < len(bands):
            _, seconds = _probe(job, source, found, bundles)
    groups, files = sum(len(b.slices) for b in bands), len({band.partition for band in bands})
    for table in (folder.table for folder in folders):
        names = sum(len(column.name) for column in table.columns)
        data += groups * (names + len(table.columns) * (_CHUNK_HEADERS + _CHUNK_ENTRY))
        data += files * (names + 20 * len(table.columns) + len(msgspec.json.encode(table)) + 400)
        seen = found.surveys[table.name]
        rows = seen.rows * source.rows / max(found.rows, 1)
        data += rows * sum(_unweighed(column, seen) for column in table.columns)
    seconds *= _WITH_CHECKS
    seconds += len(folders) * (_SECONDS_FOR_EACH_FOLDER + files * _SECONDS_FOR_EACH_FILE)
    return Estimate(round(data), round(seconds, 3))


def _unweighed(column: FlatColumn, seen: Survey) -> float:
    """The bytes for each row of a column that only consolidate encodes."""
    if column.role == "row":
        return _ROW_NUMBER_BYTES
    if column.role not in COMPANIONS or not (tally := seen.tallies.get(column.path)):
        return 0
    share = (tally.null if column.role == "null" else tally.empty) / seen.rows
    return -sum(p * math.log2(p) for p in (share, 1 - share) if p > 0) / 8


def _net(sizes: Sizes) -> float:
    return sum(max(size - chunks * _CHUNK_HEADERS, 0) for size, chunks in sizes.values())


def _probe(
    job: Job, source: SourceSchema, found: Surveyed, bands: list[Band]
) -> tuple[float, float]:
    """The bytes of all values, and the seconds to read, flatten and encode them."""
    if not (total := sum(band.size for band in bands)) or not source.root.children:
        return 0, 0
    band = _from_middle(bands)
    # Opening a tiny part costs as much as reading it, so nothing is saved by taking few columns.
    if band.spans[0].tiny:
        weights = dict.fromkeys((column.name for column in source.root.children), 1.0)
    else:
        weights = _draw(_column_sizes(job, source, band.spans[0]))
    load = load_of(source)
    budget = min(max(load * _PROBED_SHARE, _LEAST_LOAD), job.runner.capacity.unit_memory)
    share = sum(source.column_loads.get(name, 0) for name in weights) / load
    head = _head(band, budget / max(share, 1 / load))
    rows, height = head.slices[0], band.slices[0]
    flattener = UnitFlattener(
        job.dataset.folder, found.recipe, Unit(head, tuple(weights), first=False), found.layouts
    )
    scales, quarter = (Scales(flattener, rows / height / n) for n in (1, 4))
    size = seconds = 0.0
    start = time.perf_counter()
    for field in flattener.fields():
        weight = weights[field.table or field.node.name]
        own = _net(scales.weigh(field))
        seconds += weight * (time.perf_counter() - start)
        if rows < height:
            own *= (rows / height) ** _economy(quarter, field, own)
        size += weight * own
        start = time.perf_counter()
    # Source bytes stand for the rest better than rows do, where parts differ in what they hold.
    read = head.size * rows / sum(span.group.rows for span in head.spans)
    return size * total / read, seconds * total / read


def _from_middle(bands: list[Band]) -> Band:
    """The band with the dataset's middle byte, from the row group that has that byte on."""
    places = [(band, number) for band in bands for number in range(len(band.spans))]
    ends = list(itertools.accumulate(band.spans[number].group.size for band, number in places))
    band, number = places[bisect.bisect(ends, ends[-1] / 2)]
    return msgspec.structs.replace(band, spans=band.spans[number:])


def _economy(scales: Scales, field: Field, size: float) -> float:
    """The power of the number of rows by which the bytes for each row fall."""
    rows = field.values.length
    if rows < 8 or not size:
        return 0
    fewer = vec.take(field.values, field.node, np.arange(rows // 4))
    smaller = _net(scales.weigh(replace(field, values=fewer))) * rows / fewer.length
    return min(max(math.log(max(smaller, 1) / size, 4), 0), 0.25)


def _column_sizes(job: Job, source: SourceSchema, span: Span) -> dict[str, int]:
    reader = TableFooters(source.table) if source.table else FooterReader()
    footer = reader.read(job.dataset.folder / span.part.path, span.part.size)
    chunks = footer.decode(wire.FileMetaData).row_groups[span.number].chunks
    leaves = footer.schema.leaves
    return {
        column.name: 1 + sum(chunks[n].size for n in leaves.get(column.name, ()))
        for column in source.root.children
    }


def _draw(sizes: dict[str, int]) -> dict[str, float]:
    """Columns at even steps through the bytes, each with the factor that makes it stand for all."""
    weights: dict[str, float] = {}
    rest = sorted(sizes, key=sizes.__getitem__)
    total = sum(sizes.values())
    # A column that is longer than a step stands for itself alone.
    while rest and (len(rest) <= _DRAWS - len(weights) or sizes[rest[-1]] * _DRAWS >= total):
        weights[rest.pop()] = 1.0
    if rest:
        ends = list(itertools.accumulate(sizes[name] for name in rest))
        draws = max(_DRAWS - len(weights), 2)
        step = ends[-1] / draws
        hits = Counter(rest[bisect.bisect(ends, (n + 0.5) * step)] for n in range(draws))
        weights |= {name: count * step / sizes[name] for name, count in hits.items()}
    return weights


def _head(band: Band, load: float) -> Band:
    """The first rows of a band, as far as they have this load."""
    first = band.spans[0]
    if first.group.load > load or len(band.slices) > 1:
        rows = math.ceil(first.group.rows * load / max(first.group.load, 1))
        return Band("", 0, (first,), (min(rows, band.slices[0]),))
    loads = list(itertools.accumulate(span.group.load for span in band.spans[:_MOST_SPANS]))
    spans = band.spans[: bisect.bisect(loads, load)]
    return Band("", 0, spans, (sum(span.group.rows for span in spans),))
