"""Compile traced functions with numba, and keep their machine code on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from flowgraph.simd import trace
from flowgraph.simd.elementary import Formula
from flowgraph.simd.trace import FLOATS, INT, Pointer, Value


def _cpu() -> tuple[int, int]:
    """The bits in a vector register, and the number of those registers."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten() if numba.config.ENABLE_AVX else ""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 512, 32
    return (256, 16) if "+avx" in enabled else (128, 32 if "+neon" in enabled else 16)


VECTOR_BITS, REGISTERS = _cpu()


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
    """Where the C function for `function(target, ..., *options)` is. It returns a double."""
    kinds: str = function.kinds  # type: ignore[attr-defined]
    elements = {"I": INT, "F": FLOATS[target.bits]}

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        name = f"flowgraph.{function.__name__}"
        kernel = ir.Function(builder.module, ir.FunctionType(FLOATS[64], [INT] * len(kinds)), name)
        kernel.linkage = "internal"
        with trace.tracing(inner := ir.IRBuilder(kernel.append_basic_block())):
            arguments = [
                Value(value) if kind == "i" else Pointer(value, elements[kind])
                for kind, value in zip(kinds, kernel.args)
            ]
            result = function(target, *arguments, *options)
            inner.ret((trace.real(0.0) if result is None else result).ir)
        return builder.call(kernel, cgutils.unpack_tuple(builder, values[0]))

    body = intrinsic(lambda context, arguments: (types.float64(arguments), generate))
    template = _TEMPLATES[len(kinds)]
    name = _cache_name(function.__name__, function.__module__, target, *options)
    signature = types.float64(*[types.int64] * len(kinds))
    compiled = _cached(numba.cfunc, signature, _named(template, name, _body=body))
    _alive.append(compiled)
    return compiled.address


_alive: list[Any] = []
_body: Any = None


def _one(a: int) -> float:
    return _body((a,))


def _three(a: int, b: int, c: int) -> float:
    return _body((a, b, c))


def _six(a: int, b: int, c: int, d: int, e: int, f: int) -> float:
    return _body((a, b, c, d, e, f))


_TEMPLATES = {1: _one, 3: _three, 6: _six}


def _named(template: Any, name: str, **names: Any) -> FunctionType:
    """A copy of a function under its own name, which gives it its own file in numba's cache."""
    function = FunctionType(template.__code__, template.__globals__ | names, name)
    function.__qualname__ = name
    return function


@functools.cache
def _source_digest() -> bytes:
    """numba watches only the file that holds a function, and traced code comes from many."""
    package = Path(__file__).parents[1]
    patterns = "simd/*.py", "engine/*.py", "nonlinearities/*.py", "penalties.py", "training/*.py"
    files = sorted(file for pattern in patterns for file in package.glob(pattern))
    return hashlib.blake2b(b"".join(file.read_bytes() for file in files)).digest()


def _cache_name(name: str, *key: Any) -> str:
    digest = hashlib.blake2b(repr(_plain(key)).encode(), key=_source_digest())
    return f"{name}_{digest.hexdigest()[:16]}"


def _plain(part: Any) -> Any:
    """Functions and classes by name, so that the text is the same in every process."""
    if isinstance(part, tuple):
        return [*map(_plain, part)]
    return part.name if isinstance(part, Formula) else getattr(part, "__qualname__", part)


def _cached(decorator: Any, signature: Any, function: Any, **options: Any) -> Any:
    try:
        return decorator(signature, cache=True, **options)(function)
    except RuntimeError:  # numba found no folder that it can write to
        return decorator(signature, **options)(function)


def entry(template: Callable[..., float], signature: Any) -> Callable[..., float]:
    """Compile a function that Python calls with arrays, and that releases the GIL."""
    name = _cache_name(template.__name__, str(signature))
    return _cached(numba.njit, signature, _named(template, name), nogil=True)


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


called_back: set[int] = set()
"""The addresses of the functions that run in Python."""

INTEGERS = types.Array(types.int64, 1, "C", readonly=True)


@functools.cache
def scalar_address(function: Callable[[float], float]) -> int:
    """Where a C function from double to double is, that computes the user's `function`."""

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
        _alive.append(compiled)
        return compiled.address

    quiet = np.errstate(all="ignore")(guard(function))
    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(quiet)
    _alive.append(callback)
    called_back.add(place := ctypes.cast(callback, ctypes.c_void_p).value or 0)
    return place
