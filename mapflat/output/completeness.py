"""Whether a flat dataset's folders hold every file that was published, and each only once.

It lists those folders and reads the dataset's state, and writes nothing.
"""

from __future__ import annotations

from contextlib import suppress

from mapflat.config import Config
from mapflat.errors import MapflatError, RefusedError
from mapflat.ledger.manifest import MAIN_FOLDER
from mapflat.ledger.records import Version
from mapflat.ledger.store import Store
from mapflat.output.column_map import ColumnMap
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.storage import locate


def version_on_record(flat: FlatDataset, config: Config) -> Version | None:
    """The published version, if the files lie in a DEST whose state is at hand."""
    name = flat.column_map.dataset
    dest = flat.folder(MAIN_FOLDER)
    if not dest.path.endswith(f"/{name}"):
        return None
    for _ in name.split("/"):
        dest = dest.folder
    state_folder = locate(config.state, config.storage.state) if config.state else None
    with suppress(MapflatError, OSError):
        state = Store(dest, state_folder).load(name)
        return state.switch.version if state.switch else state.current
    return None


class CompletenessCheck:
    """Finds copied and missing files: `add` each file set that is read, then ask for `missing`."""

    def __init__(self, flat: FlatDataset, version: Version | None) -> None:
        self._flat = flat
        self._version = version
        # The URL of the file that has each run of rows.
        self._holders: dict[tuple[object, ...], str] = {}
        # Of the newest version in any footer: the second in its id, and how many files it had.
        self._newest_second = ""
        self._newest_file_count = 0

    def add(self, file_set: FlatFileSet) -> None:
        """Note a set's files, and refuse them if another file has their rows too."""
        for file in file_set.files[MAIN_FOLDER]:
            url = file.location.url
            for rows in _runs_of_rows(file.column_map):
                holder = self._holders.setdefault(rows, url)
                if holder != url:
                    raise RefusedError(
                        f"{url} has rows that {holder} has too",
                        "Remove the copy, or the file of another version.",
                    )
            self._note_version(file.column_map)

    def _note_version(self, column_map: ColumnMap) -> None:
        second = column_map.version.partition("-")[0]
        if second > self._newest_second:
            self._newest_second = second
            self._newest_file_count = column_map.files
        elif second == self._newest_second:
            # Ids sort by time only to the second, so of two in one second the smaller count holds.
            self._newest_file_count = min(self._newest_file_count, column_map.files)

    def missing(self) -> list[str]:
        """The files that are not there, as far as the state or the newest footer tells."""
        flat = self._flat
        if not flat.is_whole:
            return []
        if self._version:
            listed = {suffix: set(flat.paths(suffix)) for suffix in flat.column_map.folders}
            return [
                f"{flat.folder(file.suffix).url}/{file.path} is missing"
                for file in self._version.files
                if file.path not in listed.get(file.suffix, ())
            ]
        expected = self._newest_file_count
        present = len(flat.paths(MAIN_FOLDER))
        if present >= expected:
            return []
        url = flat.folder(MAIN_FOLDER).url
        return [f"{url} should hold {expected:,} distinct files, and has {present:,}"]


def _runs_of_rows(column_map: ColumnMap) -> list[tuple[object, ...]]:
    """Keys for a file's rows, none of which another file of its folder may have."""
    if column_map.is_format_1:
        return [(column_map.version, column_map.number)]
    return [(run.parts[0].id, run.offset) for run in column_map.ranges if run.rows]
