"""A network in the making, with its nodes by number and its branches in arrays."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowgraph.branches import Node
from flowgraph.errors import NetworkError
from flowgraph.graph import insides
from flowgraph.network import Network


@dataclass
class Draft:
    """Nodes by number, and branches as they are laid."""

    names: list[Node] = field(default_factory=list)
    marks: dict[int, dict[str, Any]] = field(default_factory=dict)
    ends: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    branches: list[dict[str, Any]] = field(default_factory=list)

    def add(self, names: Iterable[Node]) -> np.ndarray:
        first = len(self.names)
        self.names += names
        return np.arange(first, len(self.names))

    def helpers(self, units: np.ndarray, role: str) -> np.ndarray:
        """A new node for each of these nodes of units."""
        owners = map(self.names.__getitem__, units.tolist())
        return self.add(list(zip(owners, itertools.repeat(role), itertools.count(len(self.names)))))

    def join(self, sources: Any, targets: Any, branches: list[dict[str, Any]]) -> None:
        self.ends.append((np.full(len(branches), sources, int), np.asarray(targets, int)))
        self.branches += branches

    def network(self, attributes: Mapping[str, Any]) -> Network:
        net, marks = Network(), [self.marks.get(k) or {} for k in range(len(self.names))]
        net.graph.update(attributes)
        sources, targets = map(np.concatenate, zip(*self.ends))
        insides.fill_numbered(net, self.names, marks, (sources, targets), self.branches)
        if len(net) < len(self.names):
            ((name, _),) = Counter(self.names).most_common(1)
            raise NetworkError(f"the network needs the name {name!r} for itself: rename that unit")
        return net


def fixed(values: Any) -> list[dict[str, Any]]:
    return [{"weight": value, "trainable": False} for value in values.tolist()]
