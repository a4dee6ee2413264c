"""The checks: four that stand before publishing, and two that follow the ledger."""

from __future__ import annotations

import re
import warnings

import dagster as dg

from mapflat.ledger.records import Check, CheckName
from mapflat.operations.status import LABELS
from mapflat.operations.watch import WatchedDataset
from mapflat.text import counted, printable
from mapflat_dags import metadata
from mapflat_dags.columns import Metadata
from mapflat_dags.names import ALL_PARTS_VERIFIED, UP_TO_DATE

_BEFORE_PUBLISHING: dict[CheckName, str] = {
    "row_count": "The files have as many rows as the source.",
    "format_version": "Every file's footer has the format version that readers look for.",
    "flat_schema": "The files have the planned columns, and none is nested unless a rule keeps it.",
    "content": "Read back, the files have the source's digest, which covers each value's row, "
    "column and nullness.",
}
_MARKDOWN = re.compile(r"[`\[<*\\~&]|://|www\.|\b_+\w+_\b")
_Partitions = dg.DynamicPartitionsDefinition | None


def migration_specs(
    checked: dg.AssetKey, published: dg.AssetKey, partitions: _Partitions
) -> list[dg.AssetCheckSpec]:
    specs = [
        _spec(name, checked, description, partitions, blocking=True)
        for name, description in _BEFORE_PUBLISHING.items()
    ]
    description = (
        "The output is what the source and the rules call for, as mapflat status says. Before it "
        f"was published it passed the four checks on {checked.to_user_string()}: "
        f"{', '.join(_BEFORE_PUBLISHING)}."
    )
    return [*specs, _spec(UP_TO_DATE, published, description, partitions, blocking=False)]


def verification_spec(asset: dg.AssetKey, partitions: _Partitions) -> dg.AssetCheckSpec:
    description = "Every published part has been compared with its original, cell by cell."
    return _spec(ALL_PARTS_VERIFIED, asset, description, partitions, blocking=False)


def _spec(
    name: str, asset: dg.AssetKey, description: str, partitions: _Partitions, *, blocking: bool
) -> dg.AssetCheckSpec:
    with warnings.catch_warnings():
        # Partitioned checks are a preview, which is why the package binds Dagster's minor version.
        warnings.filterwarnings("ignore", "Specifying a partitions_def", dg.PreviewWarning)
        return dg.AssetCheckSpec(
            name, asset=asset, description=description, blocking=blocking, partitions_def=partitions
        )


def _plain(text: str) -> str:
    """A description without Markdown, which one of Dagster's pages renders and another not."""
    return "See the metadata." if _MARKDOWN.search(text) else printable(text)


def results_of(
    checks: tuple[Check, ...], asset: dg.AssetKey, version: str, run_id: str
) -> list[dg.AssetCheckResult]:
    """The checks that the run `run_id` made of a version, published or not."""
    results = []
    for check in checks:
        shown: Metadata = {"version": version, "checked by": metadata.run_link(run_id)}
        if _MARKDOWN.search(check.detail):
            shown["detail"] = printable(check.detail)
        result = dg.AssetCheckResult(
            asset_key=asset,
            check_name=check.name,
            passed=check.passed,
            description=_plain(check.detail),
            metadata=shown,
        )
        results.append(result)
    return results


def published_results(seen: WatchedDataset, asset: dg.AssetKey) -> list[dg.AssetCheckResult]:
    version = seen.state.current
    return results_of(version.checks, asset, version.id, version.run_id) if version else []


def is_up_to_date(seen: WatchedDataset) -> bool:
    return seen.line.status in ("current", "vanished", "skipped")


def up_to_date_result(seen: WatchedDataset, asset: dg.AssetKey) -> dg.AssetCheckResult:
    line = seen.line
    has_failed = line.status == "failed"
    reason = f": {line.reason}" if line.reason not in ("", LABELS[line.status]) else ""
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=UP_TO_DATE,
        passed=is_up_to_date(seen),
        severity=dg.AssetCheckSeverity.ERROR if has_failed else dg.AssetCheckSeverity.WARN,
        description=_plain(f"{line.name} ({LABELS[line.status]}){reason}"),
        metadata={"dataset": printable(line.name), **metadata.of_status(seen)},
    )


def verification_result(seen: WatchedDataset, asset: dg.AssetKey) -> dg.AssetCheckResult:
    version = seen.state.current
    parts = len(version.parts) if version else 0
    verified = seen.line.verified.parts
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=ALL_PARTS_VERIFIED,
        passed=bool(parts) and verified == parts,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{verified:,} of {counted(parts, 'part')} verified",
    )
