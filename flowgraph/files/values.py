"""Names and attributes as JSON, and back.

JSON's own scalars stand for themselves, and an array is a tuple. Any other value is an object
with one key, which says what it is.
"""

from __future__ import annotations

import contextlib
import math
import reprlib
from fractions import Fraction
from typing import Any

import numpy as np

from flowgraph.branches import BIAS, Cofactor, Slope
from flowgraph.errors import FormatError, NetworkError
from flowgraph.files import expressions
from flowgraph.nonlinearities import Nonlinearity, nonlinearity

MAX_DEPTH = 64
"""How deeply a name or an attribute may be nested."""

_PLAIN = {str, bool, type(None)}
_LARGEST = 10**4000  # Python refuses to print or parse whole numbers that are much longer
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_COLLECTIONS: dict[str, Any] = {"list": list, "set": set, "frozenset": frozenset}
_ELEMENTS: dict[str, set[type]] = {
    "bool": {bool},
    **{f"{sign}int{bits}": {int} for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": {int, float} for bits in (16, 32, 64)},
}


def encode(value: Any, functions: dict[str, Nonlinearity], depth: int = 0) -> Any:
    """A value as data for `json`. The user's nonlinearities are noted in `functions`."""
    kind = type(value)
    if depth > MAX_DEPTH:
        raise NetworkError(f"it is nested more than {MAX_DEPTH} deep: flatten it")
    if kind in _PLAIN:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is int:
        if abs(value) >= _LARGEST:
            raise NetworkError("it holds a whole number of over 4,000 digits: use a float")
        return value

    def each(*parts: Any) -> list[Any]:
        return [encode(part, functions, depth + 1) for part in parts]

    if kind is tuple:
        return each(*value)
    if value is BIAS:
        return {"node": "BIAS"}
    if kind is list:
        return {"list": each(*value)}
    if kind in (set, frozenset):
        return {kind.__name__: sorted(each(*value), key=repr)}
    if kind is dict:
        return {"dict": each(*value.items())}
    if kind is Fraction:
        return {"fraction": each(value.numerator, value.denominator)}
    if kind is Slope:
        return {"slope": each(value.function, value.source, value.target, value.time_reversed)}
    if kind is Cofactor:
        return {"cofactor": each(value.factors, value.time_reversed)}
    if isinstance(value, Nonlinearity):
        return _encode_function(value, functions)
    if isinstance(value, np.generic) and (value.dtype.name in _ELEMENTS or kind is np.str_):
        return encode(value.item(), functions, depth)
    if kind is np.ndarray and value.dtype.name in _ELEMENTS:
        return {"array": each(value.dtype.name, value.shape, tuple(value.ravel().tolist()))}
    if hasattr(value, "free_symbols"):
        return {"sympy": each(*expressions.split(value))}
    raise NetworkError(
        f"a file cannot hold the {kind.__name__} {reprlib.repr(value)}: remove it, or use text, "
        "numbers, arrays of numbers, and tuples, lists, sets or dicts of those"
    )


def _encode_function(function: Nonlinearity, functions: dict[str, Nonlinearity]) -> Any:
    with contextlib.suppress(NetworkError):
        if nonlinearity(function.name) == function:
            return {"builtin": function.name}
    if functions.setdefault(function.name, function) != function:
        raise NetworkError(f"two different nonlinearities are named {function.name!r}: rename one")
    return {"custom": function.name}


def decode(data: Any, functions: dict[str, Nonlinearity], depth: int = 0) -> Any:
    """The value that `encode` gave `data` for."""
    if depth > MAX_DEPTH:
        raise FormatError(f"it is nested more than {MAX_DEPTH} deep")
    if type(data) is list:
        return tuple([decode(part, functions, depth + 1) for part in data])
    if type(data) is not dict:
        return data
    if len(data) == 1:
        ((tag, content),) = data.items()
        if type(content) is list:
            content = decode(content, functions, depth)
        try:
            return _build(tag, content, functions)
        except FormatError:
            raise
        except (TypeError, ValueError, ArithmeticError):
            pass
    raise FormatError(f"{reprlib.repr(data)} is not a value of this format")


def _build(tag: str, content: Any, functions: dict[str, Nonlinearity]) -> Any:
    match tag, content:
        case "node", "BIAS":
            return BIAS
        case "float", str() if content in _NON_FINITE:
            return _NON_FINITE[content]
        case _, tuple() if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        case "dict", tuple() if all(type(pair) is tuple for pair in content):
            return dict(content)
        case "fraction", (int(numerator), int(denominator)):
            return Fraction(numerator, denominator)
        case "slope", (Nonlinearity() as function, source, target, bool(backwards)):
            hash((source, target))
            return Slope(function, source, target, time_reversed=backwards)
        case "cofactor", (tuple(factors), bool(backwards)):
            hash(factors)
            return Cofactor(factors, time_reversed=backwards)
        case "builtin", str():
            return nonlinearity(content)
        case "custom", str():
            if content not in functions:
                raise FormatError(
                    f"{content!r} is a nonlinearity of your own, and files hold no code: "
                    f"in Python, use load(path, functions=[Nonlinearity({content!r}, ...)])"
                )
            return functions[content]
        case "array", (str(dtype), tuple(shape), tuple(numbers)) if dtype in _ELEMENTS:
            if set(map(type, numbers)) <= _ELEMENTS[dtype]:
                with np.errstate(over="raise"):
                    return np.array(numbers, dtype).reshape(shape)
        case "sympy", (str(head), *parts):
            return expressions.join(head, parts)
    raise ValueError
