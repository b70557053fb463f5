"""One epoch of an update rule: on the whole set, or a batch or a window of steps at a time."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.derivatives.forward_mode import RealTime
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.penalties import Curvature, Penalty
from flowgraph.running.patterns import Local, resume, windows
from flowgraph.training.problem import Point, Problem


class Rule(Protocol):
    """The part of `rules.Rule` that an epoch uses."""

    @property
    def clip(self) -> float | None: ...

    def change(self, g: Any, state: Any) -> Any: ...


def _step(rule: Rule, penalty: Penalty | None, w: Any, g: Any, state: Any, strength: Any) -> Any:
    """The next weights, from the gradient `g` of the whole cost."""
    new = w + rule.change(g if rule.clip is None else np.clip(g, -rule.clip, rule.clip), state)
    return new if penalty is None else penalty.correct(w, new, g, strength)


def _partial_step(rule: Rule, penalty: Penalty | None, w: Any, g: Any, state: Any) -> Any:
    """As `_step`, from the gradient of E on some items, which bear their share of the penalty."""
    if penalty is None:
        return _step(rule, None, w, g, state, None)
    strength = state.strength * state.items
    return _step(rule, penalty, w, penalty.combine(w, g, strength), state, strength)


def whole(rule: Rule, problem: Problem, point: Point, state: Any) -> np.ndarray:
    penalty = problem.penalty
    state.updates += 1
    strength = penalty and penalty.strengths(problem.biases)
    return _step(rule, penalty, point.weights, point.gradient, state, strength)


def in_parts(rule: Rule, problem: Problem, weights: np.ndarray, state: Any) -> np.ndarray:
    """The weights after an epoch of many updates, or NaN if the network failed on the way."""
    penalty = problem.penalty
    if not isinstance(problem.patterns, Local) or isinstance(penalty, Curvature):
        what = "the curvature penalty" if isinstance(penalty, Curvature) else "data on a cluster"
        raise ValueError(f"{what} needs batch mode: leave out batch_size and window")
    data = problem.patterns.data
    if problem.shuffle:
        data = data.select(problem.rng.permutation(data.count))
    if penalty is not None:
        state.strength = penalty.strengths(problem.biases) / data.count
    batch = min(problem.batch_size or data.count, data.count)
    built_in = all(
        type(part).__module__.startswith("flowgraph.") for part in (rule, penalty) if part
    )
    try:
        if built_in and isinstance(problem.cost, str) and problem.window is None:
            return _compiled(rule, problem, weights, data, batch, state)
        for part in data.batches(batch):
            weights = _by_windows(rule, problem, weights, part.compact(), state)
        return weights
    except (ConvergenceError, NumericalError):
        return np.full_like(weights, math.nan)


def _by_windows(rule: Rule, problem: Problem, weights: np.ndarray, data: Data, state: Any) -> Any:
    """Update once for each window of steps, and carry the state from one to the next."""
    carried, real_time = None, RealTime(problem.cost)
    for part, going in windows(data, problem.window or data.steps):
        if not np.abs(weights).max(initial=0) < 1e30:
            return np.full_like(weights, math.nan)
        program = problem.at(weights)
        if problem.rtrl:
            g = real_time.advance(program, part, going)[1]
        else:
            carried = resume(program, part, carried, going)
            g = program.backpropagate(part, problem.cost, "weights", None, carried)[1]
        state.updates, state.items = state.updates + 1, data.count * len(part.x) / len(data.x)
        weights = _partial_step(rule, problem.penalty, weights, g, state)
    return weights


def _compiled(
    rule: Rule, problem: Problem, weights: np.ndarray, data: Data, batch: int, state: Any
) -> np.ndarray:
    from flowgraph.engine.updates import sweep

    parts = {"rule": rule, "penalty": problem.penalty}
    settings = {
        f"{role} {name}": value
        for role, part in parts.items()
        for name, value in (vars(part).items() if part else ())
        if value is not None
    }
    values = vars(state) | settings
    plan, array = problem.at(weights).ready(problem.cost)
    options = type(rule), problem.penalty and type(problem.penalty)
    weights = sweep(plan, array, data, str(problem.cost), batch, _traced, options, values)
    vars(state).update((name, values[name]) for name in list(vars(state)))
    return weights


def _traced(rule: type, penalty: Any, w: Any, g: Any, state: SimpleNamespace) -> Any:
    """`_partial_step` with traced settings, so that other values need no other machine code."""

    def rebuilt(kind: type, role: str) -> Any:
        part: Any = object.__new__(kind)
        named = ((key.partition(" "), value) for key, value in vars(state).items())
        vars(part).update((name, value) for (owner, _, name), value in named if owner == role)
        return part

    return _partial_step(
        rebuilt(rule, "rule"), penalty and rebuilt(penalty, "penalty"), w, g, state
    )
