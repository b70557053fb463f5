"""Check a network's gradient against numerical derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.data.arrays import Data
from flowgraph.errors import ConvergenceError, GradientError, NumericalError
from flowgraph.network import Network
from flowgraph.running.costs import Cost
from flowgraph.running.snapshot import Snapshot, score, totals
from flowgraph.support.ranges import WHOLE, check

__all__ = ["GradientCheck", "check_gradient"]

_MAX_WEIGHTS = 64
_STEPS = 1e-4, 1e-3, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10
_RESOLUTION = 1e-7  # an error below this share of the outputs has too few digits to check
_GIVEN = Cost(lambda o, d: o * d, lambda o, d: d)

_Case = tuple[str, float, float, Callable[[float], float]]
"""A description, a derivative, the size that its error is measured against, and the cost along."""


@dataclass(frozen=True)
class GradientCheck:
    """The largest relative `error` that a check found, `where` it was, and the checks made."""

    error: float
    where: str
    count: int

    def __str__(self) -> str:
        return f"{self.count} numerical derivatives agree with the gradient to {self.error:.0e}"


def check_gradient(
    net: Network,
    x: ArrayLike,
    d: ArrayLike,
    *,
    cost: str | Cost = "quadratic",
    mask: ArrayLike | None = None,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> GradientCheck:
    """Compare `gradient` with central differences, and raise `GradientError` if they differ.

    Up to 64 weights are checked one by one. Random directions cover all weights, and the inputs.
    An error is relative to the terms that a derivative sums, as they cancel in a trained network.
    There a wrong derivative can vanish too, so the check is repeated with random errors at the
    outputs. The network is left unchanged.

    Examples
    --------
    >>> import flowgraph as fg
    >>> check_gradient(fg.layered([2, 3, 1]), [[0.5, -1.0]], [[0.3]]).error < 1e-8
    True
    """
    if cost == "given":
        raise ValueError("cost='given' has no value to take differences of: use any other cost")
    check("tolerance", tolerance, "0 < x")
    check("seed", seed, WHOLE)
    try:
        snapshot = Snapshot.of(net, tolerance=1e-13)
        value = totals(snapshot, data := snapshot.read(x, d, mask, cost), cost, True, True)[0]
    except ConvergenceError:
        value = totals(snapshot := Snapshot.of(net), data, cost, True, True)[0]
    if not math.isfinite(value):
        raise NumericalError(f"the cost is {value}: check the gradient where it is finite")

    results = []
    for where, exact, size, along in _cases(snapshot, data, cost, np.random.default_rng(seed)):
        error, estimate = math.inf, math.nan
        # No one step suits every scale and kink, and a wrong derivative matches none.
        for step in _STEPS:
            numerical = _derivative(along, step)
            if abs(numerical - exact) / size < error:
                error, estimate = abs(numerical - exact) / size, numerical
            if error < 1e-3 * tolerance:
                break
        if error > tolerance:
            raise GradientError(
                f"the derivative for {where} is {exact:.8g}, but numerically {estimate:.8g}: check "
                "the derivatives of your own nonlinearities and cost, and that no sum is at a kink"
            )
        results.append((float(error), where))
    return GradientCheck(*max(results, default=(0.0, "nowhere")), len(results))


def _cases(
    snapshot: Snapshot, data: Data, cost: str | Cost, rng: np.random.Generator
) -> Iterator[_Case]:
    wiring, weights = snapshot.wiring, snapshot.weights
    value, vector, slopes = snapshot.backpropagate(data, cost, "inputs", wiring.inputs)
    o = snapshot.observe(data, snapshot.scored(cost))
    o = np.where(np.isfinite(o), o, 0)  # which only a masked output can fail to be
    errors = score(cost, o, data.d, data.mask)[1]
    # What rounding does to a difference of costs, and to the errors themselves.
    rounding = 1e-5 * (abs(value) + float(np.linalg.norm(errors * o))) + 1e-30
    blur = abs(errors) + _blur(cost, o, data, errors)

    # With random signs the terms cannot cancel, so their sums show how large they are.
    probes = [replace(data, d=blur * rng.normal(size=o.shape), mask=None) for _ in range(4)]
    sums = [snapshot.backpropagate(p, cost, "inputs", wiring.inputs, given=True) for p in probes]
    sizes = np.maximum(np.abs(weights), 1.0)
    terms = np.max([abs(part[1]) for part in sums], axis=0) * sizes
    steepest = float(np.abs(vector * sizes).max(initial=0))
    least = max(1e-3 * steepest, 1e-3 * terms.max(initial=0), rounding)

    def along_weights(where: str, share: np.ndarray) -> _Case:
        def moved(step: float) -> float:
            return totals(snapshot.at(weights + step * share * sizes), data, cost, False)[0]

        exact = vector @ (share * sizes)
        return where, exact, max(abs(exact), float(np.linalg.norm(terms * share)), least), moved

    for k in np.sort(rng.permutation(len(weights))[:_MAX_WEIGHTS]):
        u, v = wiring.edge(wiring.free_edges[k])
        yield along_weights(f"branch {u!r} -> {v!r}", np.arange(len(weights)) == k)
    for _ in range(3 * (len(weights) > _MAX_WEIGHTS)):
        share = rng.normal(size=len(weights)) / math.sqrt(len(weights))
        yield along_weights("a random direction", share)
    if wiring.inputs:
        shift = np.zeros_like(data.x)
        shift[:, : len(wiring.inputs)] = change = rng.normal(size=slopes.shape)

        def moved(step: float) -> float:
            return totals(snapshot, replace(data, x=data.x + step * shift), cost, False)[0]

        exact, size = (slopes * change).sum(), max(float(np.linalg.norm(p[2])) for p in sums)
        yield "the inputs", exact, max(abs(exact), size, rounding), moved
    if cost is not _GIVEN and steepest < 0.1 * terms.max(initial=0):
        random = replace(data, d=rng.normal(size=o.shape))
        for where, exact, size, along in _cases(snapshot, random, _GIVEN, rng):
            yield f"{where} with random errors at the outputs", exact, size, along


def _blur(cost: str | Cost, o: np.ndarray, data: Data, errors: np.ndarray) -> np.ndarray:
    """How far ∂E/∂o moves with the last digits of the outputs."""
    shift = _RESOLUTION * abs(o).max(axis=0, initial=0)
    try:
        with np.errstate(all="ignore"):
            return abs(score(cost, o + shift, data.d, data.mask)[1] - errors)
    except NumericalError:  # the edge of a cost's domain
        return np.zeros_like(errors)


def _derivative(along: Callable[[float], float], step: float) -> float:
    try:
        near, far = along(step) - along(-step), along(2 * step) - along(-2 * step)
    except (ConvergenceError, NumericalError):
        return math.nan
    return (8 * near - far) / (12 * step)
