"""Folders inside Hive partitions: batches of one table, or tables of their own."""

from __future__ import annotations

from mapflat.sources.folder import files, names
from mapflat.sources.folder.contents import FolderContents


def one_of_each_kind(contents: FolderContents) -> list[str]:
    """A folder for each kind of batch. `run_1` and `run_2` are one kind; `orders` is another."""
    examples: dict[tuple[str, ...], str] = {}
    for path, folder in contents.folders.items():
        if folder.data_files or folder.problem:
            kind = tuple(map(names.batch_stem, _batch_folders(path)))
            examples.setdefault(kind, path or ".")
    # Counted batches may lie beside a partition's own parts, but a folder such as `backup` may not.
    if len(examples) > 1 and are_all_counted(contents):
        examples.pop((), None)
    return list(examples.values())


def are_all_counted(contents: FolderContents) -> bool:
    """Whether every batch with parts has a number, id or letter in its name."""
    with_parts = (path for path, folder in contents.folders.items() if folder.data_files)
    return all(names.is_batch_folder(name) for path in with_parts for name in _batch_folders(path))


def _batch_folders(path: str) -> list[str]:
    """The folders in a path that are not partitions."""
    return [
        name
        for name in path.split("/")
        if name and not files.is_hive_folder(name) and not names.is_value_folder(name)
    ]
