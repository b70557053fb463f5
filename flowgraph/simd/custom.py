"""The user's own function of one float, at an address that kernels can call.

It is traced into vector code if it can be (see `scalars`), and else called back in Python.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import hashlib
import math
import pickle
import reprlib
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from flowgraph.simd import capture, jit, machine, scalars
from flowgraph.simd.trace import FLOATS, INT, Pointer, Value, loop, real

WIDTH = jit.Target(64, 1).vector
"""The code works on whole vectors of so many doubles."""

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_int64)
_PROBES = np.geomspace(0.0123, 45.6, 16) * np.array([[1], [-1]])
_known: weakref.WeakValueDictionary[Any, Custom] = weakref.WeakValueDictionary()


def custom(function: Callable[[Any], Any], data: dict[capture.Place, Any] | None = None) -> Custom:
    """`function` as it is now, or as it was when it read `data`. It is compiled once per state."""
    data, others = dict(data or {}), []

    def held(place: capture.Place, value: Any) -> Any:
        if _plain(value):
            return data.setdefault(place, copy.deepcopy(value))
        others.append(id(value))
        return value

    frozen, tables = capture.copied(function, held), list[np.ndarray]()
    instructions = gist = _instructions(frozen, tables)
    for table in tables:
        gist = gist.replace(str(table.ctypes.data), _digest(table))
    parts = (function.__self__, function.__func__) if type(function) is MethodType else (function,)
    key = _digest([gist, data]), *map(id, parts), *others
    return _known.get(key) or _known.setdefault(
        key, Custom(function, data, frozen, instructions, tables)
    )


def _plain(value: Any, depth: int = 4) -> bool:
    """Whether a value is numbers and text alone."""
    if type(value) in (list, tuple, dict):
        parts = value.items() if type(value) is dict else value
        return depth > 0 and all(_plain(part, depth - 1) for part in parts)
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, np.number)


def _digest(value: Any) -> str:
    return hashlib.sha256(pickle.dumps(value)).hexdigest()


def _instructions(function: Callable[[Any], Any], tables: list[np.ndarray]) -> str:
    """The traced function, or nothing if it cannot be traced."""

    def body(address: Value, count: Value) -> Value:
        for at in loop(count, WIDTH):
            place = Pointer(address.ir, FLOATS[64]) + at
            place.store(scalars.traced(function, place.load(WIDTH), tables))
        return real(0.0)

    try:
        with np.errstate(all="ignore"):
            return jit.instructions(body, FLOATS[64], [INT, INT])
    except scalars.Untraceable:
        return ""


class Custom:
    """A function, and code at `address` that applies it in place to `(doubles, count)`.

    The code gives NaN for NaN, and wherever the function fails. It is freed with this object.
    """

    def __init__(
        self, original: Any, data: Any, frozen: Any, instructions: str, tables: list[np.ndarray]
    ) -> None:
        self._original, self._data, self._frozen, self._tables = original, data, frozen, tables
        self._code: Any = instructions and machine.Native(instructions, straight=True, stored=False)
        if self._code and _agrees(frozen, self._code.address):
            self.address: int = self._code.address
        else:
            self._code = _SIGNATURE(functools.partial(_call_back, frozen))
            self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0
            jit.called_back.add(self.address)
            weakref.finalize(self, jit.called_back.discard, self.address)

    @property
    def compiled(self) -> bool:
        return isinstance(self._code, machine.Native)

    def __call__(self, s: Any) -> Any:
        return self._frozen(s)

    def __reduce__(self) -> tuple[Any, ...]:
        return custom, (self._original, self._data)

    def __deepcopy__(self, memo: Any) -> Custom:
        return self

    def failure(self, s: float) -> BaseException | None:
        """What the function raises for s, if anything."""
        try:
            with np.errstate(all="ignore"):
                _checked(self._frozen(np.float64(s)))
        except (Exception, SystemExit) as error:
            return error
        return None


def _checked(result: Any) -> float:
    if isinstance(result, str | bytes | complex | np.complexfloating | None) or np.ndim(result):
        raise TypeError(f"it returned {reprlib.repr(result)}, which is not one real number")
    return float(result)


def _call_back(function: Callable[[Any], Any], address: int, count: int) -> float:
    values = np.frombuffer(memoryview((ctypes.c_double * count).from_address(address)))
    with np.errstate(all="ignore"):
        for k, s in enumerate(values):
            try:
                result = function(s) if s == s else s
                values[k] = result if isinstance(result, float) else _checked(result)
            except BaseException:  # It cannot cross compiled code. The NaN is explained afterwards.
                values[k] = math.nan
    return 0.0


def _agrees(function: Callable[[Any], Any], address: int) -> bool:
    """A function may tell a traced number from a float, or not be pure. This finds that out."""
    results = _PROBES.flatten()
    _SIGNATURE(address)(results.ctypes.data, results.size)
    for s, result in zip(_PROBES.ravel().tolist(), results):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            expected = _checked(function(s))
            if math.isfinite(expected) and not abs(result - expected) <= 1e-9 * (1 + abs(expected)):
                return False
    return True
