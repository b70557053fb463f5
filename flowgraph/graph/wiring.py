"""A network read into flat lists, and checked on the way."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import networkx as nx
import numpy as np

from flowgraph import branches
from flowgraph.branches import Attributes, Edge, Interval, Node, Symbol
from flowgraph.errors import NetworkError
from flowgraph.graph import insides
from flowgraph.graph.insides import Adjacency, components
from flowgraph.nonlinearities import NONLINEARITIES, Nonlinearity
from flowgraph.support.indexing import integers, marked
from flowgraph.support.ranges import check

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
    names: dict[str, int] = field(default_factory=dict)  # of parameters, to their first edges
    limits: dict[int, Interval] = field(default_factory=dict)  # the bounds of each edge with any
    rest: dict[int, float] = field(default_factory=dict)  # where a loop's nodes start, if not at 0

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
    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The lowest and the highest value of each free weight, or None if all are unbounded."""
        places = self.free[list(self.limits)]
        if not (free := places >= 0).any():
            return None
        ends = np.array(list(self.limits.values()))[free]
        low, high = (np.full(len(self.free_edges), end) for end in branches.OPEN)
        np.maximum.at(low, places[free], ends[:, 0])
        np.minimum.at(high, places[free], ends[:, 1])
        return low, high

    @cached_property
    def parameters(self) -> dict[str, int]:
        """For each named parameter that is not frozen, its place among the free weights."""
        return {name: int(self.free[e]) for name, e in self.names.items() if self.free[e] >= 0}

    @cached_property
    def named(self) -> dict[int, str]:
        """For each edge that carries a named parameter, the name."""
        first = {edge: name for name, edge in self.names.items()}
        return first | {edge: first[head] for edge, head in self.ties.items() if head in first}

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

    @cached_property
    def ends(self) -> np.ndarray:
        """`sources` and `targets`, as two rows."""
        return np.array((self.sources, self.targets), np.int64)

    @property
    def instantaneous(self) -> np.ndarray:
        """The `ends` of the edges that are not delays."""
        if not self.delays:
            return self.ends
        return self.ends.compress(~marked(len(self.sources), self.delays), axis=1)

    @cached_property
    def nonlinear(self) -> list[tuple[Nonlinearity, np.ndarray]]:
        """Each function, with the edges that apply it."""
        edges: dict[int, list[int]] = defaultdict(list)
        for edge, function in self.functions.items():
            edges[id(function)].append(edge)
        return [(self.functions[some[0]], integers(some)) for some in edges.values()]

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

    @cached_property
    def neighbours(self) -> tuple[Adjacency, Adjacency]:
        """As a network's `pred` and `succ`. A branch shows only its kind and its `number`."""
        return _Neighbours(self, into=True), _Neighbours(self, into=False)

    def edge(self, number: int) -> Edge:
        return self.nodes[self.sources[number]], self.nodes[self.targets[number]]

    def key(self) -> Hashable:
        """A hashable copy, which only an equal wiring has too."""
        parts = (getattr(self, name) for name in self.__match_args__)
        return tuple([tuple(part.items() if type(part) is dict else part) for part in parts])


class _Neighbours(Mapping[Node, Mapping[Node, dict[str, Any]]]):
    """The branches into or out of each node, filed when the node is first asked for."""

    def __init__(self, wiring: Wiring, into: bool) -> None:
        self._wiring, self._into, self._filed = wiring, into, dict[Node, Any]()

    def __getitem__(self, node: Node) -> Mapping[Node, dict[str, Any]]:
        if node not in self._filed:
            w = self._wiring
            edges, ends = (w.incoming, w.sources) if self._into else (w.outgoing, w.targets)
            branches = edges[w.node_numbers[node]]
            self._filed[node] = {w.nodes[ends[edge]]: self._branch(edge) for edge in branches}
        return self._filed[node]

    def _branch(self, edge: int) -> dict[str, Any]:
        w = self._wiring
        kind = "function" if edge in w.functions else "delay" if edge in w.delays else "weight"
        return {kind: True, "number": edge, "trainable": edge not in w.frozen}

    def __contains__(self, node: object) -> bool:
        return node in self._wiring.node_numbers

    def __iter__(self) -> Iterator[Node]:
        return iter(self._wiring.nodes)

    def __len__(self) -> int:
        return len(self._wiring.nodes)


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
    following = insides.after(net)
    starts, adjacency = map(number.__getitem__, following), list(following.values())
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
    marked: list[tuple[int, Attributes]] = []
    instant = set[int]()
    for k, (node, marks) in enumerate(insides.marks(net).items()):
        if marks or node is branches.BIAS:
            if "input" in marks or "output" in marks:
                marked.append((k, marks))
            if branches.is_bias(node, marks):
                wiring.biases.add(k)
            if marks.get("product"):
                wiring.products.add(k)
            if "lags" in marks:
                (wiring.lagging if marks["lags"] else instant).add(k)
            if "rest" in marks:
                check(f"the rest of node {node!r}", marks["rest"], "finite", NetworkError)
                wiring.rest[k] = float(marks["rest"])
    wiring.inputs, wiring.outputs = ports(marked, "input"), ports(marked, "output")
    _check_ports(wiring, marked)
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
        elif len(branch) == 2 and _within(value, branch.get("bounds")):
            wiring.limits[edge] = branch["bounds"]
            values.append(branch["weight"])
        elif isinstance(value := _read_branch(wiring, edge, branch, tied), np.ndarray):
            arrays[edge] = value
            values.append(0.0)
        else:
            values.append(value)
    wiring.lagging.update(map(wiring.targets.__getitem__, wiring.functions))
    wiring.lagging -= instant
    _check_nodes(wiring, edges)
    _check_ties(wiring, values)
    wiring.names = {name: wiring.names[name] for name in branches.in_order(wiring.names)}
    return wiring, Gains(np.array(values, float), arrays)


def _within(weight: Any, bounds: Any) -> bool:
    """Whether a weight and its bounds are plain floats in order, which need no more checks."""
    if type(weight) is not float or type(bounds) is not tuple or len(bounds) != 2:
        return False
    return type(bounds[0]) is type(bounds[1]) is float and bounds[0] < weight < bounds[1]


def _read_branch(wiring: Wiring, edge: int, branch: Attributes, tied: dict[Hashable, int]) -> Any:
    """Note what is special about a branch, and return its gain."""
    u, v = wiring.edge(edge)
    match branches.kind(u, v, branch):
        case "nonlinear":
            wiring.functions[edge] = branches.checked_function(branch["function"], u, v)
            return 0.0
        case "delay":
            gain = branches.finite(branch.get("initial", 0.0), "initial value", u, v)
            trainable = branch.get("trainable")
            wiring.delays[edge] = bool(gain or trainable)
        case _:
            gain, trainable = (
                branches.checked_gain(branch["weight"], u, v),
                branch.get("trainable", True),
            )
            if isinstance(gain, np.ndarray):
                wiring.varying[edge] = None
                return gain
            if isinstance(gain, Symbol) or getattr(gain, "free_symbols", None):
                wiring.varying[edge] = gain if isinstance(gain, Symbol) else Symbol()
                return 0.0
            gain = branches.finite(gain, "weight", u, v)
    if not trainable:
        wiring.frozen.add(edge)
    if (tie := branch.get("tie")) is not None:
        if not isinstance(tie, Hashable):
            raise NetworkError(f"branch {u!r} -> {v!r} has tie={tie!r}: use a hashable key")
        if tied.setdefault(tie, edge) != edge:
            wiring.ties[edge] = tied[tie]
        elif isinstance(tie, str):
            wiring.names[tie] = edge
    if ends := branches.checked_bounds(branch, gain, u, v):
        wiring.limits[edge] = ends
    return gain


def _check_ports(wiring: Wiring, marked: list[tuple[int, Attributes]]) -> None:
    for side in "input", "output":
        first: dict[Any, int] = {}
        for node, marks in marked:
            if side in marks and (other := first.setdefault(marks[side], node)) != node:
                raise NetworkError(
                    f"{wiring.nodes[other]!r} and {wiring.nodes[node]!r} both have {side}="
                    f"{marks[side]!r}, so their order is unknown: give them different numbers"
                )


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
