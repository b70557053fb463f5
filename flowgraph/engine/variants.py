"""Run each sequence from several states at once. This puts lanes across a Jacobian's columns.

The states differ only in some columns. In a plan's own code, what does not depend on those is
computed once for all variants. The kernels take each variant as a sequence of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from flowgraph.data.arrays import NO_SPANS, Data
from flowgraph.engine import driver, straight
from flowgraph.engine.equations import Signal, needed
from flowgraph.engine.execute import execute, repays
from flowgraph.engine.job import Job, shares_for
from flowgraph.engine.plan import Plan
from flowgraph.engine.tile import Tile
from flowgraph.simd import jit
from flowgraph.simd.trace import Pointer, Value, Variable, first_lanes, loop


def variants(
    plan: Plan,
    weights: np.ndarray,
    data: Data,
    state: np.ndarray,
    varied: tuple[int, ...],
    shared: int,
    calls: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run compact data from a `state` of shape (items, columns, variants), which is used up.

    The first `shared` outputs must not depend on the `varied` columns. Returns those as
    (rows, outputs), the others as (rows, outputs, variants), and the final state.
    """
    (items, width, count), rows, outputs = state.shape, len(data.x), len(plan.outputs)
    if not repays(plan, calls * data.steps * -(-items * count // plan.widest)):
        spans = NO_SPANS
        if len(data.spans):
            spans = (data.extents() + np.outer(np.arange(count), [rows, 0])[:, None]).ravel()
        run = Data(np.tile(data.x, (count, 1)), count * items, data.steps, data.shape, spans)
        run.state = np.ascontiguousarray(state.transpose(2, 0, 1)).reshape(-1, width)
        seen, final = np.empty((count * rows, outputs), state.dtype), np.empty_like(run.state)
        execute(plan, weights, run, None, "cost", plan.output_slots, seen, final)
        seen = seen.reshape(count, rows, outputs).transpose(1, 2, 0)
        return (
            seen[:, :shared, 0],
            seen[:, shared:],
            final.reshape(count, items, -1).transpose(1, 2, 0),
        )

    lanes = min(1 << (count - 1).bit_length(), plan.vector)
    code = straight.code(_code, plan, weights, lanes, varied, shared)
    # Whole vectors, so that one step's stores can be passed straight to the next one's loads.
    final = np.zeros((items, width, -(-count // lanes) * lanes), state.dtype)
    final[:, :, :count] = state
    same = np.empty((rows, shared), state.dtype)
    own = np.empty((rows, outputs - shared, count), state.dtype)
    run = replace(data, d=same, mask=None, state=None)
    job = Job(
        plan, code, weights, run, np.array([count]), own.reshape(rows, -1), final.reshape(items, -1)
    )
    each = plan.work * data.steps * count
    job.all(np.empty(0, state.dtype), each, shares_for(each, items))
    return same, own, final[:, :, :count]


def _code(
    plan: Plan, units: straight.Units, lanes: int, varied: tuple[int, ...], shared: int
) -> straight.Code:
    step = straight.Step(plan, units)
    outputs = [step.frame[slot] for slot in plan.output_slots[1:].tolist()]
    options = lanes, varied, outputs[:shared], outputs[shared:]
    return straight.Code(jit.Target(plan.bits, 1), step, _drive, *options)


@jit.takes("F")
def _drive(
    t: jit.Target,
    work: Pointer,
    step: straight.Step,
    lanes: int,
    varied: tuple[int, ...],
    same: list[Signal],
    own: list[Signal],
) -> Value:
    """`observed` has the number of variants, `final` the state, and `d` gets the `same` outputs."""
    h, a, first, end, steps = driver.arguments(work)
    count, nan = a.observed[0], Variable(first < 0)
    padded = (count + lanes - 1) // lanes * lanes
    common = [k for k in range(len(step.past)) if k not in varied]
    moving = [k for k in varied if step.state[k] is not step.past[k]]
    results = needed([*step.state, *same, *own])
    differing = {step.past[k] for k in varied}
    for signal in results:
        if not differing.isdisjoint(signal.operands):
            differing.add(signal)
    fixed = straight.fixed_part(t, h, a, results)

    for item in loop(end, 1, first):
        rows = straight.Rows(tile := Tile(t, work, nan, a.spans, item, end, steps))
        columns = [a.final + (item * len(step.past) + k) * padded for k in range(len(step.past))]
        state = {k: Variable(columns[k].load(1)) for k in common}
        for time in loop(tile.steps):
            row = rows.at(time)
            given = dict(zip(step.inputs, rows.read(a.x, row, len(step.inputs))))
            given |= {step.past[k]: value.value for k, value in state.items()}
            once = fixed.given(given | {step.impulse: work.zeros(1)})
            once.compute(signal for signal in results if signal not in differing)
            rows.write(a.d, row, once.compute(same), rows.alive(time))
            for lane in loop(count, lanes):
                each = once.given({step.past[k]: (columns[k] + lane).load(lanes) for k in varied})
                for k, value in zip(moving, each.compute((step.state[k] for k in moving), lanes)):
                    (columns[k] + lane).store(value)
                for k, value in enumerate(each.compute(own, lanes)):
                    place = a.out + ((row[0] * len(own) + k) * count + lane)
                    place.write(value, first_lanes(count - lane, lanes))
            for k, value in zip(common, once.compute(step.state[k] for k in common)):
                state[k].value = value
        for lane in loop(count, lanes):
            for k, variable in state.items():
                (columns[k] + lane).store(variable.value[0].splat(lanes))
        rows.check()
    return nan.value.where(math.nan, work.zeros(1).to_float(64)[0])
