"""What a constant output would cost. A network's fit is measured against that."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.training.problem import Problem

FITTED = 0.5
"""Weights that leave less than this share of a constant's cost did not get there by luck."""

NOISELESS = 1e-3
"""A fit that leaves less than this share of a constant's cost has no noise to ignore."""

_EPS = float(np.finfo(float).eps)
_LEAD = 1e-4  # the least share of a constant's cost that counts as doing better


def constant_costs(problem: Problem) -> list[float]:
    """On the training set and any validation set, for the constant that suits the training set."""
    snapshot, cost = problem.snapshot, problem.cost
    sums: Any = sum(problem.patterns.map(_sums, snapshot, cost))
    level = sums[0] / np.where(sums[1] > 0, sums[1], 1)
    if cost in ("logistic", "softmax"):
        level = level.clip(_EPS, 1 - _EPS)
        level = np.log(level / (1 - level) if cost == "logistic" else level)
    sets = filter(None, [problem.patterns, problem.validation])
    return [sum(part.map(_cost_at, snapshot, cost, level)) for part in sets]


def unexplained(problem: Problem, weights: np.ndarray) -> float:
    """The cost without any penalty, as a share of a constant output's. Where unknown it is 1."""
    bare = replace(problem.on(problem.patterns), snapshot=problem.at(weights))
    try:
        cost, constant = bare.evaluate(weights, False).cost, constant_costs(bare)[0]
    except (ConvergenceError, NumericalError, ValueError):  # outside the domain of a user's cost
        return 1.0
    return cost / constant if cost >= 0 and constant > 0 else 1.0


def beats(cost: float, constant: float) -> bool:
    return cost < constant - _LEAD * abs(constant)


def _sums(snapshot: Snapshot, data: Data, cost: str | Cost) -> np.ndarray:
    """For the targets' means. Under another cost, those of the outputs have to do."""
    known = cost in ("quadratic", "logistic", "softmax")
    values: Any = data.d if known else snapshot.observe(data)
    weight = np.ones_like(values) if data.mask is None else data.mask
    return np.array([(weight * values).sum(axis=0), weight.sum(axis=0)])


def _cost_at(snapshot: Snapshot, data: Data, cost: str | Cost, level: np.ndarray) -> float:
    return score(cost, np.tile(level, (len(data.x), 1)), data.d, data.mask)[0]
