"""Update rules: optimizers that change each weight from its own gradient and memory.

Each formula is plain numpy. In real-time and mini-batch mode the built-in ones are traced, and
run between batches in compiled code.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import KW_ONLY, dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from flowgraph.errors import ConvergenceError
from flowgraph.graph.settings import PerWeight, check_setting, spread
from flowgraph.stopping import SlowProgress
from flowgraph.support.ranges import COUNT, check, require
from flowgraph.training import passes
from flowgraph.training.optimizer import (
    Optimizer,
    Report,
    Verdict,
    check_optimizer,
    until,
    with_gradient,
)
from flowgraph.training.problem import Point, Problem, movable

_DIVERGED = 1e6  # a cost this many times the first is taken back even without `Robust`


@dataclass(frozen=True)
class Rule(Optimizer):
    """Base of the update rules. Gradients are sums over the batch, as in the chapter.

    Parameters
    ----------
    step : float or dict
        The step size η, or a dict of them by parameter or link. In a dict, 0 holds a weight
        still, and the key `...` stands for all the others.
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

    step: PerWeight
    _: KW_ONLY
    step_decay: float = 0.0
    clip: float | None = None

    memory: ClassVar[tuple[str, ...]] = ()
    """Names of arrays in `state`. They start at zero, and return to it when a step is undone."""

    elementwise: ClassVar[bool] = True
    """Whether `change` treats each weight by itself, as it must in order to be traced."""

    def __post_init__(self) -> None:
        check_setting("step", self.step, "0 < x")
        require(self, step_decay="0 <= x")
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
        batch, here = problem.batch, problem.memory.here
        state = self._recall(problem, scale)
        point = with_gradient(problem, start) if batch else start
        ceiling = here.setdefault("ceiling", max(_DIVERGED * abs(start.cost), 1.0))
        here.setdefault("best", point)
        while True:
            trial, best = self._epoch(problem, point, state), here["best"]
            if robust is not None:
                ceiling = best.cost + robust.share(batch) * abs(best.cost)
            if trial.cost <= ceiling:
                point, here["best"] = trial, trial if trial.cost < best.cost else best
            else:
                point, state.step = best, state.step * (robust.reduction if robust else 0.5)
                self._forget(state)
            epoch = problem.memory["epochs"] = problem.memory.get("epochs", 0) + 1
            if self.step_decay:
                state.step = state.step * (1 - self.step_decay / (1 + self.step_decay * epoch))
            report(point)

    def _epoch(self, problem: Problem, point: Point, state: Any) -> Point:
        self.prepare(problem, point.weights, state)
        if problem.batch:
            # What presses against a bound must not build up momentum, or ever larger steps.
            g = point.gradient * movable(point.weights, point.gradient, problem.bounds)
            self.adapt(g, state)
            return problem.evaluate(passes.whole(self, problem, point.weights, g, state))
        trial = problem.evaluate(passes.in_parts(self, problem, point.weights, state), False)
        self.adapt(trial.weights - point.weights, state)
        return trial

    def _recall(self, problem: Problem, scale: Any) -> SimpleNamespace:
        """The state to go on from. A step keeps its ratio to the step size that was given."""
        memory, usual = problem.memory, getattr(type(self), "step", None)
        given = spread(problem.snapshot.wiring, self.step, "step", usual) * scale
        state = SimpleNamespace(step=given)
        self._forget(state)
        if "state" in memory:
            vars(state).update(memory["state"])
            before = memory["given"]
            state.step = np.where(before > 0, state.step * (given / before), given)
        memory["state"], memory["given"] = vars(state), given.copy()
        return state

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

    step: PerWeight = 1e-4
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

    step: PerWeight = 1e-3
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

    step: PerWeight = 0.1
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

    def share(self, batch: bool) -> float:
        """The tolerance in batch mode, or else in real time."""
        return (0.001 if batch else 0.2) if self.tolerance is None else self.tolerance

    def minimize(self, problem: Problem, start: Point, report: Report) -> Verdict | None:
        if not isinstance(self.optimizer, Rule):
            return self.optimizer.minimize(problem, start, report)
        self.optimizer.descend(problem, start, report, self)
        return None

    def keeps_last(self, start: Point, last: Point) -> bool:
        return not isinstance(self.optimizer, Rule) and self.optimizer.keeps_last(start, last)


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

    def minimize(self, problem: Problem, start: Point, report: Report) -> Verdict | None:
        if "then" not in problem.memory:
            size = problem.batch_size or (None if problem.window else 1)
            first = replace(problem.part("first"), batch_size=size)
            start = until(self.first, first, start, self.when.stalled, report)
        then = replace(problem.part("then"), batch_size=None, window=None)
        return self.then.minimize(then, start, report)
