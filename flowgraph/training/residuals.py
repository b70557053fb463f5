"""A least-squares fit that is small enough to keep its residuals and their Jacobian.

A step of Levenberg-Marquardt then takes a Jacobian and a trial run. A step that is expected to
succeed takes the Jacobian alone, since the residuals come with it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.derivatives.forward_mode import blocks
from flowgraph.fitting.records import power, weighted
from flowgraph.fitting.starts import Starts, resolution
from flowgraph.running.patterns import Local, Patterns
from flowgraph.running.snapshot import Snapshot
from flowgraph.training.quadratic import Quadratic, condensed

_WEIGHTS, _ENTRIES = 100, 1 << 23  # beyond these, the Jacobian is better taken in pieces
_RUNS = 3  # a point, a step from it, and that step's correction
_MODELS = 2  # at a point, and where its step is expected to end


class Residuals:
    def __init__(self, patterns: Local | Starts) -> None:
        self.patterns, mask = patterns, patterns.data.mask
        self._targets: Any = patterns.data.d
        patterns.data.require_finite()
        self._root = None if mask is None else np.sqrt(mask)
        self._runs: dict[bytes, np.ndarray] = {}
        self._linear: dict[bytes, tuple[np.ndarray, Quadratic]] = {}

    @staticmethod
    def suit(snapshot: Snapshot, patterns: Patterns) -> bool:
        """Fitted starts need the whole Jacobian in any case."""
        wiring = snapshot.wiring
        weights, targets = len(wiring.free_edges), patterns.rows * len(wiring.outputs)
        small = weights <= _WEIGHTS and weights * targets <= _ENTRIES and not wiring.varying
        return isinstance(patterns, Starts) or (isinstance(patterns, Local) and small)

    def at(self, origin: Snapshot, weights: np.ndarray) -> np.ndarray:
        """The errors times √mask, in one row."""
        if (key := weights.tobytes()) not in self._runs:
            if key in self._linear:
                return self._linear[key][0][:, -1]
            errors = self.patterns.map(Snapshot.observe, origin.at(weights))[0]
            errors = np.subtract(errors, self._targets, dtype=float)
            if self._root is not None:
                errors = np.where(self._root > 0, errors, 0) * self._root
            if len(self._runs) == _RUNS:
                del self._runs[next(iter(self._runs))]
            self._runs[key] = errors.ravel()
        return self._runs[key]

    def linear(self, origin: Snapshot, weights: np.ndarray) -> tuple[np.ndarray, Quadratic]:
        """[J r], and the precise model that it gives."""
        if (key := weights.tobytes()) not in self._linear:
            if len(self._linear) == _MODELS:
                del self._linear[next(iter(self._linear))]
            linearized = _projected if isinstance(self.patterns, Starts) else _plain
            self._linear[key] = linearized(origin.at(weights), self.patterns)
        return self._linear[key]

    def pull(self, origin: Snapshot, weights: np.ndarray, other: np.ndarray) -> np.ndarray:
        rows = self.linear(origin, weights)[0]
        return (self.at(origin, other) - rows[:, -1]) @ rows[:, :-1]


def _plain(snapshot: Snapshot, patterns: Any) -> tuple[np.ndarray, Quadratic]:
    tables, squares = [], 0.0
    for part, outputs, jacobian in blocks(snapshot, patterns.data, "quadratic"):
        tables.append(weighted(part, outputs, jacobian).reshape(outputs.size, -1))
        squares += power(part, outputs)
    rows = tables[0] if len(tables) == 1 else np.concatenate(tables)
    return rows, Quadratic.of_rows(condensed(rows), squares)


def _projected(snapshot: Snapshot, starts: Any) -> tuple[np.ndarray, Quadratic]:
    """Where a start can stand in for some weights, they are left with rounding and no effect."""
    projection, least = starts.projection(snapshot), resolution(snapshot)
    rows, scale = condensed(projection.rows).copy(), projection.effects + (projection.effects == 0)
    left, sizes, axes = np.linalg.svd(rows[:, :-1] / scale, False)
    jacobian = left * np.where(sizes > least, sizes, 0) @ axes
    rows[:, :-1] = jacobian * scale * (np.linalg.norm(jacobian, axis=0) > least)
    return projection.rows, Quadratic.of_rows(rows, projection.power)
