"""The files of `daily` as a Delta Lake or an Iceberg table, and Polars flattening such a table.

python -m benchmarks.source_tables {delta,iceberg} TABLE DEST
"""

from __future__ import annotations

import shutil
import sys
from datetime import date
from pathlib import Path


def _as_delta(plain: Path, table: Path) -> None:
    """Copy the files, and give them a log."""
    from deltalake import Field, Schema, convert_to_deltalake
    from deltalake.schema import PrimitiveType

    shutil.copytree(plain, table, ignore=shutil.ignore_patterns("_*", ".*"))
    partitions = Schema([Field("day", PrimitiveType("date"))])
    convert_to_deltalake(table, partition_by=partitions, partition_strategy="hive")


def _as_iceberg(plain: Path, table: Path) -> None:
    """Copy the files, and add them as Iceberg takes over a Hive table."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.typedef import Record

    shutil.copytree(plain, table / "data", ignore=shutil.ignore_patterns("_*", ".*"))
    files = sorted(table.glob("data/day=*/*.parquet"))
    schema = pq.read_schema(files[0]).append(pa.field("day", pa.date32()))
    with SqlCatalog("bench", uri="sqlite://", warehouse=table.as_uri()) as catalog:
        catalog.create_namespace("bench")
        created = catalog.create_table("bench.daily", schema, location=f"file://{table}")
        created.update_spec().add_identity("day").commit()
        mapping = {"schema.name-mapping.default": created.schema().name_mapping.model_dump_json()}
        with created.transaction() as transaction:
            transaction.set_properties(mapping)
            with transaction.update_snapshot().fast_append() as append:
                for file in files:
                    day = date.fromisoformat(file.parent.name.removeprefix("day="))
                    data_file = DataFile.from_args(
                        content=DataFileContent.DATA,
                        file_path=f"file://{file}",
                        file_format=FileFormat.PARQUET,
                        partition=Record((day - date(1970, 1, 1)).days),
                        record_count=pq.read_metadata(file).num_rows,
                        file_size_in_bytes=file.stat().st_size,
                    )
                    data_file.spec_id = created.spec().spec_id
                    append.append_data_file(data_file)


TABLE_WRITERS = {"delta": _as_delta, "iceberg": _as_iceberg}


def _with_polars(table_format: str, table: Path, out: Path) -> None:
    import polars as pl

    from benchmarks.peers import PeerInput, flatten_with_polars

    if table_format == "delta":
        frame = pl.scan_delta(str(table))
    else:
        frame = pl.scan_iceberg(str(max((table / "metadata").glob("*.metadata.json"))))
    flatten_with_polars(PeerInput(table, out / table.name), frame, [frame])


if __name__ == "__main__":
    _with_polars(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
