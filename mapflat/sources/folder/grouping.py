"""Deciding which datasets a folder holds. Files are parts of one dataset only on evidence.

In order, the evidence is: a table's log; the `layout` setting; what DEST has published; a marker
such as `_SUCCESS`; Hive folders; names such as `part-00000`; and a series of names whose footers
agree. This module only lists folders and reads footers.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.sources.folder import batches, datasets, files, names, schemas
from mapflat.sources.folder import contents as taking
from mapflat.sources.folder.contents import FolderContents
from mapflat.sources.folder.fragments import FragmentedTables
from mapflat.sources.folder.prior_decisions import PriorDecisions
from mapflat.sources.folder.series import (
    AS_PUBLISHED,
    BY_LAYOUT,
    SET_LAYOUT,
    Series,
    SeriesVerdict,
    judge,
    series_names,
    split_into_series,
)
from mapflat.sources.folder.table_formats import HAS_A_LOG, DeltaFolderError, IcebergFolderError
from mapflat.sources.folder.tree import ListedFolder, Subfolder, join
from mapflat.sources.snapshot import NOT_GROUPED, Dataset, Skipped


class Grouping(Struct, frozen=True):
    """What a folder holds: datasets, and subfolders that are judged on their own."""

    datasets: list[Dataset] = []
    subfolders: list[Subfolder] = []
    skipped: tuple[Skipped, ...] = ()


class Grouper:
    """Judges the folders of one scan, each after the folder above it."""

    def __init__(self, decisions: PriorDecisions) -> None:
        self.decisions = decisions
        self._judged: dict[str, Grouping] = {}  # by path
        self._fragmented = FragmentedTables()

    def group(self, folder: ListedFolder) -> Grouping:
        if folder.path not in self._judged:
            grouping = self._group(folder)
            if table := self._fragmented.table_of(folder.path):
                marked = [replace(dataset, fragment_of=table) for dataset in grouping.datasets]
                grouping = replace(grouping, datasets=marked)
            self._judged[folder.path] = grouping
        return self._judged[folder.path]

    def forget(self, folder: ListedFolder) -> None:
        """Free the grouping of a folder that the scan will not ask for again."""
        del self._judged[folder.path]

    def _group(self, folder: ListedFolder) -> Grouping:
        name = self.decisions.name_of(folder.path)
        if folder.is_output:
            return Grouping(skipped=(Skipped(folder.path, "mapflat's own output"),))
        if folder.problem:
            dataset = Dataset(name, folder.location, (), problem=folder.problem)
            if isinstance(folder.problem, DeltaFolderError | IcebergFolderError):
                dataset = replace(dataset, grouping=HAS_A_LOG)
            return Grouping([dataset])
        layout = self.decisions.layout_setting(folder.path)
        if layout == "files":
            return _file_by_file(FolderContents.gather(folder, taking.no_folders))
        if layout == "parts" and self._takes_every_subfolder(folder):
            contents = self._gather(folder, taking.all_folders)
            if contents.parts or contents.problem():
                return self._as_one(contents, BY_LAYOUT)
        return self._as_table(folder, layout) or self._as_series(folder)

    def _takes_every_subfolder(self, folder: ListedFolder) -> bool:
        """Whether `layout = "parts"` joins the folder's subfolders into one dataset.

        A glob that matches the subfolders too is about each of them, and not about their sum.
        """
        paths = (join(folder.path, name) for name in folder.subfolders)
        layouts = map(self.decisions.layout_setting, paths)
        return not folder.data_files and "parts" not in layouts

    def _gather(self, folder: ListedFolder, takes: taking.SubfolderFilter) -> FolderContents:
        """The folder with these subfolders, less those without a key that `skip` leaves out."""

        def takes_unless_skipped(parent: ListedFolder, path: str) -> bool:
            if not takes(parent, path):
                return False
            if taking.hive_folders(parent, path):
                return True
            return not self.decisions.config.settings(join(folder.path, path)).skip

        return FolderContents.gather(folder, takes_unless_skipped)

    def _as_table(self, folder: ListedFolder, layout: str) -> Grouping | None:
        """The folder as one dataset, if a marker, a name, Hive folders or DEST say that it is."""
        name = self.decisions.name_of(folder.path)
        is_published = self._is_published(folder)
        has_hive_folders = any(map(files.is_hive_folder, folder.subfolders))
        mark = _mark(folder, name)
        if layout == "parts" and folder.data_files:
            mark = BY_LAYOUT
        has_part_names = any(names.is_part_name(entry.path) for entry in folder.data_files)
        if not (mark or has_hive_folders or has_part_names or is_published):
            return self._as_unfinished(FolderContents.gather(folder, taking.no_folders))
        is_only_folders = not is_published and not folder.data_files
        if is_only_folders and self._fragmented.has_fragments_below(folder.path):
            return None

        contents = self._table_contents(folder, is_published=is_published)
        if not contents.parts:
            return self._as_unfinished(contents)
        is_settled = is_published or mark == BY_LAYOUT
        if not is_settled and self._was_published_in_fragments(contents):
            return None
        if is_published and (problem := _two_tables(batches.one_of_each_kind(contents))):
            return self._as_one(contents, AS_PUBLISHED, problem)
        if mark:
            return self._as_one(contents, mark)
        if has_hive_folders and any("/" in part.path for part in contents.parts):
            if is_published or self._are_partitions(contents):
                return self._as_one(contents, "it has Hive folders")
            return None
        if has_part_names:
            return self._as_one(contents, "its files are named as parts", _odd_file_problem(folder))
        if is_published:
            return self._as_one(contents, AS_PUBLISHED, self._second_series_problem(contents))
        return None

    def _was_published_in_fragments(self, contents: FolderContents) -> bool:
        """Whether DEST has one of the folder's files, subfolders or series as a dataset."""
        if fragment := self.decisions.first_published(contents.paths()):
            self._note_fragments(contents.top, fragment)
            return True
        return bool(self.decisions.first_published(series_names(contents.top)))

    def _is_published(self, folder: ListedFolder) -> bool:
        name = self.decisions.name_of(folder.path)
        if not self.decisions.is_published(name):
            return False
        if folder.path:
            return True
        # The name of SOURCE may also be that of a folder, file or series in it.
        file_names = [entry.path for entry in folder.data_files]
        return name not in (*folder.subfolders, *file_names, *map(names.stem, file_names))

    def _as_unfinished(self, contents: FolderContents) -> Grouping | None:
        """A folder with no parts as a dataset, if a job is there that has committed nothing yet."""
        if contents.parts or contents.others or not contents.problem():
            return None
        return self._as_one(contents, NOT_GROUPED)

    def _table_contents(self, folder: ListedFolder, *, is_published: bool) -> FolderContents:
        """The table's Hive folders, and its date, number or batch folders if they belong to it."""
        has_own_parts = folder.data_files or any(map(files.is_hive_folder, folder.subfolders))
        takes = taking.hive_and_batch_folders if has_own_parts else taking.all_partition_folders
        contents = self._gather(folder, takes)
        if is_published or all(files.is_hive_folder(taken.name) for taken in contents.subfolders):
            return contents
        name = self.decisions.name_of(folder.path)
        if fragment := self.decisions.first_published(contents.paths()):
            if len(batches.one_of_each_kind(contents)) == 1:
                self._note_fragments(folder, fragment)
        elif self._look_like_one_table(name, contents):
            return contents
        return FolderContents.gather(folder, taking.hive_folders)

    def _look_like_one_table(self, name: str, contents: FolderContents) -> bool:
        if self.decisions.singled_out(name, contents.paths()):
            return False
        if len(batches.one_of_each_kind(contents)) > 1:
            return False
        if self._first_dataset(contents.others_within()):
            return False
        # `env=prod/orders` alone is a dataset in a folder, until another partition repeats it.
        partitions = {part.partition for part in contents.parts}
        looks_repeated = len(partitions) > 1 or batches.are_all_counted(contents)
        return looks_repeated and _columns_agree(contents)

    def _are_partitions(self, contents: FolderContents) -> bool:
        """Whether the folders with `=` in their names are the partitions of one table.

        Beside other datasets, they may be datasets themselves.
        """
        if contents.top.data_files or not self._first_dataset(contents.others):
            return True
        within = contents.others_within()
        if self.decisions.first_published(subfolder.path for subfolder in within):
            return False
        if self._first_dataset(within):
            return True
        top_names = {part.path.partition("/")[0] for part in contents.parts}
        top_folders = [contents.folders[name] for name in top_names]
        if len(top_folders) < 2 or all(folder.marker for folder in top_folders):
            return False
        name = self.decisions.name_of(contents.top.path)
        return not self.decisions.singled_out(name, contents.paths()) and _columns_agree(contents)

    def _second_series_problem(self, contents: FolderContents) -> RefusedError | None:
        series, single = split_into_series(contents, self.decisions)
        first_parts = [candidate.parts[0] for candidate in series]
        return _two_tables([part.path for part in (*first_parts, *single)])

    def _as_one(
        self, contents: FolderContents, grouping: str, problem: RefusedError | None = None
    ) -> Grouping:
        """The contents as one dataset, which `grouping` gives the reason for."""
        name = self.decisions.name_of(contents.top.path)
        partitions = (folder.path for folder in contents.subfolders)
        if nested := self._first_dataset(contents.others):
            problem = RefusedError(
                f"the folder has parts of its own and also holds the dataset {nested.name}",
                "Move that one out, or set skip = true for it.",
            )
        elif partition := self.decisions.singled_out(name, partitions, "layout"):
            problem = RefusedError(
                f"layout is set for {partition}, which is a partition of this dataset",
                f"Set it for {name}, or not at all.",
            )
        dataset = datasets.of_parts(
            name, contents, contents.parts, self.decisions, grouping=grouping, problem=problem
        )
        return Grouping([dataset], contents.others)

    def _as_series(self, folder: ListedFolder) -> Grouping:
        """The series and single files of a folder that nothing marks as one table."""
        files_alone = FolderContents.gather(folder, taking.no_folders)
        if self._fragmented.has_fragments_below(folder.path):
            return _file_by_file(files_alone)
        contents = self._with_value_folders(folder) or files_alone
        series, single = split_into_series(contents, self.decisions)
        name = self.decisions.name_of(folder.path)
        if self._fills_folder(series, contents) and not single:
            verdict = judge(series[0], name, contents, self.decisions)
            if verdict.grouping:
                return self._as_one(contents, verdict.grouping, verdict.problem)
            verdicts = [verdict]
        else:
            verdicts = [self._judge_beside_others(candidate, contents) for candidate in series]

        if contents is not files_alone and not any(verdict.grouping for verdict in verdicts):
            for verdict in verdicts:
                if verdict.published_fragment:
                    self._note_fragments(folder, verdict.published_fragment)
            return _file_by_file(files_alone)
        grouped = [datasets.of_file(contents, part) for part in single]
        for candidate, verdict in zip(series, verdicts, strict=True):
            grouped += self._datasets_of(candidate, verdict, contents)
        return Grouping(grouped, contents.others, contents.skipped())

    def _with_value_folders(self, folder: ListedFolder) -> FolderContents | None:
        """The folder with its date or number folders, if they hold files and no named datasets."""
        if folder.data_files or not any(map(names.is_value_folder, folder.subfolders)):
            return None
        contents = self._gather(folder, taking.value_folders)
        if not contents.parts or self._first_dataset(contents.others_within()):
            return None
        if len(batches.one_of_each_kind(contents)) > 1:
            return None
        return contents

    def _fills_folder(self, series: list[Series], contents: FolderContents) -> bool:
        """Whether the folder holds one series and no other dataset, so that it lends its name."""
        if len(series) != 1 or self.decisions.is_published(series[0].name):
            return False
        return not self._first_dataset(contents.others)

    def _judge_beside_others(self, series: Series, contents: FolderContents) -> SeriesVerdict:
        top_names = {part.path.partition("/")[0] for part in series.parts}
        is_one_folder = len(top_names) == 1 and "/" in series.parts[0].path
        is_published = self.decisions.is_published(series.name)
        if is_one_folder and not is_published and self._first_dataset(contents.others):
            return SeriesVerdict()  # a dataset among others, whose name happens to be a number
        return judge(series, series.name, contents, self.decisions)

    def _datasets_of(
        self, series: Series, verdict: SeriesVerdict, contents: FolderContents
    ) -> list[Dataset]:
        if not verdict.grouping:
            return [datasets.of_file(contents, part, verdict.fragment_of) for part in series.parts]
        top = contents.top
        name = series.name.rpartition("/")[2]
        is_name_taken = name in top.subfolders or any(file.path == name for file in top.data_files)
        if is_name_taken:
            if self.decisions.first_published(join(top.path, part.path) for part in series.parts):
                return [datasets.of_file(contents, part, series.name) for part in series.parts]
            taken = RefusedError(
                f"it is one of a series, whose name {series.name} is taken",
                'Move the series to a folder of its own, or set layout = "files" for this folder.',
            )
            return [replace(datasets.of_file(contents, p), problem=taken) for p in series.parts]
        dataset = datasets.of_parts(
            series.name,
            contents,
            series.parts,
            self.decisions,
            grouping=verdict.grouping,
            problem=verdict.problem,
        )
        return [dataset]

    def _first_dataset(self, subfolders: list[Subfolder]) -> Dataset | None:
        """A dataset at or below these folders that the configuration does not skip."""
        for subfolder in subfolders:
            grouping = self.group(subfolder.listed())
            for dataset in grouping.datasets:
                if not self.decisions.config.settings(dataset.name).skip:
                    return dataset
            if deeper := self._first_dataset(grouping.subfolders):
                return deeper
        return None

    def _note_fragments(self, folder: ListedFolder, fragment: str) -> None:
        self._fragmented.note(folder.path, self.decisions.name_of(folder.path), fragment)


def _mark(folder: ListedFolder, name: str) -> str | None:
    """What marks all of a folder's files as one table, in words."""
    if folder.marker:
        return f"the folder has {folder.marker}"
    if files.has_parquet_name(name):
        return "the folder is named like a Parquet file"
    return None


def _columns_agree(contents: FolderContents) -> bool:
    return schemas.agreement(contents.top.location, contents.parts) is schemas.Agreement.ALL


def _two_tables(examples: list[str]) -> RefusedError | None:
    """The refusal for a published dataset, given one path of each kind that it has by now."""
    if len(examples) < 2:
        return None
    return RefusedError(
        f"it was published as one table, but {examples[0]} and {examples[1]} look like two",
        'Move one out, or set layout = "parts" if they are one table.',
    )


def _file_by_file(contents: FolderContents) -> Grouping:
    each_file = [datasets.of_file(contents, part) for part in contents.parts]
    return Grouping(each_file, contents.others, contents.skipped())


def _odd_file_problem(folder: ListedFolder) -> RefusedError | None:
    """The refusal for a file with a name of its own among parts that have none."""
    for name in sorted(entry.path for entry in folder.data_files):
        if names.stem(name) or not names.is_numbered(name):
            cause = f"{name} lies among numbered parts, and nothing says if it is one of them"
            return RefusedError(cause, SET_LAYOUT)
    return None
