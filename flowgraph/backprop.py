"""Backpropagation done literally, with both networks there to look at.

`gradient` gives the same numbers much faster. This is for reading, drawing and checking.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.branches import Node
from flowgraph.costs import Cost, scored_nodes
from flowgraph.network import Network
from flowgraph.program import forward
from flowgraph.results import Signals
from flowgraph.snapshot import Snapshot, score
from flowgraph.transforms import linearize, transpose

__all__ = ["Backpropagation", "backpropagate"]


@dataclass(frozen=True)
class Backpropagation:
    """A network's signals, its backpropagation network, and the signals in that.

    Attributes
    ----------
    cost : float
    signals : Signals
        y at each node.
    back : Network
        The backpropagation network.
    errors : mapping
        s̄ at each node, in the shape and the time order of `signals`.
    """

    cost: float
    signals: Signals
    back: Network
    errors: Mapping[Node, np.ndarray]

    def derivative(self, u: Node, v: Node) -> np.ndarray:
        """y_u·s̄_v for each pattern and step. Its sum is ∂E/∂w for the gain from u to v alone."""
        return self.signals[u] * self.errors[v]


def backpropagate(
    net: Network,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
) -> Backpropagation:
    """Run a network, build its backpropagation network, and run that on ∂E/∂o.

    The arguments are those of `gradient`, but sequences must have one length.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("x"); net.add_gain("x", "y", 2.0); net.add_output("y")
    >>> run = backpropagate(net, [[3.0], [1.0]], [[5.0], [0.0]])
    >>> run.errors["y"], run.derivative("x", "y")
    (array([2., 4.]), array([6., 4.]))
    """
    snapshot = Snapshot.of(net)
    data = snapshot.read(x, d, mask, cost)
    if isinstance(data.shape, list):
        raise ValueError("the sequences differ in length: pass one at a time")
    net = _with_outputs(
        net, [snapshot.wiring.nodes[n] for n in scored_nodes(snapshot.wiring, cost)]
    )
    signals = forward(net, x)
    back = transpose(linearize(net, signals))

    o = signals.outputs
    value, errors = score(cost, o.reshape(-1, o.shape[-1]), data.d, data.mask)
    errors = errors.reshape(o.shape)
    if not net.sequential:
        return Backpropagation(value, signals, back, forward(back, errors))
    return Backpropagation(value, signals, back, _TimeReversed(forward(back, errors[..., ::-1, :])))


def _with_outputs(net: Network, nodes: list[Node]) -> Network:
    if nodes == net.outputs:
        return net
    net = net.copy()
    for node in net.outputs:
        del net.nodes[node]["output"]
    for node in nodes:
        net.add_output(node)
    return net


class _TimeReversed(Mapping[Node, np.ndarray]):
    def __init__(self, signals: Signals) -> None:
        self._signals = signals

    def __getitem__(self, node: Node) -> np.ndarray:
        return self._signals[node][..., ::-1]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._signals)

    def __len__(self) -> int:
        return len(self._signals)
