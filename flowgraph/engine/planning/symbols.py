"""Learn what a symbolic gain stands for, by running its own `at` on names in place of signals."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from flowgraph.branches import Cofactor, Slope
from flowgraph.nonlinearities import Nonlinearity


class _Term:
    """The product of some nodes' signals, each through `function` if there is one."""

    def __init__(self, nodes: tuple[int, ...], function: Nonlinearity | None = None) -> None:
        self.nodes, self.function = nodes, function

    def __mul__(self, other: _Term) -> _Term:
        if not isinstance(other, _Term) or other.function is not self.function:
            return NotImplemented
        return _Term(self.nodes + other.nodes, self.function)


class _Names(Mapping[int, _Term]):
    def __getitem__(self, node: int) -> _Term:
        return _Term((node,))

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _Named(NamedTuple):
    """A nonlinearity that takes a name."""

    function: Nonlinearity

    def slope(self, signal: _Term) -> _Term:
        return _Term(signal.nodes, self.function.differentiated())


def formula(symbol: Slope | Cofactor) -> tuple[Nonlinearity | None, tuple[int, ...]]:
    """A function, or None for the identity, and the nodes whose values of it are multiplied."""
    if isinstance(symbol, Cofactor) and not symbol.factors:
        return None, ()
    named: Any = symbol
    if isinstance(symbol, Slope):
        named = Slope(_Named(symbol.function), symbol.source, symbol.target)  # type: ignore[arg-type]
    term = named.at(_Names())
    return term.function, term.nodes
