"""The gradient rule: for the gain from j to i, ∂E/∂w = y_j·s̄_i (equation C1.2.9).

y is a signal of the network, and s̄ one of its backpropagation network. Here both are built and run
literally. `gradient` gives the same numbers much faster, from the same two transformations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.branches import Node
from flowgraph.building.common import set_ports
from flowgraph.engine import rule
from flowgraph.errors import NumericalError
from flowgraph.network import Network
from flowgraph.program import forward
from flowgraph.results import Signals
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, score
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
        return rule.derivative(self.signals[u], self.errors[v])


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
    net, cost_of = _under_cost(net, x, d, cost, mask)
    signals = forward(net, x)
    value, output_errors = cost_of(signals.outputs)
    back = transpose(linearize(net, signals))
    return Backpropagation(value, signals, back, _Errors(back, output_errors))


def _under_cost(
    net: Network, x: ArrayLike, d: ArrayLike, cost: str | Cost, mask: ArrayLike | None
) -> tuple[Network, Callable[[np.ndarray], tuple[float, np.ndarray]]]:
    """The network with its outputs where the cost reads them, and E and ∂E/∂o from those."""
    snapshot = Snapshot.of(net)
    wiring, data = snapshot.wiring, snapshot.read(x, d, mask, cost)
    if isinstance(data.shape, list):
        raise ValueError("the sequences differ in length: pass one at a time")
    if (outputs := [wiring.nodes[node] for node in snapshot.scored(cost)]) != net.outputs:
        set_ports(net := net.copy(), "output", outputs)

    def finite(rows: np.ndarray, what: str) -> np.ndarray:
        for row, column in np.argwhere(~np.isfinite(rows))[:1]:
            raise NumericalError(
                f"the {what} at output {outputs[column]!r} overflows to {rows[row, column]} for "
                f"{data.place(row)}: scale the data or the weights down"
            )
        return rows

    def cost_of(o: np.ndarray) -> tuple[float, np.ndarray]:
        data.require_finite()
        rows = finite(o.reshape(-1, len(outputs)), "signal")
        value, errors = score(cost, rows, data.d, data.mask)
        return value, finite(errors, "error").reshape(o.shape)

    return net, cost_of


class _Errors(Mapping[Node, np.ndarray]):
    """The signals of a backpropagation network, which runs from the last step to the first."""

    def __init__(self, back: Network, output_errors: np.ndarray) -> None:
        self._shape, self._sequential = output_errors.shape[:-1], back.sequential
        self._signals = forward(back, self._reversed(output_errors, axis=-2))

    def _reversed(self, values: np.ndarray, axis: int) -> np.ndarray:
        return np.flip(values, axis) if self._sequential else values

    def __getitem__(self, node: Node) -> np.ndarray:
        return self._reversed(self._signals[node], axis=-1).reshape(self._shape)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._signals)

    def __len__(self) -> int:
        return len(self._signals)
