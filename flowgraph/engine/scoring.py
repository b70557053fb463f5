"""The built-in costs: each puts ∂E/∂o on the backpropagation network's inputs and returns E.

Per output, the table has its slot on the tape and the slot that takes its error. The targets
start at slot `source`, and their weights follow them. A masked target has weight 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from flowgraph.engine.operation import Call, kernel
from flowgraph.simd import elementary as el
from flowgraph.simd.trace import Pointer, Value, Variable, loop


class _Output(NamedTuple):
    o: Value
    d: Value
    weight: Value
    error: Pointer

    def weigh(self, value: Value) -> Value:
        return (self.weight > 0).where(self.weight * value, 0.0)


def _outputs(c: Call) -> Iterator[_Output]:
    op = c.op
    for k in loop(op.count):
        yield _Output(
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


@kernel
def separable(c: Call, name: str) -> Value:
    """A cost that is a sum over the outputs."""
    formula = {"quadratic": _quadratic, "logistic": _logistic, "given": _given}[name]
    total = Variable(c.frame.zeros(c.lanes))
    for output in _outputs(c):
        cost, slope = formula(output.o, output.d)
        total.value += output.weigh(cost)
        output.error.store(output.weigh(slope))
    return total.value.sum().to_float(64)


@kernel
def softmax(c: Call) -> Value:
    """-Σ d·log softmax(o)."""
    zero = c.frame.zeros(c.lanes)
    top, partition, mass, total = (Variable(zero + start) for start in (-math.inf, 0, 0, 0))
    for output in _outputs(c):
        top.value = output.o.at_least(top.value)
    for output in _outputs(c):
        share = el.exp(output.o - top.value)
        output.error.store(share)
        partition.value += share
        mass.value += output.weigh(output.d)
        total.value += (output.d > 0).where(output.weigh(output.d * (top.value - output.o)), 0.0)
    scored, scale = mass.value > 0, mass.value / partition.value
    for output in _outputs(c):
        error = output.error.load(c.lanes) * scale - output.weigh(output.d)
        output.error.store(scored.where(error, 0.0))
    cost = mass.value.fma(el.log(partition.value), total.value)
    return scored.where(cost, 0.0).sum().to_float(64)


KERNELS = {
    "quadratic": (separable, "quadratic"),
    "logistic": (separable, "logistic"),
    "given": (separable, "given"),
    "softmax": (softmax,),
}
