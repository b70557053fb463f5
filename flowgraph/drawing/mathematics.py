"""Symbolic gains, set as mathematics. What is not safe to set, or cannot be, stays plain text."""

from __future__ import annotations

import re
from typing import Any

from flowgraph.drawing.names import LONGEST_NAME, word
from flowgraph.drawing.text import Run, Text, outline, plain, printable

LONGEST = 120
"""Characters. A longer expression would dwarf its network."""

# sympy copies names into its TeX as they are, so these are the only ones that it may see.
_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|"
    "upsilon|phi|chi|psi|omega"
)
_WORD = "[A-Za-z0-9Α-ΡΣ-Ωα-ω]+"
_NAME = re.compile(rf"({_WORD}|\\(?i:{_GREEK}))([_^]({_WORD}|\{{{_WORD}(,{_WORD})*\}}))*")
# sympy takes the end of a name such as "local" or "term" for a typeface, and drops it.
_RESTYLED = re.compile(r"\\(mathcal|mathrm|mathscr|mathfrak|boldsymbol)")


def expression(gain: Any) -> Text:
    """A sympy expression. Its `string` is what Python prints."""
    import sympy
    from sympy.core.function import AppliedUndef

    text = str(gain)
    if gain.is_Symbol and word(text)[0].italic:
        return word(text)  # the same type as mathtext's, in far less time
    names = [atom.name for atom in gain.atoms(sympy.Symbol, AppliedUndef)]
    if len(text) <= LONGEST and all(map(_NAME.fullmatch, names)):
        rounded = gain.xreplace({x: x.n(3) for x in gain.atoms(sympy.Float)})
        words = any(re.match(f"(?!(?i:{_GREEK}))[A-Za-z]{{2}}", name) for name in names)
        tex = sympy.latex(rounded, mul_symbol="dot" if words else None)  # words would run together
        if not re.search(r"\^\{[^}]*\\frac", tex):
            tex = tex.replace(r"\frac", r"\dfrac")  # an inline fraction is too small to read
        if not _RESTYLED.search(tex) and outline(tex) is not None:
            return (Run(text, tex=tex),)
    return plain(printable(text, LONGEST_NAME))
