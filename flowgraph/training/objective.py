"""What the default optimizer lowers: the user's cost, and whatever it adds for ordinary units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.penalties import Decay
from flowgraph.running.patterns import Patterns
from flowgraph.training.coordinates import Coordinates, fit_coordinates
from flowgraph.training.memory import Memory
from flowgraph.training.minimum import CONVERGED, examine, is_flat, unconverged
from flowgraph.training.optimizer import Done, Optimizer, Report, Verdict, until
from flowgraph.training.problem import Bounds, Point, Problem, project
from flowgraph.training.second_order import LBFGS

_UNEVEN = 10  # targets whose spreads differ by more would leave the smallest all but ignored
_LOOP_SHARE = 0.1  # what a loop of unit gain adds to the cost, to keep it quick to settle


@dataclass(frozen=True)
class Objective:
    """Its points have the network's own weights, and the cost with all that is added."""

    problem: Problem
    anonymous: np.ndarray
    balanced: bool = False  # whether each error counts relative to its target's spread
    unit: float = 1.0  # the square of a target's spread
    mass: float = 1.0  # what the mask multiplies that by
    looped: Any = None  # for each weight, the share by which a unit of v² raises the cost
    decay: float = 0.0
    _fitted: Any = None

    @staticmethod
    def of(problem: Problem, anonymous: np.ndarray, adding: bool = True) -> Objective:
        """Outputs are balanced and loops held back only if the user has said nothing otherwise."""
        known = problem.memory.setdefault("moments", {})
        plain = Objective(
            problem, anonymous, _fitted=cache(lambda: fit_coordinates(problem, known))
        )
        if not (adding and anonymous.any()):
            return plain
        ours = anonymous.all() and isinstance(problem.penalty, Decay | None)
        spread, masks = (
            plain.coordinates.target_spread,
            problem.patterns.map(_mask_sums, problem.snapshot),
        )
        plain = replace(plain, unit=np.mean(spread**2), looped=_looped(problem) if ours else None)
        if masks[0] is not None:
            return replace(
                plain, mass=np.mean(sum(masks) * spread**2) / problem.patterns.rows / plain.unit
            )
        if not ours or (weights := balance(spread)) is None:
            return plain
        held = problem.validation and problem.validation.changed(_weighted, weights)
        problem = replace(
            problem, patterns=problem.patterns.changed(_weighted, weights), validation=held
        )
        return replace(plain, problem=problem, balanced=True, unit=spread.max() ** 2)

    @property
    def coordinates(self) -> Coordinates:
        """Of the whole set. They take some passes over it, so they wait until they are needed."""
        return self._fitted()

    @property
    def adds(self) -> bool:
        """Whether the cost is another than the user's."""
        return bool(self.decay or self.balanced or self.looped is not None)

    def on(self, patterns: Patterns) -> Objective:
        return replace(self, problem=replace(self.problem, patterns=patterns))

    def sample(self, first: int, end: int) -> Objective:
        """On part of one fixed shuffle of the patterns."""
        patterns = self.problem.patterns
        if end - first >= patterns.count:
            return self
        order = np.random.default_rng(self.problem.seed).permutation(patterns.count)
        return self.on(patterns.select(np.sort(order[first:end])))

    def with_decay(self, decay: float) -> Objective:
        """decay·Σv², over the anonymous links. Biases are exempt."""
        if not decay:
            return self
        each = decay * self.unit * (self.anonymous & ~self.problem.biases)
        penalty = Decay(each=each / self.coordinates.scale**2)
        return replace(self, problem=replace(self.problem, penalty=penalty), decay=decay)

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        """With the anonymous weights read as weights for normalised data."""
        fresh = np.where(self.anonymous, self.coordinates.weights(weights), weights)
        return project(fresh, self.problem.bounds)

    def bare(self, point: Point) -> float:
        """A point's cost without the decay."""
        added = self.problem.strengths @ point.weights**2 if self.decay else 0.0
        return float(point.cost - added)

    def descend(
        self, method: Optimizer, weights: np.ndarray, memory: Memory, done: Done, report: Report
    ) -> Point:
        """Run a method as `until` does. L-BFGS moves the weights for normalised data."""
        problem = replace(self.problem, memory=memory)
        if not isinstance(method, LBFGS):
            return until(method, problem, problem.evaluate(weights, False), done, report)
        view = _Normalised(problem, self.coordinates, self.looped)
        start = memory.here.get("latest") or view.evaluate(self.coordinates.position(weights))
        return view.own(until(method, view, start, done, lambda point: report(view.own(point))))

    def verdict(self, point: Point) -> Verdict:
        if self.looped is None:
            return examine(self.problem, point)
        view = _Normalised(self.problem, self.coordinates, self.looped)
        flat = is_flat(view, self.coordinates.position(point.weights), self.problem.precision)
        return CONVERGED if flat else unconverged(self.problem, point.weights)


class _Normalised:
    """A problem in the coordinates v, with the gains inside loops held back."""

    batch = smooth = True

    def __init__(self, problem: Problem, coordinates: Coordinates, looped: Any) -> None:
        self._problem, self._coordinates, self._looped = problem, coordinates, looped
        self.memory = problem.memory
        self.bounds: Bounds = coordinates.bounds(problem.bounds)

    def _factor(self, v: np.ndarray) -> float:
        return 1.0 if self._looped is None else 1 + self._looped @ (v * v)

    def evaluate(self, v: np.ndarray) -> Point:
        v = project(v, self.bounds)
        point = self._problem.evaluate(self._coordinates.weights(v))
        slope, factor = self._coordinates.gradient(point.gradient), self._factor(v)
        if self._looped is not None and point.cost < math.inf:
            slope = factor * slope + 2 * point.cost * self._looped * v
        return Point(v, point.cost * factor, slope)

    def own(self, point: Point) -> Point:
        weights = project(self._coordinates.weights(point.weights), self._problem.bounds)
        return Point(weights, float(point.cost / self._factor(point.weights)))


def balance(spread: np.ndarray) -> np.ndarray | None:
    """Weights that count each error relative to its target's spread, if the spreads are uneven."""
    return (spread.max() / spread) ** 2 if spread.max() > _UNEVEN * spread.min() else None


def _looped(problem: Problem) -> np.ndarray | None:
    """Gains inside loops are held back in proportion to the cost, so exact fits are not moved."""
    wiring, shares = problem.snapshot.wiring, np.zeros(len(problem.biases))
    for nodes in problem.snapshot.loops.members if isinstance(problem.cost, str) else ():
        inside = np.isin(wiring.sources, nodes) & np.isin(wiring.targets, nodes)
        units = len(wiring.lagging.intersection(nodes)) or 1
        shares[wiring.free[inside & (wiring.free >= 0)]] = _LOOP_SHARE / units
    return shares if shares.any() else None


def _mask_sums(snapshot: Any, data: Data) -> Any:
    return None if data.mask is None else data.mask.sum(axis=0, dtype=float)


def _weighted(data: Data, weights: np.ndarray) -> Data:
    mask: Any = np.ones_like(data.d) if data.mask is None else data.mask
    return replace(data, mask=(mask * weights).astype(mask.dtype))
