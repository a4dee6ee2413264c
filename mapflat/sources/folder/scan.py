"""Finding a lake's datasets. It lists SOURCE, reads a few footers and logs, and writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from mapflat.config import Config
from mapflat.errors import MapflatError, UsageError
from mapflat.sources.dataset_list import collected
from mapflat.sources.folder import files, non_utf8, table_formats
from mapflat.sources.folder.grouping import Grouper
from mapflat.sources.folder.prior_decisions import PriorDecisions
from mapflat.sources.folder.tree import ListedFolder, join, names_partition
from mapflat.sources.folder.walk import descend, walk
from mapflat.sources.snapshot import Dataset, Skipped, SourcePart
from mapflat.sources.tables.opening import PublishedTable, table_in_catalog, table_in_folder
from mapflat.storage import Entry, Location
from mapflat.text import natural_order


def _nothing_is_published(name: str) -> bool:
    return False


def _no_table_is_published(name: str) -> None:
    return None


def _all_are_selected(name: str) -> bool:
    return True


class Scanner:
    """Gives the datasets under SOURCE and in the configured catalogs: all of them, or one."""

    def __init__(
        self,
        source: Location,
        config: Config,
        is_published: Callable[[str], bool] = _nothing_is_published,
        published_table: Callable[[str], PublishedTable | None] = _no_table_is_published,
        is_selected: Callable[[str], bool] = _all_are_selected,
        *,
        may_ask_in_threads: bool = True,
    ) -> None:
        """`is_published` tells whether DEST has a dataset of some name, perhaps in several threads.

        `published_table` spares reading the log of a table that has not changed, and `is_selected`
        that of one which the caller passes over.
        """
        self._published_table = published_table
        self._is_selected = is_selected
        self._source = source
        self._config = config
        self._decisions = PriorDecisions(source.name, config, is_published, may_ask_in_threads)
        # By path. Each answer costs five requests, and is the same for all datasets in a folder.
        self._has_log: dict[str, bool] = {}

    def scan(self, after: str = "") -> Iterator[Dataset | Skipped]:
        """Every dataset in natural order of name; with `after`, those that follow that name."""
        start = natural_order(after) if after else []
        in_catalogs = [name for name in self._in_catalogs if natural_order(name) > start]
        for scanned in self._in_folders(after):
            if isinstance(scanned, Skipped):
                yield non_utf8.with_escaped_path(scanned)
                continue
            while in_catalogs and natural_order(in_catalogs[0]) < natural_order(scanned.name):
                yield self._from_catalog(in_catalogs.pop(0))
            if scanned.name in self._in_catalogs:  # the catalog's word counts, not the folder's
                continue
            if finished := self._finished(scanned):
                yield finished
        yield from map(self._from_catalog, in_catalogs)

    def _in_folders(self, after: str) -> Iterator[Dataset | Skipped]:
        if entry := self._source.stat():
            yield self._source_file(entry)
            return
        top = ListedFolder(self._source, "")
        if top.is_empty and not self._in_catalogs:
            raise UsageError(f"{self._source.url} does not exist or is empty", "Check the path.")
        yield from walk(top, Grouper(self._decisions), after)

    @cached_property
    def _in_catalogs(self) -> list[str]:
        return sorted(self._config.datasets_in_catalogs(), key=natural_order)

    def _from_catalog(self, name: str) -> Dataset | Skipped:
        if self._config.settings(name).skip or not self._is_selected(name):
            return _skipped_by_rule(name)
        return table_in_catalog(name, self._source, self._config, self._published_table(name))

    def everything(self) -> tuple[Sequence[Dataset], list[Skipped]]:
        """The datasets and what was skipped beside them. A source without any is a wrong call."""
        datasets, skipped = collected(self.scan(), self._config.tuning)
        if not datasets and not any(entry.by_rule for entry in skipped):
            raise UsageError(
                f"there is no Parquet data under {self._source.url}", "Check the path."
            )
        return datasets, skipped

    def find(self, name: str) -> Dataset | None:
        """One dataset as it is now, without walking the rest of the lake."""
        if name in self._in_catalogs:
            from_catalog = self._from_catalog(name)
            return from_catalog if isinstance(from_catalog, Dataset) else None
        dataset = self._find_below_source(name)
        if not dataset and name == self._source.name:
            dataset = self._find_source_itself()
        if not dataset:
            return None
        finished = self._finished(dataset)
        return finished if isinstance(finished, Dataset) else None

    def _find_source_itself(self) -> Dataset | None:
        if entry := self._source.stat():
            return self._source_file(entry)
        return descend(ListedFolder(self._source, ""), Grouper(self._decisions), self._source.name)

    def _find_below_source(self, name: str) -> Dataset | None:
        steps = name.split("/")
        if {"", ".", ".."} & set(steps) or any(map(files.is_hidden_folder, steps)):
            return None
        start = self._folder_that_decides(steps)
        dataset = descend(start, Grouper(self._decisions), name)
        if start.path == name and start.is_empty:  # it may be a file or a series
            above = name.rpartition("/")[0]
            start = ListedFolder(self._source / above, above)
            dataset = descend(start, Grouper(self._decisions), name)
        if not dataset or self._lies_in_table_with_log(start.path):
            return None
        return dataset

    def _lies_in_table_with_log(self, path: str) -> bool:
        """Whether a folder between SOURCE and `path` has a log, so that a scan would stop there."""
        steps = path.split("/") if path else []
        for depth in range(len(steps)):
            above = "/".join(steps[:depth])
            if above not in self._has_log:
                self._has_log[above] = bool(table_formats.problem_around(self._source / above))
            if self._has_log[above]:
                return True
        return False

    def _folder_that_decides(self, steps: list[str]) -> ListedFolder:
        """The outermost folder whose grouping can take in the path with these steps."""
        # What is published stays apart from its siblings, so they need not be listed.
        is_published = self._decisions.is_published("/".join(steps))
        layout_setting = self._decisions.layout_setting
        path = ""
        for step in steps:
            below = join(path, step)
            may_be_partition = names_partition(step) or files.is_union_folder(step)
            takes_all = layout_setting(path) == "parts" and layout_setting(below) != "parts"
            if takes_all or (may_be_partition and not is_published):
                break
            path = below
        return ListedFolder(self._source / path, path)

    def _source_file(self, entry: Entry) -> Dataset:
        source = self._source
        problem = table_formats.problem_with_files(source.folder, [source.name])
        only_part = SourcePart.of(entry, "")
        return Dataset(source.name, source, (only_part,), is_file=True, problem=problem)

    @cached_property
    def _problem_above(self) -> MapflatError | None:
        """The refusal for a SOURCE that lies inside a table with a log."""
        folder = self._source.folder
        if problem := table_formats.problem_with_name(self._source):
            return problem
        while folder.path:
            with suppress(PermissionError):  # access often begins at SOURCE
                if problem := table_formats.problem_around(folder):
                    return problem
            folder = folder.folder
        return None

    def _finished(self, dataset: Dataset) -> Dataset | Skipped | None:
        """A grouped dataset after `skip`, its table's log and the check of its names.

        None for the empty folders that a deleted table has left.
        """
        name = dataset.name
        settings = self._config.settings(name)
        if settings.skip:
            return _skipped_by_rule(name)
        table_format = table_formats.format_of(dataset)
        if table_format and self._is_selected(name) and non_utf8.is_utf8(dataset.location.path):
            published = self._published_table(name)
            return table_in_folder(name, dataset.location, table_format, settings, published)
        if self._problem_above:
            dataset = replace(dataset, problem=self._problem_above)
        return non_utf8.refused_unless_utf8(dataset)


def _skipped_by_rule(name: str) -> Skipped:
    return Skipped(non_utf8.escaped(name), "skipped by the configuration", by_rule=True)
