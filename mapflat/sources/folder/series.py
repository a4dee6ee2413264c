"""Series: files whose paths differ only in numbers, dates or ids, and whose columns agree."""

from __future__ import annotations

from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.sources.folder import files, names, schemas
from mapflat.sources.folder.contents import FolderContents
from mapflat.sources.folder.prior_decisions import PriorDecisions
from mapflat.sources.folder.tree import ListedFolder, join
from mapflat.sources.snapshot import SourcePart

# The name of a series whose files have nothing but numbers in theirs.
_UNNAMED = "numbered"

AS_PUBLISHED = "it was published as one dataset"
BY_LAYOUT = 'layout = "parts" is set'
SET_LAYOUT = 'Set layout = "parts" or layout = "files" for it.'


class Series(Struct, frozen=True):
    name: str  # as a dataset, if it shares its folder with others
    parts: list[SourcePart]


class SeriesVerdict(Struct, frozen=True):
    """Whether a series is one dataset."""

    grouping: str | None = None  # the reason why it is; None if its files stay apart
    problem: RefusedError | None = None
    published_fragment: str | None = None  # a file or folder of it that is a dataset in DEST
    fragment_of: str | None = None  # what the series would be called, had that not been published


def split_into_series(
    contents: FolderContents, decisions: PriorDecisions
) -> tuple[list[Series], list[SourcePart]]:
    """The candidates for a series, going by names alone, and the files that are in none."""
    by_stem: dict[str, list[SourcePart]] = {}
    stems_by_folder: dict[str, set[str]] = {}
    single = []
    for part in contents.parts:
        folder, _, name = part.path.rpartition("/")
        if not folder and not names.is_numbered(name):
            single.append(part)
            continue
        is_in_table = folder and (files.partition_of(part.path) or contents.folders[folder].marker)
        stem = "" if is_in_table else names.stem(name)
        by_stem.setdefault(stem, []).append(part)
        stems_by_folder.setdefault(folder, set()).add(stem)
    top = contents.top.path
    series = [Series(join(top, stem or _UNNAMED), parts) for stem, parts in by_stem.items()]
    # Where no folder holds two kinds of file, the folders alone tell the files apart.
    one_kind_each = len(series) > 1 and all(len(stems) == 1 for stems in stems_by_folder.values())
    named = [join(top, stem) for stem in by_stem if stem]
    if one_kind_each and not decisions.first_published(named):
        series = [Series(join(top, _UNNAMED), contents.parts)]
    return series, single


def series_names(folder: ListedFolder) -> list[str]:
    """The names that series among the folder's own files would have."""
    numbered = (entry.path for entry in folder.data_files if names.is_numbered(entry.path))
    return [join(folder.path, stem) for stem in map(names.stem, numbered) if stem]


def judge(
    series: Series, name: str, contents: FolderContents, decisions: PriorDecisions
) -> SeriesVerdict:
    """Whether the series is one dataset, which would be called `name`."""
    layout = decisions.config.settings(name).layout
    if layout == "files":
        return SeriesVerdict()
    if decisions.is_published(name):
        return SeriesVerdict(AS_PUBLISHED)
    paths = _paths(series, contents)
    if layout == "parts" and _is_set_for_series_alone(paths, decisions):
        return SeriesVerdict(BY_LAYOUT)
    if fragment := decisions.first_published(paths):
        return SeriesVerdict(published_fragment=fragment, fragment_of=name)
    if decisions.singled_out(name, paths):
        return SeriesVerdict()
    return _judge_by_files(series, contents)


def _judge_by_files(series: Series, contents: FolderContents) -> SeriesVerdict:
    first = series.parts[0].path
    where = "paths" if "/" in first else "names"
    if len(series.parts) == 1:
        is_part = names.is_part_name(first.rpartition("/")[2])
        if is_part or names.expects_siblings(first):
            return SeriesVerdict(f"{first} is numbered or dated as one of a series")
        return SeriesVerdict()
    grouping = f"their {where} differ only in numbers, dates or ids, and their columns agree"
    agreement = schemas.agreement(contents.top.location, series.parts)
    if agreement is schemas.Agreement.ALL:
        return SeriesVerdict(grouping)
    if agreement is schemas.Agreement.NONE:
        return SeriesVerdict()
    cause = f"the {where} of {first} and its siblings are alike, but only some of their columns"
    return SeriesVerdict(f"their {where} are alike", RefusedError(cause, SET_LAYOUT))


def _is_set_for_series_alone(paths: list[str], decisions: PriorDecisions) -> bool:
    """Whether `layout = "parts"` is set for this dataset, and not for all that is below it too."""
    return decisions.config.settings(paths[0]).layout != "parts"


def _paths(series: Series, contents: FolderContents) -> list[str]:
    """The path below SOURCE of each file of the series, and of each folder on the way to it."""
    paths: dict[str, None] = {}
    for part in series.parts:
        path = part.path
        while path and path not in paths:
            paths[path] = None
            path = path.rpartition("/")[0]
    return [join(contents.top.path, path) for path in paths]
