"""The numbers that figures show, all taken from a run of the two networks.

A frame is one pattern, or one step of one sequence.
"""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from flowgraph.backprop import backpropagate
from flowgraph.data.arrays import Data
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.text import Run, number
from flowgraph.graph.wiring import read
from flowgraph.network import Network
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.transforms import transpose

PHRASES = "earlier", "later", "class"
"""The quantities that are words."""


class Readings:
    """A network's run on some data. The diagram may be that of a copy with other weights."""

    def __init__(self, net: Network, diagram: Diagram, x: Any, d: Any, cost: Any, mask: Any):
        if x is None and d is not None and not diagram.wiring.inputs:
            x = np.empty((*(np.shape(d)[:-1] or np.shape(d)), 0))
        if x is None or d is None:
            raise ValueError(
                f"{'x' if x is None else 'd'} is missing: give both inputs and targets"
            )
        self.net, self.diagram, self.cost, self.given = net, diagram, cost, (x, d, mask)
        self._run = backpropagate(net, x, d, cost=cost, mask=mask)
        self._shape = self._run.signals.outputs.shape[:-1]
        self.sequential = bool(diagram.wiring.delays)
        self.steps = self._shape[-1] if self.sequential else 1
        self.frames = math.prod(self._shape)
        if not self.frames:
            raise ValueError("x is empty: give at least one pattern")
        self.separable = cost in ("quadratic", "logistic", "softmax")
        """Whether each frame is known to have a cost of its own."""
        self._scored = [diagram.wiring.node_numbers[node] for node in self._run.back.inputs]
        self.included = {o: s for o, s in zip(diagram.wiring.outputs, self._scored) if o != s}
        """For each output whose nonlinearity is part of the cost, the node before that."""
        self.outputs = self._run.signals.outputs.reshape(self.frames, -1)

    @cached_property
    def _linear(self) -> Network:
        """The linearized network, whose gains are in forward time."""
        return transpose(self._run.back)

    @cached_property
    def data(self) -> Data:
        """x, d and the mask, with a row for each frame."""
        return Snapshot.of(self.net).read(*self.given, self.cost)

    @cached_property
    def targets(self) -> np.ndarray:
        """With NaN where they are masked."""
        d, mask = np.asarray(self.data.d), self.data.mask
        return d if mask is None else np.where(mask > 0, d, np.nan)

    @cached_property
    def weights(self) -> np.ndarray:
        """By branch: a gain's value, or a delay's initial one."""
        return read(self.net)[1].constant

    @cached_property
    def feeds(self) -> dict[int, np.ndarray]:
        """∂E/∂o by the node that it enters, in the order of the outputs."""
        errors = score(self.cost, self.outputs, self.data.d, self.data.mask)[1]
        return dict(zip(self._scored, errors.T))

    def series(self, quantity: str, k: int = 0, frames: slice = slice(None)) -> np.ndarray:
        """A value for each of some frames, or one in all. k is a node, a branch or an output."""
        values = np.asarray(self._series(quantity, k, frames))
        return values[frames] if values.ndim and quantity != "cost" else values

    def _series(self, quantity: str, k: int, frames: slice) -> Any:
        wiring, data = self.diagram.wiring, self.data
        match quantity:
            case "signal" | "error":
                network = self._run.signals if quantity == "signal" else self._run.errors
                return network[wiring.nodes[k]].ravel()
            case "input":
                return data.x[:, wiring.inputs.index(k)]
            case "feed":
                return self.feeds.get(k, np.zeros(self.frames))
            case "weight":
                return self.weights[k]
            case "gain":
                gain = self._linear.edges[wiring.edge(k)]["weight"]
                return np.broadcast_to(gain, self._shape).ravel()
            case "derivative":
                return self._derivative(k)
            case "total":
                return self.total(k)
            case "delivered":
                sent = self.series("signal", wiring.sources[k]).reshape(-1, self.steps)
                return np.insert(sent[:, :-1], 0, self.weights[k], axis=1).ravel()
            case "returned":
                sent = self.series("error", wiring.targets[k]).reshape(-1, self.steps)
                return np.pad(sent[:, 1:], [(0, 0), (0, 1)]).ravel()
            case "target":
                return self.targets[:, k]
            case "mask":
                return np.asarray(data.mask)[:, k]
            case "mass":
                return np.nansum(self.targets * (1 if data.mask is None else data.mask), axis=1)
            case "partition":
                with np.errstate(over="ignore"):
                    return np.exp(self.outputs).sum(axis=1)
            case "probability":
                return self.predictions[:, k]
            case "cost":
                return [self._cost(slice(t, t + 1)) for t in range(self.frames)[frames]]
            case "total cost":
                return self._run.cost
        raise KeyError(quantity)

    def _cost(self, rows: slice) -> float:
        d, mask = (None if a is None else a[rows] for a in (self.data.d, self.data.mask))
        return score(self.cost, self.outputs[rows], d, mask)[0]

    def _derivative(self, edge: int) -> np.ndarray:
        """A delay's initial value is a gain from the bias that acts at the first step alone."""
        wiring = self.diagram.wiring
        if edge not in wiring.delays:
            return self._run.derivative(*wiring.edge(edge)).ravel()
        first = np.arange(self.frames) % self.steps == 0
        return first * self.series("error", wiring.targets[edge])

    @cached_property
    def predictions(self) -> np.ndarray:
        return predictions(self.cost, self.outputs)

    @cached_property
    def normalized(self) -> bool:
        """Whether each frame's targets add up to 1."""
        return np.allclose(self.series("mass"), 1)

    def stacked(self, quantity: str, places: Any, frames: slice = slice(None)) -> np.ndarray:
        """`series` for several nodes or branches, as the columns of an array."""
        distinct, place = np.unique(places, return_inverse=True)
        columns = [self.series(quantity, k, frames) for k in distinct.tolist()]
        return np.reshape(columns, (len(distinct), len(range(self.frames)[frames])))[place].T

    def totals(self, taps: np.ndarray, sinks: np.ndarray) -> np.ndarray:
        """y·s̄ summed over all frames, for pairs of nodes."""
        (starts, j), (stops, i) = (np.unique(ends, return_inverse=True) for ends in (taps, sinks))
        y, s = self.stacked("signal", starts).T, self.stacked("error", stops).T
        pieces = np.array_split(np.arange(len(j)), 1 + len(j) * self.frames // 1_000_000)
        return np.concatenate([np.einsum("kt,kt->k", y[j[k]], s[i[k]]) for k in pieces])

    def total(self, edge: int) -> float:
        """∂E/∂w over all frames, and over the branch's tie."""
        if edge in self.diagram.ties:
            return float(self._tie_totals[self.diagram.ties[edge]])
        return float(self._derivative(edge).sum())

    @cached_property
    def _tie_totals(self) -> np.ndarray:
        ties = self.diagram.ties
        return np.bincount(list(ties.values()), [self._derivative(e).sum() for e in ties])

    def phrase(self, quantity: str, frame: int) -> str:
        step = frame % self.steps
        if quantity == "earlier":
            return f"from step {step - 1}" if step else "at the start"
        if quantity == "later":
            return f"from step {step + 1}" if step + 1 < self.steps else "at the end"
        targets, diagram = np.nan_to_num(self.targets[frame]), self.diagram
        if np.count_nonzero(targets) != 1:
            return "shared" if targets.any() else "not given"
        return diagram.names.full(diagram.wiring.outputs[targets.argmax()])

    @property
    def coverage(self) -> str:
        """All the data, in words."""
        count, steps = self.frames // self.steps, _counted(self.steps, "step")
        if not self.sequential:
            return _counted(count, "pattern")
        return f"{_counted(count, 'sequence')} of {steps}" if count > 1 else steps

    def summed(self, edge: int) -> str:
        """Words to put before `total`."""
        tied = " and the tied branches" * (edge in self.diagram.ties)
        return f"Summed over {self.coverage}{tied}, "

    def notes(self) -> list[str]:
        notes = []
        if self.diagram.wiring.loops:
            notes.append(
                "Loops without a delay have settled: the signals of both networks are fixed points."
            )
        if self.sequential:
            notes.append(
                "The backpropagation network runs from the last step to the first, so each of its "
                "delays delivers an error of the step after."
            )
        if self.included:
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

    @property
    def title(self) -> str:
        return "Network at its fixed point" if self.diagram.wiring.loops else "Network"


def predictions(cost: Any, outputs: np.ndarray) -> np.ndarray:
    """What is compared with the targets, from rows of what the cost reads."""
    if cost == "softmax":
        return softmax(outputs, axis=1)
    return expit(outputs) if cost == "logistic" else outputs


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Numerals:
    """Writes out readings, for one frame."""

    def __init__(self, readings: Readings, frame: int = 0) -> None:
        self.readings, self._frame = readings, frame

    def __call__(self, quantity: str, k: int = 0, *, digits: int = 3, term: bool = False) -> Run:
        """A `term` follows a sign, so it is put in brackets if it is negative."""
        if quantity in PHRASES:
            return Run(self.readings.phrase(quantity, self._frame))
        value = self.readings.series(quantity, k, slice(self._frame, self._frame + 1))
        return Run(number(value.item(), digits, term))
