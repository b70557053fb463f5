"""A function of one signal, with its derivative."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.errors import NetworkError, NumericalError
from flowgraph.simd.elementary import Formula


@dataclass(frozen=True, repr=False)
class Nonlinearity:
    """A differentiable function S, for a nonlinear branch.

    Parameters
    ----------
    name : str
        Shown in summaries and figures.
    function, derivative : callable
        S(s) and S'(s), each from one float to one float. They must be pure, and they keep the
        values that their globals and closures have now. They are compiled if they consist of
        arithmetic, `if`, loops of a fixed length, the functions of `math` and numpy, and look-ups
        in tables of floats. Others are called back in Python, which is slower.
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
        if isinstance(self.function, Nonlinearity):
            vars(self)["function"] = self.function.function
        for role in "function", "derivative":
            if not isinstance(function := getattr(self, role), Formula | Nonlinearity):
                from flowgraph.simd.custom import Custom, custom

                vars(self)[role] = function if isinstance(function, Custom) else custom(function)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        return f"<Nonlinearity {self.name}>"

    def __call__(self, s: ArrayLike) -> np.ndarray:
        """S(s) for each element, by the code that the engine runs.

        Raises
        ------
        NumericalError
            If a function of your own raises an exception, or does not return a number.
        """
        if hasattr(s, "through"):  # a signal of `from_function`
            return s.through(self)
        from flowgraph.simd.mapping import evaluate

        s = np.asarray(s)
        y = evaluate(self.function, s)
        for value in s[np.isnan(y)].tolist() if hasattr(self.function, "failure") else ():
            if value == value and (error := self.function.failure(value)):  # type: ignore[attr-defined]
                raise NumericalError(
                    f"the nonlinearity {self.name}({value}) failed with {error!r}: mend the "
                    "function, or keep its argument in range"
                ) from error
        return y

    @property
    def compiled(self) -> bool:
        """Whether S and S' both run as machine code, and neither is called back in Python."""
        return all(getattr(f, "compiled", True) for f in (self.function, self.derivative))

    def slope(self, s: ArrayLike) -> np.ndarray:
        """S'(s) for each element."""
        return self.differentiated()(s)

    def differentiated(self) -> Nonlinearity:
        """S' as a nonlinearity."""
        if isinstance(self.derivative, Nonlinearity):
            return self.derivative
        return Nonlinearity(f"{self.name}'", self.derivative, unknown)


class _Unknown(Formula):
    def __reduce__(self) -> str:
        return "unknown"


unknown = _Unknown(lambda s: s.constant(math.nan))
"""Stands for a derivative that was not given."""
