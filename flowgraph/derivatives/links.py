"""The gradient for links that a network does not have yet: the same y_j·s̄_i."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.branches import Node
from flowgraph.data.arrays import Data
from flowgraph.errors import NetworkError
from flowgraph.network import Network, require_node
from flowgraph.running.costs import Cost
from flowgraph.running.patterns import chunks
from flowgraph.running.snapshot import Snapshot
from flowgraph.support.ranges import WHOLE, check

_SOURCES = 64  # in one matrix product; with more, a sparse list wastes most of it


def link_gradient(
    net: Network,
    x: ArrayLike | None,
    d: ArrayLike,
    pairs: Iterable[Sequence[Any]],
    *,
    delay: int = 0,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    state: Any = None,
) -> np.ndarray:
    """∂E/∂w for each link that `net.connect(source, target, 0.0, delay=delay)` would add.

    A pair is `(source, target)`, or `(source, target, delay)` with a delay of its own. Before the
    first step, a new link carries 0. The other arguments are those of `gradient`. The network runs
    once for all the pairs, and is not changed.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("a"); net.add_input("b"); net.add_gain("a", "y", 2.0); net.add_output("y")
    >>> link_gradient(net, [[1.0, 5.0]], [[0.0]], [("b", "y"), ("y", "y")])
    array([20.,  8.])
    """
    snapshot = Snapshot.of(net)
    links = _numbered(net, snapshot, pairs, delay)
    data = snapshot.read(x, d, mask, cost, state)
    data.require_finite()  # the engine sees only pieces, so it would name the wrong place
    (sources, j), (targets, i) = (np.unique(ends, return_inverse=True) for ends in links.T[:2])
    key = links[:, 2] * len(sources) + j // _SOURCES
    order = key.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(links) else []
    blocks = [(group, *np.unique(i[group], return_inverse=True)) for group in groups]
    result = np.zeros(len(links))
    for part in chunks(data, len(sources) + len(targets)) if blocks else ():
        y = snapshot.observe(part, sources.tolist())
        value, vector, s_bar = snapshot.backpropagate(part, cost, "nodes", targets.tolist())
        if math.isnan(value):
            snapshot.explain(part, vector)
        for group, columns, place in blocks:
            first = j[group[0]] // _SOURCES * _SOURCES
            earlier = _delayed(y[:, first : first + _SOURCES], links[group[0], 2], part)
            errors = s_bar if len(columns) == len(targets) else s_bar.take(columns, axis=1)
            result[group] += (earlier.T @ errors)[j[group] - first, place]
    return result


def _numbered(
    net: Network, snapshot: Snapshot, pairs: Iterable[Sequence[Any]], delay: int
) -> np.ndarray:
    """A row for each pair: its source, the target's sum, and its delay."""
    wiring, links, sums, delays = snapshot.wiring, [], dict[Node, int](), set[int]()
    number = wiring.node_numbers
    for pair in pairs:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) not in (2, 3):
            raise ValueError(f"pairs holds {pair!r}: give (source, target), and perhaps a delay")
        source, target, steps = (*pair, delay)[:3]
        if source not in number:
            require_node(net, source)
        if target not in sums:
            sums[target] = total = number[net.sum_of(target)]
            if total in wiring.products or total in wiring.biases:
                raise NetworkError(f"{target!r} is not a sum, so no link can end in it: drop it")
        if steps not in delays:
            check("delay", steps, WHOLE)
            if steps and not wiring.delays:
                raise NetworkError(
                    f"the link {source!r} -> {target!r} has a delay, but the network has none, so "
                    "its patterns have no order: give it one, as in connect(u, v, 0.0, delay=1)"
                )
            delays.add(steps)
        links.append((number[source], sums[target], steps))
    return np.array(links, int).reshape(-1, 3)


def _delayed(rows: np.ndarray, delay: int, data: Data) -> np.ndarray:
    """Each sequence's rows, so many steps later."""
    if not delay:
        return rows
    first, length = data.extents().T
    steps = np.arange(len(rows)) - np.repeat(first, length)
    return np.where((steps >= delay)[:, None], np.roll(rows, delay, axis=0), 0)
