"""Linear equations in a loop's states, a system for each lane, and Newton's method on them."""

from __future__ import annotations

import math
from collections.abc import Callable

from flowgraph.engine.operation import Call
from flowgraph.engine.planning.layout import ROOM_PER_STATE
from flowgraph.engine.settling.sweeps import Sweeps
from flowgraph.simd.trace import Pointer, Value, Variable, loop, repeat, when

Shares = Callable[[Value], Value]
"""For each state, how much of y = F(y) is asked of it: 0 holds it still, and 1 solves for it."""

_ITERATIONS = 100
_STEEP = 1e3
_SHORTEST = 1e-9  # of a Newton step


class Newton(Sweeps):
    """The matrix is I - shares·∂F/∂y. F must be affine if the loop is `linear`."""

    def __init__(self, c: Call, linear: bool) -> None:
        super().__init__(c)
        self.linear, self.n = linear, self.op.count
        self.point, self.base, self.pivots, *self.vectors, self.jacobian = self.room(
            ROOM_PER_STATE + 1
        )
        self.positive = Variable(self.zero > 0)  # the determinant, in Newton's last step
        self.factors = self.jacobian + self.n * self.n * self.lanes

    def entry(self, matrix: Pointer, row: Value, column: Value) -> Pointer:
        return matrix + (row * self.n + column) * self.lanes

    def differentiate(self, lanes: Value) -> None:
        """∂F/∂y from a sweep for each state. F(y) is left in `base`."""
        self.sweep()
        for base, f in self.states(self.base, self.f):
            base.store(self.get(f))
        size, pull = self.largest(self.y), self.largest(self.f)
        for column in loop(self.n):
            y = self.y + column * self.lanes
            old = self.get(y)
            if self.linear:  # a long step is exact, and drowns the rounding of the other terms
                step = size.at_least(pull).at_least(1.0) * 1024
            else:
                usual = (size > 0).where(size, (pull > 0).where(pull.at_most(1.0), 1.0))
                step = abs(old).at_least(usual * self.eps**0.25) * math.sqrt(self.eps)
            self.put(y, old + step, lanes)
            self.sweep()
            if not self.linear:  # where F is steep it bends sooner, so a shorter step is better
                slope = self.largest(self.f, self.base) / step
                with when((steep := lanes & (slope > _STEEP)).any()):
                    shorter = (step / slope.intrinsic("sqrt")).at_least(step * self.eps**0.375)
                    self.put(y, old + shorter, steep)
                    self.sweep()
            step = self.get(y) - old
            y.store(old)
            for row in loop(self.n):
                change = self.get(self.f + row * self.lanes) - self.get(
                    self.base + row * self.lanes
                )
                self.entry(self.jacobian, row, column).store(lanes.where(change / step, 0.0))

    def factor(self, shares: Shares) -> Value:
        """Eliminate with partial pivoting, and return whether the determinant is above 0."""
        n, lu, sign = self.n, self.factors, Variable(self.zero + 1)
        for row in loop(n):
            share = shares(row)
            for k in loop(n):
                slope = (share > 0).where(self.get(self.entry(self.jacobian, row, k)) * share, 0.0)
                self.entry(lu, row, k).store(row.equals(k).where(1 - slope, -slope))
        for column in loop(n):
            best, pivot = Variable(self.zero), Variable(self.number(column))
            for row in loop(n, 1, column):
                size = abs(self.get(self.entry(lu, row, column)))
                pivot.value = (size > best.value).where(self.number(row), pivot.value)
                best.value = size.at_least(best.value)
            (self.pivots + column * self.lanes).store(pivot.value)
            for row in loop(n, 1, column + 1):
                with when((chosen := pivot.value.equals(self.number(row))).any()):
                    sign.value = chosen.where(-sign.value, sign.value)
                    for k in loop(n, 1, column):
                        self._swap(self.entry(lu, column, k), self.entry(lu, row, k), chosen)
            diagonal = self.get(self.entry(lu, column, column))
            sign.value *= diagonal / abs(diagonal)
            for row in loop(n, 1, column + 1):
                first = self.entry(lu, row, column)
                with when((~self.get(first).equals(0)).any()):
                    first.store(ratio := -self.get(first) / diagonal)
                    for k in loop(n, 1, column + 1):
                        above, here = self.entry(lu, column, k), self.entry(lu, row, k)
                        here.store(ratio.fma(self.get(above), self.get(here)))
        return sign.value > 0

    def solve(self, vector: Pointer, side: Callable[[Value], Value]) -> Value:
        """Put into `vector` the solution for a right-hand side by state, and return its size."""
        n, lu = self.n, self.factors
        for k in loop(n):
            (vector + k * self.lanes).store(side(k))
        for column in loop(n):
            own, pivot = vector + column * self.lanes, self.get(self.pivots + column * self.lanes)
            with when((pivot > self.number(column)).any()):
                for row in loop(n, 1, column + 1):
                    self._swap(own, vector + row * self.lanes, pivot.equals(self.number(row)))
            for row in loop(n, 1, column + 1):
                here, ratio = vector + row * self.lanes, self.get(self.entry(lu, row, column))
                here.store(ratio.fma(self.get(own), self.get(here)))
        for back in loop(n):
            row = n - 1 - back
            total = Variable(self.at(vector, row))
            for k in loop(n, 1, row + 1):
                total.value -= self.get(self.entry(lu, row, k)) * self.at(vector, k)
            (vector + row * self.lanes).store(total.value / self.get(self.entry(lu, row, row)))
        return self.largest(vector)

    def newton(self, lanes: Value, shares: Shares) -> Value:
        """Solve y = F(y) for the states with a share, and return the lanes where that worked.

        A step is halved until the next one, by the same matrix, would be shorter.
        """
        origin, step, following, *_ = self.vectors
        active, done, count = Variable(lanes), Variable(lanes & ~lanes), Variable(0)

        def imbalance(k: Value) -> Value:
            return (shares(k) > 0).where(self.at(self.f, k) - self.at(self.y, k), 0.0)

        for _ in repeat(lambda: active.value.any() & (count.value < _ITERATIONS)):
            with when(count.value < (1 if self.linear else _ITERATIONS)):
                self.differentiate(lanes)
                self.positive.value = self.factor(shares)
            self.sweep()
            length, count.value = self.solve(step, imbalance), count.value + 1
            small = length <= self.tolerance * self.largest(self.y)
            self.copy(origin, self.y, active.value)
            active.value &= length < math.inf
            trying, part, left = Variable(active.value), Variable(self.zero + 1), Variable(length)
            for _ in repeat(lambda: trying.value.any()):  # noqa: B023
                for y, a, b in self.states(self.y, origin, step):
                    self.put(y, part.value.fma(self.get(b), self.get(a)), trying.value)
                self.sweep()
                left.value = self.solve(following, imbalance)
                trying.value &= ~(small | (left.value < length))
                part.value = trying.value.where(part.value / 2, part.value)
                active.value &= part.value > _SHORTEST
                trying.value &= active.value
            exact = active.value & (left.value <= self.largest(self.y) * (self.tolerance / 64))
            for y, more in self.states(self.y, following):
                self.put(y, self.get(y) + self.get(more), exact)
            done.value |= exact | (active.value & small)
            active.value &= ~done.value
        return done.value

    def at(self, array: Pointer, k: Value) -> Value:
        return self.get(array + k * self.lanes)

    def _swap(self, a: Pointer, b: Pointer, lanes: Value) -> None:
        first, second = self.get(a), self.get(b)
        a.store(lanes.where(second, first))
        b.store(lanes.where(first, second))
