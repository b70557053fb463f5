"""Range checks for the numbers that users set."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "finite": (math.isfinite, "a finite number"),
    "0 < x": (lambda x: 0 < x < math.inf, "a finite number above 0"),
    "0 <= x": (lambda x: 0 <= x < math.inf, "a finite number, at least 0"),
    "1 <= x": (lambda x: 1 <= x < math.inf, "a finite number, at least 1"),
    "0 < x < 1": (lambda x: 0 < x < 1, "a number above 0 and below 1"),
    "0 < x <= 1": (lambda x: 0 < x <= 1, "a number above 0, at most 1"),
    "0 <= x < 1": (lambda x: 0 <= x < 1, "a number below 1, at least 0"),
}


class Whole(NamedTuple):
    """The whole numbers from `least` to `most`."""

    least: int
    most: float = math.inf


WHOLE, COUNT = Whole(0), Whole(1)


def check(name: str, value: Any, allowed: str | Whole, error: type[Exception] = ValueError) -> None:
    if isinstance(allowed, Whole):
        least, most = allowed
        if (type(value) is int or isinstance(value, Integral)) and least <= int(value) <= most:
            return
        span = f" from {least} to {most:,}" if most < math.inf else f", at least {least}"
        wanted = f"a whole number{span}"
    else:
        within, wanted = _RANGES[allowed]
        if (type(value) is float or isinstance(value, Real)) and within(value):
            return
    raise error(f"{name}={value!r}: use {wanted}")


def require(owner: object, **ranges: str | Whole) -> None:
    """Check the named attributes of `owner`."""
    for name, allowed in ranges.items():
        check(name, getattr(owner, name), allowed)
