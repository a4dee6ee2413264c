"""Leading each value of a nested source column to the one flat cell that must hold it.

The walk goes down the schema, with all values at one node at a time. It reports a value for which
the column map has no path, and leaves the cells themselves to `FlatCells`.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mapflat.flatten.columns import WHOLE_ROLES
from mapflat.flatten.survey import Role
from mapflat.verification.arrays import (
    Mask,
    Numbers,
    first_true,
    has_repeats,
    indexes_of,
    items_of,
    owners_of,
    present,
    some_items,
)
from mapflat.verification.flat_cells import BLANK_TEXTS, FlatCells
from mapflat.verification.parsed_json import UnionChoice, choices_of_members, choices_of_texts
from mapflat.verification.paths import NO_PATH, PathGroup, PathValues
from mapflat.verification.verdict import MismatchError


def check_column(cells: FlatCells, group: PathGroup, values: pa.Array) -> None:
    """Check a top-level source column against the flat cells of the same rows."""
    rows = np.arange(cells.row_count)
    _check(cells, PathValues(group, values, rows, np.zeros_like(rows)))


# Each of the following gives a mask of the values that are filled: those that put something in a
# column other than a companion. One that is neither null nor filled counts as empty.


def _check(cells: FlatCells, source: PathValues) -> Mask:
    node = source.group.node
    is_present = present(source.values)
    columns = source.group.branches[0].columns
    role = next((role for role in WHOLE_ROLES if role in columns), None)
    is_filled = is_present
    if role == "json":
        cells.check_json(source, role)
    elif role or node.kind == "leaf":
        cells.check_whole(source, role or "value")
    else:
        is_filled = is_present.copy()
        is_filled[is_present] = _check_container(cells, source.only(is_present))
        if cells.sliced:
            is_filled = cells.sliced.add(source.group.place, is_filled)
            if cells.sliced.is_continued(source.group.place):
                return is_filled
    cells.check_companion(source, "null", ~is_present)
    cells.check_companion(source, "empty", is_present & ~is_filled)
    return is_filled


def _check_container(cells: FlatCells, source: PathValues) -> Mask:
    """Check values that were taken apart. None of them is null."""
    kind = source.group.node.kind
    if kind == "struct":
        return _check_structs(cells, source)
    if kind == "union":
        return _check_parsed_json(cells, source)
    return _check_lists_or_maps(cells, source)


def _check_children(cells: FlatCells, parents: PathValues, children: PathValues) -> Mask:
    if not children.group.branches:
        return np.zeros(0, np.bool_)
    is_filled = _check(cells, children)
    _check_absences(cells, parents, children)
    return is_filled


def _check_absences(cells: FlatCells, parents: PathValues, children: PathValues) -> None:
    """Where the column map reads a path's blank as null or empty, no parent may lack the path."""
    group = children.group
    is_required = group.blanks != "absent"
    if not is_required.any():
        return
    expected = np.bincount(parents.paths, minlength=len(parents.group.branches))[group.parents]
    if expected.sum() == len(children):  # no parent has a path twice, so each has them all
        return
    counts = np.bincount(children.paths, minlength=len(group.branches))
    for path in np.flatnonzero(is_required & (counts < expected)):
        parent_rows = parents.rows[parents.paths == group.parents[path]]
        row = np.setdiff1d(parent_rows, children.rows[children.paths == path])[0]
        branch = group.branches[path]
        output = BLANK_TEXTS[branch.blank]
        cells.report(row, branch, None, source=BLANK_TEXTS["absent"], output=output)


def _check_field(
    cells: FlatCells, parents: PathValues, name: str, values: pa.Array, owners: Numbers
) -> Mask:
    """Check a struct's field or a union's choice. `owners` has each value's index in `parents`."""
    paths = parents.group.field_paths(name, parents.paths[owners])
    field = PathValues(parents.group.below[name], values, parents.rows[owners], paths)
    has_path = paths != NO_PATH
    index = first_true(~has_path)
    if index is not None:
        cells.report(
            field.rows[index],
            parents.branch(owners[index]),
            None,
            source=field.shown(index),
            output="no column",
            step=f".{name}",
        )
    is_filled = np.ones(len(values), np.bool_)
    is_filled[has_path] = _check_children(cells, parents, field.only(has_path))
    return is_filled


def _check_structs(cells: FlatCells, structs: PathValues) -> Mask:
    fields = structs.group.node.children
    arrays = structs.values.flatten() if len(structs) else [pa.nulls(0)] * len(fields)
    owners = np.arange(len(structs))
    is_filled = np.zeros(len(structs), np.bool_)
    for field, values in zip(fields, arrays, strict=True):
        is_filled |= _check_field(cells, structs, field.name, values, owners)
    return is_filled


def _check_parsed_json(cells: FlatCells, source: PathValues) -> Mask:
    """The output may keep any parsed value as text. Any other has to have its own type."""
    group = source.group
    is_column = "text" in group.below  # the parsed column itself, and not a member of an object
    text_choice = "text" if is_column else "json"
    text_paths = group.field_paths(text_choice, source.paths)
    kept_texts = cells.texts_at(group.below[text_choice], source.rows, text_paths)

    promoted = np.zeros(0, np.int64)
    if not len(source):
        choices = dict.fromkeys(group.below, UnionChoice(np.zeros(0, np.int64), pa.nulls(0)))
    elif is_column:
        choices = choices_of_texts(source.values, kept_texts)
    else:
        choices, promoted = choices_of_members(
            source.values, kept_texts, list(group.below), _marks_integers(source)
        )

    is_filled = np.zeros(len(source), np.bool_)
    for name in group.below:
        owners, values = choices[name]
        is_filled[owners] = _check_field(cells, source, name, values, owners)
    floats = group.below.get("float")
    if floats and floats.has_column("integer"):
        paths = group.field_paths("float", source.paths[promoted])
        integers = PathValues(floats, pa.nulls(len(promoted)), source.rows[promoted], paths)
        cells.check_integer_marks(integers)
    return is_filled


def _marks_integers(members: PathValues) -> Mask:
    """Which parsed values lie on a path whose integers are kept among its floats, and marked."""
    floats = members.group.below["float"]
    by_path = np.zeros(len(members.group.branches), np.bool_)
    by_path[floats.parents] = floats.paths_with("integer")
    return by_path.take(members.paths)


def _check_lists_or_maps(cells: FlatCells, source: PathValues) -> Mask:
    group = source.group
    node = group.node
    lengths = np.zeros(0, np.int64)
    entries = pa.nulls(0)
    if len(source):
        lengths, entries = items_of(source.values)
    items = PathValues(
        group=group.below[node.item.name],
        values=entries.field(1) if node.kind == "map" and len(entries) else entries,
        rows=np.repeat(source.rows, lengths),
        paths=group.item_paths(source.paths, lengths, entries),
    )

    has_cell = items.paths != NO_PATH
    if node.kind == "map":
        is_shadowed = _shadowed(items, has_cell, cells.row_count)
        _check_json_entries(cells, source, "other", ~has_cell)
        _check_json_entries(cells, source, "shadowed", is_shadowed)
        has_cell &= ~is_shadowed
    elif group.has_column("other"):
        _require_consecutive_indexes(group)
        _check_json_entries(cells, source, "other", ~has_cell)
    elif not has_cell.all():
        index = int(has_cell.argmin())
        cells.report(
            items.rows[index],
            source.branch(owners_of(lengths)[index]),
            None,
            source=items.shown(index),
            output="no column",
            step=f"[{indexes_of(lengths)[index]}]",
        )

    fills_its_cell = _check_children(cells, source, items.only(has_cell))
    if fills_its_cell.all():
        return lengths > 0
    # A list or map is filled if any item is. One that went to JSON always is.
    unfilled = np.flatnonzero(~fills_its_cell)
    if not has_cell.all():
        unfilled = np.flatnonzero(has_cell)[unfilled]
    unfilled_counts = np.diff(np.searchsorted(unfilled, np.cumsum(lengths)), prepend=0)
    return lengths > unfilled_counts


def _require_consecutive_indexes(lists: PathGroup) -> None:
    """A list's other items follow its columns, so those must have no gap."""
    for branch in lists.branches:
        if [child.path[-1] for child in branch.children] != list(range(len(branch.children))):
            raise MismatchError(f"the column map skips an index of {branch.path[0]}")


def _shadowed(entries: PathValues, has_path: Mask, row_count: int) -> Mask:
    """Which entries of some maps have the same cell as a later one."""
    width = len(entries.group.branches)
    cell_numbers = entries.rows * width
    cell_numbers += entries.paths
    if not has_path.all():
        cell_numbers = cell_numbers[has_path]
    is_shadowed = np.zeros(len(entries), np.bool_)
    if has_repeats(cell_numbers, row_count * width):
        _, last_from_the_end = np.unique(cell_numbers[::-1], return_index=True)
        is_last = np.zeros(len(cell_numbers), np.bool_)
        is_last[len(cell_numbers) - 1 - last_from_the_end] = True
        is_shadowed[has_path] = ~is_last
    return is_shadowed


def _check_json_entries(cells: FlatCells, source: PathValues, role: Role, chosen: Mask) -> None:
    """Check the JSON columns of one role, which must hold just the chosen items."""
    if chosen.any():
        narrowed = some_items(source.values, chosen)
        lengths, _ = items_of(narrowed)
        with_items = PathValues(source.group, narrowed, source.rows, source.paths).only(lengths > 0)
        cells.check_json(with_items, role)
    elif source.group.has_column(role):
        cells.check_json(source.only(np.zeros(len(source), np.bool_)), role)
