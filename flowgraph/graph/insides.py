"""The one file that knows how networkx stores a graph.

Its public views cost a Python call for each node and branch, which is most of the time that a
large network takes to build and read. `tests/test_insides.py` checks all that is assumed here.
"""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Any, TypeVar

import networkx as nx
import numpy as np

from flowgraph.support.indexing import order

T = TypeVar("T")
Adjacency = Mapping[Hashable, Mapping[Hashable, dict[str, Any]]]

# networkx makes each of these views on first use, and then keeps it on the graph.
_VIEWS = "edges", "in_edges", "out_edges", "adj", "succ", "pred"
_BATCH = 512


def marks(graph: nx.DiGraph) -> Mapping[Hashable, dict[str, Any]]:
    """As `graph.nodes`."""
    return graph._node


def after(graph: nx.DiGraph) -> Adjacency:
    """As `graph.succ`."""
    return graph._adj


def before(graph: nx.DiGraph) -> Adjacency:
    """As `graph.pred`."""
    return graph._pred


def attributes(graph: nx.DiGraph) -> Iterator[dict[str, Any]]:
    """Those of each edge, in order.

    After many edits they lie scattered in memory, and a loop in Python waits for each in turn.
    Listing what a batch of them holds brings them into the cache side by side, in half the time.
    """
    every = itertools.chain.from_iterable(map(methodcaller("values"), graph._adj.values()))

    def batches() -> Iterator[list[dict[str, Any]]]:
        while batch := list(itertools.islice(every, _BATCH)):
            gc.get_referents(*batch)
            yield batch

    return itertools.chain.from_iterable(batches())


def fill(
    graph: nx.DiGraph,
    nodes: Iterable[tuple[Hashable, dict[str, Any]]],
    edges: Iterable[tuple[Hashable, Hashable, dict[str, Any]]],
) -> None:
    """Give an empty graph these nodes and edges. It takes their attributes without a copy."""
    marked, following, preceding = graph._node, graph._adj, graph._pred
    for node, attributes in nodes:
        marked[node], following[node], preceding[node] = attributes, {}, {}
    for u, v, attributes in edges:
        following[u][v] = preceding[v][u] = attributes


def fill_numbered(
    graph: nx.DiGraph,
    nodes: Sequence[Hashable],
    marks: Iterable[dict[str, Any]],
    ends: tuple[np.ndarray, np.ndarray],
    attributes: Sequence[dict[str, Any]],
) -> None:
    """As `fill`, for edges whose `ends` are places among the nodes. It loops in C alone."""
    names, edges = (np.fromiter(items, object, len(items)) for items in (nodes, attributes))
    graph._node.update(zip(nodes, marks))
    for (own, other), filed in (ends, graph._adj), (ends[::-1], graph._pred):
        by_node, counts = order(own), np.bincount(own, minlength=len(nodes)).tolist()
        pairs = zip(names[other[by_node]], edges[by_node])
        filed.update(zip(nodes, map(dict, map(itertools.islice, itertools.repeat(pairs), counts))))


def remembered(graph: nx.DiGraph, find: Callable[[nx.DiGraph], T], anew: bool = False) -> T:
    """`find(graph)`, kept until the graph's edges may have been edited.

    networkx empties a graph's cache when it changes the graph. It cannot see an assignment to an
    edge's attributes, but whoever makes one has asked for a view first.
    """
    cache = None if nx.is_frozen(graph) else getattr(graph, "__networkx_cache__", None)
    if cache is None:
        return find(graph)
    viewed = [vars(graph).pop(view) for view in _VIEWS if view in vars(graph)]
    if anew or viewed or find.__name__ not in cache:
        cache[find.__name__] = find(graph)
    return cache[find.__name__]


def components(before: Mapping[int, list[int]]) -> Iterator[list[int]]:
    """A graph's strongly connected components, each after those that feed it.

    `before` maps every node to the nodes with a branch into it.
    """
    graph = nx.DiGraph()
    # The search only iterates over neighbours, so it can read the lists without a copy.
    graph._node = graph._adj = before
    return map(sorted, nx.strongly_connected_components(graph))
