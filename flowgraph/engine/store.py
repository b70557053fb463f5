"""Where each weight is kept. Both networks read one array, and the gradient has its shape."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from flowgraph.engine.operation import Op
from flowgraph.graph.wiring import Wiring

_SMALLEST_BLOCK = 12  # gains
_FEWEST_MIRRORED = 256
_SHORTEST_PACKED = 16  # gains; fewer lie in order by chance, and are not worth compiling a kernel


class Store:
    """Gives out positions while the forward schedule is made, in the order that it reads them."""

    def __init__(self, wiring: Wiring, vector: int) -> None:
        self.position = array("q", [-1]) * len(wiring.sources)  # by edge
        self.owner = array("q", [0]) * len(wiring.sources)  # by edge: its dense block, from 1, or 0
        self.mirrors: dict[int, int] = {}  # by edge: where the backpropagation network has a copy
        self.size = 0
        self.trained: list[tuple[Op, int]] = []  # blocks with a free weight, and their slots
        self._frozen = wiring.frozen
        self._vector, self._blocks = vector, 0

    def keyed(self, edges: list[int], slots: list[int], span: int) -> dict[int, int]:
        """A row's edges, by keys that are consecutive where they can share a block.

        A key is the slot of the edge's source plus a multiple of `span`.
        """
        return {slots[edge]: edge for edge in edges}

    def packed(self, edges: list[int]) -> int:
        """The position from which these edges' weights lie in order, or -1 if they do not."""
        first, position = self.size, self.position
        for place, edge in enumerate(edges, first):
            position[edge] = place
        self.size += len(edges)
        return first

    def mirror(self, edges: Iterable[int], slots: list[int]) -> None:
        """Copy these edges' sparse weights, if there are many, by source slot from the last."""
        copied = [edge for edge in edges if self.position[edge] >= 0 and not self.owner[edge]]
        if len(copied) >= _FEWEST_MIRRORED:
            copied.sort(key=lambda edge: (-slots[edge], edge))
            self.mirrors.update(zip(copied, itertools.count(self.size)))
            self.size += len(copied)

    def block(self, edges: list[list[int]]) -> tuple[int, int, int]:
        """The first position of a block, and the steps to the next target and the next source."""
        targets, sources = len(edges), len(edges[0])
        by_source = targets >= min(sources, self._vector)
        stride = self._padded(targets if by_source else sources)
        if stride % (8 * self._vector) == 0:
            stride += self._vector  # or the rows would compete for the same few cache sets
        first = self._padded(self.size)
        self.size = first + stride * (sources if by_source else targets)
        row_step, column_step = (1, stride) if by_source else (stride, 1)
        self._blocks += 1
        position, owner, block = self.position, self.owner, self._blocks
        for r, row in enumerate(edges):
            for edge, place in zip(row, itertools.count(first + r * row_step, column_step)):
                position[edge], owner[edge] = place, block
        return first, row_step, column_step

    def note(self, op: Op, slot: int, edges: Iterable[int]) -> None:
        """Learn which edges a dense operation serves."""
        if not self._frozen.issuperset(edges):
            self.trained.append((op, slot))

    def by_label(self, labels: np.ndarray) -> Filled:
        """For a graph whose gains are numbered with this one's edge numbers."""
        position, owner = np.array(self.position), np.asarray(self.owner)
        position[list(self.mirrors)] = list(self.mirrors.values())
        return Filled(*(array("q", by_edge[labels].tobytes()) for by_edge in (position, owner)))

    def _padded(self, count: int) -> int:
        return -(-count // self._vector) * self._vector


class Filled(Store):
    """Finds weights that have their positions already."""

    def __init__(self, position: array[int], owner: array[int]) -> None:
        self.position, self.owner = position, owner

    def keyed(self, edges: list[int], slots: list[int], span: int) -> dict[int, int]:
        owner = self.owner
        return {owner[edge] * span + slots[edge]: edge for edge in edges if owner[edge]}

    def packed(self, edges: list[int]) -> int:
        if len(edges) < _SHORTEST_PACKED:
            return -1
        first = self.position[edges[0]]
        return first if all(self.position[e] == k for k, e in enumerate(edges, first)) else -1

    def block(self, edges: list[list[int]]) -> tuple[int, int, int]:
        first = self.position[edges[0][0]]
        column_step = self.position[edges[0][1]] - first if len(edges[0]) > 1 else 1
        if len(edges) > 1:
            return first, self.position[edges[1][0]] - first, column_step
        return first, 0 if column_step == 1 else 1, column_step

    def note(self, op: Op, slot: int, edges: Iterable[int]) -> None:
        pass


def shared_runs(rows: Sequence[dict[int, int]]) -> Iterator[tuple[int, int, list[range]]]:
    """Find blocks: ranges of rows, each with the runs of consecutive keys that they all have."""
    for first, last, common in _alike(rows):
        if len(common) * (last - first) >= _SMALLEST_BLOCK:
            starts = sorted(key for key in common if key - 1 not in common)
            ends = sorted(key + 1 for key in common if key + 1 not in common)
            runs = sorted(map(range, starts, ends), key=len)
            if large := [keys for keys in runs if len(keys) * (last - first) >= _SMALLEST_BLOCK]:
                yield first, last, runs if len(runs) <= 3 else large


def _alike(rows: Sequence[dict[int, int]]) -> Iterator[tuple[int, int, set[int]]]:
    """Group neighbouring rows for as long as most of their keys are common to all."""
    first, common = 0, set(rows[0])
    for k, row in enumerate(rows[1:], 1):
        shared = common.intersection(row)
        if 2 * len(shared) > max(len(row), len(rows[first])):
            common = shared
        else:
            yield first, k, common
            first, common = k, set(row)
    yield first, len(rows), common
