"""The defaults that make a function's arguments parameters and states."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Parameter:
    """As an argument's default in `from_function`, a parameter with more to say than its value.

    Parameters
    ----------
    value : float or array_like
    bounds : (low, high), optional
        Each is None for an open end, a number, or an array with a number for each element.
    trainable : bool
    """

    value: ArrayLike
    bounds: tuple[Any, Any] | None = None
    _: KW_ONLY
    trainable: bool = True


@dataclass(frozen=True)
class State:
    """As an argument's default in `from_function`, a value that the function feeds back to itself.

    Parameters
    ----------
    initial : float, array_like or Parameter
        Its value at the first step. A `Parameter` is trained, and for a state q is named
        "q.initial".
    delay : int
        The steps that a value takes to come back. With 0 the state is a loop, which starts from
        `initial` and settles where the function returns the value that it was given.
    """

    initial: ArrayLike | Parameter = 0.0
    delay: int = 1
