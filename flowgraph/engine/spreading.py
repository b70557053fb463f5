"""The one walk over a graph that planning needs. It cannot be done on whole arrays."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.simd import jit
from flowgraph.simd.trace import Pointer, Value, Variable, loop, repeat, when


def spread(
    sources: np.ndarray, targets: np.ndarray, waiting: Any, seeds: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Go breadth first from the `seeds`, into each node once `waiting` of its links have led there.

    The result has the nodes in the order that they were entered, and the depth of each of the
    `count` nodes, which is -1 if it never was.
    """
    links = len(sources)
    memory = np.concatenate((np.empty(4 * count + links, np.int64), sources, targets))
    memory[:count], memory[count : 3 * count] = waiting, -1
    memory[3 * count : 3 * count + len(seeds)] = seeds
    entered = int(_kernel()(memory.ctypes.data, count, links, len(seeds)))
    return memory[3 * count : 3 * count + entered].copy(), memory[count : 2 * count].copy()


@functools.cache
def _kernel() -> Callable[..., float]:
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
    return signature(jit.address(_spread, jit.Target(64, 1)))


@jit.takes("Iiii")
def _spread(t: jit.Target, memory: Pointer, count: Value, links: Value, seeds: Value) -> Value:
    waiting, depth, first, queue, following = (memory + k * count for k in range(5))
    sources, targets = following + links, following + 2 * links
    for k in loop(links):  # thread each node's links into a list, which keeps their order
        link = links - 1 - k
        following[link] = first[source := sources[link]]
        first[source] = link
    for k in loop(seeds):
        waiting[queue[k]] = depth[queue[k]] = 0
    done, entered = Variable(0), Variable(seeds)
    for _ in repeat(lambda: done.value < entered.value):
        at = Variable(first[node := queue[done.value]])
        for _ in repeat(lambda at=at: at.value >= 0):  # type: ignore[misc]
            target = targets[at.value]
            waiting[target] = left = waiting[target] - 1
            with when(left.equals(0)):
                depth[target], queue[entered.value] = depth[node] + 1, target
                entered.value += 1
            at.value = following[at.value]
        done.value += 1
    return entered.value.to_float(64)
