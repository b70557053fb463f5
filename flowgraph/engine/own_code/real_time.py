"""Real-time recurrent learning as code of its own: a variant for each weight, and the updates.

The plan is that of a network joined to its increments. Its first outputs are the network's, and
the others are their increments, which the errors weigh to give the gradient.
"""

from __future__ import annotations

import math

from flowgraph.engine import driver
from flowgraph.engine.operation import run
from flowgraph.engine.own_code import straight
from flowgraph.engine.own_code.variants import Abreast
from flowgraph.engine.plan import Plan
from flowgraph.engine.tile import HEAD_BYTES, Tile, at
from flowgraph.simd import jit, trace
from flowgraph.simd.trace import Pointer, Value, Variable, loop


def code(
    plan: Plan, units: straight.Units, lanes: int, varied: tuple[int, ...], cost: str
) -> straight.OwnCode:
    abreast = Abreast(plan, units, lanes, varied, len(plan.outputs) // 2)
    return straight.OwnCode(jit.Target(plan.bits, 1), abreast.step, _drive, abreast, cost)


@jit.takes("F")
def _drive(
    t: jit.Target, work: Pointer, step: straight.StepEquations, abreast: Abreast, cost: str
) -> Value:
    """`free` lists each variant's weight. The room is for the gradient, and then for the same by
    variant. `final` has the state of the items from `first` on.
    """
    h, a, first, end, steps = driver.arguments(work)
    g, free, nan = work + HEAD_BYTES * 8 // t.bits, at(h.free), Variable(first < 0)
    slopes, count, lanes = g + h.weights, free[0], abreast.lanes
    for k in loop(h.room):
        g[k] = 0
    for period in driver.periods(h, a, first, end, steps):
        fixed = straight.fixed_part(t, h, a, abreast.results)
        for item in loop(period.end, 1, period.first):
            tile = Tile(t, work, nan, a.spans, item, end, steps)
            tile.narrow(period.offset, period.span)
            rows = straight.TableAccess(tile)
            for time, outputs, groups in abreast.steps(rows, a, fixed, item - first, count):
                errors = [e[0] for e in rows.score(a, cost, time, outputs)[1]]
                for lane, increments in groups:
                    total = (slopes + lane).load(lanes)
                    for increment, error in zip(increments, errors):
                        total = increment.fma(error, total)
                    (slopes + lane).store(total)
        for k in loop(count):
            g[free[1 + k]], slopes[k] = slopes[k], 0
        run(at(h.update_ops), h.update_count, g, g, a.w, g, period.items)
    return nan.value.where(math.nan, trace.real(0.0))
