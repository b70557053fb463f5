"""Turn traced functions into machine code.

A function is traced in every process, which takes milliseconds. The instructions that come out
are the key to its code on disk, so an edit anywhere compiles just the kernels that it changes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from flowgraph.simd import machine, trace
from flowgraph.simd.trace import FLOATS, INT, Pointer, Value

VECTOR_BITS, REGISTERS = machine.HOST.registers


class Target(NamedTuple):
    """What a kernel is specialised for: the float size, and the patterns that run abreast."""

    bits: int
    lanes: int

    @property
    def vector(self) -> int:
        """The floats in one register."""
        return VECTOR_BITS // self.bits


Traced = Callable[..., Value | None]


def takes(kinds: str) -> Callable[[Traced], Traced]:
    """Declare a kernel's parameters: i an integer, I a pointer to integers, F one to floats.

    They follow the `Target`, and come before any compile-time options.
    """

    def declare(function: Any) -> Traced:
        function.kinds = kinds
        return function

    return declare


@functools.cache
def address(function: Traced, target: Target, *options: Any) -> int:
    """Where `specialised(function, target, *options)` is, for the rest of the process."""
    keep(native := specialised(function, target, *options))
    return native.address


def specialised(
    function: Traced, target: Target, *options: Any, straight: bool = False
) -> machine.Native:
    """The C function for `function(target, ..., *options)`. It returns a double."""
    kinds: str = function.kinds  # type: ignore[attr-defined]
    elements = {"I": INT, "F": FLOATS[target.bits]}

    def body(*values: Value) -> Value:
        arguments = [
            value if kind == "i" else Pointer(value.ir, elements[kind])
            for kind, value in zip(kinds, values)
        ]
        result = function(target, *arguments, *options)
        return trace.real(0.0) if result is None else result

    return compiled(body, FLOATS[64], [INT] * len(kinds), straight)


def compiled(
    body: Callable[..., Value],
    result: ir.Type,
    parameters: Sequence[ir.Type],
    straight: bool = False,
) -> machine.Native:
    """The C function that returns `body` of its arguments."""
    function = ir.Function(ir.Module(), ir.FunctionType(result, parameters), machine.NAME)
    function.attributes.add("nounwind")
    with trace.tracing(builder := ir.IRBuilder(function.append_basic_block())):
        builder.ret(body(*map(Value, function.args)).ir)
    return machine.Native(str(function.module), straight)


def keep(*objects: Any) -> None:
    """Never free these, for code that holds their addresses. A worker may run until the exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


called_back: set[int] = set()
"""The addresses of the functions that run in Python."""


@functools.cache
def scalar_address(function: Callable[[float], float]) -> int:
    """Where a C function from double to double is, that computes the user's `function`."""
    import numba

    def guard(inner: Callable[[float], float]) -> Callable[[float], float]:
        def guarded(s: float) -> float:
            # An exception cannot cross compiled code. The NaN is traced to its branch afterwards.
            try:
                return float(inner(np.float64(s)))
            except Exception:
                return math.nan

        return guarded

    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = getattr(function, "py_func", function)
        inner = numba.njit(error_model="numpy")(plain) if isinstance(plain, FunctionType) else plain
        compiled = numba.cfunc("float64(float64)")(guard(inner))
        keep(compiled)
        return compiled.address

    quiet = np.errstate(all="ignore")(guard(function))
    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(quiet)
    keep(callback)
    called_back.add(place := ctypes.cast(callback, ctypes.c_void_p).value or 0)
    return place


# The driver's way in from Python, until it moves to `calling.entry`.
_alive: list[Any] = []


def __getattr__(name: str) -> Any:
    if name not in ("entry", "invoke", "deposit", "array", "INTEGERS"):
        raise AttributeError(name)
    import importlib

    return getattr(importlib.import_module("flowgraph.simd.numba_entry"), name)
