"""One epoch of an update rule: on the whole set, or a batch or a window of steps at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from numbers import Real
from types import SimpleNamespace
from typing import Any, ClassVar, Protocol

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.derivatives.forward_mode import RealTime
from flowgraph.derivatives.sensitivities import Increments
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.penalties import Curvature, Penalty
from flowgraph.running.patterns import Local, resume, windows
from flowgraph.training.problem import Problem

_BOUND = "lower_bound"


class Stepper(Protocol):
    """The part of a `Rule` that an epoch uses."""

    elementwise: ClassVar[bool]

    @property
    def clip(self) -> float | None: ...

    def change(self, g: Any, state: Any) -> Any: ...


def _step(rule: Stepper, penalty: Penalty | None, w: Any, g: Any, state: Any, strength: Any) -> Any:
    """The next weights, from the gradient `g` of the whole cost."""
    new = w + rule.change(g if rule.clip is None else np.clip(g, -rule.clip, rule.clip), state)
    new = new if penalty is None else penalty.correct(w, new, g, strength)
    return np.clip(new, state.lower_bound, state.upper_bound) if _BOUND in vars(state) else new


def _partial_step(rule: Stepper, penalty: Penalty | None, w: Any, g: Any, state: Any) -> Any:
    """As `_step`, from the gradient of E on some items, which bear their share of the penalty."""
    if penalty is None:
        return _step(rule, None, w, g, state, None)
    strength = state.strength * state.items
    return _step(rule, penalty, w, penalty.combine(w, g, strength), state, strength)


@contextlib.contextmanager
def _lent(state: Any, problem: Problem, items: int) -> Iterator[None]:
    """Put in the state, for one epoch, the bounds and each item's share of the penalty."""
    lent = dict(zip([_BOUND, "upper_bound"], problem.bounds or ()))
    if problem.penalty is not None:
        lent["strength"] = problem.strengths / items
    vars(state).update(lent)
    try:
        yield
    finally:
        for name in lent:
            delattr(state, name)


def whole(rule: Stepper, problem: Problem, w: np.ndarray, g: np.ndarray, state: Any) -> np.ndarray:
    """The weights after one update, which `Problem.evaluate` then keeps within the bounds."""
    state.updates += 1
    return _step(rule, problem.penalty, w, g, state, problem.strengths)


def in_parts(rule: Stepper, problem: Problem, weights: np.ndarray, state: Any) -> np.ndarray:
    """The weights after an epoch of many updates, or NaN if the network failed on the way."""
    penalty = problem.penalty
    if not isinstance(problem.patterns, Local) or isinstance(penalty, Curvature):
        what = "the curvature penalty" if isinstance(penalty, Curvature) else "data on a cluster"
        raise ValueError(f"{what} needs batch mode: leave out batch_size and window")
    data = problem.patterns.data
    if problem.shuffle:
        rng = problem.memory.setdefault("shuffling", np.random.default_rng(problem.seed))
        data = data.select(rng.permutation(data.count))
    batch = min(problem.batch_size or data.count, data.count)
    kinds = [rule.elementwise and _built_in(rule, "change")]
    kinds += [_built_in(penalty, "slope", "combine", "correct")] if penalty else []
    try:
        with _lent(state, problem, data.count):
            if all(kinds) and isinstance(problem.cost, str):
                after = _compiled(kinds, rule, problem, weights, data, batch, state)
                if after is not None:
                    return after
            for part in data.batches(batch):
                weights = _by_windows(rule, problem, weights, part.compact(), state)
            return weights
    except (ConvergenceError, NumericalError):
        return np.full_like(weights, math.nan)


def _by_windows(
    rule: Stepper, problem: Problem, weights: np.ndarray, data: Data, state: Any
) -> Any:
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


def _built_in(part: Any, *formulas: str) -> Any:
    """The library's class that `part` has all these formulas from, if there is one."""
    kind = next(kind for kind in type(part).__mro__ if kind.__module__.startswith("flowgraph."))
    own = (getattr(type(part), name) is not getattr(kind, name) for name in formulas)
    return None if any(own) else kind


def _compiled(
    kinds: list[Any],
    rule: Stepper,
    problem: Problem,
    weights: np.ndarray,
    data: Data,
    batch: int,
    state: Any,
) -> np.ndarray | None:
    """The epoch outside Python. None for real-time learning that would not repay its code."""
    from flowgraph.engine.updates import Learning, sweep

    values = {
        f"{role} {name}": value
        for role, kind, part in zip(["rule", "penalty"], kinds, [rule, problem.penalty])
        for name in (field.name for field in dataclasses.fields(kind))
        if isinstance(value := getattr(part, name), Real)
    }
    # A subclass may keep other things in the state, which no built-in formula reads.
    names = [
        name
        for name, value in vars(state).items()
        if isinstance(value, Real) or getattr(value, "shape", None) == weights.shape
    ]
    values |= {name: getattr(state, name) for name in names}
    snapshot, options = problem.at(weights), (*kinds, None)[:2]
    how = Learning(str(problem.cost), batch, problem.window, _traced, options, values)
    try:
        if problem.rtrl:
            after = Increments(snapshot, problem.cost).learn(data, how)
        else:
            after = sweep(*snapshot.ready(problem.cost, changing=True), data, how)
    except ValueError:
        if problem.window is None:
            raise
        return np.full_like(weights, math.nan)  # the state between windows has overflowed
    vars(state).update((name, values[name]) for name in names)
    return after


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
