"""The two walks over a graph that planning needs. They cannot be done on whole arrays."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.simd import jit
from flowgraph.simd.trace import Pointer, Value, Variable, loop, repeat, when


def spread(
    count: int, sources: np.ndarray, targets: np.ndarray, waiting: Any, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Go breadth first from the `seeds`, into each node once `waiting` of its links have led there.

    The result has the nodes in the order that they were entered, and the depth of each of the
    `count` nodes, which is -1 if it never was.
    """
    memory, rows = _memory(count, sources, targets, 3)
    rows[0], rows[2, : len(seeds)] = waiting, seeds
    entered = int(_kernel(_spread)(memory.ctypes.data, count, len(sources), len(seeds)))
    return rows[2, :entered].copy(), rows[1].copy()


def components(count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each node, one that stands for its whole strongly connected component."""
    memory, rows = _memory(count, sources, targets, 5)
    _kernel(_components)(memory.ctypes.data, count, len(sources), 0)
    return rows[0].copy()


def _memory(
    count: int, sources: np.ndarray, targets: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel's one array, and in it some rows of -1 with an entry for each node."""
    links = len(sources)
    memory = np.empty(2 * links + (rows + 1) * count, np.int64)
    memory[:links], memory[links : 2 * links], memory[2 * links :] = sources, targets, -1
    return memory, memory[2 * links + count :].reshape(rows, count)


@functools.cache
def _kernel(walk: jit.Traced) -> Callable[..., float]:
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
    return signature(jit.address(walk, jit.Target(64, 1)))


def _threaded(memory: Pointer, count: Value, links: Value, rows: int) -> list[Pointer]:
    """Thread each node's links into a list that ends at -1, in place of their sources.

    Returns the next link and the target of each link, the first link of each node, and the rows.
    """
    first = memory + 2 * links
    for k in loop(links):
        source = memory[link := links - 1 - k]
        memory[link], first[source] = first[source], link
    return [memory, memory + links, *(first + k * count for k in range(rows + 1))]


@jit.takes("Iiii")
def _spread(t: jit.Target, memory: Pointer, count: Value, links: Value, seeds: Value) -> Value:
    following, targets, first, waiting, depth, queue = _threaded(memory, count, links, 3)
    for k in loop(seeds):
        waiting[queue[k]] = depth[queue[k]] = 0
    done, entered, link = Variable(0), Variable(seeds), Variable(0)
    for _ in repeat(lambda: done.value < entered.value):
        link.value = first[node := queue[done.value]]
        for _ in repeat(lambda: link.value >= 0):
            target = targets[link.value]
            waiting[target] = left = waiting[target] - 1
            with when(left.equals(0)):
                depth[target], queue[entered.value] = depth[node] + 1, target
                entered.value += 1
            link.value = following[link.value]
        done.value += 1
    return entered.value.to_float(64)


@jit.takes("Iiii")
def _components(t: jit.Target, memory: Pointer, count: Value, links: Value, _: Value) -> None:
    """Tarjan's search. A node is numbered by its `place` on the stack of those without a `root`."""
    following, targets, first, root, place, low, stack, parent = _threaded(memory, count, links, 5)
    top, at = Variable(0), Variable(0)
    for start in loop(count):
        at.value = (place[start] < 0).where(start, -1)
        for _step in repeat(lambda: at.value >= 0):
            with when(place[node := at.value] < 0):
                place[node] = low[node] = top.value
                stack[top.value] = node
                top.value += 1
            with when((link := first[node]) >= 0):
                with when(fresh := place[target := targets[link]] < 0):
                    parent[target], at.value = node, target  # the link is taken again on return
                with when(~fresh):
                    with when(root[target] < 0):
                        low[node] = low[node].at_most(low[target])
                    first[node] = following[link]
            with when(link < 0):
                with when(low[node].equals(place[node])):
                    for k in loop(top.value, start=place[node]):
                        root[stack[k]] = node
                    top.value = place[node]
                at.value = parent[node]
