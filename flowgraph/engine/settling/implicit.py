"""Settle a loop that is stiff, or has plain nodes to solve for, by linearly implicit steps.

The states that lag follow dy/dt = F(y) - y, and the others keep y = F(y) all the while.
"""

from __future__ import annotations

import enum
import math

from flowgraph.engine.kernels import Largest
from flowgraph.engine.operation import Call
from flowgraph.engine.settling.newton import Newton, Shares
from flowgraph.engine.settling.sweeps import DECAY, SLOW, TRIES, Fault, Headway
from flowgraph.simd.trace import Value, Variable, integer, loop, repeat, when


class Role(enum.IntFlag):
    """What the loop's table says of each state."""

    LAGS = 1
    FED = 2  # a plain node that takes a signal from outside the loop
    UNKNOWN = 4  # a plain node on a plain cycle
    JUNCTION = 8  # any other plain node; no state gives it a start


class _Way(enum.IntEnum):
    """Each is for the lanes where the plain nodes had no stable solution in the one before."""

    DYNAMICS = 0
    EQUATION = 1  # Newton's method on all states, from what enters the loop
    RELAXED = 2  # the dynamics of the equations as written: only the nodes that are fed lag


# The Rosenbrock method RODAS3, which has order 3 with algebraic states too. For each stage: where
# F is taken, and what is added to it, in terms of the earlier stages.
_STAGES = ((), ()), ((), (4,)), ((2, 0), (1, -1)), ((2, 0, 1), (1, -1, -8 / 3))
_RESULT = 2, 0, 1, 1  # the last stage is the error
_ERROR = 1e-4  # allowed in a step, as a share of the states
_JUMP = 0.6  # the most that F may change in a step, as a share of itself or of the states


class Implicit(Newton):
    def __init__(self, c: Call, linear: bool) -> None:
        super().__init__(c, linear)
        for k in loop(self.n):
            self.put(self.start + k * self.lanes, self.zero, self.has(k, Role.JUNCTION))

    def has(self, k: Value, role: Value | int) -> Value:
        return (self.op.table[k] & role) > 0

    def any_has(self, role: Role) -> Value:
        found = Variable(integer(0) > 0)
        for k in loop(self.n):
            found.value |= self.has(k, role)
        return found.value

    def shares(self, role: Value | int, time: Value) -> Shares:
        """For a backward Euler step of some `time`, in which the states of a role lag."""
        share = time / (1 + time)
        return lambda k: self.has(k, role).where(share, 1.0)

    def follow(self, lanes: Value, role: Value, h: Variable, slow: Value) -> tuple[Value, Value]:
        """Step on from y. Returns the lanes that became slow, and those that broke down."""
        active, done, broken = Variable(lanes), Variable(lanes & ~lanes), Variable(lanes & ~lanes)
        progress, stages = Headway(self.zero, self.op.depth), self.vectors

        def mixed(weights: tuple[float, ...], k: Value) -> Value:
            return sum((self.at(v, k) * w for v, w in zip(stages, weights) if w), self.zero)

        def move(weights: tuple[float, ...], lanes: Value) -> None:
            for k in loop(self.n):
                self.put(self.y + k * self.lanes, self.at(self.point, k) + mixed(weights, k), lanes)

        for _ in repeat(lambda: active.value.any()):
            self.copy(self.point, self.y, active.value)
            self.differentiate(active.value)
            pull, shares = self.largest(self.base), self.shares(role, h.value / 2)
            self.factor(shares)
            for stage, (ahead, added) in zip(stages, _STAGES):
                if ahead:
                    move(ahead, active.value)
                    self.sweep()

                def side(k: Value, f=self.f if ahead else self.base, added=added) -> Value:  # type: ignore[no-untyped-def]
                    inertia = self.has(k, role).where(mixed(added, k) / h.value, 0.0)
                    return shares(k) * (self.at(f, k) - self.at(self.y, k) + inertia)  # noqa: B023

                error = self.solve(stage, side)
            move(_RESULT, active.value)
            size = self.largest(self.y)
            margin = error.equals(0).where(math.inf, size * _ERROR / error)
            margin = margin.at_most(self._smoothness(role, size))
            moved = self.largest(self.y, self.point)
            still = (h.value >= 1) & (moved <= self.share(size, slow))
            going = progress.goes_on((margin >= 1).where(moved / h.value, math.inf))
            self.copy(self.y, self.point, active.value & ~(margin >= 1))
            done.value |= active.value & (margin >= 1) & still
            h.value = active.value.where(self.next_step(h.value, margin, 1, 5.0), h.value)
            broken.value |= active.value & ~((h.value > self.eps**2) & (pull < math.inf))
            active.value &= ~done.value & ~broken.value & going
        return done.value, broken.value

    def _smoothness(self, role: Value, size: Value) -> Value:
        """Below 1 if the last stage leapt across a steep stretch of F, which it must land on."""
        jump, scale = Largest(self.zero), Largest(size)
        for k in loop(self.n):
            with when(self.has(k, role)):
                jump.see(self.at(self.f, k) - self.at(self.base, k))
                scale.see(self.at(self.base, k))
        ratio = scale.value * _JUMP / jump.value
        return ratio * ratio

    def decays(self, lanes: Value) -> Value:
        """Whether a disturbance dies out under the last Jacobian.

        A trapezoidal step of any length shrinks just the stable modes, and most of all those of
        its own time scale. So the steps take all scales in turn, ever more often.
        """
        v, half, *_ = self.vectors
        for k in loop(self.n):
            (v + k * self.lanes).store(self.has(k, Role.LAGS).where(self.disturbance(k), 0.0))
        active, done = Variable(lanes), Variable(lanes & ~lanes)
        time, repeats, budget = Variable(self.zero + 0.93), Variable(4), Variable(self.op.depth)
        for _ in repeat(lambda: active.value.any() & (budget.value > 0)):
            self.factor(self.shares(Role.LAGS, time.value))
            for _ in loop(repeats.value):
                self.solve(half, lambda k: self.at(v, k) / (1 + time.value))
                for k in loop(self.n):
                    after = 2 * self.at(half, k) - self.at(v, k)
                    (v + k * self.lanes).store(self.has(k, Role.LAGS).where(after, 0.0))
            size = self.largest(v)
            done.value |= active.value & (size <= DECAY**2)
            active.value &= ~done.value & (size < self.eps**-2)
            budget.value -= repeats.value
            # No scale is a round number, at which a growing mode would make the matrix singular.
            time.value = (time.value > 1).where(1 / time.value, 4.3 / time.value)
            with when((time.value < self.eps).any()):
                time.value, repeats.value = self.zero + 0.93, repeats.value * 8
        return done.value

    def judge(self, lanes: Value, forward: bool) -> tuple[Value, Value]:
        """After Newton's method: each lane's fault, and whether the loop runs away at once.

        Where the plain nodes are not stable by themselves, or nothing lags, there are no dynamics.
        Then only a determinant that is not positive is refused: no lags could make that stable.
        """
        size = self.largest(self.y)
        noise = self.solve(self.vectors[0], lambda k: self.at(self.y, k) * self.disturbance(k))
        exact = noise * self.eps <= self.tolerance * size.at_least(1.0)
        fault = exact.where(self.zero, Fault.ROUNDING)
        if not forward:  # the backpropagation network has the same eigenvalues
            return fault, lanes & ~lanes
        stable, dynamic = Variable(lanes & self.positive.value), Variable(lanes & ~lanes)
        with when(self.any_has(Role.LAGS)):
            dynamic.value = lanes & self.factor(self.shares(Role.LAGS, self.zero))
            stable.value &= self.decays(stable.value & dynamic.value) | ~dynamic.value
        return stable.value.where(fault, Fault.UNSTABLE), lanes & ~stable.value & ~dynamic.value

    def begin(self, lanes: Value, role: Value, equation: Value) -> Value:
        """Start y, and bring the other states in line. Returns the lanes where that worked."""
        self.copy(self.y, self.start, lanes)
        self.sweep()
        for k in loop(self.n):
            y, guessed = self.y + k * self.lanes, ~self.has(k, Role.LAGS)
            self.put(y, self.at(self.f, k), lanes & guessed & self.get(y).equals(0))
        ok = Variable(lanes)
        with when(self.any_has(Role.UNKNOWN | Role.JUNCTION)):
            shares = self.shares(equation.where(integer(Role.FED), role), self.zero)
            ok.value = lanes & ((self.newton(lanes, shares) & self.positive.value) | equation)
        return ok.value

    def settle(self, lanes: Value, forward: bool) -> Value:
        """Take y from its start to the fixed point, and return each lane's fault."""
        fault = Variable(lanes.where(self.zero + Fault.UNSETTLED, 0.0))

        def finish(lanes: Value, anywhere: Value) -> tuple[Value, Value]:
            """Returns the lanes that settled, and those where the plain nodes gave way."""
            self.copy(self.point, self.y, lanes)
            solved = self.newton(lanes, lambda k: self.zero + 1)
            found = solved & (self.near(self.point) | anywhere)
            verdict, runaway = self.judge(found, forward)
            fault.value = found.where(verdict, fault.value)
            settled = lanes & fault.value.equals(0)
            self.copy(self.y, self.point, lanes & ~settled)
            return settled, runaway | (lanes & ~solved & anywhere)

        if self.linear:
            finish(lanes, integer(1) > 0)
        else:
            plain, waiting = self.any_has(Role.UNKNOWN), Variable(lanes)
            way = Variable(self.any_has(Role.LAGS).where(integer(_Way.DYNAMICS), _Way.EQUATION))
            for _ in repeat(lambda: waiting.value.any() & (way.value <= _Way.RELAXED)):
                equation = way.value.equals(_Way.EQUATION)
                role = way.value.equals(_Way.RELAXED).where(integer(Role.FED), Role.LAGS)
                moving = Variable(self.begin(waiting.value, role, equation))
                waiting.value &= ~moving.value
                h, slow = Variable(self.zero + 0.01), Variable(self.zero + SLOW)
                for _ in loop(equation.where(integer(1), TRIES)):
                    with when(moving.value.any() & ~equation):
                        moving.value, broken = self.follow(moving.value, role, h, slow.value)
                        waiting.value |= broken
                    with when(moving.value.any()):
                        settled, broken = finish(moving.value, equation)
                        waiting.value |= broken | (moving.value & ~settled & equation)
                        moving.value &= ~settled & ~broken
                    slow.value *= SLOW
                waiting.value &= plain
                way.value += 1
        with when((fault.value > 0).any()):
            self.sweep()
            self.residual.value = self.largest(self.f, self.y)
        return fault.value
