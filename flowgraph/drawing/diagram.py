"""A network's structure, as every view needs it."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.branches import Node
from flowgraph.graph.wiring import read
from flowgraph.network import Network, require_network


class Diagram:
    """Nodes and branches by their numbers in the wiring, with the units found among them.

    A transposed network is turned back here, and its arrows are reversed only when they are drawn.
    It thus gets the geometry of the network that it came from.
    """

    def __init__(self, net: Network) -> None:
        require_network(net)
        self.wiring, self.gains = wiring, _ = read(net)
        self.nodes = wiring.nodes
        self.transposed = bool(net.graph.get("transposed"))
        way = -1 if self.transposed else 1
        self.sources, self.targets = (wiring.sources, wiring.targets)[::way]
        self.inputs, self.outputs = (wiring.inputs, wiring.outputs)[::way]
        self.varying = {e: net.edges[wiring.edge(e)] for e in wiring.varying}
        self.slopes = {e: own["slope_of"] for e, own in self.varying.items() if "slope_of" in own}
        self.expressions = {
            e: own["weight"]
            for e, own in self.varying.items()
            if hasattr(own["weight"], "free_symbols")
        }
        """The gains that are sympy's."""
        self.functions = wiring.functions | self.slopes
        self.boxed = {*self.functions, *wiring.delays}
        self.fan_in = Counter(self.targets + self.inputs)
        self.fan_out = Counter(self.sources + self.outputs)
        silent = {k for k, node in enumerate(net) if net.nodes[node].get("bias") is False}
        special = {*self.outputs, *(self.sources[e] for e in self.boxed)}
        self.stubs = {
            k for k in wiring.biases | silent if self.fan_out[k] and not self.fan_in[k]
        } - special
        """The constant nodes that are drawn as a stub at each node they feed."""

    @cached_property
    def edges(self) -> list[int]:
        """The branches, in an order that transposition does not change."""
        return np.lexsort((self.targets, self.sources)).tolist()

    def ends(self, edge: int) -> tuple[int, int]:
        return self.sources[edge], self.targets[edge]

    @cached_property
    def sums(self) -> dict[int, int]:
        """For the summing node of each unit, the unit's output."""
        sums: dict[int, int] = {}
        taken: set[int] = set()
        for u, v in sorted(map(self.ends, self.functions)):
            alone = self.fan_out[u] == self.fan_in[v] == 1 and u != v
            if alone and not {u, v} & taken and u not in self.wiring.biases:
                sums[u] = v
                taken |= {u, v}
        return sums

    @cached_property
    def units(self) -> list[int]:
        """The output of each unit. A node that is part of no unit counts as one."""
        return [k for k in range(len(self.nodes)) if k not in self.sums and k not in self.stubs]

    @cached_property
    def unit_of(self) -> np.ndarray:
        """For each node, the output of its unit."""
        unit = np.arange(len(self.nodes))
        unit[list(self.sums)] = list(self.sums.values())
        return unit

    @cached_property
    def links(self) -> np.ndarray:
        """The branches that join units: all but their own nonlinearities and their biases."""
        return np.flatnonzero(~np.isin(self.sources, [*self.sums, *self.stubs]))

    @cached_property
    def biases(self) -> np.ndarray:
        """The branches that are drawn as stubs."""
        return np.flatnonzero(np.isin(self.sources, list(self.stubs)))

    @cached_property
    def unused(self) -> set[int]:
        """The inputs that no branch touches, as pruning leaves them."""
        return {k for k in self.inputs if (self.fan_in[k], self.fan_out[k]) == (1, 0)}

    def unit_ends(self, edges: Any) -> np.ndarray:
        """A row with the source's and the target's unit, for each of some branches."""
        return self.unit_of[np.array([self.sources, self.targets], int).T[edges]]

    @cached_property
    def instant_links(self) -> list[tuple[int, int]]:
        """The units at the ends of each link that is not a delay."""
        return self.unit_ends(np.setdiff1d(self.links, list(self.wiring.delays))).tolist()

    @cached_property
    def ties(self) -> dict[int, int]:
        """For each branch that shares its weight, the number of its tie."""
        first = self.wiring.ties | {edge: edge for edge in self.wiring.ties.values()}
        numbers: dict[int, int] = {}
        return {e: numbers.setdefault(first[e], len(numbers)) for e in self.edges if e in first}

    def is_wire(self, edge: int) -> bool:
        """Whether a branch is a fixed gain of 1, which textbooks leave unlabelled."""
        fixed = edge in self.wiring.frozen and edge not in self.boxed
        return fixed and self.sources[edge] not in self.stubs and self.gains.constant[edge] == 1

    def is_frozen(self, edge: int) -> bool:
        return edge in self.wiring.frozen and self.weighted[edge] and not self.is_wire(edge)

    @cached_property
    def weighted(self) -> np.ndarray:
        """For each branch, whether it is a constant gain, to which the gradient rule applies."""
        weighted = ~np.isin(self.wiring.targets, list(self.wiring.products))
        weighted[[*self.boxed, *self.wiring.varying]] = False
        return weighted

    @cached_property
    def steps(self) -> dict[int, tuple[Node, int]]:
        """If the network was unrolled, each node's former name and its step. Else empty."""
        names: dict[int, Any] = {k: n for k, n in enumerate(self.nodes) if k not in self.stubs}
        if not all(type(n) is tuple and len(n) == 2 and type(n[1]) is int for n in names.values()):
            return {}
        former, times = ({name[part] for name in names.values()} for part in (0, 1))
        if times != set(range(len(times))) or len(former) * len(times) != len(names):
            return {}
        for edge, (u, v) in enumerate(zip(self.sources, self.targets)):
            lag = names[v][1] - names[u][1] if u in names else 0
            if lag and not (lag == 1 and self.is_wire(edge)):
                return {}
        return names
