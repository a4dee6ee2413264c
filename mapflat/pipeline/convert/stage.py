"""Convert: flatten every unit, and settle the columns from all that was seen.

It reads parts and published files. It writes pieces to the dataset's staging folder, and deletes
only pieces there.

Most datasets take one round over their units. A key that the sample missed needs no other, since
it has chunks in the pieces that saw it. A later round reuses every piece that is still right.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.flatten.naming import Naming
from mapflat.ledger.recognition import checksum_of, needs_checksum
from mapflat.pipeline.convert.arrangement import Arrangement
from mapflat.pipeline.convert.assumptions import Assumptions, Obstacle, TooManyChunks
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.pipeline.convert.rounds import ConvertedBand, Round, RoundRunner, UnitsOfBands
from mapflat.pipeline.convert.schema_growth import SchemaGrowth
from mapflat.pipeline.convert.small_folders import folders_that_fit, join_small_folders
from mapflat.pipeline.convert.sparseness import require_enough_values
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.units import Unit, plan_units
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.pipeline.sample import Sample
from mapflat.storage import Location
from mapflat.version import VERSION


class Converted(Struct, frozen=True, kw_only=True):
    """The pieces of every band, and the tables that they make up."""

    spec: FlattenSpec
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
    """Convert every unit to a piece in a folder of `staging`, where a later call finds it again.

    If the next stages follow `at_one_go`, a small dataset's only piece stays in memory.
    `given_names` gives all the column names that the dataset has ever published.
    """
    pieces_folder = _folder_for_pieces(job, discovered, staging)
    assumptions = Assumptions.at_first(discovered.source, sample.spec)

    def start(assumptions: Assumptions) -> _Conversion:
        return _Conversion(
            job,
            discovered,
            assumptions,
            sampled=sample.surveys,
            staging=pieces_folder,
            at_one_go=at_one_go,
            given_names=given_names,
        )

    conversion = start(assumptions)
    while True:
        outcome = conversion.next_round()
        if isinstance(outcome, Converted):
            return outcome
        if isinstance(outcome, Obstacle):
            assumptions = assumptions.corrected(job, outcome)
            conversion = start(assumptions)


def _folder_for_pieces(job: Job, discovered: Discovered, staging: Location) -> Location:
    """The folder for pieces of these settings and this release. Those of others are deleted."""
    name = f"{job.settings.fingerprint(discovered.source.columns)}-{VERSION}"
    if job.settings.format:
        name += f"-{job.settings.format}"
    for other in staging.listing().folders:
        if other != name:
            (staging / other).delete_tree()
    return staging / name


class _Conversion:
    """The bands and units that follow from one set of assumptions, and the rounds over them."""

    def __init__(
        self,
        job: Job,
        discovered: Discovered,
        assumptions: Assumptions,
        *,
        sampled: Surveys,
        staging: Location,
        at_one_go: bool,
        given_names: Callable[[], list[Naming]],
    ) -> None:
        discovered = replace(discovered, source=assumptions.source)
        spec = assumptions.spec
        self._job = job
        self._source = assumptions.source
        self._spec = spec
        self._staging = staging
        self._memory = job.runner.capacity.unit_memory
        self._arrangement = Arrangement(job, discovered)
        self._layout_search = LayoutSearch(spec.tables, discovered.published, sampled)
        self._growth = SchemaGrowth(discovered, spec, given_names)
        self._rounds = RoundRunner(
            job, discovered, spec, self._layout_search, staging, at_one_go=at_one_go
        )
        self._encoded_again: frozenset[str] = frozenset()
        self._bands = list(self._arrangement.bands)
        if len(spec.tables) == 1:  # a child table's rows cannot be told apart by folder
            most_folders = assumptions.most_folders_per_band
            self._bands = join_small_folders(self._bands, job.runner.capacity, most_folders)

    def next_round(self) -> Converted | Obstacle | None:
        """Go over every unit once. None means that what was seen calls for another round."""
        latest = self._rounds.run(self._bands, self._units())
        if isinstance(latest, Obstacle):
            return latest

        tables = self._layout_search.settle(latest.surveys)
        if tables is None:  # a list or map proved not to suit the layout that units were given
            return None

        has_published_schema = self._growth.is_published_schema(tables, latest.surveys)
        if not has_published_schema and not self._growth.can_files_stay(tables, latest.surveys):
            has_more_units = self._add_published_rows(tables, latest)
            if has_more_units:
                return None

        if self._spec.partition_keys:
            require_enough_values(self._bands, tables, latest.surveys, self._job.tuning)
        obstacle = self._too_many_chunks(tables[0])
        if obstacle:
            return obstacle
        return Converted(
            spec=self._spec,
            staging=self._staging,
            arrangement=self._arrangement,
            bands=latest.bands,
            surveys=latest.surveys,
            tables=tables,
            has_published_schema=has_published_schema,
            encoded_again=self._encoded_again,
            dropped_entries=dict(latest.dropped_entries),
            checksums=latest.checksums | self._checksums_of_empty_parts(),
            units=latest.units,
            units_resumed=self._rounds.units_resumed,
        )

    def _units(self) -> UnitsOfBands:
        all_columns = tuple(column.name for column in self._spec.root.children)
        stale_columns = tuple(name for name in all_columns if name in self._encoded_again)
        units: UnitsOfBands = []
        for number, band in enumerate(self._bands):
            if not band.published:
                units += [(number, unit) for unit in plan_units(band, self._source, self._memory)]
            elif not band.is_copied:
                units.append((number, Unit(band, all_columns)))
            elif stale_columns:
                units.append((number, Unit(band, stale_columns, first=False)))
        return units

    def _add_published_rows(self, tables: list[FlatTable], latest: Round) -> bool:
        """Have every published file written again. Tells whether that needs rows converted."""
        new_bands = self._arrangement.include_untouched()
        self._bands += new_bands
        latest.bands += map(ConvertedBand.without_pieces, new_bands)
        stale_columns: frozenset[str] = frozenset()
        if any(band.is_copied for band in self._bands):
            stale_columns = self._growth.stale_columns(tables)
        has_new_stale_columns = not stale_columns <= self._encoded_again
        self._encoded_again |= stale_columns
        return has_new_stale_columns or not all(band.is_copied for band in new_bands)

    def _too_many_chunks(self, table: FlatTable) -> TooManyChunks | None:
        """A worker counts only the columns that it sees, but every folder gets all of them."""
        joined = (len(band.output_groups) for band in self._bands if band.joins_folders)
        folders = max(joined, default=1)
        fitting = folders_that_fit(folders, len(table.columns), self._memory, self._job.tuning)
        return TooManyChunks(fitting) if fitting < folders else None

    def _checksums_of_empty_parts(self) -> dict[str, str]:
        """The checksums of the parts that no unit reads."""
        dataset = self._job.dataset
        if not needs_checksum(dataset):
            return {}
        empty = [part.path for part in self._source.parts if not part.rows]
        return {path: checksum_of(dataset.folder / path) for path in empty}
