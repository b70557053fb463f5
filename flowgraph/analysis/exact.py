"""The equations of a linear network, solved without rounding.

One sparse elimination serves both fractions and sympy's polynomials. It is Bareiss's, in which
every division is exact, so it needs no greatest common divisors of polynomials in many symbols.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from flowgraph.analysis.linear import Equations
from flowgraph.branches import Cofactor, Slope
from flowgraph.errors import NetworkError
from flowgraph.support.extras import require

MAX_WORK = 500_000
"""The most work that an exact result may take, in products of two short fractions."""

_MAX_FOR_GCD = 3  # symbols; past that, sympy's gcd can take longer than any limit


class TooLargeError(NetworkError):
    """An exact result would take more than `MAX_WORK`."""


class Budget:
    """Arithmetic that is refused, before it is done, once the limit is reached."""

    def __init__(self) -> None:
        self.left = float(MAX_WORK)

    def spend(self, work: float) -> None:
        self.left -= work
        if self.left < 0:
            raise TooLargeError(
                f"the exact result takes more than {MAX_WORK:,} multiplications: use fewer "
                "symbols or a smaller network, or give numbers for gains and z, with exact=False"
            )

    def times(self, a: Any, b: Any) -> Any:
        self.spend(1 + _size(a) * _size(b))
        return a * b

    def over(self, a: Any, b: Any) -> Any:
        """a / b, where b is known to divide a."""
        if b == 1:
            return a
        if isinstance(a, Fraction):
            self.spend(1 + _size(a) * _size(b))
            return a / b
        self.spend(_size(a) * (1 + len(a) / 100))  # sympy seeks the leading term at every step
        return a.exquo(b)


def _size(value: Any) -> float:
    """The cost of a product is about that of its factors' sizes, in products of short fractions."""
    if hasattr(value, "ring"):
        return sum(map(_size, value.values())) * (0.4 + value.ring.ngens / 200)
    return 1 + (value.numerator.bit_length() + value.denominator.bit_length()) / 1000


def fraction(number: Any) -> Fraction:
    """A float is taken as the decimal that it prints as, so that 0.1 is 1/10."""
    return number if isinstance(number, Fraction) else Fraction(str(number))


def expression(gain: Any) -> Any:
    """A gain for sympy. The slopes and cofactors of `linearize` are named after their nodes."""
    sympy = require("sympy", "symbolic")
    if isinstance(gain, Slope):
        return sympy.Symbol(f"{gain.function.name}'({gain.source})")
    if isinstance(gain, Cofactor):
        return sympy.Mul(*(sympy.Symbol(str(factor)) for factor in gain.factors))
    if hasattr(gain, "free_symbols"):
        return gain.xreplace({x: sympy.Rational(str(x)) for x in gain.atoms(sympy.Float)})
    if isinstance(gain, complex):
        return expression(gain.real) + sympy.I * expression(gain.imag)
    return sympy.Rational(fraction(gain))


def delay() -> Any:
    """z⁻¹, for sympy."""
    return 1 / require("sympy", "symbolic").Symbol("z")


def rational(equations: Equations, z: Fraction, budget: Budget) -> list[list[Fraction]]:
    """The transfer matrix at one z, for gains that are numbers."""
    budget.spend(len(equations.edges))
    delays = equations.wiring.delays
    gains = {e: 1 / z if e in delays else fraction(equations.gains[e]) for e in equations.edges}
    numerators, determinant = _eliminate(equations, gains, Fraction(1), budget)
    return [[entry / determinant for entry in row] for row in numerators]


def polynomials(equations: Equations, budget: Budget) -> list[list[tuple[Any, Any]]]:
    """Each entry of the transfer matrix as numerator and denominator, in z⁻¹ and the symbols."""
    sympy, edges, delays = require("sympy", "symbolic"), equations.edges, equations.wiring.delays
    budget.spend(20 * len(edges))
    given = [delay() if e in delays else expression(equations.gains[e]) for e in edges]
    budget.spend(len(edges) * len({x for gain in given for x in gain.free_symbols}))
    ring, (_, *converted) = sympy.sring([delay(), *given], domain=sympy.QQ)
    gains = dict(zip(edges, converted))

    def entry(source: int, target: int) -> tuple[Any, Any]:
        # Solving for one entry leaves out the loops that it would only have to cancel.
        budget.spend(len(equations.gains) / 4)
        part = replace(equations, inputs=[source], outputs=[target])
        numerators, determinant = _eliminate(part, gains, ring.one, budget)
        return numerators[0][0], determinant

    return [[entry(u, v) for u in equations.inputs] for v in equations.outputs]


def quotient(numerator: Any, denominator: Any) -> Any:
    """Two polynomials as one expression, whose denominator starts with 1 as filters' do."""
    if denominator.ring.ngens <= _MAX_FOR_GCD and _size(numerator) * _size(denominator) < 10_000:
        numerator, denominator = numerator.cancel(denominator)
    scale = denominator.coeff(1) or denominator.LC
    return numerator.quo_ground(scale).as_expr() / denominator.quo_ground(scale).as_expr()


def _eliminate(
    equations: Equations, gains: Mapping[int, Any], one: Any, budget: Budget
) -> tuple[list[list[Any]], Any]:
    """The transfer matrix times a determinant, and that determinant.

    Eliminating the nodes from [[I - A, B], [-C, 0]] leaves C·(I - A)⁻¹·B in the corner. Ports
    have negative numbers. An entry is kept with the pivot that it is over, so that a step need
    not rescale the entries that it does not touch.
    """
    sources, targets, zero = equations.wiring.sources, equations.wiring.targets, one - one
    nodes = {*equations.inputs, *equations.outputs, *(targets[e] for e in equations.edges)}
    entries = {(node, node): one for node in nodes}
    for edge in equations.edges:
        place = targets[edge], sources[edge]
        entries[place] = entries.get(place, zero) - gains[edge]
    entries |= {(node, ~k): one for k, node in enumerate(equations.inputs)}
    entries |= {(~k, node): -one for k, node in enumerate(equations.outputs)}
    rows: dict[int, dict[int, tuple[Any, Any]]] = defaultdict(dict)
    columns: dict[int, set[int]] = defaultdict(set)
    last = one

    def put(i: int, j: int, value: Any, pivot: Any) -> None:
        if value:
            rows[i][j] = value, pivot
            columns[j].add(i)

    def take(i: int, j: int) -> Any:
        columns[j].discard(i)
        value, pivot = rows[i].pop(j, (zero, last))
        return value if pivot == last else budget.over(budget.times(value, last), pivot)

    def fill(j: int) -> float:
        return len(columns[j]) * len(rows.get(j, ())) or math.inf

    for (i, j), value in entries.items():
        put(i, j, value, one)
    queue = sorted((fill(node), node) for node in nodes)
    while queue:
        expected, j = heapq.heappop(queue)
        if fill(j) > expected:
            heapq.heappush(queue, (fill(j), j))
            continue
        candidates = [i for i in columns[j] if i >= 0]
        if not candidates:
            raise equations.singular()
        chosen = j if j in candidates else min(candidates)
        row = {k: take(chosen, k) for k in list(rows[chosen])}
        pivot = row.pop(j)
        for i in list(columns[j]):
            factor = take(i, j)
            for k, value in row.items():
                minor = budget.times(pivot, take(i, k)) - budget.times(factor, value)
                put(i, k, budget.over(minor, last), pivot)
        last = pivot
    ins, outs = range(len(equations.inputs)), range(len(equations.outputs))
    budget.spend(len(ins) * len(outs))
    return [[take(~i, ~j) for j in ins] for i in outs], last
