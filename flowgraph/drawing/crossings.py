"""An order for the nodes of each column, in which few links cross.

The method is global sifting. All columns take their order from one list of strands. A strand is a
node, or the stretch of a long link between its ends. One at a time, each moves to its best place.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np

STARTS = 6
PATIENCE = 3  # rounds without gain, in which strands drift between equally good places

Pair = tuple[int, int]


def untangle(
    ranks: Sequence[int],
    strands: Sequence[int],
    links: Sequence[Pair],
    chains: Sequence[Sequence[int]],
) -> np.ndarray:
    """A height for each node, which orders it within its column.

    Parameters
    ----------
    ranks, strands : sequence
        The column and the strand of each node. Strands are numbered from 0.
    links : sequence
        Each leads from one column to the next.
    chains : sequence
        Lists of strands that must stay in their order.
    """
    sifter = _Sifter(np.array(ranks), np.array(strands, int), links, chains)
    best, fewest = np.zeros(sifter.count), np.inf
    for place in itertools.islice(sifter.starts(), STARTS):
        if (count := sifter.sift(place)) < fewest:
            best, fewest = place, count
        if not fewest:
            break
    return best[list(strands)].astype(float)


class _Sifter:
    def __init__(
        self,
        ranks: np.ndarray,
        strands: np.ndarray,
        links: Sequence[Pair],
        chains: Sequence[Sequence[int]],
    ) -> None:
        self.count, self._chains = strands.max(initial=-1) + 1, chains
        pairs = [pair for chain in chains for pair in itertools.pairwise(chain)]
        self._below, self._above = dict(pairs), {v: u for u, v in pairs}
        ends = np.array(sorted(set(links)), int).reshape(-1, 2)
        self._ends, gap = strands[ends], ranks[ends[:, 0]]
        one, other = (self._ends[k] for k in np.nonzero(gap[:, None] == gap))
        # Links a - b and c - d cross if a lies above c but b below d. Each has a row from each end.
        rivals = np.hstack([one, other])[(one != other).all(axis=1)]
        self._rivals = rivals = np.vstack([rivals, rivals[:, [1, 0, 3, 2]]])
        self._own = [rivals[rivals[:, 0] == strand, 1:].T for strand in range(self.count)]

    def starts(self) -> Iterator[np.ndarray]:
        """Places to start from: the network's order, a search that untangles trees, and chance."""
        graph = nx.empty_graph([*itertools.chain(*self._chains), *range(self.count)])
        graph.add_edges_from(self._ends.tolist())
        searched, rng = np.argsort(list(nx.dfs_preorder_nodes(graph))), np.random.default_rng(0)
        shuffled = map(rng.permutation, itertools.repeat(self.count))
        for place in itertools.chain([np.arange(self.count), searched], shuffled):
            for chain in map(list, self._chains):
                place[chain] = np.sort(place[chain])
            yield place

    def sift(self, place: np.ndarray) -> int:
        """Improve `place` until that stops paying, and count the crossings that are left."""
        fewest, idle, trial = self._crossings(place), 0, place.copy()
        for turn in itertools.count():
            if not fewest or idle == PATIENCE:
                break
            for strand in range(self.count):
                self._move(trial, strand, downwards=turn % 2 == 0)
            idle += 1
            if (count := self._crossings(trial)) < fewest:
                place[:], fewest, idle = trial, count, 0
        return fewest

    def _crossings(self, place: np.ndarray) -> int:
        a, b, c, d = place[self._rivals.T]
        return int(np.count_nonzero((a < c) != (b < d))) // 4

    def _move(self, place: np.ndarray, strand: int, downwards: bool) -> None:
        place -= place > place[strand]
        b, c, d = self._own[strand]
        # Passing c makes or undoes a crossing. A level stretch crosses while between c and d.
        change = np.sign(place[d] - place[np.where(b == strand, c, b)])
        cost = np.bincount(place[c] + 1, change, self.count).cumsum()
        first = place[self._above[strand]] + 1 if strand in self._above else 0
        last = place[self._below[strand]] if strand in self._below else self.count - 1
        cost = cost[first : last + 1]
        best = last - cost[::-1].argmin() if downwards else first + cost.argmin()
        place += place >= best
        place[strand] = best
