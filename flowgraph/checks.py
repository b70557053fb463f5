"""Check a network's gradient against numerical derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.costs import Cost
from flowgraph.errors import ConvergenceError, GradientError, NumericalError
from flowgraph.network import Network
from flowgraph.program import Program
from flowgraph.settings import WHOLE, check
from flowgraph.snapshot import Snapshot, totals

__all__ = ["GradientCheck", "check_gradient"]

_MAX_WEIGHTS = 64
_STEPS = 1e-4, 1e-3, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10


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
    The network is left unchanged.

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
        g = Program(snapshot).gradient(x, d, cost=cost, mask=mask, inputs=True)
    except ConvergenceError:
        snapshot = Snapshot.of(net)
        g = Program(snapshot).gradient(x, d, cost=cost, mask=mask, inputs=True)
    wiring, weights, rng = snapshot.wiring, snapshot.weights, np.random.default_rng(seed)
    data = snapshot.read(x, d, mask, cost)
    if not math.isfinite(g.cost):
        raise NumericalError(f"the cost is {g.cost}: check the gradient where it is finite")

    def along_weights(direction: np.ndarray) -> Callable[[float], float]:
        return lambda step: totals(snapshot.at(weights + step * direction), data, cost, False)[0]

    def cases() -> Iterator[tuple[str, float, float, Callable[[float], float]]]:
        """Each as a description, a derivative, the scale of its peers, and the cost along it."""
        sizes = np.maximum(np.abs(weights), 1.0)
        scale = float(np.abs(g.vector * sizes).max(initial=0))
        for k in np.sort(rng.permutation(len(weights))[:_MAX_WEIGHTS]):
            u, v = wiring.edge(wiring.free_edges[k])
            direction = sizes * (np.arange(len(weights)) == k)
            yield f"branch {u!r} -> {v!r}", g.vector @ direction, scale, along_weights(direction)
        for _ in range(3 * (len(weights) > _MAX_WEIGHTS)):
            direction = sizes * rng.normal(size=len(weights)) / math.sqrt(len(weights))
            yield "a random direction", g.vector @ direction, scale, along_weights(direction)
        if inputs := len(wiring.inputs):
            parts = g.inputs if isinstance(g.inputs, list) else [g.inputs.reshape(-1, inputs)]
            shift = np.zeros_like(data.x)
            shift[:, :inputs] = rng.normal(size=(len(shift), inputs))
            terms = np.vstack(parts) * shift[:, :inputs]

            def moved(step: float) -> float:
                return totals(snapshot, replace(data, x=data.x + step * shift), cost, False)[0]

            yield "the inputs", terms.sum(), float(np.abs(terms).max(initial=0)), moved

    results = []
    for where, exact, scale, along in cases():
        size = max(abs(exact), 1e-3 * scale, 1e-5 * abs(g.cost), 1e-12)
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


def _derivative(along: Callable[[float], float], step: float) -> float:
    try:
        near, far = along(step) - along(-step), along(2 * step) - along(-2 * step)
    except (ConvergenceError, NumericalError):
        return math.nan
    return (8 * near - far) / (12 * step)
