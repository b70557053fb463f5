"""The record of what a function computes. An expression that is made twice is one object."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from flowgraph.errors import NetworkError

MAX_EXPRESSIONS = 5_000_000

Kind = Literal["one", "source", "sum", "gain", "apply", "product", "call", "port"]


@dataclass(eq=False, slots=True, repr=False)
class Expression:
    """One operation on earlier expressions. Its `detail` depends on its kind.

    ======= =========================== ====================================
    kind    detail                      value
    ======= =========================== ====================================
    one                                 1
    source  a node's name               an input or a state
    sum     a factor for each argument  their linear combination
    gain    a parameter's name          that parameter times the argument
    apply   a nonlinearity              that function of the argument
    product                             the product of the arguments
    call    a part, and a serial number none: the part runs on the arguments
    port    a number                    that output of the argument, a call
    ======= =========================== ====================================
    """

    kind: Kind
    detail: Any
    arguments: tuple[Expression, ...]
    number: int  # above those of its arguments

    @property
    def bare(self) -> bool:
        """Whether it is a parameter by itself."""
        return self.kind == "gain" and self.arguments[0] is ONE


ONE = Expression("one", None, (), -1)


class Term(NamedTuple):
    """A multiple of an expression. Fixed factors stay outside, to end up as the gains of sums."""

    factor: float
    of: Expression = ONE

    @property
    def constant(self) -> bool:
        return self.of is ONE


class Algebra:
    """Makes expressions, in the forms that give a graph the fewest nodes."""

    def __init__(self) -> None:
        self._made: dict[Any, Expression] = {}
        self.pinned: set[Expression] = set()  # those that their uses may not take apart

    def make(self, kind: Kind, detail: Any, *arguments: Expression) -> Expression:
        key = kind, detail, arguments
        if (known := self._made.get(key)) is None:
            if len(self._made) >= MAX_EXPRESSIONS:
                raise NetworkError(
                    f"the function makes over {MAX_EXPRESSIONS:,} operations: use a State for "
                    "what repeats in time, or from_edges for a large table of links"
                )
            known = self._made[key] = Expression(kind, detail, arguments, len(self._made))
        return known

    def whole(self, term: Term) -> Expression:
        """The term as an expression of its own."""
        if term.factor == 1 and not term.constant:
            return term.of
        return self.make("sum", (term.factor,), term.of)

    def add(self, a: Term, b: Term) -> Term:
        if a.of is b.of:
            return _term(a.factor + b.factor, a.of)
        if not (a.factor and b.factor):
            return a if a.factor else b
        a, b = (a, b) if a.of.number < b.of.number else (b, a)
        return Term(1.0, self.make("sum", (a.factor, b.factor), a.of, b.of))

    def multiply(self, a: Term, b: Term, square: Any) -> Term:
        """Parameters are drawn out of a product, so that each is a gain on the rest."""
        factor, left, right = a.factor * b.factor, a.of, b.of
        if not factor or a.constant or b.constant:
            return _term(factor, right if a.constant else left)
        if left is right:
            return Term(factor, self.make("apply", square, left))
        for one, other in (right, left), (left, right):
            if one.bare:
                return Term(factor, self.make("gain", one.detail, other))
        gains = [side for side in (left, right) if side.kind == "gain" and side not in self.pinned]
        names = [side.detail for side in gains]
        left, right = (side.arguments[0] if side in gains else side for side in (left, right))
        if names and (left is right or left.bare or right.bare):
            rest = self.multiply(Term(1.0, left), Term(1.0, right), square).of
        else:
            rest = self.make("product", None, *sorted((left, right), key=_number))
        for name in names:
            rest = self.make("gain", name, rest)
        return Term(factor, rest)

    def rewrite(
        self,
        within: Iterable[Expression],
        changed: dict[Expression, Expression],
        adjust: Callable[[Expression, list[Expression]], list[Expression]] | None = None,
    ) -> None:
        """Add to `changed` what each expression becomes when its arguments change."""
        for old in within:
            if old not in changed:
                arguments = [changed.get(argument, argument) for argument in old.arguments]
                arguments = adjust(old, arguments) if adjust else arguments
                if tuple(arguments) != old.arguments:
                    changed[old] = self.make(old.kind, old.detail, *arguments)


def _term(factor: float, of: Expression) -> Term:
    return Term(factor, of) if factor else Term(0.0)


def _number(expression: Expression) -> int:
    return expression.number


def needed(
    roots: Iterable[Expression],
    follow: Callable[[Expression], Collection[Expression]] | None = None,
) -> list[Expression]:
    """The roots and all that they are made of, each after its arguments."""
    found = set(stack := list(roots))
    while stack:
        expression = stack.pop()
        for argument in follow(expression) if follow else expression.arguments:
            if argument not in found:
                found.add(argument)
                stack.append(argument)
    return sorted(found, key=_number)
