"""Orders in which to compute the nodes of a graph, which are numbered from 0."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowgraph.graph.wiring import components, is_loop

Stage = list[int]
"""Nodes that do not depend on each other."""

_SIFTINGS = 3


class Levels(NamedTuple):
    """A graph's nodes by depth. Those of a loop count as one."""

    depth: np.ndarray  # by node: the most links on a path into it
    loops: list[list[int]]  # the strongly connected sets with a cycle, the shallowest first


@functools.cache
def _spread() -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """LLVM takes long to load, so it waits for the first plan."""
    from flowgraph.engine.spreading import spread

    return spread


def reached(count: int, sources: np.ndarray, targets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The `seeds`, which are distinct, and then all that the links lead to, the nearest first."""
    return _spread()(sources, targets, 1, seeds, count)[0]


def _depths(count: int, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, bool]:
    """The depth of each node, and whether all have one. It is -1 on a cycle and behind one."""
    waiting = np.bincount(targets, minlength=count)
    entered, depth = _spread()(sources, targets, waiting, (waiting == 0).nonzero()[0], count)
    return depth, len(entered) == count


def levels(count: int, sources: np.ndarray, targets: np.ndarray) -> Levels:
    depth, acyclic = _depths(count, sources, targets)
    if acyclic:
        return Levels(depth, [])
    core = (depth < 0) & (_depths(count, targets, sources)[0] < 0)  # between cycles, or on one
    inner = core[sources] & core[targets]
    before: dict[int, list[int]] = {node: [] for node in core.nonzero()[0].tolist()}
    for u, v in zip(sources[inner].tolist(), targets[inner].tolist()):
        before[v].append(u)
    loops, first = [part for part in components(before) if is_loop(part, before)], np.arange(count)
    for nodes in loops:
        first[nodes] = nodes[0]
    sources, targets = first[sources], first[targets]
    between = sources != targets
    depth = _depths(count, sources[between], targets[between])[0][first]
    return Levels(depth, sorted(loops, key=lambda nodes: depth[nodes[0]]))


def downstream(count: int, links: set[tuple[int, int]]) -> list[float]:
    """A rank for each node of a loop, such that few links lead back.

    One sweep then carries a change far. The nodes move in turn, each to the gap between its
    neighbours where the fewest of its own links lead back.
    """
    rank: list[float] = list(range(count))
    if 2 * sum((u, v + 1) in links for u, v in links) > len(links):
        return rank  # the links form dense blocks, which are worth more than the order
    surplus: list[dict[int, int]] = [{} for _ in rank]  # 1 for a link to a node, -1 for one from it
    for u, v in links:
        if (v, u) not in links:
            surplus[u][v], surplus[v][u] = 1, -1
    for node in list(range(count)) * _SIFTINGS:
        others = sorted(surplus[node], key=rank.__getitem__)
        places = list(map(rank.__getitem__, others))
        back = [0, *itertools.accumulate(map(surplus[node].__getitem__, others))]
        best = back.index(min(back))
        if back[best] < back[bisect.bisect(places, rank[node])]:
            places = [places[0] - count, *places, places[-1] + count]
            rank[node] = (places[best] + places[best + 1]) / 2
    return rank
