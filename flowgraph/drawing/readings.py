"""The numbers that figures show, all taken from a run of the two networks."""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from flowgraph.backprop import backpropagate
from flowgraph.data.arrays import Data
from flowgraph.drawing.diagram import Diagram
from flowgraph.network import Network
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.transforms import transpose

Slot = tuple[str, int]
"""The "signal" or "error" at a node, or the "gain" or "derivative" of a branch.

Or what enters a node from outside: its "input", or in the backpropagation network its "feed".
"""


class Readings:
    """Each quantity as a series with one value for each frame: a pattern, or a step of one."""

    def __init__(self, net: Network, diagram: Diagram, x: Any, d: Any, cost: Any, mask: Any):
        if x is None or d is None:
            raise ValueError(
                f"{'x' if x is None else 'd'} is missing: give both inputs and targets"
            )
        self.diagram, self.cost, self._given = diagram, cost, (net, x, d, mask)
        self.run = backpropagate(net, x, d, cost=cost, mask=mask)
        shape = self.run.signals.outputs.shape[:-1]
        self.sequential = bool(diagram.wiring.delays)
        self.steps = shape[-1] if self.sequential else 1
        self.frames = math.prod(shape)
        if not self.frames:
            raise ValueError("x is empty: give at least one pattern")
        self._bypassed = net.outputs != self.run.back.inputs

    @cached_property
    def _linear(self) -> Network:
        """The linearized network, whose gains are in forward time."""
        return transpose(self.run.back)

    @cached_property
    def data(self) -> Data:
        """x, d and the mask, with a row for each frame."""
        net, x, d, mask = self._given
        return Snapshot.of(net).read(x, d, mask, self.cost)

    @cached_property
    def feeds(self) -> dict[int, np.ndarray]:
        """∂E/∂o by the node that it enters, in the order of the outputs."""
        outputs = self.run.signals.outputs.reshape(self.frames, -1)
        errors = score(self.cost, outputs, self.data.d, self.data.mask)[1]
        numbers = self.diagram.wiring.node_numbers
        return {numbers[node]: column for node, column in zip(self.run.back.inputs, errors.T)}

    def series(self, slot: Slot) -> np.ndarray:
        (quantity, k), wiring = slot, self.diagram.wiring
        if quantity == "input":
            return self.data.x[:, wiring.inputs.index(k)]
        if quantity == "feed":
            return self.feeds.get(k, np.zeros(self.frames))
        if quantity == "gain":
            gain = self._linear.edges[wiring.edge(k)]["weight"]
            return np.broadcast_to(gain, self.run.signals.outputs.shape[:-1]).ravel()
        if quantity == "derivative":
            return self.run.derivative(*wiring.edge(k)).ravel()
        source = self.run.signals if quantity == "signal" else self.run.errors
        return source[wiring.nodes[k]].ravel()

    def at_nodes(self, quantity: str, frame: int) -> np.ndarray:
        return np.array([self.series((quantity, k))[frame] for k in range(len(self.diagram.nodes))])

    def total(self, edge: int) -> float:
        """∂E/∂w over all frames, and over the branch's tie."""
        if edge in self.diagram.ties:
            return float(self._tie_totals[self.diagram.ties[edge]])
        return float(self.series(("derivative", edge)).sum())

    @cached_property
    def _tie_totals(self) -> np.ndarray:
        ties = self.diagram.ties
        return np.bincount(
            list(ties.values()), [self.series(("derivative", e)).sum() for e in ties]
        )

    def summed(self, edge: int) -> str:
        """Words to put before `total`."""
        tied = " and tied branches" * (edge in self.diagram.ties)
        frozen = "This gain is frozen. " * (edge in self.diagram.wiring.frozen)
        return (
            f"{frozen}Summed over all {'steps' if self.sequential else 'patterns'}{tied}, ∂E/∂w ="
        )

    def notes(self) -> list[str]:
        notes = [
            "The backpropagation network runs from the last step to the first."
        ] * self.sequential
        if self._bypassed:
            notes.append("The cost includes the output nonlinearity, so errors enter at the sums.")
        return notes

    def frame(self, pattern: int, step: int) -> int:
        if step != 0 and not self.sequential:
            raise ValueError(f"step={step!r}, but the network has no delays: choose with pattern=")
        counts = {"pattern": self.frames // self.steps, "step": self.steps}
        for (name, count), value in zip(counts.items(), (pattern, step)):
            if not (isinstance(value, Integral) and -count <= int(value) < count):
                raise ValueError(f"{name}={value!r}: use a whole number from 0 to {count - 1}")
        return int(pattern % counts["pattern"] * self.steps + step % self.steps)

    def describe(self, frame: int) -> str:
        pattern, step = divmod(frame, self.steps)
        if not self.sequential:
            return f"pattern {pattern}"
        return f"sequence {pattern}, step {step}" if self.frames > self.steps else f"step {step}"
