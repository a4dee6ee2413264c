"""Whether a dataset needs a run, going by the listings of its source and output, and its state.

`migrate`, `plan`, `status` and the sensor all ask here, so they agree. Nothing is written.
"""

from __future__ import annotations

from functools import cached_property
from typing import Literal

from msgspec import Struct

from mapflat.config import Settings
from mapflat.config.settings import Placement, SourceChanges
from mapflat.errors import MapflatError, RefusedError
from mapflat.ledger.diff import Change, MigratedParts, diff
from mapflat.ledger.integrity import Damage, find_damage
from mapflat.ledger.manifest import FileSet, PartRecord, parts_of
from mapflat.ledger.recognition import is_same_source, recognised
from mapflat.ledger.records import DatasetState, Failure, Inputs, Version
from mapflat.ledger.store import Store
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.schema import TableSchema
from mapflat.storage import Entry
from mapflat.text import counted


class OutputStatus(Struct, frozen=True):
    """Whether the output is what a run would publish, and if not, why."""

    status: Literal["current", "stale", "failed", "new"]
    reason: str = ""


def inputs_of(
    dataset: Dataset, settings: Settings, columns: tuple[str, ...] | None = None
) -> Inputs:
    """The fingerprints of a source and its settings. Without `columns`, every rule counts."""
    rules_for = settings.columns if columns is None else columns
    return Inputs(dataset.fingerprint, settings.fingerprint(rules_for))


def path_size_and_time(part: SourcePart | PartRecord | Entry) -> tuple[str, int, float]:
    """What tells a part from others where its stamp may have changed and it has no checksum."""
    return part.path, part.size, part.modified


class Assessment(Struct, frozen=True, dict=True):
    """A dataset's source and output, compared with its state. Each finding is made when asked.

    Without `read_files`, a part or flat file that was only copied or touched counts as changed.
    """

    store: Store
    state: DatasetState
    dataset: Dataset
    settings: Settings
    read_files: bool = True
    force: bool = False

    @cached_property
    def version(self) -> Version | None:
        """The published version, with its parts as they are stamped now."""
        if not self.state.current or self.dataset.problem:
            return self.state.current
        return recognised(self.state.current, self.dataset, read_files=self.read_files)

    @cached_property
    def is_other_source(self) -> bool:
        """Whether the published version was made from another dataset of the same name."""
        return bool(self.version and not is_same_source(self.version, self.dataset))

    @cached_property
    def placement(self) -> Placement:
        """The format and catalog that the settings ask for, or else those published."""
        published = self.state.newest_version
        return self.settings.placement(published.placement if published else None)

    @cached_property
    def settings_changed(self) -> bool:
        if not self.version:
            return False
        fingerprint = self.settings.fingerprint(self.version.source_columns)
        return fingerprint != self.version.inputs.settings

    @property
    def source_changes(self) -> SourceChanges:
        """The policy for parts that go. A table's log says what was meant, so it is mirrored."""
        return "mirror" if self.dataset.table else self.settings.source_changes

    @cached_property
    def replaced_schema(self) -> TableSchema | None:
        """The schema under which a table was migrated, if it has another by now."""
        table = self.dataset.table
        if not table or not self.version or not self.version.table or self.is_other_source:
            return None
        old = self.version.table.schema
        return None if old == table.record.schema else old

    @property
    def _has_lost_commits(self) -> bool:
        """Whether a table's log ends earlier than it did, as it does while it is being deleted."""
        table = self.dataset.table
        if not table or not self.version or not self.version.table:
            return False
        is_earlier = table.record.log_position < self.version.table.log_position
        return is_earlier and self.settings.snapshot is None

    @cached_property
    def is_held(self) -> bool:
        """Whether a run would only bring back what a rollback withdrew."""
        hold = self.state.held
        if not hold or not self.version or self.force:
            return False
        inputs = inputs_of(self.dataset, self.settings, hold.source_columns)
        if inputs.settings != hold.inputs.settings:
            return False
        if inputs.source == hold.inputs.source:
            return True
        if self.dataset.table:
            return False
        # Parts that went or were only touched bring nothing new.
        known = {path_size_and_time(part) for part in hold.parts}
        known.update(path_size_and_time(part) for part in self.version.parts.values())
        return all(path_size_and_time(part) in known for part in self.dataset.parts)

    @property
    def change(self) -> Change:
        """What a run would do with the parts. Raises the reason why it would do nothing."""
        if isinstance(self._change_or_problem, MapflatError):
            raise self._change_or_problem
        return self._change_or_problem

    @property
    def known_change(self) -> Change | None:
        """What `change` gives, or None where it raises."""
        result = self._change_or_problem
        return result if isinstance(result, Change) else None

    @property
    def problem(self) -> MapflatError | None:
        """What `change` raises, if anything."""
        result = self._change_or_problem
        return result if isinstance(result, MapflatError) else None

    @cached_property
    def _change_or_problem(self) -> Change | MapflatError:
        if self.dataset.problem:
            return self.dataset.problem
        if not self.version:
            return diff(self.dataset.parts, MigratedParts(), self.settings.source_changes)
        if refusal := self._refusal_to_build_on(self.version):
            return refusal
        parts = list(self.version.parts.values())
        if self.is_other_source:  # and the run is forced
            return Change(added=list(self.dataset.parts), replaced=parts)
        migrated = MigratedParts(parts, gone=self.state.gone, retired=self.state.retired)
        try:
            return diff(self.dataset.parts, migrated, self.source_changes)
        except RefusedError as ambiguity:
            return ambiguity

    def _refusal_to_build_on(self, version: Version) -> RefusedError | None:
        """Why no run may follow the published version with one from this source, if so."""
        if self.placement != version.placement:
            return RefusedError(
                f"it is published as {version.placement}, and cannot become {self.placement} "
                "in the same place",
                "Migrate it to another DEST; if originals have gone, from what `unflatten` gives.",
            )
        if self.force:
            return None
        if self.is_other_source and version.source_url == self.dataset.location.url:
            return RefusedError(
                "DEST has a dataset of this name from another table, which was in the same folder",
                "Choose another DEST, or force the run to replace it.",
            )
        if self.is_other_source:
            return RefusedError(
                f"DEST already has a dataset of this name, made from {version.source_url}",
                "Choose another DEST, or force the run to replace it.",
            )
        if self._has_lost_commits:
            return RefusedError(
                "the table's log lacks commits that it had when it was migrated",
                "Restore them, delete the rest of the table, or force the run to follow this log.",
            )
        return None

    @cached_property
    def records_by_path(self) -> dict[str, PartRecord]:
        """The published parts that the source lists as they were migrated."""
        if not self.version:
            return {}
        listed = {part.path: part for part in self.dataset.parts}
        return {
            record.path: record
            for record in self.version.parts.values()
            if record.path in listed and record.is_listed_as(listed[record.path])
        }

    @cached_property
    def without_original(self) -> frozenset[str]:
        """The ids of the published parts that the source lacks, or has written again."""
        if not self.version:
            return frozenset()
        present = {record.id for record in self.records_by_path.values()}
        return frozenset(self.version.parts.keys() - present)

    @cached_property
    def damage(self) -> Damage:
        if not self.version:
            return Damage()
        return find_damage(self.store, self.state.name, self.version, read_files=self.read_files)

    @cached_property
    def lost(self) -> list[FileSet]:
        """The damaged sets that cannot be made again, since originals of theirs have gone."""
        if not self.damage.file_sets:
            return []
        change = self.known_change
        out_of_reach = change.gone if change else set(self.without_original)
        lost: list[FileSet] = []
        # A part that lies partly in a lost set cannot be converted again for another set either.
        while True:
            affected = [
                file_set
                for file_set in self.damage.file_sets
                if any(part.id in out_of_reach for part in file_set.parts)
            ]
            if len(affected) == len(lost):
                return lost
            lost = affected
            out_of_reach |= parts_of(lost).keys()

    @property
    def loss(self) -> RefusedError | None:
        """What to tell the user of the lost sets."""
        if not self.lost:
            return None
        problem = self.damage.problems[self.lost[0].key]
        if len(self.lost) > 1:
            problem += f", as are {counted(len(self.lost) - 1, 'more file')}"
        rows = counted(sum(file_set.rows for file_set in self.lost), "row")
        return RefusedError(
            f"{problem}, and the originals have gone, so {rows} cannot be made again",
            "Restore the file from a backup, or force the run to go on without those rows.",
        )

    @cached_property
    def reason_to_run(self) -> str | None:
        """Why a run would publish a new version, or be refused. None if there is nothing to do."""
        if self.dataset.problem:
            return str(self.dataset.problem)
        if self.state.switch:
            return "a run stopped while publishing"
        if not self.version:
            return "not yet migrated"
        if self.is_held:
            return self.damage.problem
        if self.problem:
            return str(self.problem)
        if self.change.changes_rows:
            return f"the source changed: {self.change.counts}"
        if self.replaced_schema:
            return "the table's schema changed"
        if self.settings_changed:
            return "the settings changed"
        if self.damage.problem:
            return self.damage.problem
        schemas = {file_set.schema for file_set in self.version.file_sets}
        has_older_columns = bool(schemas - {self.version.schema})
        if has_older_columns and not self.placement.is_table:  # a table's log fills them in
            return "a restored file lacks the newer columns"
        return None

    @cached_property
    def output_status(self) -> OutputStatus:
        if not self.reason_to_run:
            return OutputStatus("current", "rolled back" if self.is_held else "")
        # A file that was only touched looks altered, so no loss is claimed without reading it.
        can_tell_loss = self.read_files and not self.dataset.problem and not self.state.switch
        if can_tell_loss and self.loss:
            return OutputStatus("failed", str(self.loss))
        if self.same_failure:
            return OutputStatus("failed", self.same_failure.message)
        if self.state.newest_version:
            return OutputStatus("stale", self.reason_to_run)
        return OutputStatus("new", self.reason_to_run)

    @property
    def same_failure(self) -> Failure | None:
        """The failure of the last attempt, if that had this very source and these settings."""
        failure = self.state.failure
        if failure and failure.inputs == self.attempt_inputs:
            return failure
        return None

    @property
    def attempt_inputs(self) -> Inputs:
        """The fingerprints of all that decides whether a run succeeds."""
        inputs = inputs_of(self.dataset, self.settings)
        settings = inputs.settings
        if self.placement.is_table:
            settings += f"-{self.placement}"
        if self.settings.source_changes != "auto":
            settings += f"-{self.settings.source_changes}"
        return Inputs(inputs.source, settings)

    @property
    def gone(self) -> frozenset[str]:
        """The ids to record as gone. Those of retained versions stay, in case of a rollback."""
        if not self.version:
            return self.state.gone
        if self.is_held:  # the diff may be a refusal, which a held version does not heed
            listed = {part.path for part in self.dataset.parts}
            parts = self.version.parts.values()
            now_gone = {part.id for part in parts if part.path not in listed}
            now_gone |= self.state.gone & self.without_original
        else:
            now_gone = self.change.gone
        present = self.version.parts.keys() - self.without_original
        return frozenset((self.state.gone - present) | now_gone)
