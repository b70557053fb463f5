"""Nonlinearities: the built-in ones by name, and your own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from flowgraph.errors import NetworkError
from flowgraph.nonlinearities import neat, standard  # noqa: F401  (they define the built-in ones)
from flowgraph.nonlinearities.base import Nonlinearity
from flowgraph.nonlinearities.base import unknown as unknown
from flowgraph.nonlinearities.builtin import NONLINEARITIES as NONLINEARITIES
from flowgraph.nonlinearities.builtin import nonlinearity

__all__ = ["Nonlinearity", "nonlinearity"]

Functions = Mapping[str, Nonlinearity] | Iterable[Nonlinearity]
"""The user's own nonlinearities, for a file that names them."""


def by_name(functions: Functions) -> dict[str, Nonlinearity]:
    """Supplied nonlinearities, under their keys or else under their own names."""
    if isinstance(functions, Mapping):
        return {name: nonlinearity(function) for name, function in functions.items()}
    if not isinstance(functions, Iterable):
        raise NetworkError(f"functions={functions!r}: give a list of them, or a dict by name")
    return {function.name: function for function in map(nonlinearity, functions)}
