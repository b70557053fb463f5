"""The driver's way in from Python, until it moves to `calling.entry`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowgraph.simd import trace
from flowgraph.simd.trace import INT, Pointer, Value

INTEGERS = types.Array(types.int64, 1, "C", readonly=True)


def entry(template: Callable[..., float], signature: Any) -> Callable[..., float]:
    return numba.njit(signature, cache=True, nogil=True)(template)


@intrinsic
def invoke(context: Any, kernel: Any, arguments: Any) -> Any:
    """In an `entry`, call a kernel."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        with trace.tracing(builder):
            return trace.call(
                Value(values[0]), *_integers(context, builder, arguments, values[1])
            ).ir

    return types.float64(kernel, arguments), generate


@intrinsic
def deposit(context: Any, address: Any, arguments: Any) -> Any:
    """In an `entry`, write arguments to memory, for a kernel to find there."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with trace.tracing(builder):
            for k, value in enumerate(_integers(context, builder, arguments, values[1])):
                Pointer(values[0], INT)[k] = value

    return types.none(address, arguments), generate


def _integers(context: Any, builder: Any, kinds: Any, values: ir.Value) -> Iterator[Value]:
    """An array is passed as its address, or 0 if it is empty."""
    for kind, value in zip(kinds, cgutils.unpack_tuple(builder, values)):
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            yield (Value(array.nitems) > 0).where(Pointer(array.data, INT).address, 0)
        else:
            yield Value(value)


def array(bits: int, dimensions: int) -> types.Array:
    """The type of a contiguous array of floats. It admits read-only ones too."""
    return types.Array(getattr(types, f"float{bits}"), dimensions, "C", readonly=True)
