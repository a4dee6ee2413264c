"""Whether published files still have the SHA-256 that the state records. It reads them whole.

Equal cells show only that DuckDB reads a file rightly. Another reader may refuse, or misread, a
damaged byte that DuckDB passes over.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mapflat.execution.runner import Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.integrity import has_checksum
from mapflat.ledger.manifest import FileSet, OutputFile, files_of
from mapflat.storage import Location

# Small files go to a worker together, since a task costs more than hashing one of them.
_BYTES_PER_TASK = 8 << 20
_FILES_PER_TASK = 64


class FileChecksums:
    """Hashes the files of one dataset on the workers, none of them twice."""

    def __init__(self, assessment: Assessment, output: Location, runner: Runner) -> None:
        self._assessment = assessment
        self._output = output
        self._runner = runner
        self._is_intact: dict[OutputFile, bool] = {}

    @property
    def altered(self) -> set[OutputFile]:
        """The files that have been found without their checksums so far."""
        return {file for file, is_intact in self._is_intact.items() if not is_intact}

    def altered_in(self, file_sets: Iterable[FileSet]) -> list[OutputFile]:
        """The files of these sets that have lost their checksums."""
        files = files_of(file_sets)
        self._take_over_from_assessment()
        unknown = [file for file in files if file not in self._is_intact]
        tasks = [(self._output, batch) for batch in _batches(unknown)]
        for results in self._runner.map(_have_checksums, tasks):
            self._is_intact.update(results)
        return [file for file in files if not self._is_intact[file]]

    def _take_over_from_assessment(self) -> None:
        """The assessment has hashed the files that have new stamps."""
        version = self._assessment.version
        for file in version.files if version else ():
            if file.key in self._assessment.damage.new_stamps:
                self._is_intact[file] = True


def _batches(files: list[OutputFile]) -> Iterator[list[OutputFile]]:
    batch = []
    size = 0
    for file in files:
        batch.append(file)
        size += file.size
        if size >= _BYTES_PER_TASK or len(batch) == _FILES_PER_TASK:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _have_checksums(task: tuple[Location, list[OutputFile]]) -> dict[OutputFile, bool]:
    output, files = task
    results = output.concurrently(has_checksum, [(output, file) for file in files])
    return dict(zip(files, results, strict=True))
