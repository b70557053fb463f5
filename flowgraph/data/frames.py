"""Data with labels or masks, put in the network's order and checked against each other.

The libraries are told apart by their attributes, so that none of them is imported.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.data.columns import is_arrow, labels, order, with_measured
from flowgraph.graph.wiring import Wiring


def holds(values: Any, test: Callable[[type], bool]) -> bool:
    """Whether something, or any part of it if it is nested lists, is of a type that passes."""
    level = [values]
    for _ in range(3):
        kinds = set(map(type, level))
        if any(map(test, kinds)):
            return True
        if not any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
            break
        level = list(itertools.chain.from_iterable(filter(is_list, level)))
    return False


def is_list(values: Any) -> bool:
    if type(values) is np.ndarray:
        return values.dtype.kind == "O" and values.ndim == 1
    return isinstance(values, list | tuple)


def is_masked(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray)


def unmasked(values: Any) -> tuple[Any, Any]:
    """Masked arrays, or lists of them, as their data and whether each number counts."""
    if not is_list(values):
        return np.ma.getdata(values), ~np.ma.getmaskarray(values)
    pairs = [unmasked(part) for part in values]
    return [data for data, _ in pairs], [counts for _, counts in pairs]


def _is_labelled(kind: type) -> bool:
    return any(hasattr(kind, mark) for mark in ("columns", "iloc", "dims", "__dask_graph__"))


def arranged(values: Any, name: str, wiring: Wiring, like: Any = None, axes: int = 0) -> Any:
    """x, d or mask, with its columns in the order of the network's inputs or outputs.

    Where the labels do not name those, the columns take the order of `like`'s, or in a list of
    frames that of the first. For d and mask, `axes` is the number of axes that x has for its rows.
    """
    if (type(values) is np.ndarray and values.dtype.kind != "O") or not holds(values, _is_labelled):
        return values
    inputs, outputs = ([wiring.nodes[n] for n in side] for side in (wiring.inputs, wiring.outputs))
    columns = _Columns(name, inputs if name == "x" else outputs, None, None, axes)
    measured = [f"d{k + 1}" for k in range(len(outputs))]
    if name == "x" and wiring.delays and inputs[-len(outputs) :] == measured:
        columns.outputs = outputs
    if like is not None and holds(like, _is_labelled):
        columns.arrange(like, 0)
    return columns.arrange(values, 0)


@dataclass
class _Columns:
    name: str
    nodes: list[Any]
    outputs: list[Any] | None  # if the last inputs are their measured values
    first: list[Any] | None  # the first labels that were met and name no nodes
    axes: int

    def arrange(self, values: Any, depth: int) -> Any:
        if is_list(values):
            return [self.arrange(part, depth + 1) for part in values]
        if hasattr(type(values), "dims"):
            return self._xarray(values, depth)
        if hasattr(type(values), "collect"):
            values = values.collect()  # polars' LazyFrame
        if hasattr(type(values), "columns"):
            given = labels(values) or []
            places = self._places(given)
            if places is None or places == list(range(len(given))):
                return values
            if is_arrow(values):
                return values.select(places)
            return values[[given[k] for k in places]]
        series = hasattr(type(values), "iloc") and not hasattr(type(values), "compute")
        if series and self._has_columns(1, len(values), depth):
            places = self._places(list(values.index))
            return values if places is None else values.iloc[places]
        return values

    def _xarray(self, values: Any, depth: int) -> Any:
        if hasattr(values, "data_vars"):
            values = values.to_dataarray("column").transpose(..., "column")
        known = set(map(str, self.nodes))
        for dim in values.dims[::-1]:
            index = values.indexes.get(dim, ())
            if len(index) == len(known) and list(index) != list(range(len(index))):
                texts = any(isinstance(label, str) for label in index)
                if known == set(map(str, index)) or (texts and self._by_name(list(index))):
                    values = values.transpose(..., dim)
                    break
        if (given := labels(values)) and self._has_columns(values.ndim, len(given), depth):
            places = self._places(given)
            return values if places is None else values.isel({values.dims[-1]: places})
        return values

    def _has_columns(self, ndim: int, length: int, depth: int) -> bool:
        """Whether the last axis of something at this depth in lists runs over the nodes."""
        if self.name == "x":
            return len(self.nodes) > 1 or (length == 1 and ndim > 1)
        return depth + ndim > self.axes

    def _by_name(self, given: list[Any]) -> list[int] | None:
        if self.outputs:
            return with_measured(given, self.nodes, self.outputs)
        return order(given, self.nodes, self.name)

    def _places(self, given: list[Any]) -> list[int] | None:
        if (places := self._by_name(given)) is not None or len(given) == 1:
            return places
        self.first = given if self.first is None else self.first
        return order(given, self.first, self.name, "those of the other data")


def matching(held: Sequence[Any], training: Sequence[Any], wiring: Wiring) -> list[Any]:
    """A validation set (x, d, ...), with the columns of x and d in the training set's order."""
    x = arranged(held[0], "x", wiring, training[0])
    return [x, arranged(held[1], "d", wiring, training[1], row_axes(x, wiring)), *held[2:]]


def row_axes(x: Any, wiring: Wiring) -> int:
    """How many axes x has besides that of the inputs."""
    depth, last = 0, 1
    while is_list(x) and len(x):
        x, depth, last = x[0], depth + 1, len(x)
    shape = getattr(x, "shape", ())
    last = shape[-1] if len(shape) + depth > 1 and shape else last
    bare = len(wiring.inputs) == 1 and (depth + len(shape) == 1 or last != 1)
    return depth + len(shape) - (not bare)


def paired(values: Any, name: str, other: Any, other_name: str, axes: int) -> Any:
    """`values`, once it is sure that its rows are not labelled in another order than `other`'s.

    An xarray also takes the other's order of dimensions.
    """
    if type(values) is np.ndarray and values.dtype.kind != "O":
        return values
    if is_list(values) and is_list(other):
        if len(values) != len(other) or not holds(other, _is_labelled):
            return values
        return [
            paired(a, f"{name}[{k}]", b, f"{other_name}[{k}]", axes - 1)
            for k, (a, b) in enumerate(zip(values, other))
        ]
    if hasattr(type(values), "dims") and hasattr(type(other), "dims"):
        shared = [dim for dim in other.dims[:axes] if dim in values.dims]
        if len(shared) == axes:
            values = values.transpose(*shared, ...)
    for ours, theirs in zip(row_labels(values)[:axes], row_labels(other)):
        if ours is not None and theirs is not None:
            _check_rows(ours, name, theirs, other_name)
    return values


def row_labels(values: Any) -> list[Any]:
    """The index of each axis, as far as there is one."""
    if hasattr(type(values), "dims"):
        return [values.indexes.get(dim) for dim in values.dims]
    return [values.index] if hasattr(values, "loc") else []


def _check_rows(ours: Any, name: str, theirs: Any, other: str) -> None:
    """Refuse indexes that have a label at different places. Any others do not contradict."""
    ours, theirs = (a.compute() if hasattr(a, "compute") else a for a in (ours, theirs))
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    ours, theirs = ours.to_flat_index().astype(object), theirs.to_flat_index().astype(object)
    moved = (ours != theirs) & (ours.isin(theirs) | theirs.isin(ours))
    for row in np.flatnonzero(moved)[:1]:
        raise ValueError(
            f"the indexes of {other} and {name} disagree: row {row} is labelled {theirs[row]!r} in "
            f"{other} and {ours[row]!r} in {name}. To pair rows by label, reindex one like the "
            "other, and to pair them by position, pass .to_numpy()"
        )
