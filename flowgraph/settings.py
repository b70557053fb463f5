"""Range checks for the settings of training."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

_RANGES: dict[str, Callable[[Any], bool]] = {
    "0 < x": lambda x: 0 < x < math.inf,
    "0 <= x": lambda x: 0 <= x < math.inf,
    "1 <= x": lambda x: 1 <= x < math.inf,
    "0 < x < 1": lambda x: 0 < x < 1,
    "0 < x <= 1": lambda x: 0 < x <= 1,
    "0 <= x < 1": lambda x: 0 <= x < 1,
    "x = 0, 1, 2, ...": lambda x: x >= 0 and isinstance(x, Integral),
    "x = 1, 2, 3, ...": lambda x: x >= 1 and isinstance(x, Integral),
}
WHOLE, COUNT = "x = 0, 1, 2, ...", "x = 1, 2, 3, ..."


def check(name: str, value: Any, allowed: str) -> None:
    if not (isinstance(value, Real) and _RANGES[allowed](value)):
        raise ValueError(f"{name}={value!r} is out of range: use {allowed.replace('x', name)}")


def require(owner: object, **ranges: str) -> None:
    """Check the named attributes of `owner`."""
    for name, allowed in ranges.items():
        check(name, getattr(owner, name), allowed)
