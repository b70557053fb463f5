"""The exceptions that flowgraph raises. Bad data raises the built-in `ValueError`."""

from collections.abc import Hashable, Iterable
from itertools import islice

__all__ = [
    "ConvergenceError",
    "FlowGraphError",
    "FormatError",
    "GradientError",
    "NetworkError",
    "NotFoundError",
    "NumericalError",
]


class FlowGraphError(Exception):
    """Base of flowgraph's own exceptions."""


class NetworkError(FlowGraphError):
    """The graph is not a valid network, or not one that the operation can take."""


class NotFoundError(NetworkError, KeyError):
    """A node or branch that the network does not have."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


class NumericalError(FlowGraphError):
    """Finite data led to NaN inside the network."""


class GradientError(FlowGraphError, AssertionError):
    """`check_gradient` or `testing.assert_laws` found a derivative that is wrong."""


class FormatError(FlowGraphError, ValueError):
    """A file that is damaged, of another kind, over a limit, or from a later release."""


class ConvergenceError(FlowGraphError):
    """A loop without a delay has no stable fixed point that could be reached.

    Attributes
    ----------
    loop : tuple
        The nodes of the loop.
    pattern : int
        The first pattern, or sequence, that failed.
    residual : float
        The largest imbalance that was left at one of the loop's nodes.
    """

    def __init__(
        self, message: str, loop: tuple[Hashable, ...] = (), pattern: int = 0, residual: float = 0.0
    ) -> None:
        super().__init__(message)
        self.loop, self.pattern, self.residual = loop, pattern, residual


def listing(names: Iterable[object], most: int = 6) -> str:
    """Quote the first few names, for a message."""
    first = [repr(name) for name in islice(names, most + 1)]
    return ", ".join([*first[:most], "..."] if len(first) > most else first)
