"""Elementary functions on traced vectors, accurate to a few units in the last place.

numba does not vectorise the C library's functions, so these reduce the argument to a short
range and sum a series there, with as many terms as the precision needs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowgraph.simd.trace import Value

# ln 2 in two parts. The first is short, so that its whole multiples are exact.
_LN2 = {64: (0.6931471803691238, 1.9082149292705877e-10), 32: (0.693359375, -2.1219444005469e-4)}
# π/2 in four parts. Three have 33 bits, so that their multiples up to a million are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of traced values, as against one of floats."""

    function: Callable[..., Value]

    def __call__(self, *values: Value) -> Value:
        return self.function(*values)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme for its short chains of dependence, or Horner's if it is short anyway."""
    terms = [x.constant(c) for c in coefficients]
    if len(terms) <= 4:
        return functools.reduce(lambda high, low: high.fma(x, low), terms[::-1])
    while len(terms) > 1:
        pairs = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _odd_series(z: Value, limit: float, sign: int) -> Value:
    """z ± z³/3 + z⁵/5 ± ..., which is artanh or arctan, for |z| up to `limit`."""
    terms = math.ceil(math.log(z.info.eps * 4) / math.log(limit**2))
    square = z * z
    tail = _polynomial(square, [sign**k / (2 * k + 1) for k in range(1, terms + 1)])
    return (z * square).fma(tail, z)


def _nearest(x: Value, unit: float) -> tuple[Value, Value]:
    """The whole number n nearest to x / unit, as an integer and as a float."""
    # Adding this rounds to a whole number, which lands in the mantissa's low bits.
    shifter = x.plain().constant(1.5 * 2**x.info.nmant)
    shifted = x.plain().fma(1 / unit, shifter)
    return shifted.bits() - shifter.bits(), x.constant(shifted - shifter)


def _power_of_two(n: Value, like: Value) -> Value:
    return like.constant(((n + (like.info.maxexp - 1)) << like.info.nmant).from_bits())


def _reduced(x: Value, rest: Value | None = None) -> tuple[Value, Value]:
    """A whole n and a small t, with e^(x + rest) = 2ⁿ·(1 + t)."""
    high, low = _LN2[x.info.bits]
    n, multiple = _nearest(x, math.log(2))
    r = multiple.fma(-low, multiple.fma(-high, x))
    r = r if rest is None else r + rest
    degree = 13 if x.info.bits == 64 else 7
    tail = _polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return n, (r * r).fma(tail, r)


def exp(x: Value, rest: Value | None = None) -> Value:
    """e^x, or e^(x + rest) for a `rest` so small that the sum would round it away."""
    reach = 1.1 * math.log(2) * (x.info.maxexp + x.info.nmant)
    n, t = _reduced(x.clip(-reach, reach), rest)
    half = n >> 1  # two factors, so that the product overflows and underflows as it should
    return (t + 1) * _power_of_two(half, x) * _power_of_two(n - half, x)


def expm1(x: Value) -> Value:
    n, t = _reduced(x.clip(-50.0, 50.0))
    scale = _power_of_two(n, x)
    return scale.fma(t, scale - 1).patched(x > 50, lambda: exp(x))


def _half_exp(size: Value, near: Value) -> Value:
    """`near`, or far from 0 e^size / 2, which is finite for a little longer than e^size."""
    return near.patched(size > 50, lambda: (root := exp(size * 0.5)) * (root * 0.5))


def sinh(x: Any) -> Any:
    if x is not x.plain():
        return x.through(sinh, cosh)
    t = expm1(abs(x).at_most(50.0))
    return _half_exp(abs(x), (t + t / (t + 1)) * 0.5).with_sign_of(x)


def cosh(x: Any) -> Any:
    if x is not x.plain():
        return x.through(cosh, sinh)
    grown = exp(abs(x))
    return _half_exp(abs(x), grown.fma(0.5, 0.5 / grown))


def tanh(x: Value) -> Value:
    """With |x| = r + n·ln 2 / 2, Padé's tanh r = odd/even, and e²ʳ = (even + odd)/(even - odd).

    tanh flattens as n grows, so ln 2 needs no second part.
    """
    size, unit = abs(x).at_most(20.0), math.log(2) / 2
    n, multiple = _nearest(size, unit)
    r = multiple.fma(-unit, size)
    m = 6 if x.info.bits == 64 else 3
    terms = [2**k * math.comb(m, k) / math.perm(2 * m, k) for k in range(m + 1)]
    square = r * r
    even = _polynomial(square, terms[::2])
    odd = (r * square).fma(_polynomial(square, terms[3::2]), r)
    both, growth = even + odd, _power_of_two(n - 1, x) - 0.5
    return (both.fma(growth, odd) / both.fma(growth, even)).with_sign_of(x)


def logistic(x: Value) -> Value:
    small = exp(-abs(x))
    return (x < 0).where(small, 1.0) / (1 + small)


def softplus(x: Value) -> Value:
    small = exp(-abs(x))
    tail = (small < x.info.eps).where(small, 2 * _odd_series(small / (2 + small), 1 / 3, 1))
    return x.at_least(0.0) + tail


def gaussian(x: Value) -> Value:
    x = abs(x).at_most(30.0)
    unit = 2.0 ** (5 - (x.info.nmant + 1) // 2)  # so coarse that the square of `high` is exact
    square, high = x * x, _nearest(x, unit)[1] * unit
    rounding = (x - high).fma(x + high, high * high - square)
    return exp(-square) * (1 - rounding)


def _mantissa(x: Value) -> tuple[Value, Value]:
    """A whole n and an m between √½ and √2, with x = 2ⁿ·m."""
    info = x.info
    subnormal = x < info.smallest_normal
    bits = subnormal.where(x * 2.0**info.nmant, x).bits()
    n = (bits - x.constant(math.sqrt(0.5)).bits()) >> info.nmant
    m = (bits - (n << info.nmant)).from_bits()
    return n.to_float() - subnormal.where(x.constant(info.nmant), 0.0), m


def log(x: Value) -> Value:
    (n, m), (high, low) = _mantissa(x), _LN2[x.info.bits]
    result = n.fma(high, n.fma(low, 2 * _odd_series((m - 1) / (m + 1), 0.172, 1)))
    special = (x < 0).where(math.nan, x.equals(0.0).where(-math.inf, x))
    return ((x > 0) & (x < math.inf)).where(result, special)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + (abs(lost) < 1).where(lost, 0.0)


def _log_of_sum(x: Value, excess: Value) -> Value:
    """log(1 + excess), where that sum tends to 2x, and may overflow on the way."""
    far = x > 1 / x.info.eps
    return log1p(far.where(x, excess)) + far.where(x.constant(math.log(2)), 0.0)


def arcsinh(x: Value) -> Value:
    size = abs(x)
    return _log_of_sum(size, size + x * x / (1 + sqrt(x.fma(x, 1.0)))).with_sign_of(x)


def arccosh(x: Value) -> Value:
    return (x < 1).where(math.nan, _log_of_sum(x, x - 1 + sqrt((x - 1) * (x + 1))))


def arctanh(x: Value) -> Value:
    return (0.5 * log1p(2 * abs(x) / (1 - abs(x)))).with_sign_of(x)


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def _short(x: Value) -> Value:
    """A double's first 21 bits. Products of two such numbers are exact."""
    return (x.bits() & -(1 << 32)).from_bits()


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a double as a short part and a rest, which together have some 60 bits."""
    (n, m), (high, low) = _mantissa(x), _LN2[64]
    z, f = (m - 1) / (m + 1), m - 1
    lead = _short(z)
    lack = (f - 2 * lead - lead * _short(f) - lead * (f - _short(f))) / (m + 1)
    tail = z * z * z * _polynomial(z * z, [2 / k for k in range(3, 27, 2)])
    small = n.fma(low, lack.fma(2.0, tail))
    first = _short(n * high + 2 * lead + small)
    return first, n * high - first + 2 * lead + small


def power(x: Value, p: float) -> Value:
    """xᵖ for a finite p. A negative x takes a whole one."""
    if p in range(5):
        return math.prod([x] * int(p), start=x.constant(1.0))
    size = abs(x).to_float(64)
    if x.info.bits == 32:
        result = exp(log(size) * p).to_float(32)
    else:
        (first, rest), lead = _long_log(size), _short(size.constant(p))
        most, rest = first * lead, first.fma(p - lead, rest * p)
        result = exp(most, (abs(most) < 1e3).where(rest, 0.0))
        ordinary = (size > 0) & (size < math.inf)
        result = ordinary.where(result, size if p > 0 else 1 / size)
    if p % 1:
        return ((x < 0) & (x > -math.inf)).where(math.nan, result)
    return result.with_sign_of(x) if p % 2 else result


def arcsin(x: Value) -> Value:
    return arctan(x / sqrt((1 - x) * (1 + x)))


def arccos(x: Value) -> Value:
    return 2 * arctan(sqrt((1 - x) / (1 + x)))


def arctan(x: Value) -> Value:
    size = abs(x)
    far, middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    top = far.where(-1.0, middle.where(size - 1, size))
    bottom = far.where(size, middle.where(size + 1, 1.0))
    base = far.where(math.pi / 2, middle.where(x.constant(math.pi / 4), 0.0))
    return (base + _odd_series(top / bottom, math.tan(math.pi / 8), -1)).with_sign_of(x)


def sin(x: Any, quarters: int = 0) -> Any:
    """sin(x + quarters·π/2), which is ±sin r for an r within ±π/2."""
    if x is not x.plain():
        return x.through(lambda v: sin(v, quarters), lambda v: sin(v, quarters + 1))
    if quarters > 1:
        return -sin(x, quarters - 2)
    r = x.to_float(64)
    n, multiple = _nearest(r + quarters * math.pi / 2, math.pi)
    for part in _HALF_PI:
        r = multiple.fma(2, -quarters).fma(-part, r)
    r = (n & 1).equals(0).where(r, -r).to_float(x.info.bits)
    powers = range(3, 23 if x.info.bits == 64 else 15, 2)
    tail = _polynomial(r * r, [(-1) ** (k // 2) / math.factorial(k) for k in powers])
    near = (r * r * r).fma(tail, r).clip(-1.0, 1.0)
    return near.patched(abs(x) > 1e6, lambda: x.intrinsic("cos" if quarters else "sin"))


def cos(x: Value) -> Value:
    return sin(x, 1)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)
