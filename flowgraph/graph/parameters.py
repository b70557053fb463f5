"""A network's weights by name: to read, to set and to freeze."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import networkx as nx

from flowgraph import branches
from flowgraph.branches import Edge
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.graph import insides, links


def find_ties(net: nx.DiGraph) -> tuple[dict[Hashable, list[Edge]], list[str]]:
    """The branches of every tie, and the names of the parameters."""
    ties: dict[Hashable, list[Edge]] = {}
    for u, after in insides.after(net).items():
        for v, branch in after.items():
            if (tie := branch.get("tie")) is not None and "function" not in branch:
                branches.check_name(tie, "tie")
                ties.setdefault(tie, []).append((u, v))
    return ties, branches.in_order(tie for tie in ties if isinstance(tie, str))


def tied(net: nx.DiGraph, tie: Hashable) -> list[Edge]:
    """The branches of a tie."""
    after = insides.after(net)
    edges = insides.remembered(net, find_ties)[0].get(tie)
    if edges and all(after[u][v].get("tie") == tie for u, v in edges):
        return edges
    return insides.remembered(net, find_ties, anew=True)[0].get(tie, [])


def sharing(net: nx.DiGraph, edge: Edge) -> list[Edge]:
    """A branch, with all that are tied to it."""
    tie = insides.after(net)[edge[0]][edge[1]].get("tie")
    return [edge] if tie is None else tied(net, tie)


def weight_of(net: nx.DiGraph, edge: Edge) -> Any:
    branch = insides.after(net)[edge[0]][edge[1]]
    return branch.get(branches.weight_key(branch), 0.0)


def assign(net: nx.DiGraph, edge: Edge, weight: Any) -> None:
    """Set the weight of a branch, and of all that are tied to it."""
    after, edges = insides.after(net), sharing(net, edge)
    weight = branches.finite(weight, "weight", *edge)
    for u, v in edges:
        branches.checked_bounds(after[u][v], weight, u, v)
    for u, v in edges:
        after[u][v][branches.weight_key(after[u][v])] = weight


class Parameters(Mapping[str, float]):
    """A network's named parameters, which are its ties with a string for a key.

    It is a live view. Setting an item, or calling `update`, sets all the branches of the tie.
    """

    def __init__(self, net: nx.DiGraph) -> None:
        self._net = net

    def _first(self, name: str) -> Edge:
        if not (isinstance(name, str) and (edges := tied(self._net, name))):
            raise links.no_parameter(name, self)
        return edges[0]

    def __getitem__(self, name: str) -> float:
        edges = insides.remembered(self._net, find_ties)[0].get(name) if type(name) is str else None
        # A tie may have many branches, and reading needs only one.
        if not edges or insides.after(self._net)[edges[0][0]][edges[0][1]].get("tie") != name:
            edges = [self._first(name)]
        return weight_of(self._net, edges[0])

    def __setitem__(self, name: str, value: float) -> None:
        assign(self._net, self._first(name), value)

    def update(self, values: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Set several. If one is refused, none is set."""
        new = {**dict({} if values is None else values), **named}
        old = {name: self[name] for name in new}
        try:
            for name, value in new.items():
                self[name] = value
        except NetworkError:
            for name, value in old.items():
                self[name] = value
            raise

    def __iter__(self) -> Iterator[str]:
        return iter(insides.remembered(self._net, find_ties)[1])

    def __len__(self) -> int:
        return len(insides.remembered(self._net, find_ties)[1])

    def __repr__(self) -> str:
        return repr(dict(self))


def set_trainable(net: nx.DiGraph, keys: list[Any], trainable: bool) -> None:
    after = insides.after(net)
    # One branch stands for each tie, however many of its branches are named.
    ties = {(u, v): after[u][v].get("tie") for u, v in selected(net, keys)}
    if trainable and not ties:
        raise NetworkError(f"{keys!r} has no weights to unfreeze: name its links")
    chosen = {(edge, None) if tie is None else (None, tie): edge for edge, tie in ties.items()}
    for u, v in [shared for edge in chosen.values() for shared in sharing(net, edge)]:
        if holds_weight(net, u, v):
            after[u][v]["trainable"] = trainable
            if trainable and "weight" in after[u][v]:
                del after[u][v]["trainable"]


def selected(net: nx.DiGraph, key: Any) -> list[Edge]:
    """The branches with a weight that a parameter, part, unit or link stands for."""
    before, marks = insides.before(net), insides.marks(net)
    if isinstance(key, list | set | frozenset):
        return [edge for one in key for edge in selected(net, one)]
    if isinstance(key, nx.Graph):
        raise NotFoundError("a part goes by its name here: see the network's parts")
    branches.check_name(key)
    if isinstance(key, str) and ((edges := _named(net, key)) or key in net.graph.get("parts", ())):
        return edges
    if key in marks:
        total = links.sum_of(net, key)
        return [(u, total) for u in before[total] if holds_weight(net, u, total)]
    if isinstance(key, tuple):
        return [links.branch_of(net, key)]
    raise NotFoundError(f"the network has no parameter, part or unit {key!r}: see its summary")


def _named(net: nx.DiGraph, key: str) -> list[Edge]:
    """The branches of the parameter `key`, or of its elements, or of the part `key`."""
    ties, names = insides.remembered(net, find_ties)
    if key in ties:
        return ties[key][:1]
    inner = (name for name in names if name.startswith((f"{key}[", f"{key}.")))
    parts = (tie for tie in ties if branches.part_of(tie) == key)
    return [ties[tie][0] for tie in (*inner, *parts)]


def holds_weight(net: nx.DiGraph, u: Hashable, v: Hashable) -> bool:
    """Whether a branch is a constant gain into a sum, or a delay with a weight to start from."""
    branch = insides.after(net)[u][v]
    if "delay" in branch:
        return "tie" in branch or "trainable" in branch
    constant = "weight" in branch and not branches.varies(branch["weight"])
    return constant and not insides.marks(net)[v].get("product")
