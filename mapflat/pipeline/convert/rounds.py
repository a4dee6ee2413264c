"""One round of convert: a task for every unit, and the sum of the pieces that come back."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.ledger.recognition import needs_checksum
from mapflat.pipeline.convert.assumptions import Obstacle, map_until_obstacle
from mapflat.pipeline.convert.bands import Band
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.pipeline.convert.piece import (
    Piece,
    PieceData,
    PieceTask,
    ensure_piece,
)
from mapflat.pipeline.convert.piece_writer import GroupKey, GroupSummary
from mapflat.pipeline.convert.schema_growth import keys_unlike_published_rows
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.units import Unit
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.storage import Location

# Below this size, saving a piece costs more than making it again after an interruption.
_WORTH_SAVING = 4 << 20

# Each unit, after the number of its band.
UnitsOfBands = list[tuple[int, Unit]]


class ConvertedBand(Struct, frozen=True):
    """A band with its pieces, and a summary for each of its tables and batches."""

    band: Band
    pieces: list[PieceData]
    groups: dict[GroupKey, GroupSummary]

    @classmethod
    def without_pieces(cls, band: Band) -> ConvertedBand:
        """The band with what is known of it before any unit is converted."""
        groups = {}
        if band.published and band.is_copied:
            for table, numbers in band.published.numbers.items():
                groups[table, 0] = GroupSummary(numbers.rows, band.size)
        else:
            for batch, rows in enumerate(band.batches):
                groups[MAIN_TABLE, batch] = GroupSummary(rows)
        return cls(band, [], groups)


class Round(Struct):
    """The sum of the pieces of one round."""

    bands: list[ConvertedBand]
    surveys: Surveys
    dropped_entries: Counter[str] = field(default_factory=Counter)
    checksums: dict[str, str] = {}
    units: int = 0

    def add(self, band_number: int, unit: Unit, piece: Piece) -> None:
        converted = self.bands[band_number]
        converted.pieces.append(piece.data)
        if unit.first:
            self.surveys[MAIN_TABLE].rows += unit.band.rows
        for key, group in piece.groups.items():
            if key not in converted.groups:  # a child table, whose rows only its piece knows
                table, _ = key
                converted.groups[key] = GroupSummary(group.rows)
                self.surveys[table].rows += group.rows
            converted.groups[key].digests.update(group.digests)
            converted.groups[key].reused.update(group.reused)
            if not unit.band.is_copied:  # the size of that is known already
                converted.groups[key].size += group.size
        for table, survey in piece.surveys.items():
            self.surveys[table].add(survey)
        self.dropped_entries.update(piece.dropped)
        self.checksums.update(piece.checksums)
        self.units += 1


class RoundRunner:
    """Runs rounds under the layouts that `layout_search` has at the time."""

    def __init__(
        self,
        job: Job,
        discovered: Discovered,
        spec: FlattenSpec,
        layout_search: LayoutSearch,
        staging: Location,
        *,
        at_one_go: bool,
    ) -> None:
        self._job = job
        self._spec = spec
        self._layout_search = layout_search
        self._staging = staging
        self._at_one_go = at_one_go
        self._stamps = {part.path: part.stamp for part in discovered.work.to_read}
        self._keys_unlike_published_rows = keys_unlike_published_rows(discovered, spec)
        schema = msgspec.msgpack.encode((spec.root, spec.needs, spec.source_table))
        self._schema_hash = hashlib.sha256(schema).digest()
        self._is_first_round = True
        self.units_resumed = 0  # the pieces that the first round found already made

    def run(self, bands: list[Band], units: UnitsOfBands) -> Round | Obstacle:
        result = Round(list(map(ConvertedBand.without_pieces, bands)), self._spec.empty_surveys())
        result.surveys[MAIN_TABLE].unlike_folder |= self._keys_unlike_published_rows
        units_in_band = Counter(number for number, _ in units)
        total = sum(bands[number].size for number in units_in_band)
        done = 0
        self._job.report("convert", done, total)
        pieces = map_until_obstacle(self._job.runner, ensure_piece, self._tasks(units))
        for piece, (number, unit) in zip(pieces, units, strict=True):
            if isinstance(piece, Obstacle):
                return piece
            result.add(number, unit, piece)
            if self._is_first_round:
                self.units_resumed += piece.resumed
                self._layout_search.learn(result.surveys)
            done += unit.band.size // units_in_band[number]
            self._job.report("convert", done, total)
        self._is_first_round = False
        return result

    def _tasks(self, units: UnitsOfBands) -> Iterator[PieceTask]:
        """A task for each unit, made just before it starts, so that it has the latest layouts."""
        if not units:
            return
        job = self._job
        staged_files = {entry.path for entry in self._staging.listing().files}
        is_only_task = self._at_one_go and job.runner.executor is None and len(units) == 1
        parts_without_checksum = set(self._stamps) if needs_checksum(job.dataset) else set()
        for _, unit in units:
            band = unit.band
            name = self._piece_name(unit)
            paths = (group.part.path for group in band.source_groups)
            parts_to_sum = parts_without_checksum.intersection(paths)
            parts_without_checksum -= parts_to_sum
            yield PieceTask(
                source=job.output if band.published and job.output else job.dataset.folder,
                staging=self._staging,
                name=name,
                spec=self._spec,
                unit=unit,
                layouts=self._layout_search.layouts,
                memory=job.runner.capacity.unit_memory,
                parts_to_sum=tuple(parts_to_sum),
                may_be_stored=f"{name}.index" in staged_files,
                accepts_any_layout=self._is_first_round,
                keeps_in_memory=is_only_task and band.size < _WORTH_SAVING,
            )

    def _piece_name(self, unit: Unit) -> str:
        """A hash of all that a piece is made from, but not of the outputs that its rows go to."""
        band = unit.band
        stamps = [self._stamps[group.part.path] for group in band.source_groups]
        origin = (band.source_groups, stamps, band.published)
        shape = (band.first_row, band.row_counts, band.joins_folders, unit.columns, unit.first)
        content = self._schema_hash + msgspec.msgpack.encode((origin, shape))
        return hashlib.sha256(content).hexdigest()[:20]
