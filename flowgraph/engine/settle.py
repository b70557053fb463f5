"""Bring a loop without delays to its fixed point, or say why not (section C1.2.8.1).

A sweep of the loop's body computes F(y) from the states y, and the loop follows the chapter's
RC dynamics dy/dt = F(y) - y from rest. Each lane keeps its own step and stops on its own, so no
pattern affects another.

1. Whole steps y = F(y), a block of states at a time, are tried first. They are kept only if they
   contract briskly.
2. Otherwise the dynamics are integrated from rest again, by Heun's method with adaptive steps.

Either way the equilibrium is then disturbed. The disturbance must die out, which shows that the
equilibrium is stable, and how slowly it does so gives the `gain` from residual to error. The
backpropagation network has the same eigenvalues, so it takes that gain from the tape.
"""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Callable, Iterator
from typing import Any

from flowgraph.engine.kernels import Largest
from flowgraph.engine.layout import ALIVE, REPORT_SLOTS, SCRATCH_PER_STATE, Report
from flowgraph.engine.operation import FIELDS, Call, kernel, run
from flowgraph.simd.trace import Pointer, Value, Variable, loop, real, repeat, when


class Fault(enum.IntEnum):
    UNSETTLED = 1
    UNSTABLE = 2
    ROUNDING = 3


_USUAL_GAIN = 4.0  # assumed until the gain is measured
_DECAY = 1e-3  # how far a disturbance must shrink
_HALVING = 8  # whole steps must halve the residual this often
_OVERSHOOT = 1.25  # and forward they must never raise it further than this above the first
_MANY = 32  # states; among so many, some change is large by chance, so twice the first is allowed
_TURN = 0.3  # the most that dy/dt may change in one of Heun's steps, as a share of itself
_PATIENCE = 4000  # Heun's steps without a gain of one percent


class _Loop:
    """The traced code for one loop. `target` is its first state and `source` its scratch.

    The first `addend` operations of its body compute F(y). The rest take a whole step.
    """

    def __init__(self, c: Call) -> None:
        self.lanes, self.op = c.lanes, (op := c.op)
        body = c.record + FIELDS
        self.sweep = lambda: run(body, op.addend, *c.arguments)
        self.step = lambda: run(body + op.addend * FIELDS, op.body - op.addend, *c.arguments)
        self.report = [c.slot(op.source + k) for k in range(REPORT_SLOTS)]
        self.y = c.slot(op.target)
        self.f, self.rest, self.rest_slope, self.point, self.slope = (
            c.slot(op.source + REPORT_SLOTS + k * op.count) for k in range(SCRATCH_PER_STATE)
        )
        self.zero = c.frame.zeros(c.lanes)
        self.eps = float(self.zero.info.eps)
        self.tolerance = self.zero.constant(op.extra.from_bits().to_float(c.t.bits))
        self.size, self.residual = Variable(self.zero), Variable(self.zero)

    def states(self, *arrays: Pointer) -> Iterator[tuple[Pointer, ...]]:
        for k in loop(self.op.count):
            yield tuple(array + k * self.lanes for array in arrays)

    def get(self, place: Pointer) -> Value:
        return place.load(self.lanes)

    def put(self, place: Pointer, value: Value, lanes: Value) -> None:
        place.store(lanes.where(value, self.get(place)))

    def copy(self, target: Pointer, source: Pointer | None, lanes: Value) -> None:
        for a, b in self.states(target, source or target):
            self.put(a, self.get(b) if source else self.zero, lanes)

    def close(self, gain: Value) -> Value:
        """Whether the error is within tolerance, in absolute and in relative terms."""
        return self.residual.value * gain <= self.tolerance * self.size.value.at_most(1.0)

    def disturbance(self, k: Value) -> Value:
        """A fixed, irregular number between 0.3 and 1 in size, so that no symmetry hides a mode."""
        mixed = (k + 1) * (k + 7) * 2654435761 >> 7 & 0xFFFF
        number = self.zero.constant(mixed.to_float().to_float(self.zero.info.bits)) / 0x8000 - 1
        return (0.3 + 0.7 * abs(number)).with_sign_of(number)

    def remember(self, lanes: Value) -> None:
        """Keep y and its residual. Less that residual, y is an exact equilibrium."""
        self.sweep()
        residual = Largest(self.zero)
        for y, f, rest, rest_slope in self.states(self.y, self.f, self.rest, self.rest_slope):
            self.put(rest, self.get(y), lanes)
            self.put(rest_slope, slope := self.get(f) - self.get(y), lanes)
            residual.see(slope)
        self.residual.value = lanes.where(residual.value, self.residual.value)

    # Whole steps

    def contract(
        self, lanes: Value, step: Callable[[Value], tuple[Value, Value]], overshoot: Any
    ) -> tuple[Value, Value]:
        """Repeat `step`, which gives a distance and whether it is done, while that shrinks.

        Returns the lanes that finished, and how many steps each took.
        """
        active, done = Variable(lanes), Variable(lanes & ~lanes)
        mark, ceiling = Variable(self.zero + math.inf), Variable(self.zero + math.inf)
        steps, waited = Variable(self.zero), Variable(self.zero)
        for _ in repeat(lambda: active.value.any()):
            distance, finished = step(active.value)
            ceiling.value = steps.value.equals(0).where(distance * overshoot, ceiling.value)
            steps.value += active.value.where(self.zero + 1, 0.0)
            halved = distance < mark.value / 2
            mark.value = halved.where(distance, mark.value)
            waited.value = halved.where(0.0, waited.value + 1)
            done.value |= active.value & finished
            active.value &= ~finished & (waited.value < _HALVING) & (distance <= ceiling.value)
        return done.value, steps.value

    def iterate(self, lanes: Value, gain: Value, overshoot: Any) -> Value:
        def step(active: Value) -> tuple[Value, Value]:
            self.report[Report.ACTIVE].store(active.where(self.zero + 1, 0.0))
            for slot in Report.RESIDUAL, Report.SIZE:
                self.report[slot].store(self.zero)
            self.step()
            for slot, value in (Report.RESIDUAL, self.residual), (Report.SIZE, self.size):
                value.value = active.where(self.get(self.report[slot]), value.value)
            return self.residual.value, self.close(gain) & self.precise(gain)

        return self.contract(lanes, step, overshoot)[0]

    def precise(self, gain: Value) -> Value:
        """Whether the error is within tolerance, counting what rounding may hide."""
        size = self.size.value
        error = gain * self.residual.value.at_least(size * (self.eps / 2))
        return (error <= self.tolerance * size.at_least(1.0)) & (size < math.inf)

    def probe(self, lanes: Value) -> tuple[Value, Value]:
        """Disturb y and take whole steps. Returns the lanes that came back, and their gain."""
        self.remember(lanes)
        size = self.size.value.at_least(1.0) * self.eps ** (1 / 3)
        for k in loop(self.op.count):
            y = self.y + k * self.lanes
            self.put(y, size.fma(self.disturbance(k), self.get(y)), lanes)

        def step(active: Value) -> tuple[Value, Value]:
            self.sweep()
            distance = Largest(self.zero)
            for y, f, rest, rest_slope in self.states(self.y, self.f, self.rest, self.rest_slope):
                moved = self.get(f) - self.get(rest_slope)
                distance.see(moved - self.get(rest))
                self.put(y, moved, active)
            return distance.value, distance.value <= size * _DECAY

        returned, steps = self.contract(lanes, step, math.inf)
        self.copy(self.y, self.rest, lanes)
        # The steps make about seven time constants, so this is twice the slowest of those.
        return returned, (steps / 3).at_least(_USUAL_GAIN)

    # The RC dynamics

    def integrate(
        self,
        lanes: Value,
        scale: Callable[[Value], Value] | None,
        watch: Callable[[Value, Value, Value], tuple[Value, Value]],
    ) -> Value:
        """Move `point` along the dynamics, and return the lanes that finished.

        With `scale`, the point is a disturbance of `rest`, and follows the linearized dynamics.
        `watch` takes the active lanes and the sizes of point and slope. It returns a distance,
        which should shrink, and whether the lane is done.
        """

        def visit(ahead: Value, factor: Value) -> Callable[[Value], Value]:
            """Sweep at the point plus `ahead` times its slope, and give the slopes there."""
            for y, rest, point, slope in self.states(self.y, self.rest, self.point, self.slope):
                there = (ahead > 0).where(
                    ahead.fma(self.get(slope), self.get(point)), self.get(point)
                )
                self.put(y, there.fma(factor, self.get(rest)) if scale else there, lanes)
            self.sweep()
            inverse = 1 / factor

            def slope_of(at: Value) -> Value:
                slope = self.get(self.f + at) - self.get(self.y + at)
                return (slope - self.get(self.rest_slope + at)) * inverse if scale else slope

            return slope_of

        active, done = Variable(lanes), Variable(lanes & ~lanes)
        h, best, waited = (
            Variable(self.zero + 0.25),
            Variable(self.zero + math.inf),
            Variable(self.zero),
        )
        factor, budget = (
            Variable(scale(self.zero + 1) if scale else self.zero + 1),
            Variable(self.op.depth),
        )
        for _ in repeat(lambda: active.value.any()):
            slope_of = visit(self.zero, factor.value)
            size, speed, turn = (Largest(self.zero) for _ in range(3))
            for k in loop(self.op.count):
                (self.slope + k * self.lanes).store(slope := slope_of(k * self.lanes))
                speed.see(slope)
                size.see(self.get(self.point + k * self.lanes))
            distance, finished = watch(active.value, size.value, speed.value)
            better = distance < 0.99 * best.value
            best.value = better.where(distance, best.value)
            waited.value = better.where(0.0, waited.value + 1)
            budget.value -= 1
            moving = h.value * speed.value > size.value * (self.eps / 4)
            done.value |= active.value & finished
            active.value &= ~finished & moving & (waited.value < _PATIENCE) & (budget.value > 0)
            active.value &= (speed.value < math.inf) & (size.value < math.inf)

            slope_of = visit(h.value, factor.value)
            for k in loop(self.op.count):
                turn.see(slope_of(k * self.lanes) - self.get(self.slope + k * self.lanes))
            allowed = _TURN * speed.value
            accepted = active.value & (turn.value <= allowed)
            for k in loop(self.op.count):
                point, at = self.point + k * self.lanes, k * self.lanes
                mean = (slope_of(at) + self.get(self.slope + at)) / 2
                self.put(point, mean.fma(h.value, self.get(point)), accepted)
            change = (0.8 * allowed / turn.value).clip(0.1, 2.0)
            h.value = (h.value * (change > 0).where(change, 0.1)).at_most(1 / self.eps)
            if scale:
                factor.value = scale(size.value)
        return done.value

    def approach(self, lanes: Value, gain: Value) -> None:
        """Follow the dynamics from y until it is close, or can get no closer."""

        def watch(active: Value, size: Value, speed: Value) -> tuple[Value, Value]:
            self.size.value = active.where(size, self.size.value)
            self.residual.value = active.where(speed, self.residual.value)
            return speed, self.close(gain)

        self.copy(self.point, self.y, lanes)
        self.integrate(lanes, None, watch)
        self.copy(self.y, self.point, lanes)

    def release(self, lanes: Value) -> tuple[Value, Value]:
        """Disturb y and follow the dynamics. Returns the lanes that came back, and their gain."""
        self.remember(lanes)
        for k in loop(self.op.count):
            (self.point + k * self.lanes).store(self.disturbance(k))
        gain, reach = Variable(self.zero + 1), self.size.value.at_least(1.0) * math.sqrt(self.eps)

        def watch(active: Value, size: Value, speed: Value) -> tuple[Value, Value]:
            seen = (size > 0).where(2 * size / speed, 0.0)
            gain.value = active.where(seen.at_least(gain.value), gain.value)
            return size, size <= _DECAY

        returned = self.integrate(lanes, lambda size: reach / size, watch)
        self.copy(self.y, self.rest, lanes)
        return returned, gain.value


@kernel
def settle(c: Call, forward: bool) -> Value:
    """Returns 0, or the first slot of the report on a loop that failed in some lane."""
    loop_ = _Loop(c)
    zero, report = loop_.zero, loop_.op.source
    alive = c.slot(ALIVE).load(c.lanes) > 0
    gain = Variable(zero + _USUAL_GAIN if forward else c.taped(report + Report.GAIN).load(c.lanes))
    fault = Variable(zero)

    loop_.copy(loop_.y, None, zero.equals(0))
    if not forward:
        loop_.sweep()  # backward, a whole step starts from the signals that the last one left
    overshoot = zero.constant(loop_.op.count < _MANY).where(zero + _OVERSHOOT, 2.0)
    settled = loop_.iterate(alive, gain.value, overshoot if forward else math.inf)
    if forward:
        settled, gain.value = loop_.probe(settled)
        again = settled & ~(loop_.close(gain.value) & loop_.precise(gain.value))
        settled = (settled & ~again) | loop_.iterate(again, gain.value, math.inf)

    hard = alive & ~settled
    with when(hard.any()):
        loop_.copy(loop_.y, None, hard)
        resting = hard
        if forward:
            loop_.approach(hard, zero + _USUAL_GAIN)
            resting = hard & loop_.precise(zero + 1)
            stable, measured = loop_.release(resting)
            fault.value = (resting & ~stable).where(zero + Fault.UNSTABLE, 0.0)
            gain.value, resting = hard.where(measured, gain.value), stable
        loop_.approach(resting, gain.value)
        floor = loop_.residual.value <= loop_.size.value * math.sqrt(loop_.eps)
        reason = (floor & (loop_.size.value < math.inf)).where(
            zero + Fault.ROUNDING, Fault.UNSETTLED
        )
        failed = hard & fault.value.equals(0) & ~(resting & loop_.precise(gain.value))
        fault.value = failed.where(reason, fault.value)

    # Backward, a whole step leaves the signals that follow from y.
    with contextlib.nullcontext() if forward else when(hard.any()):
        loop_.sweep()
    for slot, value in (
        (Report.FAULT, fault),
        (Report.RESIDUAL, loop_.residual),
        (Report.GAIN, gain),
    ):
        loop_.report[slot].store(value.value)
    return (fault.value > 0).any().where(report.to_float(), real(0.0))
