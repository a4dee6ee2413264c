"""A source, a destination and a configuration: what every command starts from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from mapflat.config import Config, ConfigLike, as_config
from mapflat.config.settings import matches
from mapflat.destinations.ownership import was_written_by_mapflat
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import DatasetState
from mapflat.ledger.store import Damaged, Store, key_of
from mapflat.sources.folder import files
from mapflat.sources.folder.scan import Scanner
from mapflat.sources.folder.table_formats import format_of
from mapflat.sources.snapshot import Dataset, Skipped, SourcePart
from mapflat.sources.tables.opening import PublishedTable
from mapflat.storage import Listing, LocalLocation, Location, locate
from mapflat.text import natural_order

Where = str | os.PathLike[str]
# One glob over dataset names, or several.
Select = str | Sequence[str]


def open_store(dest: Where | Location, config: Config) -> Store:
    state = locate(config.state, config.storage.state, config.tuning) if config.state else None
    place = dest if isinstance(dest, Location) else locate(dest, config.storage.dest, config.tuning)
    return Store(place, state, config.catalogs)


def globs_of(select: Select) -> tuple[str, ...]:
    return (select,) if isinstance(select, str) else tuple(select)


def is_selected(name: str, globs: Sequence[str]) -> bool:
    """No glob selects everything, and one that matches a folder selects all that is in it."""
    folders = (glob.strip("/") for glob in globs)
    return not globs or any(matches(name, each) or matches(name, f"{each}/*") for each in folders)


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
            self._answers[name] = True  # as it may well be, if its state cannot be read
            with suppress(MapflatError):
                state = self._store.load(name)
                self._answers[name] = bool(state.current or state.switch or state.strays)
        return self._answers[name]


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
        opened = cls(place, open_store(dest, config), config, globs_of(select))
        if opened.store.dest.stat():
            raise UsageError(f"DEST {opened.store.dest.url} is a file", "Name a folder.")
        for folder in (opened.store.dest, opened.store.root):
            opened._require_outside_datasets(folder)
        return opened

    def _require_outside_datasets(self, place: Location) -> None:
        """DEST may lie inside a lake, but not inside one of its datasets."""
        if not self.source.holds(place):
            return
        steps = place.identity.removeprefix(self.source.identity).split("/")[1:]
        if not steps:
            raise UsageError("DEST is SOURCE itself", "Name another folder.")
        for name in (self.source.name, *("/".join(steps[: n + 1]) for n in range(len(steps)))):
            dataset = self._scanner.find(name)
            is_data = dataset and (dataset.parts or format_of(dataset))
            if dataset and is_data and dataset.location.holds(place):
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
        return Scanner(self.source, self.config, published, self._published_table, selected)

    def _published_table(self, name: str) -> PublishedTable | None:
        try:
            version = self.store.load(name).current
        except MapflatError:  # left for the command to report
            return None
        if not version or not version.table:
            return None
        parts = tuple(
            SourcePart(p.path, p.size, p.stamp, p.modified, table_partition=p.table_partition)
            for p in version.parts.values()
        )
        return PublishedTable(version.table, parts, version.inputs.source)

    def __getstate__(self) -> dict[str, Any]:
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

    def listed(self) -> tuple[list[Dataset], list[Skipped]]:
        """The source's datasets, and what was skipped. The source itself may be deleted by now."""
        is_there = self.source.stat() or self.source.listing() != _NOTHING
        scanned = list(self.scan()) if is_there or self.config.datasets_in_catalogs() else []
        datasets = [each for each in scanned if isinstance(each, Dataset)]
        self._require_not_swapped(datasets)
        return datasets, [each for each in scanned if isinstance(each, Skipped)]

    def everything(self) -> tuple[list[Dataset], list[Skipped]]:
        """The same, with the published datasets whose originals have all gone, which have no part.

        A source that has nothing and never had anything is a wrong call.
        """
        datasets, skipped = self.listed()
        is_one_dataset = [d.location.url for d in datasets] == [self.source.url]
        states = [] if is_one_dataset else self.other_states(datasets, damaged=lambda error: None)
        vanished = list(filter(None, map(self.vanished, states)))
        if vanished:
            datasets = sorted([*datasets, *vanished], key=lambda each: natural_order(each.name))
        if not datasets and not any(each.by_rule for each in skipped):
            self._scanner.everything()  # says why there is nothing, unless it is for the selection
            raise nothing_selected(self.select)
        return datasets, skipped

    def other_states(self, datasets: Iterable[Dataset], damaged: Damaged) -> list[DatasetState]:
        """The selected states in DEST that are not those of these datasets."""
        keys = self._published_names.keys - {key_of(dataset.name) for dataset in datasets}
        states = self.store.states(damaged, keys)
        return [state for state in states if is_selected(state.name, self.select)]

    def vanished(self, state: DatasetState) -> Dataset | None:
        """A dataset that the source no longer has, if it came from there and is not skipped."""
        version = state.switch.version if state.switch else state.current
        if not version or self.config.settings(state.name).skip:
            return None
        location = self.location_of(state.name, version.source_url)
        return Dataset(state.name, location, ()) if location else None

    def location_of(self, name: str, url: str) -> Location | None:
        """Where in SOURCE a dataset of this name and recorded URL was, if it was."""
        root = self.source.url
        if url.startswith("/") and not f"{url}/".startswith(f"{root}/"):
            url, root = LocalLocation(url).identity, self.source.identity
        if url == root:
            return self.source if "/" not in name else None
        path = url.removeprefix(f"{root}/")
        # The datasets of one folder's files can share its location.
        return self.source / path if path in (name, name.rpartition("/")[0]) else None

    def find(self, name: str) -> Dataset | None:
        return self._scanner.find(name)

    def find_even_if_vanished(self, name: str) -> Dataset | None:
        return self.find(name) or self.vanished(self.store.load(name))

    def assess(self, dataset: Dataset, *, read_files: bool = True) -> Assessment:
        state = self.store.load(dataset.name)
        settings = self.config.settings(dataset.name)
        return Assessment(self.store, state, dataset, settings, read_files)

    def _require_not_swapped(self, datasets: list[Dataset]) -> None:
        """Found later, the mistake would leave a state folder among the user's originals."""
        dataset = next((each for each in datasets if each.parts and not each.table), None)
        dest = self.store.dest
        if not dataset or (self._published_names.keys and not self.config.state):
            return
        listing = dest.listing()
        if listing == _NOTHING or files.STATE_FOLDER in listing.folders:
            return
        part = dataset.parts[0]
        if not was_written_by_mapflat(dataset.folder / part.path, part.size):
            return
        original = next(
            (each for each in Scanner(dest, Config()).scan() if isinstance(each, Dataset)), None
        )
        if original and original.location.url != self.source.url and not dest.holds(self.source):
            raise UsageError(
                f"SOURCE is mapflat's output, and DEST {dest.url} holds other Parquet data",
                "Are the two swapped? The nested lake comes first.",
            )

    def require_apart(self, dataset: Dataset) -> None:
        """Refuse a dataset whose output would land in the source, or in mapflat's state."""
        output = self.store.output(dataset.name)
        in_source = self.source.holds(output) and not self.source.holds(self.store.dest)
        holds_source = output.holds(self.source) or output.holds(dataset.location)
        if in_source or holds_source or dataset.name.split("/")[0] == files.STATE_FOLDER:
            raise _overlap(output)

    def require_parts_apart(self, dataset: Dataset, parts: Iterable[SourcePart]) -> None:
        """Refuse a dataset that reaches its own output through a link to one of its partitions."""
        output = self.store.output(dataset.name)
        if not isinstance(output, LocalLocation) or not output.is_folder():
            return
        one_of_each_folder = {part.path.rpartition("/")[0]: part for part in parts}
        if any(output.holds(dataset.folder / part.path) for part in one_of_each_folder.values()):
            raise _overlap(output)


def _overlap(output: Location) -> RefusedError:
    return RefusedError(f"its output {output.url} would overlap the source", "Choose another DEST.")


_NOTHING = Listing([], [])
