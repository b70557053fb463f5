"""What an optimizer sees: a cost as a function of the vector of free weights."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.derivatives.forward_mode import gauss_newton
from flowgraph.derivatives.second import diagonal_hessian
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.graph.wiring import Gains
from flowgraph.penalties import Penalty
from flowgraph.running.costs import Cost
from flowgraph.running.patterns import Local, Patterns, add_up, read_patterns, resume, windows
from flowgraph.running.snapshot import Snapshot, totals

LONG_WINDOW = 4096


@dataclass(frozen=True)
class Point:
    """Weights, their cost with any penalty, and its gradient if that was asked for."""

    weights: np.ndarray
    cost: float
    gradient: Any = None


@dataclass(frozen=True)
class Problem:
    """A network, its data and its cost. The other fields are `train`'s arguments."""

    snapshot: Snapshot
    patterns: Patterns
    cost: str | Cost
    penalty: Penalty | None = None
    validation: Patterns | None = None
    batch_size: int | None = None
    shuffle: bool = True
    window: int | None = None
    rtrl: bool = False
    seed: int = 0
    trained: bool = False  # whether the weights come from earlier training

    def at(self, weights: np.ndarray) -> Snapshot:
        """The network with these weights."""
        return self.snapshot.at(weights)

    def evaluate(self, weights: np.ndarray, gradient: bool = True) -> Point:
        """The cost and gradient. The cost is infinite where the network fails or overflows."""
        weights = np.asarray(weights, float)
        if weights.shape != self.snapshot.wiring.free_edges.shape:
            raise ValueError(f"expected {len(self.biases)} weights, but got shape {weights.shape}")
        with contextlib.suppress(ConvergenceError, NumericalError):
            if np.count_nonzero(abs(weights) < self._largest) == len(weights):
                measure = _streamed if self.window and not gradient else totals
                snapshot, patterns = self.at(weights), self.patterns
                cost, vector = add_up(patterns.map(measure, snapshot, self.cost, gradient))
                vector = np.asarray(vector, float) if gradient else None
                if self.penalty is not None:
                    extra, vector = self.penalty.apply(
                        weights, vector, self.biases, snapshot, patterns
                    )
                    cost += extra
                sound = vector is None or np.count_nonzero(np.isfinite(vector)) == len(vector)
                if sound and math.isfinite(cost):
                    return Point(weights, float(cost), vector)
        return Point(weights, math.inf, np.zeros_like(weights))

    def gauss_newton(self, weights: np.ndarray) -> np.ndarray:
        """The Hessian less the network's own second derivatives: Jᵀ·∂²E/∂o²·J."""
        matrix: Any = sum(self.patterns.map(_from_state, self.at(weights), self.cost, gauss_newton))
        matrix[np.diag_indices_from(matrix)] += self._penalty_curvature(weights)
        return matrix

    def diagonal(self, weights: np.ndarray) -> np.ndarray:
        """Becker and Le Cun's estimate of the Hessian's diagonal."""
        parts = self.patterns.map(_from_state, self.at(weights), self.cost, diagonal_hessian)
        return sum(parts) + self._penalty_curvature(weights)

    def largest_error(self, weights: np.ndarray) -> float:
        return max(self.patterns.map(_largest_error, self.at(weights)))

    def on(self, patterns: Patterns) -> Problem:
        """The bare cost on other data."""
        return replace(self, patterns=patterns, penalty=None, validation=None)

    @cached_property
    def biases(self) -> np.ndarray:
        """Which free weights are biases, or initial values, which act as biases on one step."""
        wiring = self.snapshot.wiring
        constant = np.zeros(len(wiring.nodes), bool)
        constant[[*wiring.biases]] = True
        edges = constant[wiring.sources]
        edges[[*wiring.delays]] = True
        return edges[wiring.free_edges]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def _largest(self) -> float:
        return float(np.finfo(self.snapshot.dtype).max) / 2

    def _penalty_curvature(self, weights: np.ndarray) -> Any:
        return 0.0 if self.penalty is None else self.penalty.curvature(weights, self.biases)


def _from_state(
    snapshot: Snapshot, data: Data, cost: str | Cost, total: Callable[..., np.ndarray]
) -> Any:
    """A sum over a derived network, which has other delays: it gets states as initial values."""
    if data.state is None:
        return total(snapshot, data, cost)
    wiring = replace(snapshot.wiring, delays=dict.fromkeys(snapshot.wiring.delays, True))
    plans, result = snapshot.plans.setdefault(_from_state, {}), 0.0
    column = {node: k for k, node in enumerate(wiring.delayed)}
    columns = [column[wiring.sources[edge]] for edge in wiring.delays]
    for state, item in zip(data.state, data.batches(1)):
        gains = Gains(snapshot.gains.constant.copy(), snapshot.gains.varying)
        gains.constant[[*wiring.delays]] = state[columns]
        started = Snapshot(wiring, gains, snapshot.dtype, snapshot.settling, plans)
        result += total(started, replace(item.compact(), state=None), cost)
    return result


def _streamed(
    snapshot: Snapshot, data: Data, cost: str | Cost, gradient: bool
) -> tuple[float, Any]:
    """The cost alone, in memory that does not grow with the sequences."""
    total, state = 0.0, None
    for part, going in windows(data, LONG_WINDOW):
        state = resume(snapshot, part, state, going)
        total += snapshot.backpropagate(part, cost, "cost", None, state)[0]
    return total, None


def _largest_error(snapshot: Snapshot, data: Data) -> float:
    errors = np.abs(snapshot.observe(data) - data.d)
    return float(errors.max(initial=0, where=True if data.mask is None else data.mask > 0))


def read_sets(
    snapshot: Snapshot, training: Sequence[Any], validation: Any, cost: str | Cost
) -> tuple[Patterns, Patterns | None]:
    """The training set and any validation set, each from (x, d) and perhaps a mask and a state."""

    def read(what: str, x: Any, d: Any, mask: Any = None, state: Any = None) -> Patterns:
        patterns = read_patterns(snapshot, x, d, mask, cost, state)
        mask = patterns.data.mask if isinstance(patterns, Local) else None
        if not patterns.rows or (mask is not None and not mask.any()):
            raise ValueError(f"the {what} set is empty: give it at least one pattern")
        return patterns

    if not (
        validation is None or (isinstance(validation, tuple | list) and 1 < len(validation) < 5)
    ):
        raise ValueError(
            "validation must be (x, d), (x, d, mask) or (x, d, mask, state): prepare.split makes "
            "such sets"
        )
    return read("training", *training), read("validation", *validation) if validation else None
