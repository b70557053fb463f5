"""The one interface between `train` and a way of lowering the cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowgraph.training.problem import Point, Problem

Report = Callable[[Point], None]
Done = Callable[[list[float]], bool]
"""Says whether a stage is over, from its lowest cost up to each epoch."""


class Verdict(NamedTuple):
    converged: bool
    reason: str


class Stop(Exception):
    """Raised by a report, with the reason, to end an optimizer's loop."""


class Optimizer:
    """Subclass this for a method of your own, or `Rule` if it treats each weight alike."""

    def minimize(self, problem: Problem, start: Point, report: Report) -> Verdict | None:
        """Call `report` with the new point after each epoch, and return if there is no more to do.

        `problem.evaluate(weights)` gives points, within the bounds. `report` raises when it is
        time to stop. `train` then tests for a minimum, unless the method returns a verdict of its
        own because it lowered another cost.
        """
        raise NotImplementedError

    def other_start(self, problem: Problem, weights: np.ndarray) -> np.ndarray:
        """Weights to start from if the network overflows with these."""
        return weights

    def recovers(self, problem: Problem) -> bool:
        """Whether the method has a way on from weights with which the network overflows."""
        return False

    @property
    def kind(self) -> str:
        """What two optimizers must share for one to take over the other's memory."""
        inner = [part.kind for part in vars(self).values() if isinstance(part, Optimizer)]
        return type(self).__name__ + f"({', '.join(inner)})" * bool(inner)

    def keeps_last(self, start: Point, last: Point) -> bool:
        """Whether training should end at the last point, rather than the one of lowest cost."""
        return False


def check_optimizer(name: str, value: object) -> None:
    if not isinstance(value, Optimizer):
        raise ValueError(f"{name}={value!r}: give an object such as optimizers.Adam()")


def require_batch(optimizer: Optimizer, problem: Problem) -> None:
    name = type(optimizer).__name__
    if not problem.batch:
        raise ValueError(
            f"{name} needs the gradient of the whole set: leave out batch_size and window, or "
            "use a rule such as Adam"
        )
    if not problem.smooth:
        raise ValueError(
            f"{name} needs a smooth cost, which {type(problem.penalty).__name__} does not give: "
            "use the default optimizer, or a rule such as Robust(AdaptiveSteps())"
        )


def with_gradient(problem: Any, point: Point) -> Point:
    return problem.evaluate(point.weights) if point.gradient is None else point


def until(optimizer: Optimizer, problem: Any, start: Point, done: Done, report: Report) -> Point:
    """Run an optimizer until it returns or is `done`, and give its best point.

    With the memory of an earlier call, it goes on from where that one was stopped.
    """
    here, finished = problem.memory.here, Stop()
    lowest = here.setdefault("lowest", [start.cost])
    here.setdefault("leader", start)

    def watch(point: Point) -> None:
        here["latest"] = point
        if point.cost <= lowest[-1]:
            here["leader"] = point
        lowest.append(here["leader"].cost)
        report(point)
        if done(lowest):
            raise finished

    try:
        if start.cost < np.inf and not (here.get("returned") or done(lowest)):
            optimizer.minimize(problem, here.get("latest", start), watch)
            here["returned"] = True
    except Stop as stop:
        if stop is not finished:
            raise
    return here["leader"]
