"""From the arrays that one part decodes to, to vectors of the dataset's unified schema."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError, damaged
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import NeedsNanosecondsError, adapt, can_adapt
from mapflat.parquet.arrays import Mask
from mapflat.parquet.julian import Calendar
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.matching import as_map, counterparts, is_entry_list
from mapflat.parquet.reader import WRAPPED
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import Scalar
from mapflat.parquet.unify import own_type
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical

# Fewer strings than this are cheaper as codes, which every later step can use as they are.
_WORTH_CODING = 2048

# Turns values of a part's own type into those of a field that a rule casts, at a place.
Cast = Callable[[Vector, Node, Node, Place], Vector]


def validity(array: pa.Array) -> Mask | None:
    """Where the array is not null, or None if that is everywhere."""
    if not array.null_count:
        return None
    leaf = array.indices if isinstance(array, pa.DictionaryArray) else array
    return arr.bits_to_mask(leaf.buffers()[0], array.offset, len(array))


def _strings(array: pa.Array) -> pa.LargeBinaryArray:
    """The strings with 64-bit offsets, and an empty one for each null."""
    width = 8 if isinstance(array, pa.LargeBinaryArray) else 4
    if width == 8 and not array.null_count:
        return array
    _, offsets, content = array.buffers()
    starts = np.frombuffer(offsets, f"i{width}", len(array) + 1, array.offset * width)
    return arr.strings_from(starts.astype(np.int64, copy=False), content or b"")


def raw_leaf(array: pa.Array, scalar: Scalar) -> Vector:
    """A leaf's values as stored, with arbitrary ones in the place of nulls."""
    if isinstance(array, pa.DictionaryArray):
        pool = _strings(array.dictionary) if len(array.dictionary) else vec.EMPTY_POOL
        codes = arr.numbers(array.indices, np.int32)
        return Vector(len(array), None, codes, pool=pool, distinct=True)
    if scalar.physical == Physical.BYTE_ARRAY:
        return vec.pooled(_strings(array) if len(array) else vec.EMPTY_POOL[:0])
    return vec.fixed(arr.numbers(array, vec.dtype_of(scalar)))


def _zeroed(leaf: Vector, valid: Mask) -> Vector:
    """The leaf with nulls where it is not `valid`, and zeros under them."""
    data = leaf.data
    if data.dtype.kind == "V":
        data = data.copy()
        data[~valid] = np.zeros((), data.dtype)
    else:
        data = (data.view(f"u{data.itemsize}") * valid).view(data.dtype)
    return leaf.with_data(data, valid)


def conform(
    array: pa.Array,
    stored: Node,
    node: Node,
    calendar: Calendar,
    place: Place,
    cast: Cast | None = None,
) -> Vector:
    """`array`, which a part holds as `stored`, as values of `node`.

    `cast` is needed where a rule casts `node` or a field below it.
    """
    return _Conformer(calendar, cast).values(array, stored, node, place, None)


def has_value(array: pa.Array, stored: Node, place: Place, above: Mask | None = None) -> bool:
    """Whether `array`, which a part holds as `stored`, has anything but nulls at `place` in it."""
    array, valid = _unwrapped(array, above)
    if _is_all_null(array, valid):
        return False
    if not place:
        return True
    name = place[0]
    below = place[1:]
    if stored.kind != "struct":
        array = array.flatten()
        valid = None
    if stored.kind == "list":
        return has_value(array, stored.item, below)
    number = [field.name for field in stored.children].index(name)
    return has_value(array.field(number), stored.children[number], below, valid)


def _unwrapped(array: pa.Array, above: Mask | None) -> tuple[pa.Array, Mask | None]:
    """The array inside any groups that only wrap it, and where it is not null."""
    valid = arr.both(above, validity(array))
    while isinstance(array, pa.StructArray) and array.type.field(0).name == WRAPPED:
        array = array.field(0)
        valid = arr.both(valid, validity(array))
    return array, valid


def _has_nulls(valid: Mask | None) -> bool:
    return valid is not None and not valid.all()


def _is_all_null(array: pa.Array, valid: Mask | None) -> bool:
    return not len(array) or (valid is not None and not valid.any())


def _fits(stored: Node, node: Node) -> bool:
    """Whether values that a part holds as `stored` can become values of `node`."""
    if stored.kind == node.kind == "leaf":
        return stored.scalar.kind != "null" and can_adapt(stored.scalar, node.scalar)
    if {stored.kind, node.kind} == {"list", "map"}:
        return is_entry_list(stored) or is_entry_list(node)
    return stored.kind == node.kind and stored.annotation == node.annotation


class _Conformer(Struct, frozen=True):
    calendar: Calendar
    cast: Cast | None

    def values(
        self, array: pa.Array, stored: Node, node: Node, place: Place, above: Mask | None
    ) -> Vector:
        array, valid = _unwrapped(array, above)
        has_null_type = stored.kind == "leaf" and stored.scalar.kind == "null"
        if node.cast and not has_null_type:
            return self._cast(array, stored, node, place, valid)
        if not _fits(stored, node):
            # The unified type leaves out a part's own only where the part has no value.
            if not _is_all_null(array, valid):
                raise _unexpected_values(stored, node, place)
            return vec.nulls(node, len(array))
        if stored.kind == "leaf":
            return self._leaf(array, stored, node, place, valid)
        if stored.kind == "struct":
            children = self._fields(array, stored, node, place, valid)
            return Vector(len(array), valid, vec.NOTHING, children)
        return self._collection(array, stored, node, place, valid)

    def _cast(
        self, array: pa.Array, stored: Node, node: Node, place: Place, valid: Mask | None
    ) -> Vector:
        assert self.cast
        uncast = own_type(stored)
        try:
            values = self.values(array, stored, uncast, place, valid)
        except NeedsNanosecondsError:
            raise RefusedError(
                f"column {dotted(place)!r} has INT96 nanoseconds, which a cast would drop",
                "Rewrite the part with INT64 timestamps.",
            ) from None
        return self.cast(values, uncast, node, place)

    def _leaf(
        self, array: pa.Array, stored: Node, node: Node, place: Place, valid: Mask | None
    ) -> Vector:
        leaf = raw_leaf(array, stored.scalar)
        if valid is not None:
            leaf = _zeroed(leaf, valid)
        # pyarrow hands dictionary codes over unchecked.
        has_codes = isinstance(array, pa.DictionaryArray) and not _is_all_null(array, valid)
        if has_codes and leaf.data.view(np.uint32).max() >= len(array.dictionary):
            raise damaged(f"column {dotted(place)!r} refers to a value that its dictionary lacks")
        is_nested = len(place) > 1  # short top-level columns are coded later, many at once
        if leaf.pool is not None and leaf.length < _WORTH_CODING and is_nested:
            leaf = vec.deduplicated(leaf)
        return adapt(leaf, stored.scalar, node.scalar, self.calendar, place)

    def _collection(
        self, array: pa.Array, stored: Node, node: Node, place: Place, valid: Mask | None
    ) -> Vector:
        if not len(array):
            return vec.nulls(node, 0)
        offsets = arr.numbers(array.offsets, np.int32).astype(np.int64)
        if valid is not None and (offsets[1:] != offsets[:-1])[~valid].any():
            raise damaged(f"column {dotted(place)!r} has items in a null list or map")
        first_item = int(offsets[0])
        if first_item:
            offsets -= first_item
        items = array.values.slice(first_item, int(offsets[-1]))
        children: tuple[Vector, ...]
        if node.kind == "map":
            keys, values = self._entries(items, stored, node, place)
            children = (coded_keys(keys, offsets), values)
        elif stored.kind == "map":  # and the unified type is a list of key and value
            fields = self._fields(items, stored, node.item, (*place, "element"), None)
            children = (Vector(len(items), None, vec.NOTHING, fields),)
        else:
            children = (self.values(items, stored.item, node.item, (*place, "element"), None),)
        return Vector(len(array), valid, offsets, children)

    def _entries(
        self, items: pa.Array, stored: Node, node: Node, place: Place
    ) -> tuple[Vector, ...]:
        """The keys and the values of a map, which the part may hold as a list of them."""
        if stored.kind == "map":
            entries = self._fields(items, stored, node, place, None)
            if _has_nulls(entries[0].valid):
                raise RefusedError(
                    f"map {dotted(place)!r} has a null key, which Parquet forbids",
                    "Rewrite the part without it, or drop the column with a rule.",
                )
            return entries
        items, valid = _unwrapped(items, None)
        keys, values = self._fields(items, as_map(stored), node, place, valid)
        if _has_nulls(keys.valid):
            raise RefusedError(
                f"column {dotted(place)!r} is a map in other parts, and here a list with a null "
                "entry or key, which no map can hold",
                'Give the column the rule cast = "string".',
            )
        return replace(keys, valid=None), values

    def _fields(
        self, array: pa.StructArray, stored: Node, node: Node, place: Place, valid: Mask | None
    ) -> tuple[Vector, ...]:
        # The array is one short where a map has no value field.
        decoded = stored.children[: array.type.num_fields]
        numbers = {field.name: number for number, field in enumerate(decoded)}
        matched = counterparts(stored, node)
        fields = []
        for child in node.children:
            source = matched.get(child.name)
            if source is None or source.name not in numbers:
                fields.append(vec.nulls(child, len(array)))
                continue
            values = array.field(numbers[source.name])
            fields.append(self.values(values, source, child, (*place, child.name), valid))
        return tuple(fields)


def _unexpected_values(stored: Node, node: Node, place: Place) -> RefusedError:
    if stored.kind == "leaf" and stored.scalar.kind == "null":
        return damaged(f"column {dotted(place)!r} has the null type but holds values")
    return RefusedError(
        f"column {dotted(place)!r} has {stored} values, which {node} cannot hold",
        'Give the column the rule cast = "string".',
    )
