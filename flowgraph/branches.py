"""What the attributes of a network's nodes and edges mean.

An edge is a gain (`weight`), a nonlinearity (`function`) or a delay (`delay=1`). A delay's weight
is its `initial` value. Either kind of weight may have `trainable`, `tie` and `bounds`. Other
attributes are the user's own.
"""

from __future__ import annotations

import enum
import math
import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from numbers import Real
from typing import Any, Literal, NoReturn

import numpy as np

from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.nonlinearities import Nonlinearity, nonlinearity

Node = Hashable
Edge = tuple[Node, Node]
Attributes = Mapping[str, Any]
Kind = Literal["gain", "nonlinear", "delay"]
Bounds = tuple[float | None, float | None]
Interval = tuple[float, float]

OPEN: Interval = -math.inf, math.inf


class _Bias(enum.Enum):
    BIAS = "BIAS"

    def __repr__(self) -> str:
        return "BIAS"

    __str__ = __repr__
    __hash__ = object.__hash__  # an enum's own hash runs in Python


BIAS = _Bias.BIAS
"""The chapter's unit 0, fixed at 1. Biases are gains from it."""


def is_bias(node: Node, attributes: Attributes) -> bool:
    """Whether a node is fixed at 1. The attribute outlives relabelling; `linearize` clears it."""
    return bool(attributes.get("bias", node is BIAS))


@dataclass(frozen=True, slots=True)
class Symbol:
    """A gain that depends on the signals of a network that has not been run."""

    time_reversed: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Slope(Symbol):
    """S'(s), for the nonlinear branch from `source` to `target`."""

    function: Nonlinearity
    source: Node
    target: Node

    def at(self, signals: Mapping[Node, np.ndarray]) -> np.ndarray:
        return self.function.slope(_signal(signals, self.source))


@dataclass(frozen=True, slots=True)
class Cofactor(Symbol):
    """The product of a product node's other factors."""

    factors: tuple[Node, ...]

    def at(self, signals: Mapping[Node, np.ndarray]) -> np.ndarray:
        return np.prod([_signal(signals, factor) for factor in self.factors], axis=0)


def _signal(signals: Mapping[Node, np.ndarray], node: Node) -> np.ndarray:
    if not hasattr(signals, "keys"):
        raise ValueError(
            f"signals is a {type(signals).__name__}: pass a result of forward, or a dict by node. "
            "For a state, that is forward(net, x, state=state) with one step of x"
        )
    if node not in signals:
        raise NotFoundError(
            f"signals has no value for {node!r}, which feeds a nonlinearity or a product: add it, "
            "or pass forward(net, x)"
        )
    signal = signals[node]
    if isinstance(signal, list) and len({np.shape(part) for part in signal}) > 1:
        raise ValueError("the sequences differ in length: run and linearize them one at a time")
    return signal


def varies(gain: object) -> bool:
    """Whether a gain has a value for each pattern or step, rather than one in all."""
    return isinstance(gain, Symbol) or (isinstance(gain, np.ndarray) and gain.ndim > 0)


def reverse_time(gain: np.ndarray | Symbol) -> np.ndarray | Symbol:
    if isinstance(gain, Symbol):
        return replace(gain, time_reversed=not gain.time_reversed)
    return gain[..., ::-1]


def finite(value: Any, what: str, u: Node, v: Node) -> float:
    """Check one number on the branch from u to v."""
    if type(value) is float and value - value == 0:
        return value
    number = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    real = isinstance(number, float | Real) or getattr(number, "is_comparable", False)
    if real and abs(number) <= sys.float_info.max:
        return float(number)
    raise NetworkError(
        f"the {what} of branch {u!r} -> {v!r} is {value!r}: set it to a finite real number"
    )


def checked_gain(gain: Any, u: Node, v: Node) -> Any:
    """A gain as a float, an exact value, a symbol, or a new array of values per pattern or step."""
    if (type(gain) is float and gain - gain == 0) or isinstance(gain, Symbol):
        return gain
    if isinstance(gain, float):
        return finite(float(gain), "weight", u, v)
    if isinstance(gain, Fraction) or hasattr(gain, "free_symbols"):  # the second is sympy's
        return gain
    if not varies(gain):
        return finite(gain, "weight", u, v)
    if gain.dtype.kind not in "biuf" or not np.isfinite(gain).all():
        raise NetworkError(
            f"the gain of branch {u!r} -> {v!r} holds values that are not finite real numbers"
        )
    return gain.astype(float)


def weight_key(branch: Attributes) -> str:
    """The attribute that holds a branch's weight."""
    return "initial" if "delay" in branch else "weight"


def held_weight(branch: Attributes) -> Any:
    """A gain's value, or a delay's initial one."""
    return branch.get(weight_key(branch), 0.0)


def interval(bounds: Any, owner: str = "a weight") -> Interval:
    """Bounds as two floats, with an infinity for None."""
    if isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2:
        low, high = (end if given is None else given for given, end in zip(bounds, OPEN))
        real = isinstance(low, float | Real) and isinstance(high, float | Real)
        if real and low <= high and low < math.inf and high > -math.inf:
            return float(low), float(high)
    raise NetworkError(
        f"{owner} has bounds={bounds!r}: give (low, high) in that order, with None for an open end"
    )


def as_bounds(ends: Interval) -> Bounds:
    """The form that branches keep, with None for an infinity."""
    low, high = (end if math.isfinite(end) else None for end in ends)
    return low, high


def checked_bounds(branch: Attributes, weight: Any, u: Node, v: Node) -> Interval | None:
    """A branch's bounds, if it has any. They must hold `weight`."""
    if (bounds := branch.get("bounds")) is None:
        return None
    low, high = ends = interval(bounds, f"branch {u!r} -> {v!r}")
    if not isinstance(weight, float | Real):
        raise NetworkError(f"the gain of {u!r} -> {v!r} is not one number: it can have no bounds")
    if not low <= float(weight) <= high:
        named = isinstance(tie := branch.get("tie"), str)
        what = f"parameter {tie!r}" if named else f"the weight of branch {u!r} -> {v!r}"
        refuse_outside(what, weight, ends)
    return ends


def refuse_outside(what: str, value: Any, ends: Interval) -> NoReturn:
    bounds = as_bounds((float(ends[0]), float(ends[1])))
    raise NetworkError(
        f"{what} cannot be {value}, outside its bounds {bounds}: choose a value within them, or "
        "widen them"
    )


def in_order(names: Iterable[str]) -> list[str]:
    """Parameters' names as a person would sort them, with b2 before b10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(12), name))


def part_of(tie: Hashable) -> Hashable:
    """The name of the part whose anonymous weight a tie is, or None."""
    return tie[1] if isinstance(tie, tuple) and len(tie) == 3 and tie[0] == "part" else None


def checked_function(function: Any, u: Node, v: Node) -> Nonlinearity:
    try:
        return nonlinearity(function)
    except NetworkError as error:
        raise NetworkError(f"branch {u!r} -> {v!r}: {error}") from None


def kind(u: Node, v: Node, branch: Attributes) -> Kind:
    """Say whether the edge from u to v is a gain, a nonlinearity or a delay."""
    gain, nonlinear, delay = "weight" in branch, "function" in branch, "delay" in branch
    if gain + nonlinear + delay != 1:
        found = " and ".join(k for k in ("weight", "function", "delay") if k in branch) or "none"
        raise NetworkError(
            f"branch {u!r} -> {v!r} needs exactly one of the attributes weight, function and "
            f"delay, but has {found}: add it with add_gain, add_nonlinear or add_delay"
        )
    if delay and not (isinstance(branch["delay"], Real) and branch["delay"] == 1):
        raise NetworkError(
            f"branch {u!r} -> {v!r} has delay={branch['delay']!r}, but a delay is one step: "
            "use connect(..., delay=k) for more"
        )
    return "gain" if gain else "nonlinear" if nonlinear else "delay"


def refuse_second(u: Node, v: Node) -> NoReturn:
    raise NetworkError(
        f"there is already a branch {u!r} -> {v!r}, and a pair of nodes takes only one: "
        "change it, or lead the second through a new node"
    )


def check_name(name: object, what: str = "node") -> None:
    try:
        hash(name)
    except TypeError:
        raise NetworkError(f"{name!r} cannot name a {what}: use a hashable value") from None
    if name is None:
        raise NetworkError(f"None cannot name a {what}: use any other hashable value")


def refuse_symbol(u: Node, v: Node) -> NoReturn:
    raise NetworkError(
        f"the gain of {u!r} -> {v!r} is a symbol: put a number in its place, or if it is a slope, "
        "linearize with signals"
    )
