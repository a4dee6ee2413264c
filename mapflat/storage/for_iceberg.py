"""A table's folder as PyIceberg reaches it: through mapflat's storage, and no further."""

from __future__ import annotations

import io

from pyiceberg.io import FileIO, InputFile, InputStream, OutputFile, OutputStream

from mapflat.errors import RefusedError
from mapflat.storage.location import Location


def location_of(folder: Location) -> str:
    """The folder as Iceberg's metadata names it."""
    return f"file://{folder.url}" if folder.url.startswith("/") else folder.url


class FolderIO(FileIO):
    """Finds in `folder` what the metadata places below `location`, also if the table was moved."""

    def __init__(self, folder: Location, location: str) -> None:
        super().__init__()
        self._folder = folder
        self._prefix = f"{location.rstrip('/')}/"

    def place_of(self, location: str) -> Location:
        path = location.removeprefix(self._prefix)
        if path == location or ".." in path.split("/"):
            raise RefusedError(f"its metadata names {location}, outside {self._folder.url}")
        return self._folder / path

    def _file(self, location: str) -> _IcebergFile:
        return _IcebergFile(location, self.place_of(location))

    def new_input(self, location: str) -> InputFile:
        return self._file(location)

    def new_output(self, location: str) -> OutputFile:
        return self._file(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self._file(location if isinstance(location, str) else location.location).place.delete()


class _IcebergFile(InputFile, OutputFile):
    def __init__(self, location: str, place: Location) -> None:
        super().__init__(location)
        self.place = place

    def __len__(self) -> int:
        return self.place.size()

    def exists(self) -> bool:
        return self.place.stat() is not None

    def open(self, seekable: bool = True) -> InputStream:
        return io.BytesIO(self.place.read())

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> OutputStream:
        return _PendingFile(self.place)


class _PendingFile(io.BytesIO):
    """A buffer that is written to its place when it is closed."""

    def __init__(self, place: Location) -> None:
        super().__init__()
        self._place = place

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            self._place.write(data, durable=True)
