"""A network's branches in bundles, with one specimen of each for the transformations to work on.

`linearize` and `transpose` treat every branch by itself, and every product with its factors. So
what they make of one specimen, they would make of its whole bundle, however large that is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph import transforms
from flowgraph.engine.planning.numbered import Given
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network
from flowgraph.support.indexing import integers, marked, order, ranges


class Specimens:
    """A small network with a separate piece for each bundle.

    Its node k stands for the `nodes[k]`, which has one for each member of the bundle. Its gains
    and initial values are labels: the label k stands for the weights of `edges[k]`.
    """

    def __init__(self, wiring: Wiring, outputs: Sequence[int], alone: np.ndarray) -> None:
        """`alone` has the nodes that are nothing but one branch."""
        self.nodes, self.edges = [integers(wiring.inputs), integers(outputs)], [integers(())]
        self._marks: list[dict[str, Any]] = [{"input": 0}, {"output": 0}]
        self._branches: list[tuple[int, int, dict[str, Any]]] = []
        self._ends, self.alone = wiring.ends, set[int]()
        gains = ~marked(len(wiring.sources), [*wiring.delays, *wiring.varying])
        for function, edges in wiring.nonlinear:
            gains[edges], single = False, alone[wiring.ends[1][edges]]
            self._add(edges[~single], {"function": function})
            if np.count_nonzero(single):
                self.alone.add(len(self.nodes) + 1)
            self._add(edges[single], {"function": function})
        for start in set(wiring.delays.values()):
            edges = integers([edge for edge, has in wiring.delays.items() if has == start])
            self._add(edges, {"delay": 1, "initial": float(len(self.edges) * start)})
        if wiring.varying:
            self._add(integers(wiring.varying), {"weight": Given(len(self.edges))})
        if wiring.products:
            (edges,) = marked(len(alone), wiring.products)[wiring.ends[1]].nonzero()
            gains[edges] = False
            for products, factors in _by_arity(*wiring.ends[:, edges]):
                product = self._stand_in(products, product=True)
                self._branches += [(self._stand_in(f), product, {"weight": 1.0}) for f in factors]
        self._add(gains.nonzero()[0], {"weight": float(len(self.edges))})
        self.network = Network.assemble({}, enumerate(self._marks), self._branches, copy=False)

    @cached_property
    def backward(self) -> Network:
        """The specimens of the backpropagation network."""
        return transforms.transpose(transforms.linearize(self.network))

    def _stand_in(self, nodes: np.ndarray, **marks: Any) -> int:
        self.nodes.append(nodes)
        self._marks.append(marks)
        return len(self.nodes) - 1

    def _add(self, edges: np.ndarray, branch: dict[str, Any]) -> None:
        if len(edges):
            sources, targets = self._ends.take(edges, axis=1)
            self._branches.append((self._stand_in(sources), self._stand_in(targets), branch))
            self.edges.append(edges)


def _by_arity(factors: np.ndarray, products: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The products that have the same number of factors, and a row for each of those factors."""
    factors, arities = factors[order(products)], np.bincount(products)
    starts = arities.cumsum() - arities
    for arity in sorted(set(arities.tolist()) - {0}):
        (alike,) = (arities == arity).nonzero()
        yield alike, factors[ranges(starts[alike], arities[alike])].reshape(-1, arity).T
