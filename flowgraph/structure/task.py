"""The data that a cascade is grown for, on a standard scale, and the way back from that scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.branches import BIAS, Node
from flowgraph.data.arrays import Data, numbers
from flowgraph.data.columns import labels
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.prepare import usable_spread
from flowgraph.running.cluster import on_cluster
from flowgraph.running.costs import Cost, check_targets
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.training.problem import read_sets
from flowgraph.training.searches import FEW
from flowgraph.units import add_softmax


@dataclass(frozen=True)
class Scale:
    """raw = origin + unit·standard, for each column."""

    origin: np.ndarray
    unit: np.ndarray

    @staticmethod
    def of(columns: Any) -> Scale:
        mean, spread = np.ma.filled(columns.mean(axis=0), 0), np.ma.filled(columns.std(axis=0), 0)
        return Scale(mean, usable_spread(spread, mean, float))

    def standard(self, raw: Any) -> np.ndarray:
        return (raw - self.origin) / self.unit


@dataclass(frozen=True)
class Task:
    inputs: list[Node]
    outputs: list[Node]
    cost: str | Cost
    two_valued: bool
    x_scale: Scale
    d_scale: Scale
    sets: list[Data]  # for training, and then any for validation

    @staticmethod
    def of(x: Any, d: Any, mask: Any, validation: Any, cost: str | Cost | None) -> Task:
        inputs, outputs, sets = read_table(x, d, mask, validation)
        data, width = sets[0], len(outputs)
        targets = np.ma.masked_array(data.d, False if data.mask is None else data.mask == 0)
        levels = np.unique(targets.compressed())
        d_scale = Scale(np.zeros(width), np.ones(width))
        if cost is None and len(levels) == 2:
            one_hot = width > 1 and ((targets == 1).sum(axis=1) == 1).all() and levels[0] == 0
            cost = "softmax" if one_hot else "logistic"
            d_scale = Scale(np.full(width, levels[0]), np.full(width, levels[1] - levels[0]))
        elif cost in (None, "quadratic"):
            cost, d_scale = "quadratic", Scale.of(targets)
        x_scale = Scale.of(data.x)
        for part in sets:
            part.x = x_scale.standard(part.x)
            part.d = d_scale.standard(part.d) * (True if part.mask is None else part.mask > 0)
            check_targets(part, cost)
        return Task(inputs, outputs, cost, len(levels) == 2, x_scale, d_scale, sets)

    @property
    def classifies(self) -> bool:
        return self.cost in ("logistic", "softmax")

    @cached_property
    def exhaustive(self) -> bool:
        """Whether the job is to learn these classes by heart: a few, or a whole truth table."""
        x = self.sets[0].x
        binary = ((x == x.min(axis=0)) | (x == x.max(axis=0))).all()
        table = binary and len(x) == 2 ** x.shape[1] == len(np.unique(x, axis=0))
        return self.two_valued and bool(len(x) < FEW or table)

    def cost_of(self, o: np.ndarray, data: Any) -> float:
        """The cost in the caller's units, for outputs on the standard scale."""
        unit = self.d_scale.unit if self.cost == "quadratic" else 1.0
        return score(self.cost, o * unit, data.d * unit, data.mask)[0]

    def network(
        self, hidden: Sequence[np.ndarray], weights: np.ndarray, function: str | Nonlinearity
    ) -> Network:
        """The cascade with these weights, for raw inputs and targets."""
        net, sources = Network(), list(self.inputs)
        for name in sources:
            net.add_input(name)

        def add(name: Node, function: str | Nonlinearity, column: np.ndarray) -> None:
            gains, count = column[1:].copy(), len(self.inputs)
            gains[:count] /= self.x_scale.unit
            net.add_unit(name, function, bias=column[0] - gains[:count] @ self.x_scale.origin)
            for source, gain in zip(sources, gains):
                net.connect(source, name, gain)

        for name, column in zip(fresh("h", len(hidden), self.inputs + self.outputs), hidden):
            add(name, function, column)
            sources.append(name)
        scale = self.d_scale
        for name, column, origin, unit in zip(self.outputs, weights.T, scale.origin, scale.unit):
            if not self.classifies:
                add(name, "identity", np.append(origin + unit * column[0], unit * column[1:]))
            elif (origin, unit) == (0, 1):
                add(name, "logistic" if self.cost == "logistic" else "identity", column)
            else:
                add((name, "probability"), "logistic", column)
                net.add_gain((name, "probability"), name, unit, trainable=False)
                net.add_gain(BIAS, name, origin, trainable=False)
            net.add_output(name)
        if self.cost == "softmax":
            add_softmax(net)
        return net


def read_table(
    x: Any, d: Any, mask: Any, validation: Any
) -> tuple[list[Node], list[Node], list[Data]]:
    """Names for the inputs and outputs of a network that is yet to grow, and its checked sets."""
    if any(map(on_cluster, [x, *(validation if isinstance(validation, tuple | list) else ())])):
        raise ValueError("growing a network is for arrays in memory: pass x.compute()")
    inputs, outputs = _names(x, "x", "x", []), _names(d, "d", "o", labels(x) or [])
    return inputs, outputs, _read(inputs, outputs, (x, d, mask), validation)


def _names(table: Any, what: str, letter: str, taken: Any) -> list[Node]:
    """A frame's own names for its columns, where they can name nodes."""
    shape = numbers(np.ma.getdata(table) if np.ma.isMA(table) else table, what, float).shape
    if len(shape) not in (1, 2) or not all(shape):
        raise ValueError(
            f"{what} has shape {shape}, but growing a network takes a row for each pattern, with "
            "at least one: for sequences, give each row a window of past steps"
        )
    names = labels(table) or [getattr(table, "name", None)]
    if all(isinstance(name, str) for name in names) and len({*names} - {*taken}) == len(names):
        return names
    return fresh(letter, (*shape, 1)[1], list(taken))


def fresh(letter: str, count: int, taken: list[Node]) -> list[Node]:
    names: list[Node] = [f"{letter}{k + 1}" for k in range(count)]
    return fresh(letter + "_", count, taken) if {*names} & {*taken} else names


def _read(
    inputs: list[Node], outputs: list[Node], training: Sequence[Any], validation: Any
) -> list[Data]:
    """Check each (x, d) or (x, d, mask) as a network with these ports would."""
    ports = Network()
    for name in inputs:
        ports.add_input(name)
    for name in outputs:
        ports.add_output(name)
    both: Any = read_sets(Snapshot.of(ports), training, validation, "quadratic")
    read = [patterns.data for patterns in both if patterns]
    for data in read:
        data.require_finite()
    return read
