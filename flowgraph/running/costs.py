"""Costs: the built-in ones by name, and the user's own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.errors import NetworkError, NumericalError
from flowgraph.graph.wiring import Wiring
from flowgraph.nonlinearities import NONLINEARITIES, Nonlinearity, nonlinearity

# Each cross-entropy, with the output nonlinearity that it includes. With "given", d is ∂E/∂o.
_INCLUDED = {"quadratic": None, "logistic": "logistic", "softmax": "exp", "given": None}


@dataclass(frozen=True)
class Cost:
    """A cost of your own, as two numpy functions of the outputs o and the targets d.

    Both arrays have a row for each pattern or step, and a column for each output.

    Parameters
    ----------
    value : callable
        Gives the terms of the cost, which are summed: one per target, one per row, or just one.
        A mask needs a term for each thing that it masks.
    derivative : callable
        Gives ∂E/∂o, in the shape of o.

    Examples
    --------
    >>> import flowgraph as fg
    >>> quartic = Cost(lambda o, d: (o - d) ** 4, lambda o, d: 4 * (o - d) ** 3)
    >>> net = fg.Network()
    >>> net.add_input("x"); net.add_gain("x", "y", 2.0); net.add_output("y")
    >>> g = fg.gradient(net, [[1.0]], [[0.0]], cost=quartic)
    >>> g.cost, g["x", "y"]
    (16.0, 32.0)
    """

    value: Callable[[np.ndarray, np.ndarray], np.ndarray | float]
    derivative: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def score(
        self, o: np.ndarray, d: np.ndarray, mask: np.ndarray | None
    ) -> tuple[float, np.ndarray]:
        """The cost and its derivative, less what is masked."""
        if mask is None:
            return float(np.sum(self.value(o, d))), self._errors(o, d)
        rows, errors = mask.any(axis=1), np.zeros_like(o)
        o, d, mask = o[rows], d[rows], mask[rows]
        terms = np.asarray(self.value(o, d))
        weight = mask if terms.shape == o.shape else mask[:, 0] if terms.shape == o.shape[:1] else 1
        if terms.shape != o.shape and not np.equal(mask.T, weight).all():
            raise ValueError(
                f"the cost's value has shape {terms.shape}, which this mask cannot be applied to: "
                f"return one term per target, in shape {o.shape}"
            )
        errors[rows] = np.where(mask > 0, self._errors(o, d), 0) * mask
        return float(np.sum(np.where(np.greater(weight, 0), terms, 0) * weight)), errors

    def _errors(self, o: np.ndarray, d: np.ndarray) -> np.ndarray:
        errors = np.asarray(self.derivative(o, d), o.dtype, order="C")
        if errors.shape != o.shape:
            raise ValueError(f"the cost's derivative has shape {errors.shape}, not {o.shape} as o")
        if not np.isfinite(errors).all():
            row, column = np.argwhere(~np.isfinite(errors))[0]
            raise NumericalError(
                f"the cost's derivative is {errors[row, column]} at o={o[row, column]}, "
                f"d={d[row, column]}: keep the outputs inside the cost's domain"
            )
        return errors


def scored_nodes(wiring: Wiring, cost: str | Cost) -> tuple[int, ...]:
    """The nodes that a cost reads.

    A cross-entropy includes its output nonlinearity, which keeps it exact in saturation. So if
    the network ends in that nonlinearity itself, the cost reads the node before it.
    """
    if not (isinstance(cost, Cost) or (isinstance(cost, str) and cost in _INCLUDED)):
        raise ValueError(
            f"cost={cost!r}: use quadratic, logistic, softmax or Cost(value, derivative)"
        )
    if not wiring.outputs:
        raise NetworkError("the network has no outputs to put a cost on: use add_output")
    if isinstance(cost, Cost) or not (name := _INCLUDED[cost]):
        return tuple(wiring.outputs)
    if cost == "softmax" and len(wiring.outputs) == 1:
        raise NetworkError("the softmax of one output is always 1: use the logistic cost")

    def before(node: int) -> int:
        edges = wiring.incoming[node]
        ends = len(edges) == 1 and wiring.functions.get(edges[0]) is nonlinearity(name)
        return wiring.sources[edges[0]] if ends and node not in wiring.inputs else node

    nodes = tuple(map(before, wiring.outputs))
    _refuse_probabilities(wiring, [a for a, b in zip(nodes, wiring.outputs) if a == b], cost)
    if len(set(nodes)) < len(nodes):
        twice = wiring.nodes[max(nodes, key=nodes.count)]
        raise NetworkError(f"the {cost} cost would score {twice!r} twice: keep one of its outputs")
    return nodes


def _refuse_probabilities(wiring: Wiring, logits: list[int], cost: str) -> None:
    """Refuse outputs that the cost would take as logits, but that are probabilities already."""
    last = [_last_function(wiring, node) for node in logits]
    squashed = [function is not None and _is_sigmoid(function) for function in last]
    if cost == "logistic" and len(last) > 1 and set(last) == {nonlinearity("exp")}:
        raise NetworkError("the outputs end as a softmax does: use the softmax cost")
    if any(squashed) and (cost == "logistic" or all(squashed)):
        node, function = logits[squashed.index(True)], last[squashed.index(True)]
        raise NetworkError(
            f"output {wiring.nodes[node]!r} comes from the sigmoid {function.name!r}, and the "
            f"{cost} cost would squash it twice: make the output linear"
            + " or itself a 'logistic' unit" * (cost == "logistic")
            + ", or use the quadratic cost"
        )


def _last_function(wiring: Wiring, node: int) -> Any:
    """The nonlinearity that a node comes from, through branches that only hand its signal on."""
    passed = set[int]()
    while len(edges := wiring.incoming[node]) == 1 and not (
        node in wiring.inputs or node in passed
    ):
        function = wiring.functions.get(edge := edges[0])
        if function not in (None, nonlinearity("identity")):
            return function
        if not (function or edge in wiring.delays or edge in wiring.frozen):
            break
        passed.add(node)
        node = wiring.sources[edge]
    return None


def _is_sigmoid(function: Nonlinearity) -> bool:
    """Whether a nonlinearity rises from 0 to 1. One of the user's is tried far out on each side."""
    if NONLINEARITIES.get(function.name) is function:
        return function.name in ("logistic", "neat_sigmoid")
    try:
        with np.errstate(all="ignore"):
            return bool(0 <= function.function(-100.0) < 0.1 < 0.9 < function.function(100.0) <= 1)
    except (ArithmeticError, LookupError, ValueError):
        return False  # a sigmoid is defined everywhere


def check_targets(data: Data, cost: str | Cost) -> None:
    d = data.d
    if (
        cost in ("logistic", "softmax")
        and d is not None
        and d.size
        and (d.min() < 0 or d.max() > 1)
    ):
        row, column = np.argwhere((d < 0) | (d > 1))[0]
        raise ValueError(
            f"d holds {d[row, column]} at {data.place(row)}, column {column}, but the {cost} cost "
            "takes probabilities: use targets from 0 to 1"
        )


def curvature(cost: str | Cost, o: np.ndarray, d: Any, mask: Any) -> tuple[np.ndarray, Any]:
    """∂²E/∂o² for each row, as a diagonal less the outer square of a `coupling`, if any.

    A cost of the user's is taken to be a sum over the targets, and convex.
    """
    weight = np.ones_like(o) if mask is None else mask
    if isinstance(cost, Cost):
        return abs(curvature_along(cost, o, d, mask, np.ones_like(o))), None
    if cost == "softmax":
        p = np.exp(o - o.max(axis=1, keepdims=True))
        p, mass = p / p.sum(axis=1, keepdims=True), (weight * d).sum(axis=1, keepdims=True)
        return mass * p, np.sqrt(mass) * p
    if cost == "logistic":
        return weight * nonlinearity("logistic").slope(o), None
    return weight * (0 if cost == "given" else 2), None


def curvature_diagonal(cost: str | Cost, o: np.ndarray, d: Any, mask: Any) -> np.ndarray:
    """The diagonal of ∂²E/∂o² for each row."""
    diagonal, coupling = curvature(cost, o, d, mask)
    return diagonal if coupling is None else diagonal - coupling**2


def curvature_along(
    cost: str | Cost, o: np.ndarray, d: Any, mask: Any, u: np.ndarray
) -> np.ndarray:
    """∂²E/∂o² times u. For a cost of the user's it is a central difference."""
    if isinstance(cost, Cost):
        step = np.finfo(o.dtype).eps ** (1 / 3) * (abs(o).mean() or 1) / (abs(u).max() or 1)
        return (cost.score(o + step * u, d, mask)[1] - cost.score(o - step * u, d, mask)[1]) / (
            2 * step
        )
    diagonal, coupling = curvature(cost, o, d, mask)
    return diagonal * u - (
        0 if coupling is None else coupling * (coupling * u).sum(1, keepdims=True)
    )
