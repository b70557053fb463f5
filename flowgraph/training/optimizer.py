"""The one interface between `train` and a way of lowering the cost."""

from __future__ import annotations

from collections.abc import Callable

from flowgraph.training.problem import Point, Problem

Report = Callable[[Point], None]


class Stop(Exception):
    """Raised by a report, with the reason, to end an optimizer's loop."""


class Optimizer:
    """Subclass this for a method of your own, or `Rule` if it treats each weight alike."""

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        """Call `report` with the new point after each epoch, and return if there is no more to do.

        `problem.evaluate(weights)` gives points. `report` raises when it is time to stop.
        """
        raise NotImplementedError

    def keeps_last(self, start: Point, last: Point) -> bool:
        """Whether training should end at the last point, rather than the one of lowest cost."""
        return False


def check_optimizer(name: str, value: object) -> None:
    if not isinstance(value, Optimizer):
        raise ValueError(f"{name}={value!r}: give an object such as optimizers.Adam()")


def require_batch(optimizer: Optimizer, problem: Problem) -> None:
    name = type(optimizer).__name__
    if problem.batch_size is not None or problem.window is not None:
        raise ValueError(
            f"{name} needs the gradient of the whole set: leave out batch_size and window, or "
            "use a rule such as Adam"
        )
    if problem.penalty is not None and not problem.penalty.smooth:
        raise ValueError(
            f"{name} needs a smooth cost, which {type(problem.penalty).__name__} does not give: "
            "use the default optimizer, or a rule such as Robust(AdaptiveSteps())"
        )
