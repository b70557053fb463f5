"""A function of one signal, with its derivative."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.errors import NetworkError


@dataclass(frozen=True, repr=False)
class Nonlinearity:
    """A differentiable function S, for a nonlinear branch.

    Parameters
    ----------
    name : str
        Shown in summaries and figures.
    function, derivative : callable
        S(s) and S'(s), each from one float to one float. They must be pure. The engine compiles
        them with numba; one that numba cannot compile is called back in Python, which is slower.
        For second derivatives, give `derivative` as a `Nonlinearity` too.

    Examples
    --------
    >>> fourth = Nonlinearity("fourth", lambda s: s**4, lambda s: 4 * s**3)
    >>> fourth([1, 2]), fourth.slope([1, 2])
    (array([ 1., 16.]), array([ 4., 32.]))
    """

    name: str
    function: Callable[[Any], Any]
    derivative: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.function)):
            raise NetworkError("write Nonlinearity(name, function, derivative), with a text name")
        if not callable(self.derivative):
            raise NetworkError(f"the derivative of {self.name!r} must be a function of s")
        for role in "function", "derivative":
            # Code is cached by its function, and numpy's polynomials, for one, cannot be a key.
            if not isinstance(getattr(self, role), Hashable):
                object.__setattr__(self, role, functools.partial(getattr(self, role)))

    def __repr__(self) -> str:
        return f"<Nonlinearity {self.name}>"

    def __call__(self, s: ArrayLike) -> np.ndarray:
        """S(s) for each element, by the code that the engine runs."""
        from flowgraph.simd.mapping import evaluate

        return evaluate(self.function, s)

    def slope(self, s: ArrayLike) -> np.ndarray:
        """S'(s) for each element."""
        from flowgraph.simd.mapping import evaluate

        return evaluate(self.differentiated().function, s)

    def differentiated(self) -> Nonlinearity:
        """S' as a nonlinearity."""
        if isinstance(self.derivative, Nonlinearity):
            return self.derivative
        return Nonlinearity(f"{self.name}'", self.derivative, unknown)


def unknown(s: float) -> float:
    """Stands for a derivative that was not given."""
    return math.nan
