"""Remembering published files whose bytes have changed although their stamps have not.

This reads published files, and writes only the dataset's state.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from mapflat.destinations.locking import Waiting, locked
from mapflat.destinations.move import with_stamps
from mapflat.execution.runner import Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.integrity import has_checksum
from mapflat.ledger.manifest import OutputFile

# No listing gives this stamp, so a file that has it is always read to tell whether it is intact.
_NO_STAMP = ""


def check_and_note_altered(
    assessment: Assessment, files: Sequence[OutputFile], runner: Runner
) -> set[OutputFile]:
    """Those of these published files that have lost their checksums, which it notes as altered."""
    name = assessment.state.name
    tasks = [(assessment.store.output(name), file) for file in files]
    results = zip(files, runner.map(has_checksum, tasks), strict=True)
    altered = {file for file, is_intact in results if not is_intact}
    note_altered(assessment, altered, runner)
    return altered


def note_altered(assessment: Assessment, altered: set[OutputFile], runner: Runner) -> None:
    """Have the ledger forget the stamps of these published files.

    From then on every command judges them by their bytes, and so finds them altered until they are
    restored or made again.
    """
    if not altered:
        return
    assert assessment.version
    name = assessment.state.name
    # DEST may be read-only, and the caller reports the files either way.
    with suppress(OSError), locked(assessment.store, name, Waiting(name, runner)) as store:
        state = store.load(name)
        if state.current and state.is_settled_on(assessment.version):
            no_stamps = {file.key: _NO_STAMP for file in altered}
            store.save(replace(state, current=with_stamps(state.current, no_stamps)))
