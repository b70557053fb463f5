"""The default optimizer's way with small models whose weights have units of their own.

Normalising the data cannot scale a stiffness of 4e6 beside a mass of 2, and L-BFGS then stalls far
from the minimum. Gauss-Newton steps do not, and with few weights they are cheap.
"""

from __future__ import annotations

from collections.abc import Callable

from flowgraph.training.coordinates import unit_biases
from flowgraph.training.optimizer import Optimizer, Report
from flowgraph.training.problem import Point, Problem
from flowgraph.training.rules import until
from flowgraph.training.second_order import LevenbergMarquardt

Done = Callable[[list[float]], bool]

_MAX_WEIGHTS = 50
_MAX_ORDINARY = 20  # up to this many weights, units with delays may be a model's states
_MAX_WORK = 10**9  # targets times weights squared: the work of one Gauss-Newton matrix

# Damping each weight by its own curvature is quick near a minimum. Far from one, it lets a weight
# of little effect take a huge step, which can saturate a unit for good. Equal damping does not.
METHODS = LevenbergMarquardt(scaled=True), LevenbergMarquardt()


def is_grey_box(problem: Problem) -> bool:
    """Whether it is a small least-squares fit, unless of ordinary units, which L-BFGS suits."""
    wiring, count = problem.snapshot.wiring, len(problem.biases)
    targets = problem.patterns.rows * len(wiring.outputs)
    if problem.cost != "quadratic" or wiring.varying or count > _MAX_WEIGHTS:
        return False
    _, biases, gains = unit_biases(problem)
    ordinary = (biases | gains).all() and wiring.frozen.issubset(wiring.delays)
    if ordinary and not (wiring.delays and count <= _MAX_ORDINARY):
        return False
    return 2 * count <= targets <= _MAX_WORK / count**2


def descend(
    method: Optimizer | None,
    problem: Problem,
    point: Point,
    done: Done,
    report: Report = lambda point: None,
) -> Point:
    """Go on with `method` until it is `done`, and then with steps that no unit can stall."""
    for stage in dict.fromkeys([method, METHODS[0]]):
        if stage is not None and point.cost < float("inf"):
            point = until(stage, problem, point, done, report)
    return point
