"""The faults of datasets published in format 1, as far as footers show them. This only reads."""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.descriptions.int96 import Int96Zones
from mapflat.descriptions.losses import losses
from mapflat.descriptions.source import PartFooter
from mapflat.errors import MapflatError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import MAIN_FOLDER
from mapflat.ledger.records import Version
from mapflat.output.flat_file import FlatFile
from mapflat.output.name_faults import name_faults
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.matching import pairs
from mapflat.parquet.schema import Node, dotted
from mapflat.pipeline.discover.footers import part_footer
from mapflat.sources.snapshot import Dataset, SourcePart


def warnings_on_format_1(assessment: Assessment) -> list[str]:
    """A warning if one flat footer and those of the first and last originals show a fault."""
    version = assessment.version
    if not version or not version.has_format_1_columns:
        return []
    originals = _first_and_last_original(version, assessment.dataset)
    try:
        faults = _faults(assessment, version, originals)
    except (MapflatError, FileNotFoundError):  # a damaged file has its own line in the status
        return []
    if not faults:
        return []
    remedy = "Keep the source, and migrate with --force"
    if not originals:
        remedy = "To mend that, restore the source and migrate with --force"
    return [f"an earlier release published it, and {'; '.join(faults)}. {remedy}"]


def _first_and_last_original(version: Version, dataset: Dataset) -> list[SourcePart]:
    paths = {part.path for part in version.parts.values()}
    are_on_record = all(paths)  # if not, any listed part may be one of them
    originals = [part for part in dataset.parts if part.path in paths or not are_on_record]
    if len(originals) <= 2:
        return originals
    return [originals[0], originals[-1]]


def _faults(assessment: Assessment, version: Version, originals: list[SourcePart]) -> list[str]:
    first_file = next(file for file in version.files if file.suffix == MAIN_FOLDER)
    flat = FlatFile(assessment.store.output(assessment.dataset.name) / first_file.path)
    faults = list(name_faults(flat.column_map))
    if originals:
        footers = [_footer_of(assessment.dataset, part) for part in originals]
        faults += losses(flat.keys, flat.footer.schema.root, footers)
        faults += _false_zones(flat.column_map.table.root, footers)
    return faults


def _footer_of(dataset: Dataset, part: SourcePart) -> PartFooter:
    """A part's footer, with the zones that its INT96 columns are given today."""
    footer = FooterReader().read(dataset.folder / part.path, part.size)
    outline = footer.decode(wire.FileOutline)
    root, _ = Int96Zones().of(footer.schema, outline.key_values, outline.created_by)
    return replace(part_footer(part.path, footer, outline), root=root)


def _false_zones(root: Node, footers: list[PartFooter]) -> list[str]:
    """The first column that is in UTC though none of these originals gives it a zone."""
    has_zone_in_source: dict[str, bool] = {}
    for footer in footers:
        for _, in_source, place, published in pairs(footer.root, root):
            if published.scalar.utc and in_source.scalar.kind == "timestamp":
                name = dotted(place)
                has_zone_in_source[name] = has_zone_in_source.get(name) or in_source.scalar.utc
    for name, has_zone in has_zone_in_source.items():
        if not has_zone:
            return [f"{name} is in UTC, but has no zone in the source"]
    return []
