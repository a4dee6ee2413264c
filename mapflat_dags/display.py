"""The one place that brings what Dagster shows of a dataset in line with the ledger."""

from __future__ import annotations

from collections.abc import Iterable

import dagster as dg

from mapflat.ledger.safety import differing_parts
from mapflat.operations.watch import WatchedDataset, short_hash
from mapflat_dags import checks, metadata, names
from mapflat_dags.events import NO_RUN, EventWriter
from mapflat_dags.metadata import PublishedMetadata
from mapflat_dags.partitions import DATASETS
from mapflat_dags.shown import FOUR_CHECKS, STATUS_CHECK, ShownPartitions

_NO_VERSION = "none"
# Other writers wait while a batch is stored.
_FLUSHED_AT_ONCE = 64


def show_now(instance: dg.DagsterInstance, watched: Iterable[WatchedDataset], run_id: str) -> None:
    """Show datasets from inside a run, which must fail afterwards for a failure to turn red."""
    watched = list(watched)
    events = EventWriter(instance, run_id)
    shown = ShownPartitions(instance, [watched[0].name] if len(watched) == 1 else None)
    for count, seen in enumerate(watched, start=1):
        show(seen, shown, events)
        if count % _FLUSHED_AT_ONCE == 0:
            events.flush()
    events.flush()


def show(seen: WatchedDataset, shown: ShownPartitions, events: EventWriter) -> None:
    """Add the events that are missing, whoever made the change."""
    published = PublishedMetadata(seen) if seen.state.current else None
    has_failed = seen.line.status == "failed"
    lacks_stages = published is not None and _lacks_stages(seen, shown)
    if published and lacks_stages:
        show_stages(seen, published, events)
    if not published and not has_failed:
        _clear_failed_run(seen.name, shown, events)
    if lacks_stages or _lacks_status(seen, shown):
        _show_status(seen, published, shown, events, is_with_stages=lacks_stages)
    _show_verification(seen, shown, events)
    show_source_if_changed(seen, shown, events)


def show_source_if_changed(
    seen: WatchedDataset, shown: ShownPartitions, events: EventWriter
) -> None:
    if shown.data_version(names.SOURCE_LAKE, seen.name) != _source_version(seen):
        show_source(seen, events)


def status_hash(seen: WatchedDataset) -> str:
    line = seen.line
    return short_hash(line.status, line.reason, line.version, line.warnings)


def state_to_show(seen: WatchedDataset) -> tuple[object, ...]:
    """All that `show` asks of a dataset to find which events are missing."""
    return (seen.name, _source_version(seen), verification_version(seen), _differs(seen))


def _differs(seen: WatchedDataset) -> bool:
    """Whether `verify` has found a difference in the published version."""
    version = seen.state.current
    return bool(version and differing_parts(version))


def _source_version(seen: WatchedDataset) -> str:
    """The source's data version. It names the status too, since versions are quick to query."""
    return f"{status_hash(seen)}-{seen.dataset.fingerprint}"


def show_source(seen: WatchedDataset, events: EventWriter) -> None:
    """Add the source's listing, as a materialization: a partition's page shows no observation."""
    place = (names.SOURCE_LAKE, seen.name)
    events.materialize_last(place, metadata.of_listing(seen), _source_version(seen))


def _lacks_stages(seen: WatchedDataset, shown: ShownPartitions) -> bool:
    name = seen.name
    if shown.data_version(names.PUBLISHED, name) != seen.line.version:
        return True
    if seen.line.status == "failed":  # the stage or check that it failed at stays red
        return False
    is_unfinished = any(shown.is_unfinished(asset, name) for asset in names.EARLY_STAGES.values())
    return is_unfinished or not all(shown.has_passed(check, name) for check in FOUR_CHECKS)


def show_stages(seen: WatchedDataset, published: PublishedMetadata, events: EventWriter) -> None:
    """Add the events that a run of the published version would have given before publishing."""
    version = published.version
    run_id = events.run_for(version.run_id)
    data_version = metadata.data_version(version.inputs)
    for stage, asset in names.EARLY_STAGES.items():
        events.materialize((asset, seen.name), published.of_stage(stage), data_version, run_id)
    for result in checks.published_results(seen, names.CONSOLIDATED):
        events.check(result, seen.name, run_id)


def _clear_failed_run(name: str, shown: ShownPartitions, events: EventWriter) -> None:
    """Take back the marks of a failed run, where nothing is published and nothing is wrong now."""
    red = [asset for asset in names.STAGE_ASSETS if shown.is_red(asset, name)]
    for asset in red:
        events.clear_mark((asset, name))
    if not red:
        return
    for check in FOUR_CHECKS:
        if shown.has_check(check, name):
            events.clear_check(check, DATASETS.subset_with_partition_keys([name]))


def _lacks_status(seen: WatchedDataset, shown: ShownPartitions) -> bool:
    name = seen.name
    source_version = shown.data_version(names.SOURCE_LAKE, name) or ""
    if not source_version.startswith(status_hash(seen)):
        return True
    if shown.has_passed(STATUS_CHECK, name) != checks.is_up_to_date(seen):
        return True
    if seen.line.status == "failed":
        return not shown.is_red(names.PUBLISHED, name)
    return bool(seen.line.version) and shown.is_unfinished(names.PUBLISHED, name)


def _show_status(
    seen: WatchedDataset,
    published: PublishedMetadata | None,
    shown: ShownPartitions,
    events: EventWriter,
    *,
    is_with_stages: bool,
) -> None:
    """Add the published asset's materialization, its colour and the check `up_to_date`."""
    name = seen.name
    place = (names.PUBLISHED, name)
    made_by = NO_RUN
    if published and is_with_stages:
        made_by = events.run_for(published.version.run_id)
    if published:
        files = published.of_files(names.SOURCE_LAKE)
        events.materialize(place, files, published.version.id, made_by)
    elif shown.data_version(names.PUBLISHED, name):  # Dagster cannot take a materialization back
        events.materialize(place, metadata.of_status(seen), _NO_VERSION)

    if seen.line.status == "failed":
        run_id = mark_failed(seen, names.PUBLISHED, name, events)
    elif made_by != NO_RUN:
        run_id = made_by
    elif not shown.has_check(STATUS_CHECK, name):
        run_id = NO_RUN  # only a check's first result can do without a run
    else:
        run_id = events.run_for(None)
    events.check(checks.up_to_date_result(seen, names.PUBLISHED), name, run_id)


def mark_failed(
    seen: WatchedDataset, asset: dg.AssetKey, partition: str | None, events: EventWriter
) -> str:
    """Turn the asset red, and give the run that its page then links to."""
    attempt = seen.failed_attempt
    run_id = events.run_for(attempt.run_id if attempt else None, has_failed=True)
    events.mark_failed((asset, partition), f"{seen.name}: {seen.line.reason}", run_id)
    return run_id


def verification_version(seen: WatchedDataset) -> str:
    line = seen.line
    return short_hash(status_hash(seen), line.verified, line.deletable, line.only_in_dest)


def _show_verification(seen: WatchedDataset, shown: ShownPartitions, events: EventWriter) -> None:
    differs = _differs(seen)
    shown_version = shown.data_version(names.VERIFIED, seen.name)
    is_known = differs or seen.line.verified.parts or shown_version
    if not is_known or shown_version == verification_version(seen):
        return
    place = (names.VERIFIED, seen.name)
    events.materialize(place, metadata.of_verification(seen), verification_version(seen))
    if differs:
        run_id = mark_failed(seen, names.VERIFIED, seen.name, events)
    else:
        run_id = events.run_for(None)
    events.check(checks.verification_result(seen, names.VERIFIED), seen.name, run_id)
