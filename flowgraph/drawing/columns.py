"""A directed graph arranged in columns, so that signals flow from left to right."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression

from flowgraph.drawing.crossings import untangle

MAX_UNTANGLED = 900
"""Nodes and links. Beyond, no eye follows single links, and their crossings are not counted."""

LONGEST_LOOP = 8
"""A loop of more units is ranked by distance from the inputs, not given a column for each."""

Pair = tuple[int, int]
Spring = tuple[int, int, float, float]  # a link as in `heights`, and how hard it pulls


def rank(
    nodes: Iterable[int], links: Iterable[Pair], inputs: Sequence[int], outputs: Sequence[int]
) -> dict[int, int]:
    """The column of each node. Inputs take the first, and outputs that feed nothing the last."""
    graph, first = nx.DiGraph(), set(inputs)
    graph.add_nodes_from(nodes)
    graph.add_edges_from((u, v) for u, v in links if u != v and v not in first)
    _cut_loops(graph, inputs)
    column = {n: k for k, layer in enumerate(nx.topological_generations(graph)) for n in layer}
    last = max([1, *column.values()])
    column |= {n: last for n in outputs if not graph.succ[n] and n not in first}
    for node in graph:
        if graph.succ[node] and not graph.pred[node] and node not in first:
            column[node] = min(column[after] for after in graph.succ[node]) - 1
    return {node: column[node] for node in graph}


def _cut_loops(graph: nx.DiGraph, inputs: Sequence[int]) -> None:
    """Remove few edges, so that no loop is left."""
    layers = nx.bfs_layers(graph, list(dict.fromkeys(inputs)))
    depth = {node: k for k, layer in enumerate(layers) for node in layer}
    for loop in [c for c in nx.strongly_connected_components(graph) if len(c) > 1]:
        inner = [(u, v) for u in loop for v in graph.succ[u] if v in loop]
        if min(loop) not in depth:
            depth |= nx.single_source_shortest_path_length(graph.subgraph(loop), min(loop))
        if len(loop) > LONGEST_LOOP:
            cuts = [[(u, v) for u, v in inner if depth[u] >= depth[v]]]
        else:
            cuts = [[(u, v) for u, v in inner if (depth[u], u) > (depth[v], v)]]
            backward = {(u, v) for u, v in inner if u > v}
            if all(any((u, v) not in backward for u in graph.pred[v]) for v in loop):
                cuts.append(sorted(backward))  # the network's own order, if it strands no node
        graph.remove_edges_from(min(cuts, key=len))


def heights(
    column: Mapping[int, int],
    links: Sequence[tuple[int, int, float]],
    orders: Sequence[Sequence[int]],
    rows: Mapping[int, float],
    spread: bool = False,
    below: Iterable[int] = (),
) -> dict[int, float]:
    """How many rows down each node lies, with few crossings and level links.

    Parameters
    ----------
    column : mapping
        From `rank`.
    links : sequence
        Source, target, and how many rows further below the target's top than below the source's
        the link is attached.
    orders : sequence
        Lists of nodes, each to be kept from top to bottom where they share a column.
    rows : mapping
        The rows that a node takes, where that is not 1.
    spread : bool
        Keep only the order, and space each column's nodes evenly over much of the height.
    below : iterable
        Nodes that go under the others of their columns.
    """
    nodes = list(column)
    number = {node: k for k, node in enumerate(nodes)}
    ranks, room = list(column.values()), [rows.get(node, 1.0) for node in nodes]
    springs = [(number[u], number[v], drop, 1.0) for u, v, drop in links if column[u] < column[v]]
    chains = [[number[node] for node in dict.fromkeys(order)] for order in orders]
    chains = [
        [k for k in chain if ranks[k] == place]
        for chain in chains
        for place in sorted({ranks[k] for k in chain})
    ]
    level, twins = np.arange(len(nodes), dtype=float), _twins(springs, ranks, chains)
    small = len(nodes) + sum(2 * (ranks[v] - ranks[u]) - 1 for u, v, *_ in springs) <= MAX_UNTANGLED
    if small:
        springs, strands = _split_long(springs, ranks, room)
        level = untangle(ranks, strands, [(u, v) for u, v, *_ in springs], chains)
    level[[number[node] for node in below]] += len(level)
    level = _relax(
        level, np.array(ranks), np.array(room), springs, chains + twins, reorder=not small
    )
    if spread:
        level = _spread(level[: len(nodes)], np.array(ranks[: len(nodes)]))
    return dict(zip(nodes, level.tolist()))


def _spread(level: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    counts = np.bincount(ranks)
    place = np.argsort(np.lexsort((level, ranks))) - (np.cumsum(counts) - counts)[ranks]
    return (place - (counts[ranks] - 1) / 2) * (counts.max() / counts[ranks]) ** 0.7


def _twins(springs: list[Spring], ranks: list[int], chains: list[list[int]]) -> list[list[int]]:
    """Nodes with the same neighbours, such as a full layer. They can keep the network's order."""
    around: list[set[int]] = [set() for _ in ranks]
    for u, v, *_ in springs:
        around[u].add(v)
        around[v].add(u)
    groups: dict[object, list[int]] = {}
    for node in sorted(set(range(len(ranks))).difference(*chains)):
        groups.setdefault((ranks[node], frozenset(around[node])), []).append(node)
    return [group for group in groups.values() if len(group) > 1]


def _split_long(
    springs: list[Spring], ranks: list[int], room: list[float]
) -> tuple[list[Spring], list[int]]:
    """Give a link a slim node of its own in each column that it passes, to keep a way open.

    The slim nodes of one link make a strand, and every other node is a strand by itself.
    """
    short, strands = [], list(range(len(ranks)))
    for u, v, drop, pull in springs:
        passed = range(ranks[u] + 1, ranks[v])
        way = [u, *range(len(ranks), len(ranks) + len(passed)), v]
        ranks.extend(passed)
        room.extend([0.0] * len(passed))
        strands += [strands[-1] + 1] * len(passed)
        pull *= 0.6 if passed else 1
        short += [(a, b, drop * (a == u), pull) for a, b in itertools.pairwise(way)]
    return short, strands


def _relax(
    level: np.ndarray,
    ranks: np.ndarray,
    room: np.ndarray,
    springs: list[Spring],
    chains: list[list[int]],
    reorder: bool,
) -> np.ndarray:
    """Move each node towards the mean of its neighbours, as far as its column leaves room."""
    table = np.array(springs).reshape(-1, 4)
    here, there = np.concatenate([table[:, :2], table[:, 1::-1]]).astype(int).T
    drop, pull = np.concatenate([table[:, 2], -table[:, 2]]), np.tile(table[:, 3], 2)
    weight = np.bincount(here, pull, len(ranks)) + 1e-3
    by_rank = np.argsort(ranks, kind="stable")
    columns = np.split(by_rank, np.flatnonzero(np.diff(ranks[by_rank])) + 1)
    crowded = [k for k, members in enumerate(columns) if len(members) > 1]
    wanted, keys = np.zeros(len(ranks)), level
    for sweep in range(8 if reorder else 60):
        if sweep == 0 or reorder:
            for chain in chains:
                keys[chain] = np.sort(keys[chain]) + 1e-9 * np.arange(len(chain))
            for k in crowded:
                columns[k] = columns[k][np.argsort(keys[columns[k]], kind="stable")]
        level = wanted.copy()
        for members in (columns[k] for k in crowded):
            gaps = np.where(room[members[:-1]] > 0, room[members[:-1]] - 0.4, 0.1)
            least = np.cumsum([0, *(gaps + np.where(room[members[1:]] > 0, 0.4, 0.1))])
            fit = isotonic_regression(wanted[members] - least, weights=weight[members])
            level[members] = fit.x + least
        keys = np.bincount(here, pull * (level[there] + drop), len(ranks)) / weight
        wanted = 0.3 * level + 0.7 * keys
    return level
