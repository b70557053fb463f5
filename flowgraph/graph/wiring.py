"""A network read into flat lists, and checked on the way."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import networkx as nx
import numpy as np

from flowgraph import branches
from flowgraph.branches import Attributes, Edge, Node, Symbol
from flowgraph.errors import NetworkError
from flowgraph.nonlinearities import NONLINEARITIES, Nonlinearity

T = TypeVar("T")


@dataclass
class Wiring:
    """Everything about a network except its gains' values.

    Nodes and edges are numbered in networkx's order. An edge that is in none of `functions`,
    `delays` and `varying` is a constant gain.
    """

    nodes: list[Node]
    sources: list[int]
    targets: list[int]
    inputs: list[int]
    outputs: list[int]
    biases: set[int]
    products: set[int]
    lagging: set[int]  # the outputs of units, where the chapter puts its RC circuits
    functions: dict[int, Nonlinearity] = field(default_factory=dict)
    delays: dict[int, bool] = field(default_factory=dict)  # whether each has an initial value
    varying: dict[int, Symbol | None] = field(default_factory=dict)  # None for an array
    frozen: set[int] = field(default_factory=set)
    ties: dict[int, int] = field(default_factory=dict)  # to the first edge of the same tie

    @cached_property
    def free(self) -> np.ndarray:
        """For each edge, its place in the vector of free weights, or -1."""
        first = np.ones(len(self.sources), bool)
        first[[*self.functions, *self.varying, *self.frozen, *self.ties]] = False
        place = np.where(first, np.cumsum(first) - 1, -1)
        place[list(self.ties)] = place[list(self.ties.values())]
        return place

    @cached_property
    def free_edges(self) -> np.ndarray:
        """For each free weight, the first edge that carries it."""
        first = self.free >= 0
        first[list(self.ties)] = False
        return np.flatnonzero(first)

    @cached_property
    def trained(self) -> tuple[np.ndarray, np.ndarray]:
        """All the edges that carry a free weight, and their places in the vector."""
        edges = np.flatnonzero(self.free >= 0)
        return edges, self.free[edges]

    @cached_property
    def delayed(self) -> list[int]:
        """The nodes whose past values are the network's state."""
        return list(dict.fromkeys(self.sources[edge] for edge in self.delays))

    @cached_property
    def incoming(self) -> list[list[int]]:
        """For each node, the edges that end in it."""
        return _by_node(self.targets, len(self.nodes))

    @cached_property
    def outgoing(self) -> list[list[int]]:
        """For each node, the edges that start at it."""
        return _by_node(self.sources, len(self.nodes))

    @property
    def instantaneous(self) -> tuple[list[int], list[int]]:
        """The sources and the targets of the edges that are not delays."""
        if not self.delays:
            return self.sources, self.targets
        kept = [edge not in self.delays for edge in range(len(self.sources))]
        return [*itertools.compress(self.sources, kept)], [*itertools.compress(self.targets, kept)]

    @cached_property
    def before(self) -> dict[int, list[int]]:
        """For each node, the nodes that it depends on within one step."""
        return {
            node: [self.sources[edge] for edge in edges if edge not in self.delays]
            for node, edges in enumerate(self.incoming)
        }

    @property
    def loops(self) -> list[list[int]]:
        """The nodes of each loop without a delay."""
        return [nodes for nodes in components(self.before) if is_loop(nodes, self.before)]

    @cached_property
    def node_numbers(self) -> dict[Node, int]:
        return {node: number for number, node in enumerate(self.nodes)}

    @cached_property
    def edge_numbers(self) -> dict[Edge, int]:
        return {self.edge(number): number for number in range(len(self.sources))}

    def edge(self, number: int) -> Edge:
        return self.nodes[self.sources[number]], self.nodes[self.targets[number]]

    def key(self) -> Hashable:
        """A hashable copy, which only an equal wiring has too."""
        parts = (getattr(self, name) for name in self.__match_args__)
        return tuple([tuple(part.items() if type(part) is dict else part) for part in parts])


@dataclass
class Gains:
    """By edge number, the values of a network's gains and the initial values of its delays."""

    constant: np.ndarray
    varying: dict[int, np.ndarray]


def ports(marked: Iterable[tuple[T, Attributes]], side: str) -> list[T]:
    """The nodes marked as "input" or "output", in order."""
    places = {node: marks[side] for node, marks in marked if side in marks}
    return sorted(places, key=places.__getitem__)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Pause the cycle collector, which would scan a large graph again and again as it is copied."""
    if enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@uncollected()
def read(net: nx.DiGraph) -> tuple[Wiring, Gains]:
    """Take a snapshot of a network, or raise `NetworkError` for its first fault."""
    number = dict(zip(net, itertools.count()))
    starts, adjacency = map(number.__getitem__, net._adj), list(net._adj.values())
    return from_lists(
        net,
        [u for u, after in zip(starts, adjacency) for _ in after],
        list(map(number.__getitem__, itertools.chain.from_iterable(adjacency))),
        (branch for after in adjacency for branch in after.values()),
    )


def from_lists(
    net: nx.DiGraph, sources: list[int], targets: list[int], edges: Iterable[Attributes]
) -> tuple[Wiring, Gains]:
    """As `read`, given the numbers of each branch's ends, and its attributes."""
    wiring = Wiring(
        list(net), sources, targets, [], [], biases=set(), products=set(), lagging=set()
    )
    marked = []
    for k, (node, marks) in enumerate(net._node.items()):
        if marks or node is branches.BIAS:
            if "input" in marks or "output" in marks:
                marked.append((k, marks))
            if branches.is_bias(node, marks):
                wiring.biases.add(k)
            if marks.get("product"):
                wiring.products.add(k)
            if marks.get("lags"):
                wiring.lagging.add(k)
    wiring.inputs, wiring.outputs = ports(marked, "input"), ports(marked, "output")
    edges = list(edges) if wiring.products else edges
    values = []
    arrays: dict[int, np.ndarray] = {}
    tied: dict[Hashable, int] = {}
    for edge, branch in enumerate(edges):
        value, plain = branch.get("weight"), len(branch) == 1
        if plain and type(value) is float and value - value == 0:
            values.append(value)
        elif plain and type(name := branch.get("function")) is str and name in NONLINEARITIES:
            wiring.functions[edge] = NONLINEARITIES[name]
            values.append(0.0)
        elif isinstance(value := _read_branch(wiring, edge, branch, tied), np.ndarray):
            arrays[edge] = value
            values.append(0.0)
        else:
            values.append(value)
    wiring.lagging.update(map(wiring.targets.__getitem__, wiring.functions))
    _check_nodes(wiring, edges)
    _check_ties(wiring, values)
    return wiring, Gains(np.array(values, float), arrays)


def _read_branch(wiring: Wiring, edge: int, branch: Attributes, tied: dict[Hashable, int]) -> Any:
    """Note what is special about a branch, and return its gain."""
    u, v = wiring.edge(edge)
    match branches.kind(u, v, branch):
        case "nonlinear":
            wiring.functions[edge] = branches.checked_function(branch["function"], u, v)
            return 0.0
        case "delay":
            initial = branches.finite(branch.get("initial", 0.0), "initial value", u, v)
            wiring.delays[edge] = bool(initial or branch.get("trainable"))
            if not branch.get("trainable"):
                wiring.frozen.add(edge)
            return initial
    gain = branches.checked_gain(branch["weight"], u, v)
    if isinstance(gain, np.ndarray):
        wiring.varying[edge] = None
        return gain
    if isinstance(gain, Symbol) or getattr(gain, "free_symbols", None):
        wiring.varying[edge] = gain if isinstance(gain, Symbol) else Symbol()
        return 0.0
    if not branch.get("trainable", True):
        wiring.frozen.add(edge)
    if (tie := branch.get("tie")) is not None:
        if not isinstance(tie, Hashable):
            raise NetworkError(f"branch {u!r} -> {v!r} has tie={tie!r}: use a hashable key")
        if tied.setdefault(tie, edge) != edge:
            wiring.ties[edge] = tied[tie]
    return branches.finite(gain, "weight", u, v)


def _check_nodes(wiring: Wiring, edges: Any) -> None:
    for node in wiring.biases.intersection(itertools.chain(wiring.targets, wiring.inputs)):
        name = wiring.nodes[node]
        raise NetworkError(f"{name!r} is fixed at 1: remove the branch or input that feeds it")
    for node in wiring.products:
        name = wiring.nodes[node]
        if not wiring.incoming[node]:
            raise NetworkError(f"product node {name!r} has no factors: add some, or remove it")
        for edge in wiring.incoming[node]:
            branch = edges[edge]
            unit = edge not in wiring.varying and branch.get("weight") == 1
            if not unit or branch.get("trainable") or branch.get("tie") is not None:
                raise NetworkError(
                    f"branch {wiring.edge(edge)[0]!r} -> {name!r} enters a product node, so it "
                    "must be a fixed gain of 1: lead it to a new node, and make that the factor"
                )
            wiring.frozen.add(edge)


def _check_ties(wiring: Wiring, values: list[float]) -> None:
    for edge, first in wiring.ties.items():
        if values[edge] != values[first]:
            fault = f"their weights are {values[first]} and {values[edge]}: use set_weight"
        elif (edge in wiring.frozen) != (first in wiring.frozen):
            fault = "only one is trainable: freeze both or neither"
        else:
            continue
        (a, b), (u, v) = wiring.edge(first), wiring.edge(edge)
        raise NetworkError(f"branches {a!r} -> {b!r} and {u!r} -> {v!r} are tied, but {fault}")


def components(before: Mapping[int, list[int]]) -> Iterator[list[int]]:
    """A graph's strongly connected components, each after those that feed it.

    `before` maps every node to the nodes with a branch into it.
    """
    graph = nx.DiGraph()
    # The search only iterates over neighbours, so it can read the lists without a copy.
    graph._node = graph._adj = before
    return map(sorted, nx.strongly_connected_components(graph))


def _by_node(ends: list[int], count: int) -> list[list[int]]:
    edges: list[list[int]] = [[] for _ in range(count)]
    for edge, node in enumerate(ends):
        edges[node].append(edge)
    return edges


def reachable(nodes: set[int], ends: list[int], edges: list[list[int]]) -> set[int]:
    """Add to `nodes` all that following each node's `edges` to their `ends` leads to."""
    stack = list(nodes)
    while stack:
        for edge in edges[stack.pop()]:
            if (end := ends[edge]) not in nodes:
                nodes.add(end)
                stack.append(end)
    return nodes


def is_loop(component: list[int], before: Mapping[int, list[int]]) -> bool:
    return len(component) > 1 or component[0] in before[component[0]]
