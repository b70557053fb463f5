"""The second way to run a plan: as code of its own, for a small network and a long job.

The driver calls a kernel for each operation, and the signals go through memory. Here the same
schedules become one loop over the steps, and another back through them. The call is the driver's.
"""

from __future__ import annotations

import copy
import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from flowgraph.engine import driver, scoring
from flowgraph.engine.driver import Arrays, Header
from flowgraph.engine.own_code.equations import Frame, Quantities, Quantity, needed
from flowgraph.engine.own_code.registers import Registers
from flowgraph.engine.planning.layout import IMPULSE
from flowgraph.engine.rule import derivative
from flowgraph.engine.tile import HEAD_BYTES, Failure, Tile, at
from flowgraph.simd import jit, trace
from flowgraph.simd.trace import Pointer, Value, Variable, loop, when

if TYPE_CHECKING:
    from flowgraph.engine.plan import Plan, Want

Units = dict[int, float]
"""The positions of the frozen gains that are 1 or -1, with their values."""


class StepEquations:
    """One step of a plan's network as equations, from `inputs` and `past` to `frame`."""

    def __init__(self, plan: Plan, units: Units) -> None:
        self.equations = equations = Quantities(units)
        wiring, slot = plan.wiring, [int(slot) for slot in plan.layout.slot]
        ports = [*plan.forward.ports, *plan.layout.given.values()]
        self.inputs = [equations.given("input", k) for k in range(len(ports))]
        self.impulse = equations.given("impulse")
        found = {slot[node]: equations.one for node in wiring.biases}
        found |= {IMPULSE: self.impulse, **dict(zip(ports, self.inputs))}
        older = {wiring.targets[edge] for edge in wiring.delays}  # further down a delay line
        past = {slot[n]: equations.given("past", n, early=n in older) for n in wiring.delayed}
        self.frame = Frame(equations, plan.forward, found, past.__getitem__)
        self.past, self.state = list(past.values()), [self.frame[place] for place in past]


class _StepBack:
    """One step of the backpropagation network, and the ends of each free weight's branches."""

    def __init__(self, plan: Plan, step: StepEquations, want: Want) -> None:
        equations, schedule, past = step.equations, plan.backward(want), dict[int, Quantity]()
        wiring, slot = plan.wiring, [int(slot) for slot in plan.layout.slot]

        def taped(place: int) -> Quantity:
            signal = step.frame[place]
            return signal if signal.fixed else equations.given("tape", signal)

        def earlier(place: int) -> Quantity:
            return past.setdefault(place, equations.given("later", place, early=False))

        self.outputs = [taped(slot[node]) for node in plan.outputs]
        self.errors = [equations.given("error", k) for k in range(len(plan.outputs))]
        found = dict(zip(schedule.ports, self.errors))
        self.frame = Frame(equations, schedule, found, earlier, taped)
        self.past, self.state = list(past.values()), [self.frame[place] for place in past]
        self.ends: dict[int, list[tuple[Quantity, Quantity]]] = {}
        for edge, place in zip(*(part.tolist() for part in wiring.trained if want != "cost")):
            source = IMPULSE if edge in wiring.delays else slot[wiring.sources[edge]]
            pair = taped(source), self.frame[slot[wiring.targets[edge]]]
            self.ends.setdefault(place, []).append(pair)
        self.rule = [end for pairs in self.ends.values() for pair in pairs for end in pair]


class OwnCode:
    """A traced driver in memory, which a `Job` runs as it does a linked plan."""

    calls_back = False
    _held: Any = ()

    def __init__(
        self,
        t: jit.Target,
        step: StepEquations,
        drive: Any,
        *options: Any,
        tape: int = 0,
        room: int = 0,
    ) -> None:
        self.target, self._native = t, jit.specialised(drive, t, step, *options, straight=True)
        self._functions = array("q", [*step.equations.functions, 0])
        header = Header(*[0] * len(Header._fields))
        self.header = header._replace(
            ops=self._functions.buffer_info()[0],
            window=1,
            room=room,
            size=tape,
            back_size=int(tape > 0),
        )
        self._record = array("q", self.header)
        self.drive, self.record = self._native.address, self._record.buffer_info()[0]

    def changed(self, *held: Any, **fields: int) -> OwnCode:
        """A copy with other fields in its header, which point into what it holds."""
        other = copy.copy(self)
        other.header, other._held = self.header._replace(**fields), held
        other._record = array("q", other.header)
        other.record = other._record.buffer_info()[0]
        return other


_codes: WeakKeyDictionary[Plan, tuple[np.ndarray, dict[Any, OwnCode]]] = WeakKeyDictionary()


def code(make: Callable[..., OwnCode], plan: Plan, weights: np.ndarray, *options: Any) -> OwnCode:
    """`make(plan, units, *options)`, which is made once and lives as long as the plan."""
    if plan not in _codes:
        frozen = plan.position[plan.wiring.free < 0]
        _codes.setdefault(plan, (frozen[frozen >= 0], {}))
    frozen, made = _codes[plan]
    values = weights[frozen]
    signs = np.where(abs(values) == 1, values, 0)
    if (key := (make, signs.tobytes(), *options)) not in made:
        units = {place: sign for place, sign in zip(frozen.tolist(), signs.tolist()) if sign}
        made.setdefault(key, make(plan, units, *options))
    return made[key]


def whole(
    plan: Plan, units: Units, lanes: int, cost: str | None, want: Want, slots: Sequence[int] | None
) -> OwnCode:
    """Code that observes these `slots` of the last network, or else those that a call lists."""
    step = StepEquations(plan, units)
    back = _StepBack(plan, step, want) if cost else None
    frame = (back or step).frame
    seen = {slot: frame[slot] for slot in (frame.slots if slots is None else slots)}
    results = [*back.outputs, *back.state, *back.rule, *seen.values()] if back else []
    taped = [signal for signal in needed(results) if signal.kind == "tape"]
    options = back, cost, taped, seen, slots
    return OwnCode(
        jit.Target(plan.bits, lanes), step, _drive, *options, tape=len(taped) + bool(back)
    )


class TableAccess:
    """Reads and writes the caller's tables, a row for each lane of a tile."""

    def __init__(self, tile: Tile) -> None:
        self.tile, self.lanes = tile, tile.t.lanes
        self._bad = Variable(tile.work.zeros(self.lanes).bits())

    def at(self, step: Value) -> Value:
        return self.tile.rows(step) if self.lanes > 1 else self.tile.start + step

    def alive(self, step: Value) -> Value:
        truth = self.tile.alive(step)
        return truth if self.lanes > 1 else truth.constant(1)

    def read(self, table: Pointer, rows: Value, columns: int) -> list[Value]:
        starts = [table + rows[lane] * columns for lane in range(self.lanes)]
        values = [trace.pack([start[k] for start in starts]) for k in range(columns)]
        for value in values:
            self._bad.value |= (value - value).bits()
        return values

    def read_or(self, default: float, table: Pointer, rows: Value, columns: int) -> list[Variable]:
        results = [Variable(table.zeros(self.lanes) + default) for _ in range(columns)]
        with when(table.address > 0):
            for result, value in zip(results, self.read(table, rows, columns)):
                result.value = value
        return results

    def write(self, table: Pointer, rows: Value, values: list[Value], chosen: Value) -> None:
        for lane in range(self.lanes if values else 0):
            with when(chosen[lane]):
                for k, value in enumerate(values):
                    table[rows[lane] * len(values) + k] = value[lane]
        for value in values:
            self.tile.nan.value |= (chosen & ~value.equals(value)).any()

    def score(self, a: Arrays, cost: str, time: Value, o: list[Value]) -> tuple[Value, list[Value]]:
        """The cost of one step's outputs, and their errors."""
        d, mask = (
            self.read(a.d, self.at(time), len(o)),
            self.read_or(1, a.mask, self.at(time), len(o)),
        )
        weights = [self.alive(time).where(weight.value, 0.0) for weight in mask]
        errors = [a.d.scratch(self.lanes) for _ in o]
        outputs = list(map(scoring.Output, o, d, weights, errors))
        value = scoring.COSTS[cost](outputs.__iter__, a.d.zeros(self.lanes))
        return value, [error.load(self.lanes) for error in errors]

    def check(self) -> None:
        """Fail if anything that was read is not finite."""
        with when((~self._bad.value.equals(0)).any()):
            self.tile.fail(Failure.DATA)


class _Run:
    """Traced code for one tile."""

    def __init__(
        self, tile: Tile, a: Arrays, fixed: Registers, seen: dict[int, Quantity], slots: Any
    ) -> None:
        self.tile, self.rows, self.lanes = tile, TableAccess(tile), tile.t.lanes
        self.a, self.fixed, self.seen, self.slots = a, fixed, seen, slots

    def forward(self, step: StepEquations) -> Iterator[tuple[Value, Registers]]:
        tile, rows, a = self.tile, self.rows, self.a
        state = rows.read_or(0.0, a.initial, tile.items, len(step.past))
        impulse = Variable(tile.flag(tile.alive(trace.integer(0)) & a.initial.address.equals(0)))
        for time in loop(tile.steps):
            given = dict(zip(step.inputs, rows.read(a.x, rows.at(time), len(step.inputs))))
            given |= {signal: value.value for signal, value in zip(step.past, state)}
            registers = self.fixed.given(given | {step.impulse: impulse.value})
            following = registers.compute(step.state, self.lanes)
            yield time, registers
            for variable, value in zip(state, following):
                variable.value = rows.alive(time).where(value, variable.value)
            impulse.value = a.x.zeros(self.lanes)
        with when(a.final.address > 0):
            rows.write(a.final, tile.items, [value.value for value in state], tile.length > 0)
        rows.check()

    def backward(
        self, back: _StepBack, cost: str, taped: list[Quantity], tape: Pointer, sums: list[Variable]
    ) -> None:
        """Add to the `sums`: each weight's derivative, and last the cost."""
        rows, a, lanes = self.rows, self.a, self.lanes
        state = [Variable(a.x.zeros(lanes)) for _ in back.past]
        for ago in loop(self.tile.steps):
            time = self.tile.steps - 1 - ago
            alive, frame = rows.alive(time), tape + time * len(taped) * lanes
            given = {signal: (frame + k * lanes).load(lanes) for k, signal in enumerate(taped)}
            given |= {signal: value.value for signal, value in zip(back.past, state)}
            registers = self.fixed.given(given)
            value, errors = rows.score(a, cost, time, registers.compute(back.outputs, lanes))
            sums[-1].value += value.to_float(64)
            registers = registers.given(dict(zip(back.errors, errors)))
            following = registers.compute(back.state, lanes)
            ends = iter(registers.compute(back.rule, lanes))
            for total, pairs in zip(sums, back.ends.values()):
                first, *others = (derivative(next(ends), next(ends)) for _ in pairs)
                # In a lane without a pattern, signals may be infinite.
                total.value += alive.where(sum(others, first), 0.0).to_float(64)
            self.observe(time, registers)
            for variable, value in zip(state, following):
                variable.value = alive.where(value, 0.0)
        rows.check()

    def observe(self, time: Value, registers: Registers) -> None:
        rows, a, lanes = self.rows, self.a, self.lanes
        values = dict(zip(self.seen, registers.compute(self.seen.values(), lanes)))
        if self.slots is not None:
            rows.write(a.out, rows.at(time), [values[s] for s in self.slots], rows.alive(time))
            return
        frame = a.x.scratch((max(values) + 1) * lanes)
        for slot, value in values.items():
            (frame + slot * lanes).store(value)
        self.tile.save(a.out, rows.at(time), frame, a.observed, self.tile.alive(time))


def fixed_part(t: jit.Target, h: Header, a: Arrays, results: list[Quantity]) -> Registers:
    """All that depends on the weights alone, computed once for the call."""
    registers = Registers(t, a.w, at(h.ops))
    registers.compute(signal for signal in needed(results) if signal.fixed)
    return registers


@jit.takes("F")
def _drive(
    t: jit.Target,
    work: Pointer,
    step: StepEquations,
    back: _StepBack | None,
    cost: str,
    taped: list[Quantity],
    seen: dict[int, Quantity],
    slots: Sequence[int] | None,
) -> Value:
    h, a, first, end, steps = driver.arguments(work)
    kept, nan = [signal.detail for signal in taped], Variable(first < 0)
    results = [*back.outputs, *back.state, *back.rule] if back else []
    fixed = fixed_part(t, h, a, [*step.state, *kept, *seen.values(), *results])
    tape, places = work + HEAD_BYTES * 8 // t.bits, list(back.ends if back else ())
    sums = [Variable(work.zeros(t.lanes).to_float(64)) for _ in range(len(places) + 1)]
    for item in loop(end, t.lanes, first):
        run = _Run(Tile(t, work, nan, a.spans, item, end, steps), a, fixed, seen, slots)
        for time, registers in run.forward(step):
            for k, value in enumerate(registers.compute(kept, t.lanes)):
                (tape + (time * len(taped) + k) * t.lanes).store(value)
            if back is None:
                run.observe(time, registers)
        if back is not None:
            run.backward(back, cost, taped, tape, sums)
    for place, total in zip(places, sums):
        a.vector[place] = slope = a.vector[place] + total.value.sum().to_float(t.bits)
        nan.value |= ~slope.equals(slope)
    value = sums[-1].value.sum()
    return (nan.value & (value < math.inf)).where(math.nan, value)
