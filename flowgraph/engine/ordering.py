"""Orders in which to compute the nodes of a graph, which are numbered from 0."""

from __future__ import annotations

import bisect
import itertools

from flowgraph.graph.wiring import components, is_loop

Stage = list[int]
"""Nodes that do not depend on each other."""

Levels = tuple[list[Stage], list[list[list[int]]]]
"""By depth: the nodes that are on no cycle, and the strongly connected sets of the rest."""

_SIFTINGS = 3


def levels(count: int, sources: list[int], targets: list[int]) -> Levels:
    after: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for u, v in zip(sources, targets):
        after[u].append(v)
        waiting[v] += 1
    stages: list[Stage] = []
    stage = [node for node in range(count) if not waiting[node]]
    while stage:
        stages.append(stage)
        stage = []
        for u in stages[-1]:
            for v in after[u]:
                waiting[v] -= 1
                if not waiting[v]:
                    stage.append(v)
    if not any(waiting):
        return stages, [[]] * len(stages)

    # Some nodes are on a cycle, or behind one.
    cycles: list[list[list[int]]] = [[] for _ in stages]
    depth = {node: level for level, stage in enumerate(stages) for node in stage}
    before: dict[int, list[int]] = {node: [] for node in range(count) if waiting[node]}
    for u, v in zip(sources, targets):
        if v in before:
            before[v].append(u)
    for part in components({v: [u for u in before[v] if u in before] for v in before}):
        level = 1 + max(depth.get(u, -1) for v in part for u in before[v])
        if level == len(stages):
            stages.append([])
            cycles.append([])
        if is_loop(part, before):
            cycles[level].append(part)
        else:
            stages[level] += part
        depth |= dict.fromkeys(part, level)
    return stages, cycles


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
