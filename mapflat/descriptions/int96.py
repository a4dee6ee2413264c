"""What a writer meant by INT96, a type that says nothing of time zones."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from mapflat.descriptions import arrow, hive, pandas, spark
from mapflat.descriptions.common import Keys
from mapflat.errors import MapflatError
from mapflat.parquet.footer import FileSchema
from mapflat.parquet.int96 import as_meant
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.wire import Physical


class Int96Zones:
    """Tells what the INT96 columns of one part after another mean, walking each schema once."""

    def __init__(self) -> None:
        self._places: dict[FileSchema, list[Place]] = {}
        self._roots: dict[tuple[FileSchema, tuple[Place, ...]], Node] = {}

    def of(
        self, schema: FileSchema, keys: Keys, created_by: bytes
    ) -> tuple[Node, tuple[Place, ...]]:
        """A part's schema as its writer meant it, and the INT96 leaves that have no zone."""
        if schema not in self._places:
            self._places[schema] = [
                place
                for place, node in schema.root.walk()
                if node.scalar.physical == Physical.INT96
            ]
        wall_clock = _wall_clock_places(self._places[schema], keys, created_by)
        if (schema, wall_clock) not in self._roots:
            self._roots[schema, wall_clock] = as_meant(schema.root, wall_clock)
        return self._roots[schema, wall_clock], wall_clock


def _wall_clock_places(
    places: Collection[Place], keys: Keys, created_by: bytes
) -> tuple[Place, ...]:
    """Those of a file's INT96 `places` that hold times without a zone.

    Spark and Hive convert to UTC. Impala, Trino, pyarrow and the rest store the time that they
    are given, which is an instant only if the footer gives the column a zone.
    """
    if not places:
        return ()
    from_spark = hive.SPARK_VERSION_KEY in keys or spark.KEY in keys
    # Trino calls itself "parquet-mr-trino".
    from_hadoop = created_by.split(b" ")[0] == b"parquet-mr"
    if from_spark or from_hadoop:
        return ()
    with_zone = _places_with_zone(keys)
    return tuple(place for place in places if place not in with_zone)


def _places_with_zone(keys: Keys) -> set[Place]:
    places: set[Place] = set()
    # Whatever is wrong with a key is reported where its other contents are read.
    if arrow.KEY in keys:
        with suppress(MapflatError):
            places |= arrow.places_with_zone(keys[arrow.KEY])
    if pandas.KEY in keys:  # fastparquet records zones only here
        with suppress(ValueError):
            places |= {(name,) for name in pandas.columns_with_zone(keys[pandas.KEY])}
    return places
