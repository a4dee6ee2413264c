"""Making a dataset of files that have been grouped, with the reason to refuse it if any."""

from __future__ import annotations

from mapflat.errors import MapflatError
from mapflat.sources.folder import table_formats
from mapflat.sources.folder.contents import FolderContents
from mapflat.sources.folder.prior_decisions import PriorDecisions
from mapflat.sources.folder.tree import broken_link, join
from mapflat.sources.snapshot import Dataset, SourcePart


def of_parts(
    name: str,
    contents: FolderContents,
    parts: list[SourcePart],
    decisions: PriorDecisions,
    *,
    grouping: str,
    problem: MapflatError | None = None,
) -> Dataset:
    """A dataset of some or all of a folder's parts."""
    location = contents.top.location
    problem = contents.problem() or contents.link_problem(parts) or problem
    is_vouched_for = decisions.config.settings(name).layout == "parts"
    if not is_vouched_for and _are_iceberg_data(contents, parts):
        problem = table_formats.orphaned_iceberg(location)
    is_whole_folder = name == decisions.name_of(contents.top.path)
    return Dataset(
        name,
        location,
        tuple(parts),
        skipped=contents.skipped() if is_whole_folder else (),
        problem=problem,
        grouping=grouping,
    )


def of_file(contents: FolderContents, part: SourcePart, fragment_of: str | None = None) -> Dataset:
    """One of a folder's files as a dataset of its own."""
    path, _, name = part.path.rpartition("/")
    folder = contents.folders[path]
    file = contents.top.location / part.path
    problem: MapflatError | None = None
    if name in folder.listing.broken_links:
        problem = broken_link(file)
    elif table_formats.iceberg_write(name) and _in_data_folder(file.path):
        problem = table_formats.orphaned_iceberg(folder.location)
    only_part = SourcePart(name, part.size, part.stamp, part.modified)
    return Dataset(
        join(contents.top.path, part.path),
        file,
        (only_part,),
        is_file=True,
        problem=problem,
        fragment_of=fragment_of,
    )


def _in_data_folder(path: str) -> bool:
    """Whether a file lies where Iceberg puts it: in `data`, below any partitions or a hash."""
    folders = [name for name in path.split("/")[:-1] if "=" not in name and not name.isdigit()]
    return "data" in folders[-2:]


def _are_iceberg_data(contents: FolderContents, parts: list[SourcePart]) -> bool:
    """Whether the parts are an Iceberg table's own files, rather than a copy of one write."""
    writes: dict[str, SourcePart] = {}
    for part in parts:
        if write := table_formats.iceberg_write(part.path.rpartition("/")[2]):
            writes[write] = part
    if not writes:
        return False
    if len(writes) > 1:  # a later write may have superseded the rows of an earlier one
        return True
    (part,) = writes.values()
    is_partitioned = "/" in part.path
    return is_partitioned or _in_data_folder((contents.top.location / part.path).path)
