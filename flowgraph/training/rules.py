"""Update rules: optimizers that change each weight from its own gradient and memory.

Each formula is plain numpy. In real-time and mini-batch mode the built-in ones are traced, and
run between batches in compiled code.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from flowgraph.errors import ConvergenceError
from flowgraph.stopping import SlowProgress
from flowgraph.support.ranges import COUNT, check, require
from flowgraph.training import passes
from flowgraph.training.optimizer import Optimizer, Report, Stop, check_optimizer
from flowgraph.training.problem import Point, Problem

_DIVERGED = 1e6  # a cost this many times the first is taken back even without `Robust`


@dataclass(frozen=True)
class Rule(Optimizer):
    """Base of the update rules. Gradients are sums over the batch, as in the chapter.

    Parameters
    ----------
    step : float
        The step size η.
    step_decay : float
        In epoch n, counted from 0, the step is η / (1 + step_decay·n) (section C1.2.3.2).
    clip : float, optional
        Each gradient component is limited to ±clip (section C1.2.8.1).

    Examples
    --------
    A rule of your own names its `memory`, and gives the `change` of the weights:

    >>> class SignDescent(Rule):
    ...     def change(self, g, state):
    ...         return -state.step * np.sign(g)
    >>> SignDescent(0.01).step
    0.01
    """

    step: float
    _: KW_ONLY
    step_decay: float = 0.0
    clip: float | None = None

    memory: ClassVar[tuple[str, ...]] = ()
    """Names of arrays in `state`. They start at zero, and return to it when a step is undone."""

    def __post_init__(self) -> None:
        require(self, step="0 < x", step_decay="0 <= x")
        if self.clip is not None:
            require(self, clip="0 < x")

    def change(self, g: Any, state: Any) -> Any:
        """Δw. `state` has `step` and the memory, per weight, and the number of `updates`."""
        raise NotImplementedError

    def adapt(self, direction: np.ndarray, state: Any) -> None:
        """Called once an epoch, with the gradient, or in real time with the weights' change."""

    def prepare(self, problem: Problem, weights: np.ndarray, state: Any) -> None:
        """Called before each epoch."""

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        self.descend(problem, start, report, None)

    def keeps_last(self, start: Point, last: Point) -> bool:
        return True

    def descend(
        self,
        problem: Problem,
        start: Point,
        report: Report,
        robust: Robust | None,
        scale: Any = 1.0,
    ) -> None:
        """The loop of section C1.2.4.2, with the measures of section C1.2.4.3.

        `scale` multiplies the first step size, weight by weight.
        """
        batch = problem.batch_size is None and problem.window is None
        state = SimpleNamespace(step=np.full(len(start.weights), float(self.step)) * scale)
        self._forget(state)
        point = best = problem.evaluate(start.weights) if batch else start
        for epoch in itertools.count(1):
            self.prepare(problem, point.weights, state)
            if batch:
                self.adapt(point.gradient, state)
                trial = problem.evaluate(passes.whole(self, problem, point, state))
            else:
                trial = problem.evaluate(
                    passes.in_parts(self, problem, point.weights, state), False
                )
                self.adapt(trial.weights - point.weights, state)
            if robust is None:
                acceptable = trial.cost <= max(_DIVERGED * abs(start.cost), 1.0)
            else:
                tolerance = (
                    (0.001 if batch else 0.2) if robust.tolerance is None else robust.tolerance
                )
                acceptable = trial.cost <= best.cost + tolerance * abs(best.cost)
            if acceptable:
                point, best = trial, trial if trial.cost < best.cost else best
            else:
                point, state.step = best, state.step * (robust.reduction if robust else 0.5)
                self._forget(state)
            if self.step_decay:
                state.step = state.step * (1 - self.step_decay / (1 + self.step_decay * epoch))
            report(point)

    def _forget(self, state: Any) -> None:
        state.updates = 0
        for name in self.memory:
            setattr(state, name, np.zeros_like(state.step))


class GradientDescent(Rule):
    """Δw = -η·∂E/∂w (equation C1.2.8)."""

    def change(self, g: Any, state: Any) -> Any:
        return -state.step * g


@dataclass(frozen=True)
class Momentum(Rule):
    """Δw(n) = -η·∂E/∂w + α·Δw(n-1), where α is `momentum` (section C1.2.4.1)."""

    momentum: float = 0.9
    memory = ("delta",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, momentum="0 <= x < 1")

    def change(self, g: Any, state: Any) -> Any:
        state.delta = self.momentum * state.delta - state.step * g
        return state.delta


@dataclass(frozen=True)
class AdaptiveSteps(Rule):
    """Silva and Almeida's step size for each weight, with momentum (section C1.2.4.2).

    A step grows by `up` while its gradient keeps its sign, and shrinks by `down` when that
    flips. In real time, steps adapt after each epoch, to the sign of the weight's total change.
    """

    step: float = 1e-4
    momentum: float = 0.9
    up: float = 1.2
    down: float = 0.8
    memory = ("z", "sign")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, momentum="0 <= x < 1", up="1 <= x", down="0 < x <= 1")

    def adapt(self, direction: np.ndarray, state: Any) -> None:
        agreement, state.sign = state.sign * np.sign(direction), np.sign(direction)
        factor = np.where(agreement > 0, self.up, np.where(agreement < 0, self.down, 1.0))
        state.step = np.minimum(state.step * factor, 1e30)

    def change(self, g: Any, state: Any) -> Any:
        state.z = g + self.momentum * state.z
        return -state.step * state.z


@dataclass(frozen=True)
class Adam(Rule):
    """Steps scaled by running moments of the gradient (Kingma and Ba, 2015)."""

    step: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    memory = ("mean", "square")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, beta1="0 <= x < 1", beta2="0 <= x < 1", epsilon="0 < x")

    def change(self, g: Any, state: Any) -> Any:
        state.mean = self.beta1 * state.mean + (1 - self.beta1) * g
        state.square = self.beta2 * state.square + (1 - self.beta2) * g * g
        first, second = (1 / (1 - beta**state.updates) for beta in (self.beta1, self.beta2))
        return -state.step * first * state.mean / (np.sqrt(state.square * second) + self.epsilon)


@dataclass(frozen=True)
class Quickprop(Rule):
    """Fahlman's (1989) jump to the minimum of the parabola through the last two gradients.

    A change is at most `growth` times the last one. Gradient descent starts the process, and is
    added while a weight keeps moving downhill.
    """

    growth: float = 1.75
    memory = ("delta", "previous")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, growth="0 < x")

    def change(self, g: Any, state: Any) -> Any:
        heading, gap = np.sign(state.delta), state.previous - g
        steep = heading * g < heading * state.previous * (self.growth / (1 + self.growth))
        jump = np.where(steep, self.growth, g / np.where(abs(gap) > 0, gap, math.inf))
        descent = np.where(heading * g <= 0, -state.step * g, 0.0)
        state.delta, state.previous = jump * state.delta + descent, g
        return state.delta


@dataclass(frozen=True)
class DiagonalHessian(Rule):
    """Becker and Le Cun's (1989) Δw = -η·g / (h + μ), where μ is `damping`.

    The curvature h comes from the backpropagation network with its gains squared, and is
    measured anew after `every` epochs.
    """

    step: float = 0.1
    damping: float = 0.1
    every: int = 10
    memory = ("curvature",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, damping="0 < x", every=COUNT)

    def prepare(self, problem: Problem, weights: np.ndarray, state: Any) -> None:
        state.age = state.age + 1 if state.updates else 0
        if state.age % self.every == 0:
            # Squared, the gains of a stable loop may be unstable. The last estimate then stands.
            with contextlib.suppress(ConvergenceError):
                state.curvature = problem.diagonal(weights)

    def change(self, g: Any, state: Any) -> Any:
        return -state.step * g / (state.curvature + self.damping)


@dataclass(frozen=True)
class Robust(Optimizer):
    """The measures of section C1.2.4.3, around any rule.

    If the cost rises above the lowest so far by more than the share `tolerance`, go back to the
    best weights, multiply the steps by `reduction`, and clear the rule's memory. The tolerance
    defaults to 0.1% in batch mode and 20% in real time. The other optimizers never accept a
    rise, and pass through unchanged.
    """

    optimizer: Optimizer
    reduction: float = 0.5
    tolerance: float | None = None

    def __post_init__(self) -> None:
        check_optimizer("optimizer", self.optimizer)
        require(self, reduction="0 < x < 1")
        check("tolerance", self.tolerance or 0, "0 <= x")

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        if isinstance(self.optimizer, Rule):
            self.optimizer.descend(problem, start, report, self)
        else:
            self.optimizer.minimize(problem, start, report)


@dataclass(frozen=True)
class ThenBatch(Optimizer):
    """Train with `first` in real time or mini-batches, and then with `then` in batch mode.

    The switch comes when progress is as slow as `when` says (section C1.2.3.2). Without a
    `batch_size`, the first part updates after each pattern.
    """

    first: Optimizer
    then: Optimizer
    when: SlowProgress = SlowProgress(0.05, 5)  # noqa: RUF009

    def __post_init__(self) -> None:
        check_optimizer("first", self.first)
        check_optimizer("then", self.then)

    def minimize(self, problem: Problem, start: Point, report: Report) -> None:
        size = problem.batch_size or (None if problem.window else 1)
        best = until(
            self.first, replace(problem, batch_size=size), start, self.when.stalled, report
        )
        self.then.minimize(replace(problem, batch_size=None, window=None), best, report)


def until(
    optimizer: Optimizer,
    problem: Any,
    start: Point,
    done: Callable[[list[float]], bool],
    report: Report = lambda point: None,
) -> Point:
    """Run an optimizer until `done` with the lowest costs so far, and return its best point."""
    best, lowest, finished = start, [start.cost], Stop()

    def watch(point: Point) -> None:
        nonlocal best
        best = point if point.cost < best.cost else best
        lowest.append(best.cost)
        report(point)
        if done(lowest):
            raise finished

    try:
        optimizer.minimize(problem, start, watch)
    except Stop as stop:
        if stop is not finished:
            raise
    return best
