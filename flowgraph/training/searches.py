"""The default optimizer's searches, for a start and for a decay. They touch anonymous weights."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.graph.weights import random_weights
from flowgraph.training.baseline import FITTED, unexplained
from flowgraph.training.course import STEPS, Course
from flowgraph.training.objective import Objective
from flowgraph.training.optimizer import Optimizer
from flowgraph.training.problem import Problem

RELIABLE = 200
"""The held-out rows from which their verdict counts in full."""

FEW = 40
"""With fewer patterns, a fifth of them is too few to judge by, and the job is to fit them all."""

MANY_WEIGHTS = 100
"""With more anonymous weights, poor minima are rare, and L-BFGS is the fastest way down."""

GIVEN, RESCALED, DRAWN = "as given", "rescaled to the data", "drawn afresh"

_SAMPLE = 1000  # patterns, which tell good weights from bad as well as more would
_TINY = 20_000  # branches times rows: a gradient then takes no longer than calling it
_RANDOM_STARTS = 4  # two hidden units miss XOR from about a third of all starts
_NOISELESS = 1e-3  # a fit that leaves this share of a constant's cost has no noise to ignore

# A Gaussian prior on the weights puts the best decay at a multiple of the noise. A cross-entropy
# has its noise built in, so there it is a plain number.
_PRIOR, _PRIOR_OF_CLASSES = 10.0, 0.6
_STRONGEST, _WEAKEST, _RATIO = 30.0, 1e-4, 3.0  # the decays that are tried, over the noise
_LUCK = 0.03  # held-out costs that differ by this share are a draw


def _sample(objective: Objective, first: int, end: int) -> Objective:
    """Part of one fixed shuffle of the patterns."""
    patterns, seed = objective.problem.patterns, objective.problem.seed
    if end - first >= patterns.count:
        return objective
    order = np.random.default_rng(seed).permutation(patterns.count)
    return objective.on(patterns.select(np.sort(order[first:end])))


def choose_start(
    course: Course, objective: Objective, weights: np.ndarray, thorough: bool
) -> tuple[str, np.ndarray]:
    """Unless the weights fit already, try them for a few steps beside some fresh ones."""
    if (share := unexplained(objective.problem, weights)) < FITTED:
        return GIVEN, weights
    sample, wiring = _sample(objective, 0, _SAMPLE), objective.problem.snapshot.wiring
    work = len(wiring.sources) * sample.problem.patterns.rows
    tiny = thorough and work < _TINY and len(weights) <= MANY_WEIGHTS
    starts = [(RESCALED, objective.normalised(weights)), (GIVEN, weights)]
    if share < 1:  # a short run should go on with weights that have learnt something
        starts.reverse()
    for k in range(_RANDOM_STARTS * tiny):
        seed = [objective.problem.seed, zlib.crc32(weights.tobytes()), k]
        drawn = np.where(objective.anonymous, random_weights(wiring, seed, 2.0), weights)
        starts.append((DRAWN, objective.normalised(drawn)))
    best, lowest = (GIVEN, weights), math.inf
    for name, start in starts:
        end = course.trial(sample, start, STEPS * (4 if tiny else 1))
        # The lowest of several random starts is often just the one that overfits soonest.
        margin = abs(end.cost) if name == DRAWN else 0.0
        if end.cost + margin < lowest:
            best, lowest = (name, start), end.cost
            if unexplained(sample.problem, end.weights) < _NOISELESS:
                break
    return best


def choose_decay(
    course: Course, objective: Objective, weights: np.ndarray, method: Optimizer
) -> tuple[float, np.ndarray]:
    """Lower the decay for as long as that helps on held-out patterns. Returns it, with its fit."""
    problem, count = objective.problem, objective.problem.patterns.count
    ample = 10 * np.count_nonzero(objective.anonymous) <= problem.targets  # section C1.2.6.1
    if ample or (count < FEW and problem.validation is None):
        return 0.0, weights
    if (share := unexplained(problem, course.origin)) < _NOISELESS:
        return 0.0, weights
    cut = 0 if problem.validation else count // 5
    rest = _sample(objective, cut, count)
    judge = problem.on(problem.validation or _sample(objective, 0, cut).problem.patterns)

    # One pattern that is wrong costs about a unit of cross-entropy, so that much can be luck too.
    doubt = objective.mass * (problem.cost in ("logistic", "softmax"))
    chosen, kept, lowest = 0.0, weights, math.inf
    decay, trial, scores = _STRONGEST * objective.mass * min(share, 1), weights, list[float]()
    while decay >= _WEAKEST * objective.mass and not _past_best(scores, doubt):
        trial = course.trial(rest.with_decay(decay), trial, 3 * STEPS, method).weights
        scores.append(judge.evaluate(trial, False).cost)
        if scores[-1] < lowest - _LUCK * abs(scores[-1]) - doubt:
            chosen, kept, lowest = decay, trial, scores[-1]
        # Strong decay kills units for good, unless a little of the start revives them.
        decay, trial = decay / _RATIO, _revived(objective, trial, weights)

    silent = judge.evaluate(objective.normalised(weights * ~objective.anonymous), False).cost
    if not min(scores) < silent - _LUCK * abs(silent):
        # Nothing carries over. Either the function is hard to find, as parity is, or there is none.
        longer = course.trial(rest, weights, 30 * STEPS, method).weights
        if _two_valued(problem) or judge.evaluate(longer, False).cost < FITTED * silent:
            return 0.0, weights
    if 0 < cut < RELIABLE and problem.cost == "quadratic":  # measure the noise on another fifth too
        other = _sample(objective, 0, count - cut).with_decay(chosen)
        fit = course.trial(other, weights, 3 * STEPS, method).weights
        second = problem.on(_sample(objective, count - cut, count).problem.patterns)
        lowest = math.sqrt(lowest * second.evaluate(fit, False).cost)
    noise = lowest / judge.targets
    return _tempered(chosen, noise, judge, objective), kept


def _past_best(scores: list[float], doubt: float) -> bool:
    """Whether the last two were clearly worse than the best."""
    return bool(scores) and min(scores[-2:]) - min(scores) > _LUCK * abs(min(scores)) + doubt


def _revived(objective: Objective, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
    coordinates = objective.coordinates
    more = 0.1 * coordinates.position(start) * objective.anonymous
    return coordinates.weights(coordinates.position(weights) + more)


def _tempered(chosen: float, noise: float, judge: Problem, objective: Objective) -> float:
    """One small sample is a noisy judge, so go part of the way to what the prior says."""
    if not isinstance(judge.cost, str) or not 0 <= noise < math.inf:
        return chosen
    if judge.cost != "quadratic":
        return math.cbrt(chosen * chosen * _PRIOR_OF_CLASSES * objective.mass)
    trust = min(1, judge.patterns.rows / RELIABLE) / 2  # a few squares are ruled by the largest
    return float(chosen**trust * (_PRIOR * noise / objective.unit) ** (1 - trust))


def _two_valued(problem: Problem) -> bool:
    return len(set().union(*problem.patterns.map(_levels, problem.snapshot))) <= 2


def _levels(snapshot: Any, data: Data) -> set[float]:
    targets: Any = data.d
    return set(np.unique(targets if data.mask is None else targets[data.mask > 0])[:3].tolist())


def fit_samples(course: Course, objective: Objective, weights: np.ndarray) -> np.ndarray:
    """Fit a large set on samples first, each four times the last, with three targets a weight."""
    problem, sizes = objective.problem, list[int]()
    count = problem.patterns.count
    least = max(_SAMPLE, 3 * len(weights) * count / problem.targets)
    if unexplained(problem, course.origin) >= FITTED:
        while (count := count // 4) >= least:
            sizes.insert(0, count)
    for size in sizes:
        weights = course.trial(_sample(objective, 0, size), weights, 15 * STEPS).weights
    return weights
