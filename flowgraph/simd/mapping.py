"""Apply a function to each number of a vector or an array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.simd import calling, jit
from flowgraph.simd.custom import WIDTH
from flowgraph.simd.elementary import Formula
from flowgraph.simd.trace import FLOATS, Pointer, Value, blocks, call, integer


def reference(function: Any) -> tuple[Formula | None, int]:
    """A formula is compiled into its kernel. A `Custom` function is called at its address."""
    return (function, 0) if isinstance(function, Formula) else (None, function.address)


def each(formula: Formula | None, address: Value, x: Value) -> Value:
    if formula is not None:
        return formula(x)
    room = max(x.width, WIDTH)
    place = Pointer(address.ir, FLOATS[64]).scratch(room)
    place.store(x.to_float(64).pick([lane % x.width for lane in range(room)]))
    call(address, place, integer(x.width))
    return place.load(x.width).to_float(x.info.bits)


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
    arguments = kernel, x.reshape(-1), y.reshape(-1), x.size, address
    if address not in jit.called_back:
        _entry(bits)(*arguments)
        return y
    # Ctrl-C is raised in the main thread. Inside a callback it would be lost.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_entry(bits), *arguments).result()
    return y
