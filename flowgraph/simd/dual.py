"""Differentiate a traced formula, by carrying a derivative beside each value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal


def derivative(formula: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda s: formula(Dual(s, s.constant(1.0))).slope


class Dual:
    """The part of `Value`'s interface that formulas use. Its parts may be duals themselves."""

    def __init__(self, value: Any, slope: Any) -> None:
        self.value, self.slope, self.info = value, slope, value.info

    def constant(self, number: Any) -> Dual:
        if isinstance(number, Dual) and _depth(number) == _depth(self):
            return number
        return Dual(self.value.constant(number), self.value.constant(0.0))

    def plain(self) -> Any:
        return self.value.plain()

    def __add__(self, other: Any) -> Dual:
        other = self.constant(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other: Any) -> Dual:
        other = self.constant(other)
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __truediv__(self, other: Any) -> Dual:
        other = self.constant(other)
        ratio = self.value / other.value
        return Dual(ratio, (self.slope - ratio * other.slope) / other.value)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dual:
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: Any) -> Dual:
        return self + -other

    def __rsub__(self, other: Any) -> Dual:
        return -self + other

    def __rtruediv__(self, other: Any) -> Dual:
        return self.constant(other) / self

    def fma(self, factor: Any, addend: Any) -> Dual:
        factor, addend = self.constant(factor), self.constant(addend)
        return Dual(self.value.fma(factor.value, addend.value), (self * factor + addend).slope)

    def __lt__(self, bound: float) -> _Choice:
        return _Choice(self.plain() < bound, self)

    def __le__(self, bound: float) -> _Choice:
        return _Choice(self.plain() <= bound, self)

    def __gt__(self, bound: float) -> _Choice:
        return _Choice(self.plain() > bound, self)

    def equals(self, bound: float) -> _Choice:
        return _Choice(self.plain().equals(bound), self)

    def __abs__(self) -> Dual:
        return self.with_sign_of(self)

    def with_sign_of(self, other: Dual) -> Dual:
        """For a value that is not negative, or that is `other` itself."""
        return (other < 0).where(-self, self)

    def at_least(self, bound: float) -> Dual:
        return (self < bound).where(bound, self)

    def at_most(self, bound: float) -> Dual:
        return (self > bound).where(bound, self)

    def clip(self, low: float, high: float) -> Dual:
        return self.at_least(low).at_most(high)

    def through(self, function: Callable[[Any], Any], slope: Callable[[Any], Any]) -> Dual:
        """The chain rule, for a function whose slope is known."""
        return Dual(function(self.value), slope(self.value) * self.slope)

    def intrinsic(self, name: Literal["sqrt"]) -> Dual:
        root = self.value.intrinsic(name)
        return Dual(root, self.slope / (2 * root))


class _Choice:
    def __init__(self, truth: Any, like: Any) -> None:
        self._truth, self._like = truth, like

    def where(self, yes: Any, no: Any) -> Any:
        yes, no = self._like.constant(yes), self._like.constant(no)
        if not isinstance(self._like, Dual):
            return self._truth.where(yes, no)
        inner = _Choice(self._truth, self._like.value)
        return Dual(inner.where(yes.value, no.value), inner.where(yes.slope, no.slope))


def _depth(number: Any) -> int:
    return 1 + _depth(number.value) if isinstance(number, Dual) else 0
