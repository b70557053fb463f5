"""The labels of data frames and Series, matched with the names of nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np


def labels(values: Any) -> list[Any] | None:
    """The columns of a data frame, or of the first in a list."""
    first = values[0] if isinstance(values, list | tuple) and values else values
    return list(first.columns) if hasattr(first, "columns") else None


def order(given: Sequence[Any], nodes: Sequence[Any], name: str) -> list[int] | None:
    """The place of each node's column, or None if no column bears a node's name.

    Numbers are no sign of a match, as they label any frame that was given no names.
    """
    wanted = set(nodes)
    if not any(label in wanted and not isinstance(label, Number) for label in given):
        return None
    counts = Counter(given)
    faults = {
        "lacks": [node for node in nodes if node not in counts],
        "has the extra": [label for label in counts if label not in wanted],
        "repeats": [label for label, count in counts.items() if count > 1],
    }
    if found := [f"{fault} {listed(names)}" for fault, names in faults.items() if names]:
        raise ValueError(
            f"{name} has columns named after the network's {'in' if name == 'x' else 'out'}puts, "
            f"but {' and '.join(found)}: give one column for each, or pass an array to go by "
            "position"
        )
    place = {label: k for k, label in enumerate(given)}
    return [place[node] for node in nodes]


def by_name(values: Any, nodes: Sequence[Any], name: str) -> Any:
    """A frame, a Series that is one pattern, or a list of either, in the order of the nodes."""
    if isinstance(values, list | tuple | np.ndarray):
        kinds = set(map(type, values)) if getattr(values, "ndim", 1) == 1 else ()
        labelled = any(hasattr(kind, "columns") or hasattr(kind, "iloc") for kind in kinds)
        return [by_name(part, nodes, name) for part in values] if labelled else values
    if hasattr(values, "columns"):
        return values if order(list(values.columns), nodes, name) is None else values[list(nodes)]
    if hasattr(values, "iloc") and values.index.dtype.kind == "O":
        places = order(list(values.index), nodes, name)
        return values if places is None else values.iloc[places]
    return values


def listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - 8} more" * (len(names) > 8)
    return ", ".join(map(repr, names[:8])) + more
