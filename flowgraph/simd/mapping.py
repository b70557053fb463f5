"""Apply a function to each number of a vector or an array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.simd import calling, jit
from flowgraph.simd.elementary import Formula
from flowgraph.simd.trace import Pointer, Value, blocks, call, pack


def reference(function: Callable[[Any], Any]) -> tuple[Formula | None, int]:
    """A formula is compiled into its kernel. Any other function is called at an address."""
    return (function, 0) if isinstance(function, Formula) else (None, jit.scalar_address(function))


def each(formula: Formula | None, address: Value, x: Value) -> Value:
    if formula is not None:
        return formula(x)
    wide = x.to_float(64)
    return pack([call(address, wide[lane]) for lane in range(x.width)]).to_float(x.info.bits)


@jit.takes("FFii")
def _map(
    target: jit.Target, x: Pointer, y: Pointer, count: Value, address: Value, formula: Any
) -> None:
    for at, width in blocks(count, (target.lanes, 1)):
        (y + at).store(each(formula, address, (x + at).load(width)))


@functools.cache
def _entry(bits: int) -> Callable[..., float]:
    vector = calling.floats(bits, 1)
    return calling.entry(call, (int, vector, vector, int, int))


def evaluate(function: Callable[[Any], Any], s: ArrayLike) -> np.ndarray:
    """`function` of each element, in float32 for float32 and otherwise in float64."""
    x = np.asarray(s)
    bits = 32 if x.dtype == np.float32 else 64
    x = np.asarray(x, f"float{bits}", order="C")
    y = np.empty_like(x)
    formula, address = reference(function)
    kernel = jit.address(_map, jit.Target(bits, jit.VECTOR_BITS // bits), formula)
    _entry(bits)(kernel, x.reshape(-1), y.reshape(-1), x.size, address)
    return y
