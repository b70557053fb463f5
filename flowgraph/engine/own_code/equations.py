"""Read a schedule as equations: what each slot holds after a step, as arithmetic on other signals.

One step of a small network is a chain in which each result waits for the one before. So a sum
takes its terms in the order that they arrive, and gains in series are multiplied beforehand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flowgraph.engine.dense import dense
from flowgraph.engine.kernels import applied, multiplied, sparse
from flowgraph.engine.operation import Op
from flowgraph.engine.planning.schedule import Schedule
from flowgraph.nonlinearities import nonlinearity

_CYCLES = {"negative": 1, "sum": 3, "product": 3, "fma": 4, "function": 20}
_IDENTITY = nonlinearity("identity").function
_EARLY = -1000.0  # data, which can be fetched long before the last step's results are there


@dataclass(eq=False, slots=True)
class Quantity:
    """A number, a weight, something that each step is given, or arithmetic on other signals."""

    kind: str
    detail: Any
    operands: tuple[Quantity, ...]
    ready: float  # roughly in cycles from the start of the step, or -inf if it never changes
    order: tuple[int, int]  # the functions on the way to it, and how many signals came before

    @property
    def fixed(self) -> bool:
        return self.ready == -math.inf


Term = tuple[Quantity, ...]
"""A product of signals."""


def needed(signals: Iterable[Quantity]) -> list[Quantity]:
    """These signals and all that they are made from, each after its operands."""
    found = list(seen := dict.fromkeys(signals))
    for signal in found:
        fresh = dict.fromkeys(operand for operand in signal.operands if operand not in seen)
        seen |= fresh
        found += fresh
    return sorted(found, key=lambda s: (s.order[0], s.kind != "function", s.order[1]))


class Quantities:
    """Makes signals, each once. `units` has the frozen weights that are 1 or -1, by position."""

    def __init__(self, units: Mapping[int, float]) -> None:
        self._units, self._signals = units, dict[Any, Quantity]()
        self.functions: dict[int, int] = {}  # the address of each of the user's, and its number
        self.one, self._minus = self.number(1.0), self.number(-1.0)

    def number(self, value: float) -> Quantity:
        return self._make("number", value)

    def weight(self, position: int) -> Quantity:
        unit = self._units.get(position)
        return self._make("weight", position) if unit is None else self.number(unit)

    def given(self, kind: str, detail: Any = None, early: bool = True) -> Quantity:
        return self._make(kind, detail, ready=_EARLY if early else 0.0)

    def function(self, formula: Any, address: int, operand: Quantity) -> Quantity:
        if formula is _IDENTITY:
            return operand
        number = None if formula else self.functions.setdefault(address, len(self.functions))
        return self._make("function", (formula, number), operand)

    def total(self, terms: Iterable[Term]) -> Quantity:
        result = None
        for gain, signal in sorted(map(self.split, terms), key=lambda pair: pair[1].ready):
            if result is None:
                result = self._times(gain, signal)
            elif gain is self.one or gain is self._minus:
                result = self._make("sum", None, result, self._times(gain, signal))
            else:
                result = self._make("fma", None, gain, signal, result)
        return result or self.number(0.0)

    def split(self, term: Term) -> tuple[Quantity, Quantity]:
        """The factor that comes last, after the product of the others."""
        *others, last = sorted((self.one, *term), key=lambda factor: factor.ready)
        return functools.reduce(self._times, others, self.one), last

    def _times(self, a: Quantity, b: Quantity) -> Quantity:
        for unit, other in (a, b), (b, a):
            if unit is self.one:
                return other
        for unit, other in (a, b), (b, a):
            if unit is self._minus:
                return self._make("negative", None, other)
        return self._make("product", None, a, b)

    def _make(
        self, kind: str, detail: Any, *operands: Quantity, ready: float = -math.inf
    ) -> Quantity:
        if (key := (kind, detail, operands)) not in self._signals:
            depth = max((operand.order[0] for operand in operands), default=0)
            if operands:
                ready = max(operand.ready for operand in operands) + _CYCLES[kind]
            order = depth + (kind == "function"), len(self._signals)
            self._signals[key] = Quantity(kind, detail, operands, ready, order)
        return self._signals[key]


class Frame:
    """The signals that a schedule leaves in the slots, given those that it finds there.

    `past` gives a slot of the step before, and `tape` one of the forward network.
    """

    def __init__(
        self,
        equations: Quantities,
        schedule: Schedule,
        found: Mapping[int, Quantity],
        past: Callable[[int], Quantity],
        tape: Callable[[int], Quantity] | None = None,
    ) -> None:
        self._equations, self._size, self._table = equations, schedule.size, schedule.code.table
        self._past, self._tape = past, tape or self.__getitem__
        self._terms: dict[int, list[Term]] = {slot: [(signal,)] for slot, signal in found.items()}
        self._totals: dict[int, Quantity] = {}
        # Without loops, the body of an operation may as well run after it.
        for op in map(schedule.code.__getitem__, range(len(schedule.code))):
            function, adds, *options = op.kernel
            rows: Any = {sparse: self._sparse, dense: self._dense}.get(function, self._elementwise)
            for row, terms in list(rows(op, *options)):
                before = self._terms[op.addend + row] if adds else []
                self._terms[op.target + row] = before + terms
                self._totals.pop(op.target + row, None)

    @property
    def slots(self) -> list[int]:
        return sorted(self._terms)

    def __getitem__(self, slot: int) -> Quantity:
        if slot < 0:
            return self._past(slot + self._size)
        if slot not in self._totals:
            self._totals[slot] = self._equations.total(self._terms.get(slot, ()))
        return self._totals[slot]

    def _factors(self, slot: int, whole: bool = False) -> Term:
        """A slot's signal. A product is left in two if one is fixed, or if taken `whole`."""
        if len(terms := self._terms.get(slot, [])) == 1:
            gain, signal = self._equations.split(terms[0])
            if gain.fixed or whole:
                return gain, signal
        return (self[slot],)

    def _gains(self, sources: Iterable[int], positions: Iterable[int]) -> list[Term]:
        pairs, one = zip(map(self._equations.weight, positions), sources), self._equations.one
        return [(weight, *self._factors(source, weight is one)) for weight, source in pairs]

    def _sparse(self, op: Op, packed: bool, *_: Any) -> Iterable[tuple[int, list[Term]]]:
        at, weight = op.table, op.weight
        for row in range(op.count)[:: op.extra]:
            length, at = self._table[at], at + 1
            sources, at = self._table[at : at + length], at + length
            positions = range(weight, weight + length) if packed else self._table[at : at + length]
            yield row, self._gains(sources, positions)
            at, weight = at + length * (not packed), weight + length

    def _dense(self, op: Op) -> Iterable[tuple[int, list[Term]]]:
        for row in range(op.count):
            first = op.weight + row * op.row_step
            positions = (first + k * op.column_step for k in range(op.depth))
            yield row, self._gains(range(op.source, op.source + op.depth), positions)

    def _elementwise(self, op: Op, rule: Any, formula: Any) -> Iterable[tuple[int, list[Term]]]:
        through = functools.partial(self._equations.function, formula, op.extra)
        for row in range(op.count):
            if rule is applied:
                yield row, [(through(self[op.source + row]),)]
            elif rule is multiplied:
                slots = self._table[op.table : op.table + op.depth]
                factors = [through(self._tape(slot + row)) for slot in slots]
                yield row, [(*self._factors(op.source + row), *factors)]
            else:
                yield row, []
