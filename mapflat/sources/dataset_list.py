"""A lake's datasets as a list that need not fit in memory. It writes only a temporary file."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, Any, overload

from msgspec import Struct

from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.storage import Location
from mapflat.text import natural_order
from mapflat.tuning import Tuning


class _OnDisk(Struct, frozen=True):
    """Where a dataset lies in the temporary file."""

    name: str
    offset: int
    size: int
    # Kept out of the file, since their options may hold credentials.
    locations: list[Location]


class DatasetList(Sequence[Dataset]):
    """Datasets, of which the first stay in memory and the rest are read back when asked for.

    Any thread may read them. A caller that keeps them all, as in a `list`, undoes the saving.
    """

    def __init__(self, tuning: Tuning, datasets: Iterable[Dataset] = ()) -> None:
        self._tuning = tuning
        self._items: list[Dataset | _OnDisk] = []
        self._files_in_memory = 0
        self._file: IO[bytes] | None = None
        for dataset in datasets:
            self.append(dataset)

    @property
    def names(self) -> list[str]:
        return [item.name for item in self._items]

    def append(self, dataset: Dataset) -> None:
        files = len(dataset.parts) + len(dataset.skipped)
        fits = self._files_in_memory + files <= self._tuning.listed_files_in_memory
        # One dataset has to be in memory in any case, and is often all there is.
        if fits or not self._items:
            self._files_in_memory += files
            self._items.append(dataset)
        else:
            self._items.append(self._write(dataset))

    def sort_by_name(self) -> None:
        self._items.sort(key=lambda item: natural_order(item.name))

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Dataset: ...

    @overload
    def __getitem__(self, index: slice) -> DatasetList: ...

    def __getitem__(self, index: int | slice) -> Dataset | DatasetList:
        if isinstance(index, slice):
            return DatasetList(self._tuning, map(self._dataset_of, self._items[index]))
        return self._dataset_of(self._items[index])

    def _write(self, dataset: Dataset) -> _OnDisk:
        if self._file is None:
            # It has no name, so no other process can change what is unpickled from it.
            self._file = tempfile.TemporaryFile(prefix="mapflat-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        buffer = io.BytesIO()
        pickler = _PicklerWithoutLocations(buffer)
        pickler.dump(dataset)
        data = zlib.compress(buffer.getvalue(), level=1)
        offset = self._file.tell()
        self._file.write(data)
        self._file.flush()
        return _OnDisk(dataset.name, offset, len(data), pickler.locations)

    def _dataset_of(self, item: Dataset | _OnDisk) -> Dataset:
        if isinstance(item, Dataset):
            return item
        assert self._file
        data = zlib.decompress(os.pread(self._file.fileno(), item.size, item.offset))
        dataset: Dataset = _UnpicklerWithLocations(io.BytesIO(data), item.locations).load()
        return dataset


class _PicklerWithoutLocations(pickle.Pickler):
    def __init__(self, out: IO[bytes]) -> None:
        super().__init__(out, pickle.HIGHEST_PROTOCOL)
        self.locations: list[Location] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Location):
            return None
        self.locations.append(value)
        return len(self.locations) - 1


class _UnpicklerWithLocations(pickle.Unpickler):
    def __init__(self, data: IO[bytes], locations: list[Location]) -> None:
        super().__init__(data)
        self._locations = locations

    def persistent_load(self, position: int) -> Location:
        return self._locations[position]


def collected(
    scan: Iterable[Dataset | Skipped], tuning: Tuning
) -> tuple[DatasetList, list[Skipped]]:
    """A scan's datasets, and what it skipped beside them."""
    datasets = DatasetList(tuning)
    skipped = []
    for scanned in scan:
        if isinstance(scanned, Dataset):
            datasets.append(scanned)
        else:
            skipped.append(scanned)
    return datasets, skipped
