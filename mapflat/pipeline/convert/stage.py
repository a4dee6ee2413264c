"""Convert: flatten every unit, and settle the columns from all that was seen.

Keys that the sample missed need nothing more: they have chunks in the pieces that saw them.
Only when a list or map turns out not to suit columns are the units that guessed otherwise
converted again, until every piece follows the layout that the whole survey calls for.

Published rows are not decoded, unless a column of theirs would read differently in the new schema.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.flatten.growth import fields_to_encode_again, is_same_table
from mapflat.flatten.naming import Naming
from mapflat.flatten.survey import Survey
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.ledger.recognition import checksum_of, needs_checksum
from mapflat.pipeline.consolidate.fitting import only_add_columns
from mapflat.pipeline.consolidate.folders import plan_folders
from mapflat.pipeline.convert.arrangement import Arrangement
from mapflat.pipeline.convert.bundles import bundled, require_room, with_room
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.pipeline.convert.piece import (
    Chunks,
    GroupKey,
    GroupSummary,
    Piece,
    PieceTask,
    ensure_piece,
)
from mapflat.pipeline.convert.recipe import Recipe, Surveys, with_exact_times
from mapflat.pipeline.convert.sparseness import require_enough_values
from mapflat.pipeline.convert.stored_types import with_stored_types
from mapflat.pipeline.convert.units import Band, Unit, plan_units
from mapflat.pipeline.convert.weighing import with_true_loads
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.discover.stage import Discovered, SourceSchema
from mapflat.pipeline.job import Job
from mapflat.pipeline.sample import Sample
from mapflat.storage import Location
from mapflat.version import VERSION

_WORTH_SAVING = 4 << 20


class ConvertedBand(Struct, frozen=True):
    band: Band
    pieces: list[Chunks]
    groups: dict[GroupKey, GroupSummary]


@dataclass
class _Round:
    """What one pass over the units gave."""

    bands: list[ConvertedBand]
    surveys: Surveys
    dropped_entries: Counter[str] = field(default_factory=Counter)
    checksums: dict[str, str] = field(default_factory=dict)
    units_resumed: int = 0

    def add(self, band_number: int, unit: Unit, piece: Piece) -> None:
        converted = self.bands[band_number]
        converted.pieces.append(piece.chunks)
        if unit.first:
            self.surveys[MAIN_TABLE].rows += sum(unit.band.slices)
        for key, group in piece.groups.items():
            if key not in converted.groups:
                converted.groups[key] = GroupSummary(group.rows)
                self.surveys[key[0]].rows += group.rows
            converted.groups[key].digests.update(group.digests)
            if not unit.band.is_copied:  # the size of that is known already
                converted.groups[key].size += group.size
        for name, survey in piece.surveys.items():
            self.surveys[name].add(survey)
        self.dropped_entries.update(piece.dropped)
        self.checksums.update(piece.checksums)
        self.units_resumed += piece.resumed


@dataclass(frozen=True, kw_only=True)
class Converted:
    recipe: Recipe
    staging: Location
    arrangement: Arrangement
    bands: list[ConvertedBand]
    surveys: Surveys
    tables: list[FlatTable]  # their columns have no names yet
    # Whether the published files have this very schema, so that they can stay as they are.
    has_published_schema: bool
    # The source columns whose published chunks could not be copied.
    encoded_again: frozenset[str]
    dropped_entries: dict[str, int]
    checksums: dict[str, str]  # of the parts that were read, by path
    units: int
    units_resumed: int


def convert(
    job: Job,
    discovered: Discovered,
    sample: Sample,
    staging: Location,
    at_one_go: bool = False,
    given_names: Callable[[], list[Naming]] = list,
) -> Converted:
    """Pieces go to a folder in `staging`, where a later call finds them again.

    If the next stages follow `at_one_go`, a small dataset's only piece stays in memory.
    `given_names` gives all the column names that the dataset has ever published.
    """
    rules = f"{job.settings.fingerprint(discovered.source.columns)}-{VERSION}"
    if job.settings.format:
        rules += f"-{job.settings.format}"
    for stale in set(staging.listing().folders) - {rules}:
        (staging / stale).delete_tree()

    def attempt(sized: Discovered, recipe: Recipe, most_bundled: int) -> Converted:
        conversion = _Conversion(job, sized, recipe, staging / rules, at_one_go, given_names)
        return conversion.run(sample.surveys, most_bundled)

    def attempt_with(source: SourceSchema) -> Converted:
        sized = dataclasses.replace(discovered, source=source)
        return with_exact_times(
            sample.recipe, lambda own: with_room(partial(attempt, sized, own), job.tuning)
        )

    return with_true_loads(job, discovered.source, attempt_with)


class _Conversion:
    def __init__(
        self,
        job: Job,
        discovered: Discovered,
        recipe: Recipe,
        staging: Location,
        at_one_go: bool,
        given_names: Callable[[], list[Naming]],
    ) -> None:
        self._job = job
        self._discovered = discovered
        self._recipe = recipe
        self._staging = staging
        self._at_one_go = at_one_go
        self._given_names = given_names
        self._memory = job.runner.capacity.unit_memory
        self._stamps = {part.path: part.stamp for part in discovered.work.to_read}
        shape = msgspec.msgpack.encode((recipe.root, recipe.needs, recipe.source_table))
        self._shape = hashlib.sha256(shape).digest()

    def run(self, sampled: Surveys, most_bundled: int) -> Converted:
        arrangement = Arrangement(self._job, self._discovered)
        search = LayoutSearch(self._recipe.tables, self._discovered.published, sampled)
        bands = list(arrangement.bands)
        if len(self._recipe.tables) == 1:  # a child table has other rows than a bundle is cut into
            bands = bundled(bands, self._job.runner.capacity, most_bundled)
        units = self._units(bands, frozenset())
        first_round = latest = self._round(bands, units, search, is_first=True)
        encoded_again: frozenset[str] = frozenset()
        while True:
            tables = search.settle(latest.surveys)
            if tables is not None:
                has_published_schema = self._is_published_schema(tables, latest.surveys)
                if has_published_schema or self._can_files_stay(tables, latest.surveys):
                    break
                known_bands = len(arrangement.bands)
                arrangement.include_untouched()
                new_bands = arrangement.bands[known_bands:]
                bands += new_bands
                latest.bands += map(_unconverted, new_bands)
                stale = self._stale_columns(tables, bands)
                if stale <= encoded_again and all(band.is_copied for band in new_bands):
                    break
                encoded_again |= stale
                units = self._units(bands, encoded_again)
            latest = self._round(bands, units, search, is_first=False)

        if self._recipe.partition_keys:
            require_enough_values(bands, tables, latest.surveys, self._job.tuning)
        folders = max((len(band.bundled) for band in bands), default=0)
        require_room(folders, len(tables[0].columns), self._memory, self._job.tuning)
        return Converted(
            recipe=self._recipe,
            staging=self._staging,
            arrangement=arrangement,
            bands=latest.bands,
            surveys=latest.surveys,
            tables=tables,
            has_published_schema=has_published_schema,
            encoded_again=encoded_again,
            dropped_entries=dict(latest.dropped_entries),
            checksums=latest.checksums | self._checksums_of_empty_parts(),
            units=len(units),
            units_resumed=first_round.units_resumed,
        )

    def _schema_to_extend(self) -> PublishedSchema | None:
        """The published schema, unless every file is written again whatever the new columns are."""
        published = self._discovered.published
        if not published or self._discovered.work.encodes_all:
            return None
        keys = () if self._recipe.folded else self._discovered.source.partition_keys
        return published if set(keys) == set(published.column_map.partition_keys) else None

    def _can_files_stay(self, tables: list[FlatTable], surveys: Surveys) -> bool:
        """Whether the schema has only grown, in a table, whose files need not share one."""
        published = self._schema_to_extend()
        if not published or not self._job.settings.placement().is_table:
            return False
        folders, _ = plan_folders(self._recipe, tables, surveys, self._given_names(), published)
        return only_add_columns(folders, published)

    def _is_published_schema(self, tables: list[FlatTable], surveys: Surveys) -> bool:
        published = self._schema_to_extend()
        if not published:
            return False
        published_names = {column.name for column in published.tables[MAIN_TABLE].columns}
        if published_names & surveys[MAIN_TABLE].unlike_folder:
            return False  # a column has stopped repeating its folder, and needs another name
        if not published.meanings.reads_like(self._discovered.source.meanings):
            return False
        if [table.name for table in tables] != list(published.tables):
            return False
        return all(is_same_table(published.tables[table.name], table) for table in tables)

    def _stale_columns(self, tables: list[FlatTable], bands: list[Band]) -> frozenset[str]:
        """The source columns whose published chunks do not fit the new tables."""
        published = self._discovered.published
        if not published or not any(band.is_copied for band in bands):
            return frozenset()
        stale: set[str] = set()
        for rules, table in zip(self._recipe.tables, tables, strict=True):
            if table.name not in published.tables:
                continue
            stored = with_stored_types(table, rules, published)
            fields = fields_to_encode_again(published.tables[table.name], stored)
            if table.name == MAIN_TABLE:
                stale |= fields
            elif fields:
                stale.add(table.name)
        return frozenset(stale)

    def _units(self, bands: list[Band], encoded_again: frozenset[str]) -> list[tuple[int, Unit]]:
        """Each unit, with the place of its band."""
        columns = tuple(column.name for column in self._recipe.root.children)
        stale = tuple(name for name in columns if name in encoded_again)
        units = []
        for number, band in enumerate(bands):
            if not band.published:
                own = plan_units(band, self._discovered.source, self._memory)
            elif not band.is_copied:
                own = [Unit(band, columns)]
            else:
                own = [Unit(band, stale, first=False)] if stale else []
            units += [(number, unit) for unit in own]
        return units

    def _name_of(self, unit: Unit) -> str:
        """Names what a piece is made from, wherever its rows are to go."""
        stamps = [self._stamps[span.part.path] for span in unit.band.spans]
        cuts = tuple((0, rows) for rows in unit.band.cuts)
        content = replace(unit, band=replace(unit.band, output=0, bundled=cuts))
        digest = hashlib.sha256(self._shape + msgspec.msgpack.encode((content, stamps)))
        return digest.hexdigest()[:20]

    def _tasks(
        self, units: list[tuple[int, Unit]], search: LayoutSearch, *, is_first: bool
    ) -> Iterator[PieceTask]:
        stored = {entry.path for entry in self._staging.listing().files} if units else set()
        is_alone = self._at_one_go and self._job.runner.executor is None and len(units) == 1
        keeps_in_memory = is_alone and units[0][1].band.size < _WORTH_SAVING
        folder = self._job.dataset.folder
        unsummed = set(self._stamps) if needs_checksum(self._job.dataset) else set()
        for _, unit in units:
            name = self._name_of(unit)
            parts_to_sum = unsummed.intersection(span.part.path for span in unit.band.spans)
            unsummed -= parts_to_sum
            yield PieceTask(
                source=self._job.output if unit.band.published and self._job.output else folder,
                staging=self._staging,
                name=name,
                recipe=self._recipe,
                unit=unit,
                layouts=search.layouts,
                memory=self._memory,
                parts_to_sum=tuple(parts_to_sum),
                may_be_stored=f"{name}.index" in stored,
                accepts_any_layout=is_first,
                keeps_in_memory=keeps_in_memory,
            )

    def _round(
        self,
        bands: list[Band],
        units: list[tuple[int, Unit]],
        search: LayoutSearch,
        *,
        is_first: bool,
    ) -> _Round:
        surveys = {table.name: Survey() for table in self._recipe.tables}
        surveys[MAIN_TABLE].unlike_folder |= self._keys_unlike_published_rows()
        result = _Round(list(map(_unconverted, bands)), surveys)
        units_in_band = Counter(number for number, _ in units)
        total = sum(bands[number].size for number in units_in_band)
        done = 0
        self._job.report("convert", 0, total)
        pieces = self._job.runner.map(ensure_piece, self._tasks(units, search, is_first=is_first))
        for piece, (number, unit) in zip(pieces, units, strict=True):
            result.add(number, unit, piece)
            if is_first:
                search.learn(surveys)
            done += unit.band.size // units_in_band[number]
            self._job.report("convert", done, total)
        return result

    def _keys_unlike_published_rows(self) -> set[str]:
        """The partition keys that are new, or whose column is. Rows that stay lack one of them."""
        published = self._discovered.published
        if not published or not self._discovered.work.staying_parts:
            return set()
        new_columns = {column.name for column in self._recipe.root.children}
        new_columns -= {column.name for column in published.root.children}
        old_keys = published.column_map.partition_keys
        return {k for k in self._recipe.partition_keys if k in new_columns or k not in old_keys}

    def _checksums_of_empty_parts(self) -> dict[str, str]:
        """No unit reads those."""
        folder = self._job.dataset.folder
        if not needs_checksum(self._job.dataset):
            return {}
        empty = [part.path for part in self._discovered.source.parts if not part.rows]
        return {path: checksum_of(folder / path) for path in empty}


def _unconverted(band: Band) -> ConvertedBand:
    """A band with the row groups that it is known to have before any piece is made."""
    if band.published and band.is_copied:
        groups = {
            (table, 0): GroupSummary(numbers.rows, band.size)
            for table, numbers in band.published.numbers.items()
        }
    else:
        groups = {(MAIN_TABLE, n): GroupSummary(rows) for n, rows in enumerate(band.slices)}
    return ConvertedBand(band, [], groups)
