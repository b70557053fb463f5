"""sympy expressions as trees. sympy's own parsers call `eval`, so no text goes through them.

Only what is cheap to rebuild is allowed: a tower of powers could take for ever to evaluate.
"""

from __future__ import annotations

from typing import Any

from flowgraph.errors import NetworkError
from flowgraph.support.extras import require

_FUNCTIONS = "exp", "log", "sin", "cos", "tan", "tanh"
_LARGEST_POWER = 1000
_MAX_BITS = 10_000


def split(expression: Any) -> tuple[Any, ...]:
    """The name of an expression's outermost operation, followed by its parts."""
    head = type(expression).__name__
    if head == "Symbol":
        facts = expression._assumptions_orig  # as the user gave them, without what they imply
        parts = [expression.name, dict(sorted(facts.items()))]
    elif getattr(expression, "is_Rational", False):
        head, parts = "Rational", [int(expression.p), int(expression.q)]
    elif head == "Float":
        parts = [float(expression), expression._prec]
    else:
        parts = list(expression.args)
    try:
        if join(head, parts) == expression:
            return head, *parts
    except (TypeError, ValueError):
        pass
    raise NetworkError(
        f"a file cannot hold the expression {expression}: use numbers, pi, symbols, sums, "
        f"products, rational powers, and {', '.join(_FUNCTIONS)} of symbols"
    )


def join(head: str, parts: list[Any]) -> Any:
    """The inverse of `split`. Raises `ValueError` for anything that is not allowed."""
    sympy = require("sympy", "symbolic")
    match head, parts:
        case "Symbol", [str(name), dict(facts)]:
            return sympy.Symbol(name, **facts)
        case "Rational", [int(numerator), int(denominator)] if denominator:
            return sympy.Rational(numerator, denominator)
        case "Float", [float(number), int(bits)] if 0 < bits <= _MAX_BITS:
            return sympy.Float(number, precision=bits)
        case "Pi", []:
            return sympy.pi
    if parts and all(isinstance(part, sympy.Expr) for part in parts):
        first, last = parts[0], parts[-1]
        power = head == "Pow" and len(parts) == 2 and last.is_Rational
        if (
            head in ("Add", "Mul")
            or (head in _FUNCTIONS and len(parts) == 1 and first.free_symbols)
            or (power and abs(last) <= _LARGEST_POWER and (first.is_Atom or first.free_symbols))
        ):
            return getattr(sympy, head)(*parts, evaluate=False)
    raise ValueError(head)
