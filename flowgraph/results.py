"""What `forward` and `gradient` return. Later calls and edits never change a result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from flowgraph.branches import Node
from flowgraph.errors import FlowGraphError, NotFoundError
from flowgraph.graph.links import place_of
from flowgraph.graph.summary import named_values
from flowgraph.graph.wiring import Wiring

__all__ = ["Gradient", "Signals"]

_BLOCK_NUMBERS = 1 << 24


class Signals(Mapping[Node, np.ndarray]):
    """The value of every node, for the data that a network was run on.

    `signals[node]` has the shape of x less its last axis, and `outputs` has a last axis for the
    outputs. For sequences of different lengths, both are lists with an array for each sequence.
    `state` is what the delays hold after the last step, or None for a network without delays. It
    has a row for each sequence, and a column for each node that is delayed, in the network's order.
    `state.nodes` names the columns, and `state.by_node` is a dict of them.

    Only the outputs are stored at first. Other nodes are computed when they are asked for.
    """

    def __init__(
        self,
        outputs: np.ndarray,
        state: np.ndarray | None,
        wiring: Wiring,
        observe: Callable[[range], np.ndarray],
        shaped: Callable[[np.ndarray], Any],
    ) -> None:
        self.outputs, self.state = shaped(outputs), state
        self._wiring, self._observe, self._shaped = wiring, observe, shaped
        self._width = max(1, _BLOCK_NUMBERS // max(1, len(outputs)))
        self._blocks: dict[int, np.ndarray] = {}

    def __getitem__(self, node: Node) -> np.ndarray:
        if node not in self:
            raise NotFoundError(f"the network that was run has no node {node!r}: see its nodes")
        block, column = divmod(self._wiring.node_numbers[node], self._width)
        if block not in self._blocks:
            first = block * self._width
            self._blocks[block] = self._observe(range(first, min(first + self._width, len(self))))
        return self._shaped(self._blocks[block][:, column].copy())

    def __contains__(self, node: object) -> bool:
        return node in self._wiring.node_numbers

    def __iter__(self) -> Iterator[Node]:
        return iter(self._wiring.nodes)

    def __len__(self) -> int:
        return len(self._wiring.nodes)

    def __repr__(self) -> str:
        return f"<Signals of {len(self):,} nodes>"


class Gradient:
    """A cost and its derivatives. `g[u, v]` is ∂E/∂w for a gain, summed over its tie.

    As in `connect`, v may be a unit, for the link into its sum, and `g[u, v, k]` is for the link
    with delay k. `g["rate"]` is for a named parameter.

    Attributes
    ----------
    cost : float
        Summed over all patterns and steps.
    vector : ndarray
        One derivative for each free weight, in the order of `Network.weights`.
    state : ndarray or None
        What the delays hold after the last step.
    """

    def __init__(
        self, cost: float, vector: np.ndarray, state: np.ndarray | None, wiring: Wiring, inputs: Any
    ) -> None:
        self.cost, self.vector, self.state = cost, vector, state
        self._wiring, self._inputs = wiring, inputs

    @property
    def inputs(self) -> Any:
        """∂E/∂x, arranged like x. Ask for it with `inputs=True`."""
        if self._inputs is None:
            raise FlowGraphError("the gradient for the inputs was not computed: pass inputs=True")
        return self._inputs

    @property
    def parameters(self) -> dict[str, float]:
        """The derivative for each named parameter that is not frozen."""
        return {name: float(self.vector[k]) for name, k in self._wiring.parameters.items()}

    def __getitem__(self, key: str | tuple[Any, ...]) -> float:
        return float(self.vector[place_of(self._wiring, key)])

    __iter__ = None

    def __repr__(self) -> str:
        named = named_values(self.parameters)
        size = f"{len(self.vector):,} free weights, at cost {self.cost:.6g}"
        return f"<Gradient for {size}{named and ': '}{named}>"
