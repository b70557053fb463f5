"""The default optimizer's searches for weights to start from. They touch anonymous weights."""

from __future__ import annotations

import math
import zlib

import numpy as np

from flowgraph.graph.weights import random_weights
from flowgraph.training.baseline import FITTED, NOISELESS, unexplained
from flowgraph.training.course import LONG_TRIAL, STEPS, TRIAL, Course
from flowgraph.training.objective import Objective

FEW = 40
"""With fewer patterns, a fifth of them is too few to judge by, and the job is to fit them all."""

MANY_WEIGHTS = 100
"""With more anonymous weights, poor minima are rare, and L-BFGS is the fastest way down."""

GIVEN, RESCALED, DRAWN = "as given", "rescaled to the data", "drawn afresh"

_SAMPLE = 1000  # patterns, which tell good weights from bad as well as more would
_TINY = 20_000  # branches times rows: a gradient then takes no longer than calling it
_RANDOM_STARTS = 4  # two hidden units miss XOR from about a third of all starts
_SPREAD = 2.0  # of a random start, over the usual: small networks need units that already bend
_GROWTH = 4  # between samples, so that all of them take a third as long as the whole set


def choose_start(
    course: Course, objective: Objective, weights: np.ndarray, thorough: bool
) -> tuple[str, np.ndarray, np.ndarray]:
    """Unless the weights fit already, try them for a few steps beside some fresh ones.

    Returns the winner's name, its start, and where those steps took it.
    """
    if (share := unexplained(objective.problem, weights)) < FITTED:
        return GIVEN, weights, weights
    sample, wiring = objective.sample(0, _SAMPLE), objective.problem.snapshot.wiring
    work = len(wiring.sources) * sample.problem.patterns.rows
    tiny = thorough and work < _TINY and len(weights) <= MANY_WEIGHTS
    starts = [(RESCALED, objective.normalised(weights)), (GIVEN, weights)]
    if share < 1:  # a short run should go on with weights that have learnt something
        starts.reverse()
    for k in range(_RANDOM_STARTS * tiny):
        seed = [objective.problem.seed, zlib.crc32(weights.tobytes()), k]
        drawn = np.where(objective.anonymous, random_weights(wiring, seed, _SPREAD), weights)
        starts.append((DRAWN, objective.normalised(drawn)))
    best, lowest = (GIVEN, weights, weights), math.inf
    for name, start in starts:
        end = course.trial(sample, start, TRIAL if tiny else STEPS)
        # The lowest of several random starts is often just the one that overfits soonest.
        margin = abs(end.cost) if name == DRAWN else 0.0
        if end.cost + margin < lowest:
            best, lowest = (name, start, end.weights), end.cost
            if unexplained(sample.problem, end.weights) < NOISELESS:
                break
    return best


def fit_samples(course: Course, objective: Objective, weights: np.ndarray) -> np.ndarray:
    """Fit a large set on growing samples first. Each has several targets for every weight."""
    problem, sizes = objective.problem, list[int]()
    count = problem.patterns.count
    least = max(_SAMPLE, _GROWTH * len(weights) * count / problem.targets)
    if unexplained(problem, course.origin) >= FITTED:
        while (count := count // _GROWTH) >= least:
            sizes.insert(0, count)
    for size in sizes:
        weights = course.trial(objective.sample(0, size), weights, LONG_TRIAL).weights
    return weights
