"""The explorer's last stage: one step of gradient descent, w ← w − η·∂E/∂w (equation C1.2.8)."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.drawing import notation
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.explorer.table import altered
from flowgraph.drawing.notation import DOT, EQUALS, PARTIAL, TIMES
from flowgraph.drawing.readings import Numerals, Readings
from flowgraph.drawing.text import Run, Text, plain, symbol
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.network import Network
from flowgraph.program import compile

FAIR = 0.25
"""The share of the fall that the gradient promises, which a default step must bring."""

DIGITS = 5  # of a weight before and after, which three would often leave alike
CHANGE = (Run("Δ"), *symbol("w"))
_ETA, _MINUS = symbol("η"), Run(" − ")


class Descent(Readings):
    """Readings that go on to the weights and the cost after one step on all the data."""

    def __init__(
        self, net: Network, diagram: Diagram, x: Any, d: Any, cost: Any, mask: Any, size: Any
    ) -> None:
        super().__init__(net, diagram, x, d, cost, mask)
        self._size = size

    @cached_property
    def _step(self) -> tuple[float, np.ndarray, float]:
        """η, the free weights after the step, and their cost, which is NaN if they cannot run."""
        (x, d, mask), program = self.given, compile(self.net)
        start, here = self.net.weights, program.gradient(x, d, cost=self.cost, mask=mask)
        for size in 10.0 ** -np.arange(30) if self._size is None else [self._size]:
            weights = start - size * here.vector
            weights = np.clip(weights, *self.diagram.wiring.bounds or (-np.inf, np.inf))
            try:
                program.weights = weights
                after = program.gradient(x, d, cost=self.cost, mask=mask).cost
            except (ConvergenceError, NumericalError):
                after = np.nan
            if after <= here.cost + FAIR * here.vector @ (weights - start):
                break
        return size, weights, after

    @cached_property
    def updated(self) -> np.ndarray:
        """As `weights`, after the step."""
        (edges, places), weights = self.diagram.wiring.trained, self.weights.copy()
        weights[edges] = self._step[1][places]
        return weights

    def _series(self, quantity: str, k: int, frames: slice) -> Any:
        match quantity:
            case "step size":
                return self._step[0]
            case "updated":
                return self.updated[k]
            case "cost after":
                return self._step[2]
        return super()._series(quantity, k, frames)


def story(value: Numerals) -> Text:
    before, after = (value(quantity, digits=4) for quantity in ("total cost", "cost after"))
    return (
        Run(
            "Each free weight takes a step against its derivative, summed over all the data. With "
        ),
        *(*_ETA, EQUALS, value("step size"), Run(", the cost goes from "), before, Run(" to ")),
        *(after, Run(".")),
    )


def update(value: Numerals, edge: int, before: Run, total: Run, after: Run) -> list[Text]:
    """A weight's derivative for all the data, and its step."""
    diagram = value.readings.diagram
    w = notation.parameter(diagram, edge) or symbol("w")
    summed = (Run(value.readings.summed(edge)), *PARTIAL, *w, EQUALS, total)
    if diagram.wiring.free[edge] < 0:
        return [summed, (*w, EQUALS, before, Run(" is frozen, so it takes no step."))]
    symbols = (*w, Run(" ← "), *w, _MINUS, *_ETA, DOT, *PARTIAL, *w)
    numbers = (before, _MINUS, value("step size"), TIMES, altered(total, term=True))
    result = plain(", which within its bounds gives " if edge in diagram.wiring.limits else " = ")
    return [summed, (*symbols, EQUALS, *numbers, *result, after)]
