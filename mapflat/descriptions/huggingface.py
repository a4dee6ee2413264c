"""The key `huggingface`: class labels, images and the other features that are no plain values."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

from mapflat.descriptions.common import ConflictError, Json, agreed, from_json, to_json
from mapflat.parquet.schema import Node, Place

KEY = b"huggingface"

# A feature as `datasets` writes it, such as {"_type": "ClassLabel", "names": ["neg", "pos"]}.
Feature = dict[str, Json]

_LISTS = ("List", "LargeList", "Sequence")
# The Arrow types that `datasets` spells differently.
_DTYPES = {
    "halffloat": "float16",
    "float": "float32",
    "double": "float64",
    "date32[day]": "date32",
    "date64[ms]": "date64",
}
_LABELS_SHOWN = 5


def read(value: bytes, root: Node) -> dict[Place, Feature]:
    """The features of the fields of `root`, other than values, lists and structs."""
    described = {}

    def visit(feature: Json, node: Node, place: Place) -> None:
        if isinstance(feature, list):  # how releases before 4.0 wrote a list of structs
            feature = {"_type": "List", "feature": feature[0]}
        kind = feature.get("_type")
        if kind in _LISTS and node.kind == "list":
            visit(feature["feature"], node.item, (*place, node.item.name))
        elif kind in _LISTS:  # those releases stored a sequence of structs as a struct of lists
            lists = {name: [inner] for name, inner in feature["feature"].items()}
            visit(lists, node, place)
        elif not isinstance(kind, str):
            for child in node.children:
                if child.name in feature:
                    visit(feature[child.name], child, (*place, child.name))
        elif kind != "Value":
            described[place] = feature

    try:
        visit(from_json(value, dict).get("info", {}).get("features") or {}, root, ())
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"not a description of features: {error}") from None
    return described


def is_label(feature: Feature | None) -> bool:
    return feature is not None and feature["_type"] == "ClassLabel"


def merge(first: Feature | None, second: Feature | None) -> Feature | None:
    """The feature of both. A label is a position, so a list of names can only grow at its end."""
    if not first or not second or not is_label(first) or not is_label(second):
        return agreed(first, second)
    shorter, longer = sorted((first, second), key=lambda feature: len(_names(feature)))
    if _names(longer)[: len(_names(shorter))] != _names(shorter):
        raise ConflictError(_shown(first), _shown(second))
    return longer


def _names(labels: Feature) -> list[Json]:
    names = labels.get("names")
    return names if isinstance(names, list) else []


def _shown(labels: Feature) -> str:
    names = [repr(name) for name in _names(labels)]
    more = ", ..." if len(names) > _LABELS_SHOWN else ""
    return f"a label of [{', '.join(names[:_LABELS_SHOWN])}{more}]"


def write(schema: pa.Schema, described: Mapping[Place, Feature]) -> bytes:
    """The key's value. `datasets` infers the features of the columns that it leaves out."""
    columns = {place[0] for place in described}
    features = {
        field.name: _feature(field.type, (field.name,), described)
        for field in schema
        if field.name in columns
    }
    return to_json({"info": {"features": features}})


def _feature(kind: pa.DataType, place: Place, described: Mapping[Place, Feature]) -> Json:
    if place in described:
        return described[place]
    if pa.types.is_struct(kind):
        return {field.name: _feature(field.type, (*place, field.name), described) for field in kind}
    if not hasattr(kind, "value_field"):
        return {"dtype": _DTYPES.get(str(kind), str(kind)), "_type": "Value"}
    item = _feature(kind.value_type, (*place, "element"), described)
    if pa.types.is_large_list(kind):
        return {"feature": item, "_type": "LargeList"}
    # Every release knows a Sequence, but of structs it means a struct of lists.
    is_of_structs = "_type" not in item
    length = getattr(kind, "list_size", -1)
    return {"feature": item, "length": length, "_type": "List" if is_of_structs else "Sequence"}
