"""The default for a network of ordinary units whose records have unknown starts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flowgraph.running.patterns import Local
from flowgraph.training.automatic import Automatic
from flowgraph.training.baseline import FITTED, unexplained
from flowgraph.training.optimizer import Report, Verdict
from flowgraph.training.problem import Point, Problem
from flowgraph.training.roles import anonymous


class StartsLast(Automatic):
    """Weights that fit nothing yet are trained from the first guess of the starts.

    The best starts for such weights are far out, where they saturate the units, and they jump about
    as the weights change.
    """

    @property
    def kind(self) -> str:
        return Automatic.__name__

    def minimize(self, problem: Problem, start: Point, report: Report) -> Verdict | None:
        here, starts = problem.memory.here, problem.patterns
        if "from" not in here:
            if anonymous(problem).all() and unexplained(problem, start.weights) >= FITTED:
                start = self._from_the_guess(problem, starts, start, report)
            here["from"] = start
        return super().minimize(problem, here["from"], report)

    def _from_the_guess(self, problem: Problem, starts: Any, start: Point, report: Report) -> Point:
        plain = replace(problem.part("guessed starts"), patterns=Local(starts.data))
        reached = [plain.evaluate(start.weights)]

        def tell(point: Point) -> None:
            reached[0] = point
            report(replace(point, cost=min(point.cost, start.cost), partial=True))

        starts.forget()
        super().minimize(plain, reached[0], tell)
        problem.memory["decay"] = plain.memory.get("decay", 0.0)  # so the searches are over
        return problem.evaluate(reached[0].weights)
