"""Trace an ordinary Python function of one float into vector code.

The function is called on a `Number`, once for each way through its `if`s, and each lane takes the
result of its own way. The code that comes out has no loops, calls of itself or unchecked
addresses, so it cannot crash. Whatever a `Number` cannot do raises `Untraceable`.
"""

from __future__ import annotations

import dis
import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable
from types import CodeType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from flowgraph.simd import capture
from flowgraph.simd import elementary as el
from flowgraph.simd.trace import FLOATS, Pointer, Value, external, integer, pack

_MOST_OPERANDS = 20_000  # over all ways
_MOST_CHOICES = 64  # on one way; a loop that runs until s is small enough never ends here


class Untraceable(BaseException):
    """Not an `Exception`, so that no library takes it for its own and carries on."""


def traced(function: Callable[[Any], Any], s: Value, tables: list[np.ndarray]) -> Value:
    """`function` of each lane, or NaN where it raises. The arrays that it reads join `tables`."""
    function = capture.copied(function, lambda place, value: _stand_in(value))
    run, result = _Run(s, tables), s.constant(math.nan)
    while run.waiting:
        run.begin()
        try:
            answer = run.number(function(Number(run, s))).value
        except (Exception, SystemExit) as error:
            if not _deliberate(error):
                raise Untraceable from error
        else:
            result = run.lanes.where(answer, result)
    return result


def _deliberate(error: BaseException) -> bool:
    """Whether a `raise` in the function itself was the cause, and not its getting a `Number`."""
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code, own = last.tb_frame.f_code, capture.is_copy(last.tb_frame.f_globals)
    return own and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


@functools.lru_cache
def _handles(code: CodeType) -> bool:
    return any(step.opname == "PUSH_EXC_INFO" for step in dis.get_instructions(code))


class _Run:
    """The way through the function that is being traced, and those that wait."""

    def __init__(self, s: Value, tables: list[np.ndarray]) -> None:
        self.s, self.tables, self.operands = s, tables, 0
        self.waiting: list[list[bool]] = [[]]

    def begin(self) -> None:
        self.planned, self.taken = self.waiting.pop(), list[bool]()
        self.lanes = self.s.equals(self.s)  # those that come this way without failing

    def choose(self, truth: Value) -> bool:
        if len(self.taken) == _MOST_CHOICES:
            raise Untraceable
        if len(self.taken) == len(self.planned):
            self.waiting.append([*self.taken, False])
            self.planned.append(True)
        self.taken.append(choice := self.planned[len(self.taken)])
        self.lanes &= truth if choice else ~truth
        return choice

    def refuse_handlers(self) -> None:
        """Traced code raises nothing, so it cannot stand inside a `try`."""
        frame: Any = sys._getframe()
        while frame.f_code is not traced.__code__:
            if _handles(frame.f_code):
                raise Untraceable
            frame = frame.f_back

    def number(self, given: Any) -> Number:
        self.operands += 1
        if self.operands > _MOST_OPERANDS:
            raise Untraceable
        if type(given) is Number:
            return given
        if not isinstance(given, numbers.Real | np.bool_):
            raise Untraceable
        return Number(self, self.s.constant(float(given)), isinstance(given, numbers.Integral))


def _apply(name: str, *operands: Any) -> Number:
    """numpy's function `name`, on numbers of which at least one is traced."""
    run = next(operand.run for operand in operands if type(operand) is Number)
    run.refuse_handlers()
    given = [run.number(operand) for operand in operands]
    values, whole = [number.value for number in given], all(number.whole for number in given)
    if whole and name in ("multiply", "power", "square", "remainder", "floor_divide"):
        raise Untraceable  # Python's integers never round or overflow
    if name == "divide" and whole:
        run.lanes &= ~values[1].equals(0.0)
    if name == "power" and type(operands[1]) is not Number and math.isfinite(operands[1]):
        return Number(run, el.power(values[0], float(operands[1])))
    if name not in _FUNCTIONS:
        raise Untraceable
    result = _FUNCTIONS[name](*values)
    if not result.real:
        return Number(run, result.where(run.s.constant(1.0), 0.0), whole=True, truth=True)
    return Number(run, result, whole and name in _KEEP_WHOLE)


def _method(name: str, swap: bool = False) -> Any:
    return lambda *operands: _apply(name, *(operands[::-1] if swap else operands))


def _both(name: str) -> tuple[Any, Any]:
    return _method(name), _method(name, swap=True)


def _rounding(name: str) -> Any:
    def method(self: Number) -> Number:
        self.run.lanes &= abs(self.value) < math.inf
        return Number(self.run, _apply(name, self).value, whole=True)

    return method


def _logic(name: str) -> Any:
    def method(*operands: Any) -> Number:
        if not all(getattr(operand, "truth", False) for operand in operands):
            raise Untraceable
        return _apply(name, *operands)

    return method


class Number:
    """Stands for a float, or if it is `whole` for an int, which may be a `truth`."""

    def __init__(self, run: _Run, value: Value, whole: bool = False, truth: bool = False) -> None:
        self.run, self.value, self.whole, self.truth = run, value, whole, truth

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("power")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __pos__, __abs__ = map(_method, ("negative", "positive", "absolute"))
    __floor__, __ceil__, __trunc__, __round__ = map(_rounding, ("floor", "ceil", "trunc", "rint"))
    __and__, __or__ = _logic("logical_and"), _logic("logical_or")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees."""
        return int if self.whole else np.float64

    def __bool__(self) -> bool:
        return self.run.choose(~self.run.number(self).value.equals(0.0))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable

    __float__ = __index__ = __array__ = __hash__ = __getattr__ = _refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise Untraceable
        return _apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function is np.interp and len(operands) == 3 and not options:
            return _interpolated(*operands)
        if function not in (np.where, np.clip) or options:
            raise Untraceable
        return _apply(function.__name__, *operands)


def _each(name: str) -> Callable[..., Value]:
    """A function of the C library, lane by lane."""
    return lambda *values: pack(
        [
            Value(external(name, FLOATS[64], *(value[lane].ir for value in values)))
            for lane in range(values[0].width)
        ]
    )


def _remainder(a: Value, b: Value) -> Value:
    rest = _each("fmod")(a, b)
    return (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))).where(rest + b, rest)


_KEEP_WHOLE = "add", "subtract", "negative", "absolute", "minimum", "maximum", "clip", "where"
_ELEMENTARY = "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"
_INVERSE = "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"
_INTRINSIC = "floor", "ceil", "trunc", "rint", "fabs", "log2", "log10", "exp2"
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(el, name) for name in (*_ELEMENTARY, *_INVERSE)},
    **{name: operator.methodcaller("intrinsic", name) for name in _INTRINSIC},
    **{name: _each(name) for name in ("erf", "erfc", "lgamma", "cbrt", "hypot", "fmod")},
    "logaddexp": lambda a, b: a.at_least(b) + el.softplus(-abs(a - b)),
    "heaviside": lambda a, b: (a > 0).where(1.0, (a < 0).where(0.0, b)),
    "isnan": lambda a: ~a.equals(a),
    "isfinite": lambda a: abs(a) < math.inf,
    "expit": el.logistic,
    "gamma": _each("tgamma"),
    "arctan2": _each("atan2"),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "remainder": _remainder,
    "floor_divide": lambda a, b: ((a - _remainder(a, b)) / b).intrinsic("rint"),
    "negative": operator.neg,
    "positive": lambda a: a,
    "absolute": abs,
    "square": lambda a: a * a,
    "sign": np.sign,
    "copysign": Value.with_sign_of,
    "minimum": lambda a, b: b.equals(b).where(a.at_most(b), b),
    "maximum": lambda a, b: b.equals(b).where(a.at_least(b), b),
    "clip": Value.clip,
    "where": lambda truth, yes, no: truth.equals(0.0).where(no, yes),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "logical_and": lambda a, b: ~(a.equals(0.0) | b.equals(0.0)),
    "logical_or": lambda a, b: ~(a.equals(0.0) & b.equals(0.0)),
}


def _gathered(run: _Run, table: Any, index: Value) -> Value:
    """The entry at each lane's index, or at the nearer end. A NaN takes the first."""
    entries = np.array(table)
    if entries.ndim != 1 or not entries.size or entries.dtype.kind != "f":
        raise Untraceable
    entries = entries.astype(float)
    entries = next((known for known in run.tables if np.array_equal(known, entries)), entries)
    run.tables.append(entries)
    start = Pointer(integer(entries.ctypes.data).ir, FLOATS[64])
    safe = (index > 0).where(index.at_most(len(entries) - 1), 0.0).to_integer()
    return pack([start[safe[lane]] for lane in range(index.width)])


def _interpolated(x: Number, knots: Any, heights: Any) -> Number:
    """np.interp, by bisection."""
    run, knots, heights = x.run, np.array(knots, float), np.array(heights, float)
    if len(knots) < 2 or len(knots) != len(heights) or not (np.diff(knots) > 0).all():
        raise Untraceable
    at, index = x.value.clip(knots[0], knots[-1]), x.value.constant(0.0)
    for step in reversed([2**k for k in range(len(knots).bit_length())]):
        index = (_gathered(run, knots, index + step) <= at).where(index + step, index)
    slopes = np.append(np.diff(heights) / np.diff(knots), 0.0)
    knot, height, slope = (_gathered(run, table, index) for table in (knots, heights, slopes))
    return Number(run, slope * (at - knot) + height)


@functools.cache
def _table(kind: Any) -> Any:
    """A kind of sequence that also takes a `Number` as its index."""

    def entry(self: Any, index: Any) -> Any:
        if type(index) is not Number:
            return kind.__getitem__(self, index)
        if not index.whole or index.truth:
            raise Untraceable
        run, k, size = index.run, index.value, len(self)
        run.refuse_handlers()
        run.lanes &= (k >= -size) & (k < size)
        return Number(run, _gathered(run, self, (k < 0).where(k + size, k)))

    return type("Table", (kind,), {"__getitem__": entry})


def _or_traced(function: Any, instead: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: (instead if Number in map(type, given) else function)(
        *given, **named
    )


_MATH = {"pow": "power", "atan2": "arctan2"} | {f"a{name[3:]}": name for name in _INVERSE}
_MATH |= {name: name for name in {*_FUNCTIONS} - {"floor", "ceil", "trunc", "remainder"}}
_STAND_INS: dict[int, Any] = {
    id(function): _or_traced(function, lambda *given, name=name: _apply(name, *map(_real, given)))
    for short, name in _MATH.items()
    if (function := getattr(math, short, None))
}


def _real(number: Any) -> Any:
    return Number(number.run, number.value) if type(number) is Number else number


_STAND_INS[id(math)] = SimpleNamespace(
    **{name: _STAND_INS.get(id(value), value) for name, value in vars(math).items()}
)


def _extreme(better: str, *given: Any) -> Any:
    """Python's `min` or `max`, without a way for each outcome."""
    run = next(part.run for part in given if type(part) is Number)
    best, *others = map(run.number, given)
    for other in others:
        best = _apply("where", _apply(better, other, best), other, best)
    return best


_STAND_INS[id(min)] = _or_traced(min, functools.partial(_extreme, "less"))
_STAND_INS[id(max)] = _or_traced(max, functools.partial(_extreme, "greater"))
_STAND_INS[id(int)] = _or_traced(int, math.trunc)
_STAND_INS[id(float)] = _or_traced(float, _real)


def _stand_in(value: Any) -> Any:
    """What the function sees in place of something that would insist on a real number."""
    if type(value) is np.ndarray:
        return value.view(_table(np.ndarray))
    if type(value) in (list, tuple):
        return _table(list if type(value) is list else tuple)(value)
    return _STAND_INS.get(id(value), value)
