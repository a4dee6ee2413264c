"""JSON text back to nested values: mapflat's own JSON, and a user's under `parse_json`."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from mapflat.flatten import json_leaves, json_simple
from mapflat.flatten.json_documents import DocumentReader
from mapflat.flatten.json_typed import TypedParser, holds_documents
from mapflat.parquet import arrays as arr
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Each container of a type costs some calls for each run. With more than these, the calls cost more
# than the cache saves.
_FEW_CONTAINERS = 4


class JsonReader:
    def __init__(self, tuning: Tuning = DEFAULT_TUNING, *, only_hashed: bool = False) -> None:
        """If the values are `only_hashed`, keys get no dictionary and strings are not copied."""
        self._only_hashed = only_hashed
        self._at_once = tuning.json_parsed_at_once
        self._documents = DocumentReader(tuning, codes_keys=not only_hashed)

    def parse(self, texts: pa.LargeBinaryArray, node: Node) -> Vector:
        """The values that `to_json` wrote as `texts`."""
        if holds_documents(node):
            return self._documents.parse(texts, node)
        if node.kind == "map" and (maps := self._simple_maps(texts, node)):
            return maps
        parser = TypedParser(texts, self._documents.parse, only_hashed=self._only_hashed)
        return parser.parse(node)

    def _simple_maps(self, texts: pa.LargeBinaryArray, node: Node) -> Vector | None:
        """A fast path for maps of integers. None unless all are simple objects without a null."""
        has_leaves = node.key.kind == node.item.kind == "leaf"
        if not has_leaves or node.item.scalar.kind != "int":
            return None
        if not json_simple.may_be_simple(texts).all():
            return None
        objects = json_simple.parse_simple(texts)
        if objects is None or len(objects.integers) < len(objects.kinds):
            return None
        values = json_leaves.integers_as(objects.integers, node.item.scalar)
        return values and objects.as_maps(values, node, codes_keys=not self._only_hashed)

    def runs(self, texts: pa.LargeBinaryArray, node: Node) -> Iterator[Vector]:
        """The values that `to_json` wrote as `texts`, in short runs."""
        # Short enough to stay in the processor's cache. Parsing takes many times a text's size.
        size = self._at_once // 4
        if sum(below.kind != "leaf" for _, below in node.walk()) > _FEW_CONTAINERS:
            size = self._at_once
        return (self.parse(run, node) for run in arr.string_blocks(texts, size))

    def parse_objects(self, leaf: Vector, node: Node) -> Vector:
        """A user's strings as a union: the JSON objects parsed, and all else as it was."""
        return self._documents.parse_objects(leaf, node)
