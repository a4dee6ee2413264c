"""Going through a lake's folders in order, with only a few of their listings in memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from mapflat.sources.folder.grouping import Grouper, Grouping
from mapflat.sources.folder.tree import ListedFolder, Subfolder
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.text import natural_order

# On an object store, so many sibling folders are listed side by side before the first is needed.
_LISTED_AHEAD = 32


def walk(folder: ListedFolder, grouper: Grouper, after: str) -> Iterator[Dataset | Skipped]:
    """What the folder and those below it hold, in natural order, from the name after `after`."""
    grouping = grouper.group(folder)
    grouper.forget(folder)
    yield from grouping.skipped
    yield from (dataset for dataset in grouping.datasets if _is_whole_source(dataset, folder))

    steps = _steps_after(after, folder, grouping)
    batch_size = _LISTED_AHEAD if folder.location.is_object_store else 1
    for start in range(0, len(steps), batch_size):
        batch = steps[start : start + batch_size]
        if len(batch) > 1:
            _list_ahead([step for step in batch if isinstance(step, Subfolder)], grouper)
        for step in batch:
            if isinstance(step, Dataset):
                yield step
            else:
                yield from walk(step.listed(), grouper, after)
                step.parent.forget_child(step.name)


def _is_whole_source(dataset: Dataset, folder: ListedFolder) -> bool:
    """Such a dataset has the name of SOURCE, which has no place among the paths below it."""
    return not folder.path and dataset.name == folder.name and not dataset.is_file


def _steps_after(after: str, folder: ListedFolder, grouping: Grouping) -> list[Dataset | Subfolder]:
    """The datasets that follow `after`, and the subfolders that may hold such, in natural order."""
    start = natural_order(after) if after else []
    steps: list[Dataset | Subfolder] = []
    for dataset in grouping.datasets:
        if natural_order(dataset.name) > start and not _is_whole_source(dataset, folder):
            steps.append(dataset)
    for subfolder in grouping.subfolders:
        order = natural_order(subfolder.path)
        if order >= start[: len(order)]:
            steps.append(subfolder)
    return sorted(steps, key=lambda step: natural_order(_path_of(step)))


def _path_of(step: Dataset | Subfolder) -> str:
    return step.name if isinstance(step, Dataset) else step.path


def _list_ahead(subfolders: list[Subfolder], grouper: Grouper) -> None:
    for parent, siblings in groupby(subfolders, key=lambda subfolder: subfolder.parent):
        children = parent.children([sibling.name for sibling in siblings])
        # Grouping asks this of each folder in turn. It costs a request, and the answer is kept.
        if grouper.decisions.may_ask_in_threads:
            paths = [child.path for child in children]
            list(parent.location.concurrently(grouper.decisions.is_published, paths))


def descend(folder: ListedFolder, grouper: Grouper, name: str) -> Dataset | None:
    """The dataset of this name, looking only into the folders on the way to it."""
    grouping = grouper.group(folder)
    for dataset in grouping.datasets:
        if dataset.name == name:
            return dataset
    for subfolder in grouping.subfolders:
        if f"{name}/".startswith(f"{subfolder.path}/"):
            return descend(subfolder.listed(), grouper, name)
    return None
