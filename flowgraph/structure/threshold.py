"""Networks of threshold units for binary patterns: what the upstart and tiling algorithms share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.branches import BIAS, Node
from flowgraph.history import INTERRUPTED, Record, uninterrupted
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.program import compile, forward
from flowgraph.structure.candidates import layer
from flowgraph.structure.task import fresh, read_table
from flowgraph.support.ranges import WHOLE, check
from flowgraph.training.loop import train
from flowgraph.training.rules import GradientDescent

_POOL, _EPOCHS, _LEAST_ROWS = 16, 10, 64
_STEPS = np.geomspace(3.0, 0.3, 12).tolist()  # for a pattern of length 1
_COOLING = 1.1  # larger weights act as a lower temperature


@dataclass(eq=False)
class Unit:
    """It is on if its sum is positive. Its sources, units or columns of x, count as ±1."""

    sources: list[Unit | int]
    weights: np.ndarray  # the bias comes first


def is_on(weights: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return weights[0] + bits @ weights[1:] > 0


@functools.cache
def _thermal() -> Nonlinearity:
    """A step with a slope that makes real-time descent Frean's thermal perceptron rule.

    Making it loads the compiler, so that waits for the first use.
    """
    return Nonlinearity("thermal", lambda s: np.where(s > 0, 1.0, 0.0), lambda s: np.exp(-abs(s)))


class _OutOfUnits(Exception):
    pass


class Trainer:
    """Finds the weights of one unit after another, up to a number of them."""

    def __init__(self, units: int, seed: int) -> None:
        self._left, self._rng = units, np.random.default_rng(seed)

    def __call__(self, bits: np.ndarray, wanted: np.ndarray, *known: np.ndarray) -> np.ndarray:
        """Weights that make few errors: fewer than a constant, and no more than any `known`."""
        if not self._left:
            raise _OutOfUnits
        self._left -= 1

        def errors(weights: np.ndarray) -> int:
            return int((is_on(weights, bits) != wanted).sum())

        best = min([_cut_corner(bits, wanted), *known], key=errors)
        annealing = self._annealed(bits, wanted)
        while errors(best) and (pool := next(annealing, None)) is not None:
            best = min([best, *pool], key=errors)
        return best

    def _annealed(self, bits: np.ndarray, wanted: np.ndarray) -> Iterator[np.ndarray]:
        """A pool of units, trained side by side as one network, as it cools."""
        shape, rows = (1 + bits.shape[1], _POOL), np.arange(max(len(bits), _LEAST_ROWS)) % len(bits)
        pool = compile(layer(self._rng.normal(0, 1 / np.sqrt(shape[0]), shape), _thermal()))
        x, d = bits[rows], np.tile(wanted[rows, None], _POOL).astype(float)
        for step in _STEPS:
            options: Any = {"seed": int(self._rng.integers(2**31)), "progress": False}
            rule = GradientDescent(step / shape[0])
            uninterrupted(
                train(pool, x, d, optimizer=rule, batch_size=1, epochs=_EPOCHS, **options)
            )
            yield pool.weights.reshape(shape).T
            pool.weights = _COOLING * pool.weights


def _cut_corner(bits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A unit that gives the commoner answer, except for one pattern that needs the other.

    A plane can cut any corner off a cube, and so growth always comes to an end.
    """
    common, count = 2 * wanted.sum() > len(wanted), bits.shape[1]
    rare = bits[wanted != common]
    weights = np.r_[1 - count, rare[0]] if len(rare) else np.r_[-1, np.zeros(count)]
    return -weights if common else weights


Algorithm = Callable[[np.ndarray, np.ndarray, Trainer], Iterator[list[Unit]]]
"""For patterns of ±1 and one output's targets: the units at each stage, with the output first."""


def grow(algorithm: Algorithm, x: Any, d: Any, hidden: int, seed: int) -> Record:
    check("hidden", hidden, WHOLE)
    check("seed", seed, WHOLE)
    inputs, outputs, (data,) = read_table(x, d, None, None)
    given, targets = _Columns.of(data.x, inputs, "x"), _Columns.of(data.d, outputs, "d")
    rows = _distinct(given.high, targets.high)
    bits, trainer = 2.0 * given.high[rows] - 1, Trainer(hidden + len(outputs), seed)
    growths = [algorithm(bits, wanted, trainer) for wanted in targets.high[rows].T]
    record, parts = Record(Network()), [list[Unit]() for _ in outputs]
    try:
        while any(grown := [next(growth, None) for growth in growths]):
            parts = [new or old for new, old in zip(grown, parts)]
            net = _network(parts, given, targets)
            wrong = (forward(net, data.x).outputs > targets.middle) != targets.high
            record.add(len(net.weights), sum(map(len, parts)) - len(parts), float(wrong.sum()))
            if record.cost[-1] < min(record.cost[:-1], default=np.inf):
                record.network, record.kept = net, len(record.cost) - 1
        record.reason = "the training set is fitted"
    except _OutOfUnits:
        record.reason = "the units ran out"
    except KeyboardInterrupt:
        if not len(record.network):
            raise
        record.reason = INTERRUPTED
    return record


@dataclass(frozen=True)
class _Columns:
    """Named columns of two values each."""

    names: list[Node]
    low: np.ndarray
    span: np.ndarray
    high: np.ndarray  # where they have the higher value

    @staticmethod
    def of(values: Any, names: list[Node], what: str) -> _Columns:
        low, top = values.min(axis=0), values.max(axis=0)
        for row, column in np.argwhere((low < values) & (values < top))[:1]:
            raise ValueError(
                f"column {names[column]!r} of {what} holds {low[column]:g}, "
                f"{values[row, column]:g} and {top[column]:g}, but threshold units are grown for "
                "two values: use cascade_correlation"
            )
        return _Columns(names, low, np.where(top > low, top - low, 1.0), values > low)

    @property
    def middle(self) -> np.ndarray:
        return self.low + self.span / 2


def _distinct(patterns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The first row of each pattern. All its rows must have the same targets."""
    _, rows, group = np.unique(patterns, axis=0, return_index=True, return_inverse=True)
    first = rows[group.ravel()]
    for row in np.flatnonzero((targets != targets[first]).any(axis=1))[:1]:
        raise ValueError(
            f"patterns {first[row]} and {row} have the same inputs but different targets, so no "
            "network fits both: drop one, or use cascade_correlation"
        )
    return rows


def _network(parts: Sequence[list[Unit]], given: _Columns, targets: _Columns) -> Network:
    """The units as a network, for raw inputs and targets."""
    net, hidden = Network(), [unit for part in parts for unit in part[1:]]
    names: dict[Unit | int, Node] = dict(enumerate(given.names))
    names.update(zip(hidden, fresh("h", len(hidden), given.names + targets.names)))
    for name in given.names:
        net.add_input(name)
    for (unit, *_), name, low, span in zip(parts, targets.names, targets.low, targets.span):
        names[unit] = name if (low, span) == (0, 1) else (name, "on")
        if names[unit] != name:
            net.add_gain(names[unit], name, span, trainable=False)
            net.add_gain(BIAS, name, low, trainable=False)
        net.add_output(name)
    scales = dict[Unit | int, Any](enumerate(zip(given.middle, given.span)))
    for unit in [*hidden, *(part[0] for part in parts)]:
        middle, span = np.transpose([scales.get(source, (0.5, 1.0)) for source in unit.sources])
        gains = 2 * unit.weights[1:] / span
        net.add_unit(names[unit], "step", bias=unit.weights[0] - gains @ middle)
        for source, gain in zip(unit.sources, gains):
            net.add_gain(names[source], (names[unit], "sum"), gain)
    return net
