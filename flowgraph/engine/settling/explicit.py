"""Follow a loop's RC dynamics dy/dt = F(y) - y by explicit Runge-Kutta steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flowgraph.engine.kernels import Largest
from flowgraph.engine.operation import Call
from flowgraph.engine.planning.layout import ROOM_PER_STATE
from flowgraph.engine.settling.sweeps import DECAY, SLOW, TRIES, USUAL_GAIN, Fault, Headway, Sweeps
from flowgraph.simd.trace import Value, Variable, loop, repeat, when


class Method(NamedTuple):
    """A Runge-Kutta method with an estimate of its error."""

    stages: tuple[tuple[float, ...], ...]  # after the first
    result: tuple[float, ...]
    rougher: tuple[float, ...]  # a result of lower order
    roots: int  # the error goes with the step to about the power 2**roots
    of_move: float  # the error allowed in a step, as a share of its length
    of_size: float  # and as a share of the states


# Where the end is not in doubt, any steps do that get there.
HEUN = Method(((1,),), (1 / 2, 1 / 2), (1, 0), 0, 0.15, math.inf)
CASH_KARP = Method(
    (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (3 / 10, -9 / 10, 6 / 5),
        (-11 / 54, 5 / 2, -70 / 27, 35 / 27),
        (1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096),
    ),
    (37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771),
    (2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4),
    roots=2,
    of_move=0.01,
    of_size=1e-5,
)


class Explicit(Sweeps):
    def __init__(self, c: Call) -> None:
        super().__init__(c)
        self.point, *self.slopes = self.room(ROOM_PER_STATE)

    def integrate(
        self,
        method: Method,
        lanes: Value,
        scale: Callable[[Value], Value] | None,
        watch: Callable[[Value, Value, Value], tuple[Value, Value]],
    ) -> Value:
        """Move `point` along the dynamics, and return the lanes that finished.

        With `scale`, the point is a disturbance of `rest`, and follows the linearized dynamics.
        `watch` takes the active lanes and the sizes of point and slope. It returns a distance,
        which should shrink, and whether the lane is done.
        """
        active, done = Variable(lanes), Variable(lanes & ~lanes)
        h, progress = Variable(self.zero + 0.25), Headway(self.zero, self.op.depth)
        factor = Variable(scale(self.zero + 1) if scale else self.zero + 1)

        def mean(weights: Sequence[float], at: Value) -> Value:
            total = self.zero
            for weight, slope in zip(weights, self.slopes):
                total = self.get(slope + at).fma(weight, total) if weight else total
            return total

        def visit(weights: Sequence[float]) -> None:
            """Sweep a step ahead along the slopes so far, and note the slope there."""
            for at in self.offsets():
                there = mean(weights, at).fma(h.value, self.get(self.point + at))
                there = there.fma(factor.value, self.get(self.rest + at)) if scale else there
                self.put(self.y + at, there, lanes)
            self.sweep()
            inverse = 1 / factor.value
            for at in self.offsets():
                slope = self.get(self.f + at) - self.get(self.y + at)
                slope = (slope - self.get(self.rest_slope + at)) * inverse if scale else slope
                (self.slopes[len(weights)] + at).store(slope)

        for _ in repeat(lambda: active.value.any()):
            visit(())
            size, speed = self.largest(self.point), self.largest(self.slopes[0])
            distance, finished = watch(active.value, size, speed)
            move = h.value * speed
            done.value |= active.value & finished
            active.value &= ~finished & (move > size * (self.eps / 4)) & progress.goes_on(distance)
            active.value &= (speed < math.inf) & (size < math.inf)
            with when(active.value.any()):
                for weights in method.stages:
                    visit(weights)
                error = Largest(self.zero)
                for at in self.offsets():
                    error.see(mean([a - b for a, b in zip(method.result, method.rougher)], at))
                allowed = (move * method.of_move).at_most((size + move) * method.of_size)
                margin = allowed / (error.value * h.value)
                for at in self.offsets():
                    there = mean(method.result, at).fma(h.value, self.get(self.point + at))
                    self.put(self.point + at, there, active.value & (margin >= 1))
                h.value = self.next_step(h.value, margin, method.roots, 2.0)
                if scale:
                    factor.value = scale(size)
        return done.value

    def approach(self, method: Method, lanes: Value, arrived: Callable[[], Value]) -> Value:
        """Follow the dynamics from y, and return the lanes that have `arrived`."""

        def watch(active: Value, size: Value, speed: Value) -> tuple[Value, Value]:
            self.size.value = active.where(size, self.size.value)
            self.residual.value = active.where(speed, self.residual.value)
            return speed, arrived()

        self.copy(self.point, self.y, lanes)
        done = self.integrate(method, lanes, None, watch)
        self.copy(self.y, self.point, lanes)
        return done

    def release(self, lanes: Value) -> tuple[Value, Value]:
        """Disturb y and follow the dynamics. Returns the lanes that came back, and their gain."""
        self.remember(lanes)
        for k in loop(self.op.count):
            (self.point + k * self.lanes).store(self.disturbance(k))
        gain, reach = Variable(self.zero + 1), self.size.value.at_least(1.0) * math.sqrt(self.eps)

        def watch(active: Value, size: Value, speed: Value) -> tuple[Value, Value]:
            seen = (size > 0).where(2 * size / speed, 0.0)
            gain.value = active.where(seen.at_least(gain.value), gain.value)
            return size, size <= DECAY

        returned = self.integrate(HEUN, lanes, lambda size: reach / size, watch)
        self.copy(self.y, self.rest, lanes)
        return returned, gain.value

    def follow(self, lanes: Value, gain: Variable) -> tuple[Value, Value]:
        """Follow the dynamics closely until they are slow, and then try whole steps.

        Returns the lanes that settled, and those that are slow but did not.
        """
        moving, settled = Variable(lanes), Variable(lanes & ~lanes)
        slow, tries = Variable(self.zero + SLOW), Variable(0)

        def arrived() -> Value:
            return self.residual.value <= self.share(self.size.value, slow.value)

        for _ in repeat(lambda: moving.value.any() & (tries.value < TRIES)):
            moving.value = self.approach(CASH_KARP, moving.value, arrived)
            done = self.whole_steps(moving.value, gain) & self.near(self.point)
            settled.value |= done
            moving.value &= ~done
            self.copy(self.y, self.point, moving.value)
            slow.value *= SLOW
            tries.value += 1
        return settled.value, moving.value

    def settle(self, lanes: Value, gain: Variable, forward: bool, direct: bool) -> Value:
        """Take y from its start to the fixed point, and return each lane's fault."""
        hard = resting = lanes
        if not direct:
            settled, slow = self.follow(lanes, gain)
            hard = lanes & ~settled
            resting = slow | (hard & self.precise(self.zero + 1))  # rounding may keep it moving
        fault = Variable(self.zero)
        with when(hard.any()):
            if forward:
                method = HEUN if direct else CASH_KARP
                self.approach(method, resting, lambda: self.close(self.zero + USUAL_GAIN))
                resting = resting & self.precise(self.zero + 1)
                stable, measured = self.release(resting)
                fault.value = (resting & ~stable).where(self.zero + Fault.UNSTABLE, 0.0)
                gain.value, resting = hard.where(measured, gain.value), stable
            self.approach(HEUN, resting, lambda: self.close(gain.value))
            floor = self.residual.value <= self.size.value * math.sqrt(self.eps)
            floor &= self.size.value < math.inf
            reason = floor.where(self.zero + Fault.ROUNDING, Fault.UNSETTLED)
            failed = hard & fault.value.equals(0) & ~(resting & self.precise(gain.value))
            fault.value = failed.where(reason, fault.value)
        return fault.value
