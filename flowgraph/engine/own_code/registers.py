"""Trace equations into instructions, whose results stay in the CPU's registers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping

from flowgraph.engine.own_code.equations import Quantity, needed
from flowgraph.simd import jit, trace
from flowgraph.simd.mapping import each
from flowgraph.simd.trace import Pointer, Value

_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "negative": operator.neg,
    "sum": operator.add,
    "product": operator.mul,
    "fma": Value.fma,
}
_FEWEST_PACKED = 3  # for fewer, packing a vector takes longer than a function of each


class Registers:
    """The traced values of signals. One that is the same in all lanes has just one.

    `functions` lists the addresses of the user's nonlinearities.
    """

    def __init__(self, t: jit.Target, w: Pointer, functions: Pointer) -> None:
        self._t, self._w, self._functions = t, w, functions
        self._values: dict[Quantity, Value] = {}

    def given(self, values: Mapping[Quantity, Value]) -> Registers:
        """These registers and some more, for the body of a loop."""
        inner = Registers(self._t, self._w, self._functions)
        inner._values = self._values | dict(values)
        return inner

    def compute(self, signals: Iterable[Quantity], width: int = 0) -> list[Value]:
        """Emit what is missing for these signals. Their values have `width` lanes, if given."""
        signals, values = list(signals), self._values
        missing = [signal for signal in needed(signals) if signal not in values]
        for calls, group in itertools.groupby(
            missing, lambda s: s.kind == "function" and s.order[0]
        ):
            if calls:
                self._apply(list(group))
            else:
                values.update((signal, self._value(signal)) for signal in group)
        return [values[signal].repeated(width or values[signal].width) for signal in signals]

    def _value(self, signal: Quantity) -> Value:
        if signal.kind == "number":
            return self._w.zeros(1).constant(signal.detail)
        if signal.kind == "weight":
            return (self._w + signal.detail).load(1)
        operands = [self._values[operand] for operand in signal.operands]
        width = max(operand.width for operand in operands)
        return _ARITHMETIC[signal.kind](*(operand.repeated(width) for operand in operands))

    def _apply(self, signals: list[Quantity]) -> None:
        """Functions that do not wait for each other. Single numbers share a vector."""
        alike: dict[tuple[object, int], list[Quantity]] = {}
        for signal in signals:
            width = self._values[signal.operands[0]].width
            alike.setdefault((signal.detail, width), []).append(signal)
        for (_, width), group in alike.items():
            size = self._t.vector if width == 1 and len(group) >= _FEWEST_PACKED else 1
            for first in range(0, len(group), size):
                self._together(group[first : first + size])

    def _together(self, signals: list[Quantity]) -> None:
        formula, number = signals[0].detail
        address = trace.integer(0) if number is None else self._functions[number]
        operands = [self._values[signal.operands[0]] for signal in signals]
        if operands[0].width > 1:
            self._values[signals[0]] = each(formula, address, operands[0])
            return
        # Even one number takes a short vector, since choices between scalars become jumps.
        width = max(128 // self._t.bits, 1 << (len(signals) - 1).bit_length())
        lanes = [operand[0] for operand in operands]
        result = each(formula, address, trace.pack((lanes * width)[:width]))
        self._values.update((signal, result.pick([k])) for k, signal in enumerate(signals))
