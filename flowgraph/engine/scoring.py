"""The built-in costs: each puts ∂E/∂o on the backpropagation network's inputs and returns E.

Per output, the table has its slot on the tape and the slot that takes its error. The targets
start at slot `source`, and their weights follow them. A masked target has weight 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flowgraph.engine.operation import Call, kernel
from flowgraph.simd import elementary as el
from flowgraph.simd.trace import Pointer, Value, Variable, loop


class Output(NamedTuple):
    o: Value
    d: Value
    weight: Value
    error: Pointer

    def weigh(self, value: Value) -> Value:
        return (self.weight > 0).where(self.weight * value, 0.0)


Outputs = Callable[[], Iterator[Output]]


def _outputs(c: Call) -> Iterator[Output]:
    op = c.op
    for k in loop(op.count):
        yield Output(
            c.taped(op.table[2 * k]).load(c.lanes),
            c.slot(op.source + k).load(c.lanes),
            c.slot(op.source + op.count + k).load(c.lanes),
            c.slot(op.table[2 * k + 1]),
        )


def _quadratic(o: Value, d: Value) -> tuple[Value, Value]:
    return (o - d) * (o - d), 2 * (o - d)


def _logistic(o: Value, d: Value) -> tuple[Value, Value]:
    tail = el.softplus(-abs(o))
    return (o < 0).where(-d, 1 - d) * o + tail, el.logistic(o) - d


def _given(o: Value, d: Value) -> tuple[Value, Value]:
    """The targets are the errors themselves."""
    return o.constant(0.0), d


def _separable(formula: Callable[..., tuple[Value, Value]], outputs: Outputs, zero: Value) -> Value:
    """A cost that is a sum over the outputs."""
    total = Variable(zero)
    for output in outputs():
        cost, slope = formula(output.o, output.d)
        total.value += output.weigh(cost)
        output.error.store(output.weigh(slope))
    return total.value


def _softmax(outputs: Outputs, zero: Value) -> Value:
    """-Σ d·log softmax(o)."""
    top, partition, mass, total = (Variable(zero + start) for start in (-math.inf, 0, 0, 0))
    for output in outputs():
        top.value = output.o.at_least(top.value)
    for output in outputs():
        share = el.exp(output.o - top.value)
        output.error.store(share)
        partition.value += share
        mass.value += output.weigh(output.d)
        total.value += (output.d > 0).where(output.weigh(output.d * (top.value - output.o)), 0.0)
    scored, scale = mass.value > 0, mass.value / partition.value
    for output in outputs():
        error = output.error.load(zero.width) * scale - output.weigh(output.d)
        output.error.store(scored.where(error, 0.0))
    cost = mass.value.fma(el.log(partition.value), total.value)
    return scored.where(cost, 0.0)


COSTS: dict[str, Callable[[Outputs, Value], Value]] = {
    "quadratic": functools.partial(_separable, _quadratic),
    "logistic": functools.partial(_separable, _logistic),
    "given": functools.partial(_separable, _given),
    "softmax": _softmax,
}
"""Each stores the errors of some outputs, and gives their cost in each lane."""


@kernel
def score(c: Call, name: str) -> Value:
    return COSTS[name](lambda: _outputs(c), c.frame.zeros(c.lanes)).sum().to_float(64)


KERNELS = {name: (score, name) for name in COSTS}
