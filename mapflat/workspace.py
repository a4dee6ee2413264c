"""A source, a destination and a configuration: what every command starts from.

This lists the source and reads the states in DEST. It writes nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from mapflat.config import Config, ConfigLike, as_config
from mapflat.config.settings import matches
from mapflat.destinations.ownership import was_written_by_mapflat
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import DatasetState
from mapflat.ledger.store import OnDamaged, Store, key_of
from mapflat.sources.dataset_list import DatasetList, collected
from mapflat.sources.folder import files
from mapflat.sources.folder.scan import Scanner
from mapflat.sources.folder.table_formats import format_of
from mapflat.sources.snapshot import Dataset, Skipped, SourcePart
from mapflat.sources.tables.opening import PublishedTable
from mapflat.storage import Listing, LocalLocation, Location, locate

Where = str | os.PathLike[str]
# One glob over dataset names, or several.
Select = str | Sequence[str]

_NOTHING = Listing([], [])


def open_store(dest: Where | Location, config: Config) -> Store:
    state = locate(config.state, config.storage.state, config.tuning) if config.state else None
    place = dest if isinstance(dest, Location) else locate(dest, config.storage.dest, config.tuning)
    return Store(place, state, config.catalogs)


def globs_of(select: Select) -> tuple[str, ...]:
    return (select,) if isinstance(select, str) else tuple(select)


def is_selected(name: str, globs: Sequence[str]) -> bool:
    """Whether a glob matches a dataset's name or a folder above it. With no glob, all are."""
    if not globs:
        return True
    patterns = [glob.strip("/") for glob in globs]
    return any(matches(name, pattern) or matches(name, f"{pattern}/*") for pattern in patterns)


def nothing_selected(globs: Sequence[str]) -> UsageError:
    return UsageError(
        f"no dataset matches {' or '.join(globs)}",
        "A glob is matched against a dataset's path below SOURCE; quote it for the shell.",
    )


class _PublishedNames:
    """Tells whether DEST has published a dataset, with one listing for all that it has not."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys: set[str] | None = None
        self._answers: dict[str, bool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _PublishedNames, (self._store,)  # a worker is sent no listing

    @property
    def keys(self) -> set[str]:
        if self._keys is None:
            self._keys = self._store.state_keys()
        return self._keys

    def __call__(self, name: str) -> bool:
        if key_of(name) not in self.keys:
            return False
        if name not in self._answers:
            self._answers[name] = self._has_output(name)
        return self._answers[name]

    def _has_output(self, name: str) -> bool:
        try:
            state = self._store.load(name)
        except MapflatError:  # a state that cannot be read may well be that of published files
            return True
        return bool(state.newest_version or state.unrecorded_files)


@dataclass(frozen=True)
class Workspace:
    source: Location
    store: Store
    config: Config
    select: tuple[str, ...] = ()

    @classmethod
    def open(
        cls, source: Where, dest: Where, config: ConfigLike = None, select: Select = ()
    ) -> Workspace:
        config = as_config(config)
        place = locate(source, config.storage.source, config.tuning)
        workspace = cls(place, open_store(dest, config), config, globs_of(select))
        if workspace.store.dest.stat():
            raise UsageError(f"DEST {workspace.store.dest.url} is a file", "Name a folder.")
        for folder in (workspace.store.dest, workspace.store.root):
            workspace._require_outside_datasets(folder)
        return workspace

    def _require_outside_datasets(self, place: Location) -> None:
        """Refuse a DEST inside one of the lake's datasets. Elsewhere in the lake it may lie."""
        if not self.source.holds(place):
            return
        steps = place.identity.removeprefix(self.source.identity).split("/")[1:]
        if not steps:
            raise UsageError("DEST is SOURCE itself", "Name another folder.")
        folders_on_the_way = ["/".join(steps[:depth]) for depth in range(1, len(steps) + 1)]
        for name in (self.source.name, *folders_on_the_way):
            dataset = self._scanner.find(name)
            if not dataset:
                continue
            has_data = dataset.parts or format_of(dataset)
            if has_data and dataset.location.holds(place):
                raise UsageError(
                    f"{place.url} is inside the dataset {name}", "Name a folder outside it."
                )

    @cached_property
    def _published_names(self) -> _PublishedNames:
        return _PublishedNames(self.store)

    @cached_property
    def _scanner(self) -> Scanner:
        selected = partial(is_selected, globs=self.select)
        published = self._published_names
        return Scanner(
            self.source,
            self.config,
            published,
            self._published_table,
            selected,
            may_ask_in_threads=self.store.root.suits_threads,
        )

    def _published_table(self, name: str) -> PublishedTable | None:
        """The Delta or Iceberg table that a dataset was last migrated from, if any."""
        try:
            version = self.store.load(name).current
        except MapflatError:  # left for the command to report
            return None
        if not version or not version.table:
            return None
        parts = tuple(
            SourcePart(
                part.path,
                part.size,
                part.stamp,
                part.modified,
                table_partition=part.table_partition,
            )
            for part in version.parts.values()
        )
        return PublishedTable(version.table, parts, version.inputs.source)

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent the fields, and nothing that is cached."""
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @property
    def in_process(self) -> bool:
        return any(place.in_process for place in (self.source, self.store.dest, self.store.root))

    def scan(self, after: str = "") -> Iterator[Dataset | Skipped]:
        """What the source holds now, as far as it is selected."""
        for scanned in self._scanner.scan(after):
            name = scanned.name if isinstance(scanned, Dataset) else scanned.path
            if is_selected(name, self.select):
                yield scanned

    def datasets(self, after: str = "") -> Iterator[Dataset]:
        return (scanned for scanned in self.scan(after) if isinstance(scanned, Dataset))

    def listed(self) -> tuple[DatasetList, list[Skipped]]:
        """The source's datasets, and what was skipped. The source itself may be deleted by now."""
        source_exists = self.source.stat() or self.source.listing() != _NOTHING
        if not source_exists and not self.config.datasets_in_catalogs():
            return DatasetList(self.config.tuning), []
        datasets, skipped = collected(self.scan(), self.config.tuning)
        self._require_not_swapped(datasets)
        return datasets, skipped

    def everything(self) -> tuple[DatasetList, list[Skipped]]:
        """What `listed` gives, and the published datasets whose originals have all gone.

        Those have no parts. A source that has nothing and never had anything is a wrong call.
        """
        datasets, skipped = self.listed()
        source_is_one_dataset = len(datasets) == 1 and datasets[0].location.url == self.source.url
        if not source_is_one_dataset:
            states = self.other_states(datasets.names, damaged=lambda error: None)
            vanished = [dataset for dataset in map(self.vanished, states) if dataset]
            for dataset in vanished:
                datasets.append(dataset)
            if vanished:
                datasets.sort_by_name()
        if not datasets and not any(entry.by_rule for entry in skipped):
            self._scanner.everything()  # raises why there is nothing, unless it is the selection
            raise nothing_selected(self.select)
        return datasets, skipped

    def other_states(self, names: Iterable[str], damaged: OnDamaged) -> Iterator[DatasetState]:
        """The selected states in DEST that are not those of the datasets with these names."""
        keys = self._published_names.keys - {key_of(name) for name in names}
        states = self.store.states(damaged, keys)
        return (state for state in states if is_selected(state.name, self.select))

    def has_state(self, name: str) -> bool:
        """Whether DEST had a state of this dataset when the workspace first looked."""
        return key_of(name) in self._published_names.keys

    def vanished(self, state: DatasetState) -> Dataset | None:
        """A dataset that the source no longer has, if it came from there and is not skipped."""
        version = state.newest_version
        if not version or self.config.settings(state.name).skip:
            return None
        location = self.location_of(state.name, version.source_url)
        return Dataset(state.name, location, ()) if location else None

    def location_of(self, name: str, url: str) -> Location | None:
        """Where in SOURCE a dataset of this name and recorded URL was, if it was."""
        root = self.source.url
        is_local = url.startswith("/")
        if is_local and not f"{url}/".startswith(f"{root}/"):  # one may be spelled through a link
            url = LocalLocation(url).identity
            root = self.source.identity
        if url == root:
            return None if "/" in name else self.source
        path = url.removeprefix(f"{root}/")
        # The datasets of one folder's files can have that folder as their location.
        folder = name.rpartition("/")[0]
        return self.source / path if path in (name, folder) else None

    def find(self, name: str) -> Dataset | None:
        return self._scanner.find(name)

    def find_even_if_vanished(self, name: str) -> Dataset | None:
        return self.find(name) or self.vanished(self.store.load(name))

    def assess(self, dataset: Dataset, *, read_files: bool = True) -> Assessment:
        state = self.store.load(dataset.name)
        settings = self.config.settings(dataset.name)
        return Assessment(self.store, state, dataset, settings, read_files=read_files)

    def _require_not_swapped(self, datasets: Iterable[Dataset]) -> None:
        """Refuse a call that has SOURCE and DEST the wrong way round.

        Found later, the mistake would leave a state folder among the user's originals.
        """
        dest = self.store.dest
        plain_datasets = (dataset for dataset in datasets if dataset.parts and not dataset.table)
        dataset = next(plain_datasets, None)
        if not dataset or not self._dest_has_files_and_no_state():
            return
        part = dataset.parts[0]
        if not was_written_by_mapflat(dataset.folder / part.path, part.size):
            return
        in_dest = Scanner(dest, Config()).scan()
        original = next((scanned for scanned in in_dest if isinstance(scanned, Dataset)), None)
        if original and original.location.url != self.source.url and not dest.holds(self.source):
            raise UsageError(
                f"SOURCE is mapflat's output, and DEST {dest.url} holds other Parquet data",
                "Are the two swapped? The nested lake comes first.",
            )

    def _dest_has_files_and_no_state(self) -> bool:
        if self._published_names.keys and not self.config.state:
            return False
        listing = self.store.dest.listing()
        return listing != _NOTHING and files.STATE_FOLDER not in listing.folders

    def require_apart(self, dataset: Dataset) -> None:
        """Refuse a dataset whose output would land in the source, or in mapflat's state."""
        output = self.store.output(dataset.name)
        # On a disk an identity costs a system call for each folder of the path, so ask only once.
        output_path = _as_prefix(output)
        source_path = _as_prefix(self.source)
        dataset_path = _as_prefix(dataset.location)

        # A DEST inside the lake was checked when the workspace was opened.
        is_in_source = output_path.startswith(source_path) and not self.source.holds(
            self.store.dest
        )
        has_source = source_path.startswith(output_path) or dataset_path.startswith(output_path)
        is_in_state = dataset.name.split("/")[0] == files.STATE_FOLDER
        if is_in_source or has_source or is_in_state:
            raise _overlap(output)

    def require_parts_apart(self, dataset: Dataset, parts: Iterable[SourcePart]) -> None:
        """Refuse a dataset that reaches its own output through a link to one of its partitions."""
        output = self.store.output(dataset.name)
        if not isinstance(output, LocalLocation) or not output.is_folder():
            return
        one_of_each_folder = {part.path.rpartition("/")[0]: part for part in parts}
        if any(output.holds(dataset.folder / part.path) for part in one_of_each_folder.values()):
            raise _overlap(output)


def _as_prefix(place: Location) -> str:
    """A place's identity with a closing slash, so that `startswith` tells what lies in it."""
    return f"{place.identity.rstrip('/')}/"


def _overlap(output: Location) -> RefusedError:
    return RefusedError(f"its output {output.url} would overlap the source", "Choose another DEST.")
