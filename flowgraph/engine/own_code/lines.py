"""Code for a filter without feedback, in which a vector holds successive steps of one signal.

Nothing moves along a delay line. Its first signal is kept for a block of steps, and each tap
reads that at an offset. Every item starts from zeros, so it is right only after its lead.
"""

from __future__ import annotations

import math

from flowgraph.engine import driver
from flowgraph.engine.own_code import straight
from flowgraph.engine.own_code.equations import Quantity, needed
from flowgraph.engine.plan import Plan
from flowgraph.engine.tile import HEAD_BYTES, Failure, Tile
from flowgraph.simd import jit, trace
from flowgraph.simd.trace import Pointer, Value, Variable, loop, when

_BLOCK = 512  # steps
_ABREAST = 4  # vectors, since each multiply-add of a sum waits for the one before

Taps = dict[Quantity, tuple[Quantity, int]]
"""For each past signal, the one at the head of its delay line, and how many steps back it is."""


def code(plan: Plan, units: straight.Units, lead: int) -> straight.OwnCode:
    step = straight.StepEquations(plan, units)
    outputs = [step.frame[slot] for slot in plan.output_slots[1:].tolist()]
    earlier, taps = dict(zip(step.past, step.state)), Taps()
    for past in step.past:
        line = [past]
        while line[-1] in earlier and line[-1] not in taps:
            line.append(earlier[line[-1]])
        head, lag = taps.get(line[-1], (line[-1], 0))
        taps |= {tap: (head, lag + k) for k, tap in enumerate(line[::-1]) if k}

    # Each stage computes some heads for the whole block, from those of the stages before.
    stages, known = [step.inputs], set(step.inputs)
    waiting = list({*outputs, *(head for head, _ in taps.values())} - known)
    heads = {s: {taps[tap][0] for tap in needed([s]) if tap in taps} for s in waiting}
    while waiting := sorted((s for s in waiting if s not in known), key=lambda s: s.order):
        stages.append([signal for signal in waiting if heads[signal] <= known])
        known.update(stages[-1])
    t = jit.Target(plan.bits, 1)
    kept = -(-lead // t.vector) * t.vector
    options = stages, taps, outputs, kept
    return straight.OwnCode(t, step, _drive, *options, room=len(known) * (kept + _BLOCK))


@jit.takes("F")
def _drive(
    t: jit.Target,
    work: Pointer,
    step: straight.StepEquations,
    stages: list[list[Quantity]],
    taps: Taps,
    outputs: list[Quantity],
    past: int,
) -> Value:
    h, a, first, end, steps = driver.arguments(work)
    heads, width = [head for stage in stages for head in stage], _ABREAST * t.vector
    room, nan = work + HEAD_BYTES * 8 // t.bits, Variable(first < 0)
    lines = {head: room + (k * (past + _BLOCK) + past) for k, head in enumerate(heads)}
    fixed = straight.fixed_part(t, h, a, heads).given({step.impulse: work.zeros(1)})
    for item in loop(end, 1, first):
        tile = Tile(t, work, nan, a.spans, item, end, steps)
        for k in loop(len(heads) * (past + _BLOCK), t.vector):
            (room + k).store(room.zeros(t.vector))
        for start, count in tile.windows(trace.integer(_BLOCK)):
            row = tile.start[0] + start
            with when(_copy(t, a.x, row, 0, count, [lines[x] for x in step.inputs], False)):
                tile.fail(Failure.DATA)
            for stage in stages[1:]:
                used = [signal for signal in needed(stage) if signal in taps]
                for at in loop(count, width):
                    places = {tap: lines[taps[tap][0]] + (at - taps[tap][1]) for tap in used}
                    places |= {signal: lines[signal] + at for signal in step.inputs}
                    given = {signal: place.load(width) for signal, place in places.items()}
                    for signal, value in zip(stage, fixed.given(given).compute(stage, width)):
                        (lines[signal] + at).store(value)
            skipped = (a.leads[item] - start).at_least(0)
            nan.value |= _copy(t, a.out, row, skipped, count, [lines[o] for o in outputs], True)
            for k in loop(0, t.vector, -past):
                for line in lines.values():
                    (line + k).store((line + (k + _BLOCK)).load(t.vector))
    return nan.value.where(math.nan, trace.real(0.0))


def _copy(
    t: jit.Target,
    table: Pointer,
    row: Value,
    first: Value | int,
    end: Value,
    lines: list[Pointer],
    out: bool,
) -> Value:
    """Copy between some rows of a table and a line for each column. True if any is not finite."""
    bad = Variable(end < 0)
    for k, width in trace.blocks(end - first, (t.vector, 1) if len(lines) == 1 else (1,)):
        for column, line in enumerate(lines):
            ends = table + ((row + first + k) * len(lines) + column), line + (first + k)
            ends[not out].store(value := ends[out].load(width))
            bad.value |= (~(value - value).equals(0.0)).any()
    return bad.value
