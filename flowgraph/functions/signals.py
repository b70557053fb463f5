"""The stand-ins that a function is called on. numpy's functions of them are recorded."""

from __future__ import annotations

import functools
import linecache
import math
import sys
from collections.abc import Callable
from contextvars import ContextVar
from numbers import Real
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from flowgraph.errors import NetworkError
from flowgraph.functions.expressions import Term
from flowgraph.functions.operations import Operations
from flowgraph.nonlinearities import Nonlinearity

_OWN_FUNCTION = (
    "write it with numpy's usual functions, or wrap a function of one number as "
    "fg.Nonlinearity(name, function, derivative) and call that"
)


class Recorder(Operations):
    """The operations of one call of a function."""

    def __init__(self, code: Any) -> None:
        super().__init__()
        self._code = code
        self.frame: FrameType | None = None  # the function's, which outlasts it with its variables
        self._held: dict[str, Any] = {}

    def watch(self) -> None:
        """Keep each variable whole before its use, so that every use passes through its node."""
        frame: FrameType | None = None if self.frame or not self._code else sys._getframe()
        while frame:
            self.frame, frame = frame if frame.f_code is self._code else self.frame, frame.f_back
        for name, value in self.frame.f_locals.items() if self.frame else ():
            if type(value) in (Signal, Vector) and self._held.get(name) is not value:
                self._held[name] = value
                for one in _plain(value).flat if name[0] != "_" else ():
                    self._pin(one)

    def _pin(self, one: Any) -> None:
        own = type(one) is Signal and one.recorder is self
        if own and not (one.term.constant or one.term.of.bare):
            one.term = Term(1.0, self.whole(one.term))
            self.pinned.add(one.term.of)


RECORDER: ContextVar[Recorder] = ContextVar("recorder")


def users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") and _library(frame):
        frame = frame.f_back
    return frame


def _library(frame: FrameType) -> bool:
    return frame.f_globals["__package__"].partition(".")[0] in ("flowgraph", "numpy", "scipy")


def refuse(problem: str, remedy: str) -> NoReturn:
    """Raise an error that points at the user's line."""
    frame = users_frame()
    file, number = frame.f_code.co_filename, frame.f_lineno
    line = linecache.getline(file, number, frame.f_globals).strip()
    raise NetworkError(f"{file}, line {number}{line and ': '}{line}\n{problem}: {remedy}")


def term_of(value: Any) -> Term:
    if isinstance(value, Signal):
        if value.recorder is not RECORDER.get(None):
            refuse("this signal is from another call of from_function", "pass it as an argument")
        return value.term
    if isinstance(value, np.ndarray) and not value.ndim:
        return term_of(value.item())
    if not isinstance(value, Real | np.bool_):
        refuse(f"{value!r} is neither a signal nor a real number", "use one of those")
    return Term(float(value))


def _recorded(operation: Callable[..., Term]) -> Callable[..., Signal]:
    def record(*values: Any) -> Signal:
        term = operation(*map(term_of, values))
        if math.isinf(term.factor) and not term.constant:  # NaN may yet be left out by np.where
            refuse(f"a signal is multiplied by {term.factor}", "keep constants finite")
        return Signal(term)

    return record


def _recorder() -> Recorder:
    if (recorder := RECORDER.get(None)) is None:
        refuse("a signal has outlived from_function", "run the network with fg.forward")
    recorder.watch()
    return recorder


def _plain(value: Any) -> np.ndarray:
    return np.asarray(np.asarray(value), object)


def _wrapped(result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map(_wrapped, result))
    if isinstance(result, np.ndarray) and result.dtype == object:
        return result.view(Vector) if result.ndim else result.item()
    return result


def _each(operation: Callable[..., Term], *values: Any) -> Any:
    with np.errstate(all="ignore"):  # `where` tries functions outside their domains
        return _wrapped(np.frompyfunc(_recorded(operation), len(values), 1)(*map(_plain, values)))


class _Recorded:
    """What numpy asks of an operand that takes over its functions."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Any, **options: Any) -> Any:
        recorder, out = _recorder(), options.pop("out", None)
        if ufunc is np.matmul:
            return _stored(_wrapped(np.matmul(*map(_plain, values))), out)
        if (operation := recorder.named(ufunc.__name__)) is None or method in ("at", "reduceat"):
            refuse(f"{ufunc.__name__} cannot be made a graph", _OWN_FUNCTION)
        if options.pop("where", True) is not True:
            refuse(f"{ufunc.__name__} cannot take where=", "use np.where on its result")
        options.pop("dtype", None)
        if method == "reduce" and ufunc in (np.logical_and, np.logical_or):
            options.setdefault("initial", ufunc.identity)  # so that one element is tested too
        if method == "__call__" and all(isinstance(value, Signal | float) for value in values):
            return _stored(_recorded(operation)(*values), out)
        each = np.frompyfunc(_recorded(operation), ufunc.nin, 1, identity=ufunc.identity)
        return _stored(_wrapped(getattr(each, method)(*map(_plain, values), **options)), out)

    def __array_function__(self, function: Any, types: Any, values: Any, options: Any) -> Any:
        recorder = _recorder()
        if function is np.where and len(values) == 3:
            return _each(recorder.where, *values)
        if function is np.select:
            return _select(*values, **options)
        if function is np.clip:
            return _clip(*values, **options)
        if function is np.interp and len(values) == 3 and not options:
            return _interpolated(*values)
        if function is np.linalg.norm and len(values) == 1 and options.get("ord") is None:
            keep = options.get("keepdims", False)
            return np.sqrt(np.sum(np.square(values[0]), options.get("axis"), keepdims=keep))
        if function is np.nan_to_num:
            refuse("nan_to_num cannot be made a graph", "use np.where to avoid the NaN")
        if function in (np.zeros_like, np.ones_like, np.full_like) and type(values[0]) is Signal:
            return function(0.0, *values[1:], **options)[()]
        try:
            # Most of numpy only moves elements about, or adds and multiplies them.
            result = np.empty(0).__array_function__(function, (np.ndarray,), values, options)
        except (NetworkError, AttributeError, TypeError, ValueError) as error:
            if isinstance(error, ValueError) and not isinstance(error.__cause__, NetworkError):
                raise  # such as shapes that do not match
            refuse(f"{function.__name__} cannot be made a graph", _OWN_FUNCTION)
        return _wrapped(result)

    def through(self, function: Nonlinearity) -> Any:
        """What calling a `Nonlinearity` on this gives."""
        return _each(functools.partial(_recorder().apply, function), self)

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        """Signals are floats already, and so are their comparisons."""
        if np.dtype(dtype).kind not in "fO":
            refuse(f"a signal cannot become {np.dtype(dtype)}", "use np.floor, or a comparison")
        return _wrapped(_plain(self).copy())


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low = next((end for end in (a_min, min) if end is not None), -math.inf)
    high = next((end for end in (a_max, max) if end is not None), math.inf)
    return _each(_recorder().clip, a, low, high)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = _each(_recorder().where, condition, choice, default)
    return default


def _interpolated(x: Any, knots: Any, heights: Any) -> Any:
    """np.interp, as a sum of ramps. The heights may be parameters."""
    steps, rises = np.diff(np.asarray(knots, float)), np.diff(_plain(heights))
    if len(steps) != len(rises) or not (steps > 0).all():
        refuse("interp got other points than it can take", "give rising xp, and an fp for each")
    ramps = (np.clip((x - knot) / step, 0, 1) for knot, step in zip(knots, steps))
    return sum((rise * ramp for rise, ramp in zip(rises, ramps)), _plain(heights)[0] + 0 * x)


def _stored(result: Any, out: tuple[Any, ...] | None) -> Any:
    """Vectors change in place, as arrays do. A single signal does not, as a number does not."""
    if out is None or isinstance(out[0], Signal):
        return result
    if out[0].dtype != object:
        refuse("an array of numbers cannot hold signals", "write a = a + b, not a += b")
    np.asarray(out[0])[...] = _plain(result)
    return out[0]


class Signal(_Recorded, NDArrayOperatorsMixin):
    """One number that the network will compute."""

    def __init__(self, term: Term) -> None:
        self.term, self.recorder = term, RECORDER.get()

    def __getattr__(self, name: str) -> Any:
        """For an array of objects, np.exp calls each one's `exp`. Others are an array's methods."""
        if isinstance(function := vars(np).get(name), np.ufunc):
            return functools.partial(function, self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a signal has no {name!r}")
        return getattr(_plain(self).view(Vector), name)

    def __bool__(self) -> NoReturn:
        refuse(
            "a signal has no value yet, so Python cannot choose by it",
            "for if, and, or, max and min, use np.where, &, |, np.maximum and np.minimum. Join "
            "signals with np.stack, not np.array",
        )

    def __float__(self) -> NoReturn:
        refuse(
            "a signal has no value yet, so it cannot become a float",
            "use np.exp for math.exp and so on, and np.stack to make an array. For any other "
            f"function, {_OWN_FUNCTION}",
        )

    def __round__(self, digits: int = 0) -> NoReturn:
        refuse("round cannot be made a graph", "use np.floor(x + 0.5)")

    def __index__(self) -> NoReturn:
        refuse(
            "a signal cannot be a count or an index",
            "an argument with a number for its default is a parameter, so define a fixed number "
            "outside the arguments",
        )

    def __len__(self) -> NoReturn:
        self.__getitem__(0)

    def __getitem__(self, index: Any) -> NoReturn:
        refuse(
            "this signal is one number, not a vector",
            "give an input's length as in from_function(f, inputs={'x': 3}), and a parameter's or "
            "a state's values as a list",
        )

    def __repr__(self) -> str:
        return "<signal>"


class Vector(_Recorded, np.ndarray):
    """An array of signals, of any shape."""

    def __repr__(self) -> str:
        return f"<signals in the shape {self.shape}>"
