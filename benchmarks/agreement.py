"""Confirming that mapflat and a peer wrote the same columns, as pyarrow reads them."""

from __future__ import annotations

import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import parquet_files
from benchmarks.peers import ID_MAP
from mapflat.text import natural_order

_COLUMNS_AT_ONCE = 100
_PARTITION_KEY = "day"
# Peers have no such columns: they lose what these record.
_COMPANION_ENDINGS = ("__null", "__empty")


def _partitions(dataset: Path) -> list[list[Path]]:
    """The files of each folder, in the order of the folders. A peer may write a single file."""
    by_folder: dict[str, list[Path]] = {}
    for file in [dataset] if dataset.is_file() else parquet_files(dataset):
        by_folder.setdefault(str(file.parent), []).append(file)
    return [by_folder[folder] for folder in sorted(by_folder, key=natural_order)]


def _read(files: list[pq.ParquetFile], names: list[str]) -> pa.Table:
    """The columns in order of id, since not every peer keeps the order of the rows."""
    wanted = list(dict.fromkeys(["id", *names]))
    table = pa.concat_tables(file.read(wanted) for file in files)
    is_sorted = (np.diff(table["id"].to_numpy()) >= 0).all()
    return table if is_sorted else table.sort_by("id")


def _objects(column: pa.ChunkedArray) -> list[object]:
    """A column of JSON, parsed. Polars wraps the map in an object under the column's name."""
    documents = map(json.loads, column.to_pylist())
    return [document.get(ID_MAP, document) for document in documents]


def _compared_names(file: pq.ParquetFile) -> set[str]:
    """The file's columns but for companions and the partition key, which only some files have."""
    names = {name for name in file.schema.names if not name.endswith(_COMPANION_ENDINGS)}
    return names - {_PARTITION_KEY}


def _first_difference(our_files: list[Path], their_files: list[Path]) -> str | None:
    """The name of a column that only one side has, or in which the two differ."""
    ours = [pq.ParquetFile(file) for file in our_files]
    theirs = [pq.ParquetFile(file) for file in their_files]
    our_names = _compared_names(ours[0])
    their_names = _compared_names(theirs[0])
    if our_names != their_names:
        return min(our_names ^ their_names)
    names = sorted(our_names)
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        batch = names[start : start + _COLUMNS_AT_ONCE]
        our_table = _read(ours, batch)
        their_table = _read(theirs, batch)
        for name in batch:
            if name == ID_MAP:
                is_same = _objects(our_table[name]) == _objects(their_table[name])
            else:
                is_same = our_table[name].equals(their_table[name].cast(our_table[name].type))
            if not is_same:
                return name
    return None


def require_agreement(ours: Path, theirs: Path) -> None:
    """Raise unless the two output folders have the same values in each dataset and partition."""
    datasets = set()
    for file in parquet_files(ours):
        steps = file.parent.relative_to(ours).parts
        datasets.add(Path(*(step for step in steps if "=" not in step)))
    for dataset in datasets:
        our_partitions = _partitions(ours / dataset)
        their_partitions = _partitions(theirs / dataset)
        if len(our_partitions) == 1:  # as from a Delta Lake or Iceberg table, whose key is a column
            their_partitions = [list(itertools.chain(*their_partitions))]
        for our_files, their_files in zip(our_partitions, their_partitions, strict=True):
            if column := _first_difference(our_files, their_files):
                raise AssertionError(f"{theirs / dataset} differs in column {column}")
