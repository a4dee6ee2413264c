"""Which datasets were published in format 1 with a fault that their footers show."""

from __future__ import annotations

from contextlib import suppress

from msgspec.structs import replace

from mapflat.descriptions.losses import losses
from mapflat.descriptions.source import PartFooter
from mapflat.errors import MapflatError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import MAIN_FOLDER
from mapflat.output.flat_file import FlatFile
from mapflat.output.name_faults import name_faults
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.int96 import Int96Zones
from mapflat.parquet.matching import pairs
from mapflat.parquet.schema import Node, dotted
from mapflat.pipeline.discover.footers import part_footer
from mapflat.sources.snapshot import SourcePart


def warnings_on_format_1(assessment: Assessment) -> list[str]:
    """A warning if one flat footer and those of the first and last originals show a fault."""
    version = assessment.version
    if not version or not version.has_format_1_columns:
        return []
    paths = {part.path for part in version.parts.values()}
    originals = [part for part in assessment.dataset.parts if part.path in paths or "" in paths]
    main = next(file for file in version.files if file.suffix == MAIN_FOLDER)
    reader = FooterReader()

    def footer_of(part: SourcePart) -> PartFooter:
        footer = reader.read(assessment.dataset.folder / part.path, part.size)
        outline = footer.decode(wire.FileOutline)
        root, _ = Int96Zones().of(footer.schema, outline.key_values, outline.created_by)
        return replace(part_footer(part.path, footer, outline), root=root)

    # A file that is missing or damaged has its own line in the status.
    with suppress(MapflatError, FileNotFoundError):
        flat = FlatFile(assessment.store.output(assessment.dataset.name) / main.path)
        faults = list(name_faults(flat.column_map))
        if originals:
            footers = list(map(footer_of, dict.fromkeys([originals[0], originals[-1]])))
            faults += losses(flat.keys, flat.footer.schema.root, footers)
            faults += _false_zones(flat.column_map.table.root, footers)
        if faults:
            remedy = "Keep the source, and migrate with --force"
            if not originals:
                remedy = "To mend that, restore the source and migrate with --force"
            return [f"an earlier release published it, and {'; '.join(faults)}. {remedy}"]
    return []


def _false_zones(root: Node, footers: list[PartFooter]) -> list[str]:
    """The first column that is in UTC though none of these originals gives it a zone."""
    is_utc: dict[str, bool] = {}
    for footer in footers:
        for _, own, place, node in pairs(footer.root, root):
            if node.scalar.utc and own.scalar.kind == "timestamp":
                is_utc[dotted(place)] = is_utc.get(dotted(place), False) or own.scalar.utc
    names = [name for name, utc in is_utc.items() if not utc]
    return [f"{name} is in UTC, but has no zone in the source" for name in names[:1]]
