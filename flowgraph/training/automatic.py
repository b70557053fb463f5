"""The default optimizer: L-BFGS, with the preparations that it needs on real data."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.graph.weights import random_weights
from flowgraph.running.patterns import Patterns, windows
from flowgraph.stopping import SlowProgress
from flowgraph.support.ranges import check
from flowgraph.training import grey_box
from flowgraph.training.coordinates import Coordinates, fit_coordinates
from flowgraph.training.optimizer import Optimizer, Report
from flowgraph.training.problem import LONG_WINDOW, Point, Problem
from flowgraph.training.rules import Adam, AdaptiveSteps, Robust, until
from flowgraph.training.second_order import LBFGS

_DECAYED, _UNDECAYED, _LONG = (
    SlowProgress(1e-3, 20),
    SlowProgress(1e-4, 30),
    SlowProgress(0.01, 200),
)
_LOOP_SHARE = 0.1  # what a loop of unit gain adds to the cost
_TRIAL = 500  # the most epochs in which a method can show how it fits a grey box
_PRIOR = 8.0  # the usual ratio of the best decay to the cost per target
_RELIABLE = 200  # the held-out rows from which their choice of decay counts as much as the prior
_DECAYS = 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4


@dataclass(frozen=True)
class Automatic(Optimizer):
    """L-BFGS on the weights that the network would have if the data were normalised.

    1. A network that has not been trained has its weights tried both as they are and as weights
       for normalised data. A tiny problem also tries a few random starts.
    2. With more weights than a tenth of the targets (section C1.2.6.1), exponential decay is
       added if it helps on held-out patterns. Pass `decay` to fix its strength, or 0 for none.
    3. A large set is first fitted on samples.
    4. Then the whole set is fitted. Only this stage counts as epochs.

    A grey-box model, with up to 50 weights and the quadratic cost, is also tried with
    `LevenbergMarquardt` from its own weights. If that does as well, it fits the whole set, and
    otherwise it finishes the fit.

    If the spreads of the targets differ over tenfold, each error counts relative to its spread.
    With a `batch_size` or `window`, the first stage is followed by `Robust(Adam(0.003))`.
    """

    decay: float | None = None

    def __post_init__(self) -> None:
        check("decay", self.decay or 0, "0 <= x")

    def keeps_last(self, start: Point, last: Point) -> bool:
        return last.cost <= start.cost

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        if problem.batch_size is not None or problem.window is not None:
            _in_parts(problem, start, report)
            return
        if problem.penalty is not None and not problem.penalty.smooth:
            # Exact zeros need a rule that moves the weights themselves.
            smooth = until(
                Automatic(0.0), replace(problem, penalty=None), start, lambda c: len(c) > 50
            )
            start = problem.evaluate(smooth.weights)
            Robust(AdaptiveSteps(1e-3 / problem.patterns.rows)).minimize(problem, start, report)
            return

        whole = _Scaled.of(problem)
        search = _Search(whole, start.weights)
        try:
            search.choose_start(start.weights)
            decay = self.decay
            if decay is None:
                decay = search.choose_decay(start.weights) if problem.penalty is None else 0.0
            search.whole = whole = replace(whole, decay=decay)
            method = None if decay else search.choose_method(start.weights)
            if method is None:
                search.fit_samples()
        except KeyboardInterrupt:
            report(problem.evaluate(whole.coordinates.weights(search.v), False))
            raise

        def tell(point: Point) -> None:
            balanced = whole.problem.patterns is not problem.patterns
            report(problem.evaluate(point.weights, False) if balanced else point)

        def done(lowest: list[float]) -> bool:
            return _converged(lowest, decay)

        if method is not None:
            point = whole.problem.evaluate(start.weights, False)
        else:
            first = whole.evaluate(search.v)
            if first.cost == math.inf:  # what suited a sample can fail on another pattern
                first = whole.evaluate(whole.coordinates.position(start.weights))
            last = until(LBFGS(), whole, first, done, lambda point: tell(whole.bare(point)))
            point = whole.bare(last)
            if last is first:
                tell(point)
        if search.grey_box and not decay:
            grey_box.descend(method, whole.problem, point, done, tell)


def _in_parts(problem: Problem, start: Point, report: Report) -> None:
    """Compiled updates move the weights themselves, so centre the data and scale the steps."""
    patterns = problem.patterns.changed(_opening) if problem.window else problem.patterns
    whole = _Scaled.of(
        replace(problem, patterns=patterns, batch_size=None, window=None, penalty=None)
    )
    search = _Search(whole, start.weights)
    search.choose_start(start.weights)

    coordinates, wiring = whole.coordinates, problem.snapshot.wiring
    shift = coordinates.input_mean * (problem.penalty is None or not problem.penalty.biases)
    moved = np.isin(np.array(wiring.sources)[wiring.free_edges], np.compress(shift, wiring.inputs))
    centred = replace(coordinates, scale=1.0, offset=0.0, mean=coordinates.mean * moved)
    inner = replace(problem, patterns=problem.patterns.changed(_less, shift))
    first = inner.evaluate(centred.position(coordinates.weights(search.v)), False)
    if first.cost == math.inf:
        first = inner.evaluate(centred.position(start.weights), False)

    def tell(point: Point) -> None:
        report(Point(centred.weights(point.weights), point.cost))

    rule = Adam(3e-3)
    rule.descend(inner, first, tell, Robust(rule), coordinates.scale)


def _opening(data: Data) -> Data:
    return next(windows(data, LONG_WINDOW))[0]


def _less(data: Data, shift: np.ndarray) -> Data:
    return replace(
        data, x=data.x - np.pad(shift, (0, data.x.shape[1] - len(shift))).astype(data.x.dtype)
    )


def _converged(lowest: list[float], decay: float) -> bool:
    """A fit without decay is polished further, but a long one must keep earning its time."""
    long = len(lowest) > 1000
    exact = 0 <= lowest[-1] <= (1e-4 if long else 1e-20) * lowest[0]
    rules = [_DECAYED if decay else _UNDECAYED, *([_LONG] if long else [])]
    return exact or any(rule.stalled(lowest) for rule in rules)


@dataclass(frozen=True)
class _Scaled:
    """A problem in normalised coordinates, with decay on the weights in them."""

    problem: Problem
    coordinates: Coordinates
    decayed: np.ndarray  # for each weight, the cost of a unit of v² at a decay of 1
    looped: np.ndarray  # for each weight, the share by which a unit of v² raises the cost
    decay: float = 0.0

    batch_size = window = penalty = None

    @staticmethod
    def of(problem: Problem) -> _Scaled:
        coordinates = fit_coordinates(problem)
        spread = coordinates.target_spread
        if spread.max() > 10 * spread.min():
            balanced = problem.patterns.changed(_weighted, (spread.max() / spread) ** 2)
            problem, spread = replace(problem, patterns=balanced), spread.max()
        return _Scaled(problem, coordinates, np.mean(spread**2) * ~problem.biases, _looped(problem))

    def on(self, patterns: Patterns) -> _Scaled:
        return replace(self, problem=replace(self.problem, patterns=patterns))

    def bare(self, point: Point) -> Point:
        """A point's own weights, and its cost without what this class adds."""
        square = point.weights * point.weights
        cost = (point.cost - self.decay * (self.decayed @ square)) / (1 + self.looped @ square)
        return Point(self.coordinates.weights(point.weights), float(cost))

    def evaluate(self, v: np.ndarray, gradient: bool = True) -> Point:
        point = self.problem.evaluate(self.coordinates.weights(v), gradient)
        if point.cost == math.inf:
            return replace(point, weights=v)
        factor, pull = 1 + self.looped @ (v * v), self.decay * self.decayed * v
        cost = float(point.cost * factor + pull @ v)
        if not gradient:
            return Point(v, cost)
        slope = factor * self.coordinates.gradient(point.gradient)
        return Point(v, cost, slope + 2 * (pull + point.cost * self.looped * v))

    def fit(self, v: np.ndarray, epochs: int) -> Point:
        def done(lowest: list[float]) -> bool:
            return len(lowest) > epochs or _converged(lowest, self.decay)

        start = self.evaluate(v, False)
        return until(LBFGS(), self, start, done) if start.cost < math.inf else start


def _tried(method: Optimizer | None, scaled: _Scaled, weights: np.ndarray) -> Point:
    def done(lowest: list[float]) -> bool:
        return len(lowest) > _TRIAL or _converged(lowest, 0.0)

    return grey_box.descend(method, scaled.problem, scaled.problem.evaluate(weights, False), done)


def _looped(problem: Problem) -> np.ndarray:
    """Gains inside loops are held back in proportion to the cost, so exact fits are not moved."""
    wiring, shares = problem.snapshot.wiring, np.zeros(len(problem.biases))
    if isinstance(problem.cost, str):
        for loop in problem.snapshot.ready(problem.cost)[0].layout.loops.values():
            inside = np.isin(wiring.sources, loop.nodes) & np.isin(wiring.targets, loop.nodes)
            shares[wiring.free[inside & (wiring.free >= 0)]] = _LOOP_SHARE / len(loop.states)
    return shares


def _weighted(data: Data, weights: np.ndarray) -> Data:
    mask: Any = np.ones_like(data.d) if data.mask is None else data.mask
    return replace(data, mask=(mask * weights).astype(mask.dtype))


class _Search:
    """The stages before the last. `v` is the best position so far."""

    def __init__(self, whole: _Scaled, weights: np.ndarray) -> None:
        self.whole, self.v = whole, whole.coordinates.position(weights)
        self.problem = problem = whole.problem
        self.order = problem.rng.permutation(problem.patterns.count)
        self.targets = problem.patterns.rows * len(problem.snapshot.wiring.outputs)
        self.grey_box = not whole.looped.any() and grey_box.is_grey_box(problem)

    def sample(self, first: int, end: int) -> _Scaled:
        if end - first >= len(self.order):
            return self.whole
        return self.whole.on(self.problem.patterns.select(np.sort(self.order[first:end])))

    def choose_start(self, weights: np.ndarray) -> None:
        given = self.v
        if self.problem.trained:
            return
        trial = self.sample(0, 1000)
        work = len(self.problem.snapshot.wiring.sources) * trial.problem.patterns.rows
        tiny = work < 20_000 and len(weights) <= 100
        epochs = 40 if tiny else 8
        best, self.v = trial.fit(weights, epochs).cost, weights
        # Weights that were set on purpose, or fit already, win by a wide margin.
        others = [given]
        if tiny and best > 1e-3 * trial.evaluate(weights, False).cost:
            seeds = [[self.problem.seed, zlib.crc32(weights.tobytes()), k] for k in range(4)]
            others += [random_weights(self.problem.snapshot.wiring, seed, 2.0) for seed in seeds]
        for other in others:
            cost = trial.fit(other, epochs).cost
            if cost < best - abs(best) / 2 or best == math.inf:
                best, self.v = cost, other

    def choose_method(self, weights: np.ndarray) -> Optimizer | None:
        """How to fit a grey box from its own weights, unless L-BFGS from `v` does better.

        Its own win a draw, since another start may find the same fit with other parameters.
        """
        if self.problem.trained or not self.grey_box:
            return None
        steps = min(self.problem.patterns.rows // len(self.order), LONG_WINDOW)
        trial = self.sample(0, min(1000, 2 * LONG_WINDOW // steps))
        trial = trial.on(trial.problem.patterns.changed(_opening))
        costs = {method: _tried(method, trial, weights).cost for method in grey_box.METHODS}
        rival = trial.coordinates.weights(trial.fit(self.v, _TRIAL).weights)
        least = min(*costs.values(), _tried(None, trial, rival).cost)
        exact = 1e-12 * trial.problem.patterns.rows * np.mean(trial.coordinates.target_spread**2)
        return next((m for m, cost in costs.items() if cost <= 1.001 * least + exact), None)

    def choose_decay(self, weights: np.ndarray) -> float:
        """Lower the decay for as long as that helps on patterns that are held out."""
        count, held = len(self.order), self.problem.validation
        if 10 * len(self.v) <= self.targets or (count < 40 and held is None):
            return 0.0
        cut = 0 if held else count // 5
        rest = self.sample(cut, count)
        judge = (self.whole.on(held) if held else self.sample(0, cut)).problem
        judge, origin, v = judge.on(judge.patterns), self.v, self.v
        scores: list[float] = []
        chosen, kept = 0.0, math.inf
        # A gain of a few percent may be luck, and so may one of a unit of cross-entropy.
        luck = float(judge.cost in ("logistic", "softmax"))
        for decay in _DECAYS:
            # Strong decay kills units for good, unless a little of the start revives them.
            v = replace(rest, decay=decay).fit(v + 0.1 * origin * bool(scores), 30).weights
            score = judge.evaluate(self.whole.coordinates.weights(v), False).cost
            if score < 0.97 * kept - luck:
                chosen, kept, self.v = decay, score, v
            scores.append(score)
            if min(scores[-2:]) > 1.05 * min(scores):
                break
        for method in grey_box.METHODS if self.grey_box else ():
            if judge.evaluate(_tried(method, rest, weights).weights, False).cost < 1.1 * kept:
                self.v = origin
                return 0.0
        # Where nothing carries over to new patterns, as in parity, the job is to fit the set.
        if min(scores) >= 0.98 * judge.evaluate(self.whole.coordinates.weights(0 * v), False).cost:
            self.v = origin
            return 0.0
        self.v = origin if self.problem.trained else self.v
        # One small sample is a noisy judge. The best decay is also near a multiple of the cost
        # per target, as a Gaussian prior on the weights predicts, so meet that half way.
        outputs = 1 if judge.cost == "softmax" else len(judge.snapshot.wiring.outputs)
        noise = (min(scores) + luck) / (
            judge.patterns.rows * outputs * (self.whole.decayed.max() or 1)
        )
        if not isinstance(judge.cost, str):
            return chosen
        halfway = math.sqrt(chosen * _PRIOR * noise)
        if judge.cost != "quadratic":
            return halfway
        # A few squared errors are ruled by the largest. So go further, short of what clearly fails.
        trust = min(1, judge.patterns.rows / _RELIABLE) / 2
        most = max(decay for decay, score in zip(_DECAYS, scores) if score <= 3 * min(scores))
        return min(chosen**trust * (_PRIOR * noise) ** (1 - trust), max(most, halfway))

    def fit_samples(self) -> None:
        count, sizes = len(self.order), []
        while count // 4 >= 1000 and self.targets * (count // 4) >= 3 * len(self.v) * len(
            self.order
        ):
            sizes.append(count := count // 4)
        for size in reversed(sizes):
            self.v = self.sample(0, size).fit(self.v, 150).weights
