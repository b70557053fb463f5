"""Read a graph's nodes and branches by number, and refuse the first that is malformed."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn, TypeVar

import networkx as nx
import numpy as np

from flowgraph import branches
from flowgraph.branches import Attributes, Edge, Interval, Node, Symbol
from flowgraph.errors import NetworkError
from flowgraph.graph import insides
from flowgraph.nonlinearities import NONLINEARITIES, Nonlinearity
from flowgraph.support.ranges import check

T = TypeVar("T")
_flat = itertools.chain.from_iterable


def ports(marked: Iterable[tuple[T, Attributes]], side: str) -> list[T]:
    """The nodes marked as "input" or "output", in order."""
    places = {node: marks[side] for node, marks in marked if side in marks}
    return sorted(places, key=places.__getitem__)


def constants(net: nx.DiGraph) -> list[Node]:
    """The nodes that depend on weights alone, and on no input, delay or loop."""
    marks, after = insides.marks(net), insides.after(net)
    waiting = {v: len(into) + ("input" in marks[v]) for v, into in insides.before(net).items()}
    found = [node for node, count in waiting.items() if not count]
    for u in found:
        for v, branch in after[u].items():
            if "delay" not in branch:
                waiting[v] -= 1
                found += [v] * (not waiting[v])
    return found


class Reading:
    """Has the fields of a `Wiring`, each edge's weight in `values`, and the varying `arrays`."""

    def __init__(self, net: nx.DiGraph) -> None:
        self.nodes = list(net)
        number, after = dict(zip(self.nodes, itertools.count())).__getitem__, insides.after(net)
        rows = list(after.values())
        starts = itertools.count() if list(after) == self.nodes else map(number, after)  # in a view
        self.sources = list(_flat(map(itertools.repeat, starts, map(len, rows))))
        self.targets = list(map(number, _flat(rows)))
        instant = self._read_nodes(net)
        self._read_branches(insides.attributes(net))
        self.lagging.update(map(self.targets.__getitem__, self.functions))
        self.lagging -= instant
        for node in self.biases:
            if insides.before(net)[name := self.nodes[node]] or node in self.inputs:
                raise NetworkError(
                    f"{name!r} is fixed at 1: remove the branch or input that feeds it"
                )
        if self.products:
            self._check_products(net)
        self.names: dict[str, int] = {
            name: self.names[name] for name in branches.in_order(self.names)
        }

    def _edge(self, number: int) -> Edge:
        return self.nodes[self.sources[number]], self.nodes[self.targets[number]]

    def _read_nodes(self, net: nx.DiGraph) -> set[int]:
        """Returns the nodes that are said not to lag."""
        self.biases, self.products, self.lagging, instant = (set[int]() for _ in range(4))
        self.rest: dict[int, float] = {}
        marked: list[tuple[int, Attributes]] = []
        bias = branches.BIAS
        for k, (node, marks) in enumerate(insides.marks(net).items()):
            if marks or node is bias:
                if "input" in marks or "output" in marks:
                    marked.append((k, marks))
                if branches.is_bias(node, marks):
                    self.biases.add(k)
                if marks.get("product"):
                    self.products.add(k)
                if "lags" in marks:
                    (self.lagging if marks["lags"] else instant).add(k)
                if "rest" in marks:
                    check(f"the rest of node {node!r}", marks["rest"], "finite", NetworkError)
                    self.rest[k] = float(marks["rest"])
        self.inputs, self.outputs = ports(marked, "input"), ports(marked, "output")
        for side in "input", "output":
            first: dict[Any, int] = {}
            for k, port in marked:
                if side in port and (other := first.setdefault(port[side], k)) != k:
                    raise NetworkError(
                        f"{self.nodes[other]!r} and {self.nodes[k]!r} both have {side}="
                        f"{port[side]!r}, so their order is unknown: give them different numbers"
                    )
        return instant

    def _read_branches(self, edges: Iterable[Attributes]) -> None:
        """The one pass over a network that runs in Python, so common branches call nothing."""
        self.functions: dict[int, Nonlinearity] = {}
        self.delays: dict[int, bool] = {}
        self.varying: dict[int, Symbol | None] = {}
        self.arrays: dict[int, np.ndarray] = {}
        self.frozen, self.values = frozen, values = set[int](), list[float]()
        self.ties, self.limits, self.names = dict[int, int](), dict[int, Interval](), {}
        leaders: dict[Hashable, int] = {}
        bounded, ends = None, branches.OPEN  # the last bounds that were checked
        for edge, branch in enumerate(edges):
            value: Any = branch.get("weight")
            sound = type(value) is float and value - value == 0
            if sound and len(branch) == 1:
                values.append(value)
                continue
            if sound and len(branch) == 2 and branch.get("trainable") is False:
                values.append(value)
                frozen.add(edge)
                continue
            if sound and "function" not in branch and "delay" not in branch:
                trains = branch.get("trainable", True)
            elif (value := self._weight(edge, branch)) is None:
                values.append(0.0)
                continue
            else:
                trains = branch.get("trainable", edge not in self.delays)
            values.append(value)
            if not trains:
                frozen.add(edge)
            if "tie" in branch and (tie := branch["tie"]) is not None:
                try:
                    first = leaders.setdefault(tie, edge)
                except TypeError:
                    self._refuse(edge, f"has tie={tie!r}: use a hashable key")
                if first != edge:
                    self.ties[edge] = first
                    if values[first] != value or (first in frozen) != (not trains):
                        self._refuse_tie(first, edge)
                elif isinstance(tie, str):
                    self.names[tie] = edge
            if "bounds" in branch and (bounds := branch["bounds"]) is not None:
                if bounds is not bounded or not ends[0] <= value <= ends[1]:
                    bounded, ends = bounds, self._bounds(edge, branch, value)
                self.limits[edge] = ends

    def _weight(self, edge: int, branch: Attributes) -> float | None:
        """Note what kind a branch is of, and return its one weight if it has one."""
        name = branch.get("function")
        if len(branch) == 1 and type(name) is str and name in NONLINEARITIES:
            self.functions[edge] = NONLINEARITIES[name]
            return None
        delay, initial = branch.get("delay"), branch.get("initial", 0)
        plain = len(branch) == 2 and type(delay) is int and type(initial) is float
        if plain and delay == 1 and initial - initial == 0:
            self.delays[edge] = initial != 0
            return initial
        u, v = self._edge(edge)
        match branches.kind(u, v, branch):
            case "nonlinear":
                self.functions[edge] = branches.checked_function(name, u, v)
                return None
            case "delay":
                initial = branches.finite(branch.get("initial", 0.0), "initial value", u, v)
                self.delays[edge] = bool(initial or branch.get("trainable"))
                return initial
        gain = branches.checked_gain(branch["weight"], u, v)
        if isinstance(gain, np.ndarray):
            self.varying[edge], self.arrays[edge] = None, gain
        elif isinstance(gain, Symbol) or getattr(gain, "free_symbols", None):
            self.varying[edge] = gain if isinstance(gain, Symbol) else Symbol()
        else:
            return branches.finite(gain, "weight", u, v)
        return None

    def _bounds(self, edge: int, branch: Attributes, value: float) -> Interval:
        if type(bounds := branch["bounds"]) is tuple and len(bounds) == 2:
            low = branches.OPEN[0] if bounds[0] is None else bounds[0]
            high = branches.OPEN[1] if bounds[1] is None else bounds[1]
            if type(low) is type(high) is float and low <= value <= high:
                return low, high
        return branches.checked_bounds(branch, value, *self._edge(edge)) or branches.OPEN

    def _check_products(self, net: nx.DiGraph) -> None:
        before = insides.before(net)
        for node in self.products:
            if not before[name := self.nodes[node]]:
                raise NetworkError(f"product node {name!r} has no factors: add some, or remove it")
        factors = map(self.products.__contains__, self.targets)
        for edge in itertools.compress(itertools.count(), factors):
            u, v = self._edge(edge)
            branch = before[v][u]
            unit = edge not in self.varying and branch.get("weight") == 1
            if not unit or branch.get("trainable") or branch.get("tie") is not None:
                self._refuse(
                    edge,
                    "enters a product node, so it must be a fixed gain of 1: lead it to a new "
                    "node, and make that the factor",
                )
            self.frozen.add(edge)

    def _refuse(self, edge: int, fault: str) -> NoReturn:
        raise NetworkError("branch {!r} -> {!r} {}".format(*self._edge(edge), fault)) from None

    def _refuse_tie(self, first: int, edge: int) -> NoReturn:
        fault = "only one is trainable: freeze both or neither"
        if (one := self.values[first]) != (other := self.values[edge]):
            fault = f"their weights are {one} and {other}: use set_weight"
        (a, b), (u, v) = self._edge(first), self._edge(edge)
        raise NetworkError(f"branches {a!r} -> {b!r} and {u!r} -> {v!r} are tied, but {fault}")
