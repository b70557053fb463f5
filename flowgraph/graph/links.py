"""Links as users name them, and the branches that carry them.

A link goes from a node's value, now or some steps ago, to a unit's sum. Users write it as
`(source, target)` or `(source, target, delay)`. The functions here take a network or its `Wiring`.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping
from numbers import Real
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from flowgraph.branches import Edge, Node, refuse_second
from flowgraph.errors import NetworkError, NotFoundError, listing
from flowgraph.graph import insides
from flowgraph.graph.insides import Adjacency
from flowgraph.graph.wiring import Wiring
from flowgraph.support.ranges import WHOLE, check

Graph: TypeAlias = nx.DiGraph | Wiring


def _neighbours(graph: Graph) -> tuple[Adjacency, Adjacency]:
    """The branches into each node, and those out of it."""
    if isinstance(graph, Wiring):
        return graph.neighbours
    return insides.before(graph), insides.after(graph)


def sum_of(graph: Graph, unit: Node) -> Node:
    """The node before a unit's nonlinearity. Any other node is its own sum."""
    before, _ = _neighbours(graph)
    if not (isinstance(unit, Node) and unit in before):
        raise no_node(unit, before)
    if len(before[unit]) == 1:
        ((total, branch),) = before[unit].items()
        if "function" in branch:
            return total
    return (unit, "sum") if (unit, "sum") in before else unit


def branch_of(graph: Graph, link: Any) -> Edge:
    """The branch that holds a link's weight: a gain, or a delay whose initial value can train."""
    first, *others = branches_of(graph, link)
    if others:
        raise NetworkError(
            f"{len(others) + 1} parallel links lead from {link[0]!r} to {link[1]!r}, so this names "
            "no one weight: to_edges lists them all, and a tie with a string key names one"
        )
    return first


def branches_of(graph: Graph, link: Any) -> list[Edge]:
    """As `branch_of`, with one for each of several parallel links."""
    if not (isinstance(link, tuple | list) and len(link) in (2, 3)):
        raise NotFoundError(
            f"{link!r} is no link: write (source, target) or (source, target, delay)"
        )
    source, target, delay = (*link, 0)[:3]
    check("delay", delay, WHOLE, NetworkError)
    before, after = _neighbours(graph)
    total = sum_of(graph, target)
    sum_of(graph, source)
    taps = [source] if delay < len(before) else []
    for _ in range(min(delay, len(before))):
        taps = [*{v: None for u in taps for v, branch in after[u].items() if "delay" in branch}]
    for u in taps:
        if _has_weight(before[target].get(u, {})):
            return [(u, target)]
    if edges := _carriers(after, taps, total):
        return edges
    if not delay and source in before[target]:
        raise NotFoundError(
            f"branch {source!r} -> {target!r} has no weight: choose a gain that has one"
        )
    fed = listing(u for u, branch in before[total].items() if "weight" in branch)
    raise NotFoundError(
        f"the network has no gain {source!r} -> {target!r} with delay={delay}: "
        + (f"the gains into {target!r} come from {fed}" if fed else "see its edges")
    )


def _has_weight(branch: Mapping[str, Any]) -> bool:
    return "weight" in branch or bool("delay" in branch and branch.get("trainable"))


def _carriers(after: Adjacency, taps: list[Node], total: Node) -> list[Edge]:
    """The branch with the weight of each link from a tap to a sum, straight or through helpers."""
    found: dict[Edge, None] = {}
    ways: list[tuple[Node, Edge | None]] = [(tap, None) for tap in taps]
    seen = {*taps, total}
    for u, held in ways:
        if _has_weight(after[u].get(total, {})):
            found[held or (u, total)] = None
        for v in [v for v in after[u] if type(v) is tuple and len(v) == 3]:
            if v[1] in ("copy", "times", "total") and v not in seen:
                seen.add(v)
                ways.append((v, (u, v) if v[1] == "times" else held))
    return list(found)


def link_of(graph: Graph, u: Node, v: Node) -> tuple[Node, Node, int]:
    """The source, target and delay that a user would give for the branch from u to v."""
    before, after = _neighbours(graph)
    delay = 0
    while isinstance(u, tuple) and u[1:2] == ("delay",) and len(before[u]) == 1:
        ((earlier, branch),) = before[u].items()
        if "delay" not in branch or delay > len(before):
            break
        u, delay = earlier, delay + 1
    units = [w for w in after[v] if sum_of(graph, w) == v != w]
    return u, units[0] if len(units) == 1 else v, delay


def place_of(wiring: Wiring, key: Any) -> int:
    """The place among the free weights of a parameter's name, or of a link."""
    if isinstance(key, str):
        if key not in wiring.names:
            raise no_parameter(key, wiring.names)
        edge, what = wiring.names[key], f"parameter {key!r} is frozen, so it"
    else:
        u, v = branch_of(wiring, key)
        edge, what = wiring.neighbours[0][v][u]["number"], f"branch {key[0]!r} -> {key[1]!r}"
    if wiring.free[edge] < 0:
        raise NotFoundError(f"{what} has no free weight: only a trainable gain does")
    return int(wiring.free[edge])


def no_node(name: Any, nodes: Container[Node]) -> NotFoundError:
    several = type(name) is tuple and all(isinstance(n, str | int) and n in nodes for n in name)
    remedy = "for several nodes, pass a list" if several else "see its nodes, or add it first"
    return NotFoundError(f"the network has no node {name!r}: {remedy}")


def no_parameter(name: Any, names: Mapping[str, Any]) -> NotFoundError:
    known = f"it has {listing(names)}" if names else "name one with tie='name'"
    return NotFoundError(f"the network has no parameter {name!r}: {known}")


def label(wiring: Wiring, place: int) -> str:
    """A free weight in the user's words: its parameter's name, or else its link."""
    edge = int(wiring.free_edges[place])
    if edge in wiring.named:
        return wiring.named[edge]
    if edge in wiring.delays:
        return f"initial value of {wiring.edge(edge)[1]!r}"
    source, target, delay = link_of(wiring, *wiring.edge(edge))
    return f"{source!r} -> {target!r}" + f" with delay {delay}" * bool(delay)


def per_weight(wiring: Wiring, given: Any, default: float, name: str) -> np.ndarray:
    """A number for each free weight, from one for all or a dict by parameter or link."""
    if isinstance(given, Real):
        return np.full(len(wiring.free_edges), float(given))
    if not isinstance(given, Mapping):
        raise ValueError(f"{name}={given!r}: use one number, or a dict by parameter or link")
    values, keys = np.full(len(wiring.free_edges), float(default)), dict[int, Any]()
    for key, value in given.items():
        check(f"{name}[{key!r}]", value, "finite")
        other = keys.setdefault(place := place_of(wiring, key), key)
        if given[other] != value:
            raise ValueError(f"{name} has {other!r} and {key!r}, which are one weight: keep one")
        values[place] = value
    return values


def delay_line(net: nx.DiGraph, source: Node, delay: int) -> list[Node]:
    """The nodes that hold `source` now, one step ago, and so on up to `delay`."""
    line, before = (
        [source, *((source, "delay", k) for k in range(1, delay + 1))],
        insides.before(net),
    )
    for u, v in itertools.pairwise(line):
        if v in before and ("delay" not in before[v].get(u, ()) or len(before[v]) > 1):
            raise NetworkError(f"the delay line of {source!r} needs the name {v!r}: free it")
    return line


def refuse_repeats(net: nx.DiGraph, starts: list[Node], sums: list[Node]) -> None:
    """Refuse to link every start to every sum, if that gives some pair a second branch."""
    before = insides.before(net)
    distinct = len(set(starts)) == len(starts) and len(set(sums)) == len(sums)
    if distinct and all(before[v].keys().isdisjoint(starts) for v in sums):
        return
    seen = set[Edge]()
    for v, u in itertools.product(sums, starts):
        if u in before[v] or (u, v) in seen:
            refuse_second(u, v)
        seen.add((u, v))
