"""What a constant output would cost. Pruning is measured against that."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.training.problem import Problem

_LEAD = 1e-4  # the least share of a constant's cost that counts as doing better


def constant_costs(problem: Problem) -> list[float]:
    """On the training set and any validation set, for the constant that suits the training set."""
    snapshot, cost = problem.snapshot, problem.cost
    sums: Any = sum(problem.patterns.map(_sums, snapshot, cost))
    level = sums[0] / np.where(sums[1] > 0, sums[1], 1)
    if cost in ("logistic", "softmax"):
        level = level.clip(1e-12, 1 - 1e-12)
        level = np.log(level / (1 - level) if cost == "logistic" else level)
    sets = filter(None, [problem.patterns, problem.validation])
    return [sum(part.map(_cost_at, snapshot, cost, level)) for part in sets]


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
