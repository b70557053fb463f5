"""Penalties, which `train` adds to the cost: E + λ·E_reg (section C1.2.6.4)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from flowgraph.derivatives.second import roughness
from flowgraph.graph.settings import PerWeight, check_setting, spread
from flowgraph.graph.wiring import Wiring
from flowgraph.running.patterns import Patterns, add_up
from flowgraph.running.snapshot import Snapshot
from flowgraph.support.ranges import require

__all__ = ["Curvature", "Elimination", "Exponential", "Laplacian", "Penalty"]


@dataclass(frozen=True)
class Penalty:
    """λ times a sum of one term for each weight. Biases are exempt unless `biases` is set.

    `strength` is λ, or a dict of them by parameter or link, in which the key `...` stands for all
    the others. For a penalty of your own, subclass this and define `term` and `slope`.

    Examples
    --------
    >>> class Quartic(Penalty):
    ...     def term(self, w): return w**4
    ...     def slope(self, w): return 4 * w**3
    >>> Quartic(0.1).strength
    0.1
    """

    strength: PerWeight
    _: KW_ONLY
    biases: bool = False

    smooth: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_setting("strength", self.strength, "0 <= x")

    def term(self, w: Any) -> Any:
        """What each weight adds, at a strength of 1."""
        raise NotImplementedError

    def slope(self, w: Any) -> Any:
        """The derivative of `term`."""
        raise NotImplementedError

    def combine(self, w: Any, g: Any, strength: Any) -> Any:
        """The gradient of the whole cost, from that of E."""
        return g + strength * self.slope(w)

    def correct(self, w: Any, new: Any, g: Any, strength: Any) -> Any:
        """The weights to keep after a step from `w` to `new`."""
        return new

    def strengths(self, wiring: Wiring, biases: np.ndarray) -> np.ndarray:
        """λ for each free weight, given which of them are biases."""
        return spread(wiring, self.strength, "strength", 0.0, self.biases | ~biases)

    def apply(
        self, w: np.ndarray, g: Any, strengths: np.ndarray, snapshot: Snapshot, patterns: Patterns
    ) -> tuple[float, Any]:
        """The penalty, and the gradient of the whole cost if `g`, that of E, is not None."""
        return float(strengths @ self.term(w)), g if g is None else self.combine(w, g, strengths)

    def curvature(self, w: np.ndarray, strengths: np.ndarray) -> Any:
        """That of the parabola about 0 that has the penalty's slope, for second-order methods."""
        size = np.maximum(np.abs(w), 1e-8)
        return strengths * np.abs(self.slope(size)) / size


class Exponential(Penalty):
    """Exponential decay, λ·Σw² (Krogh and Hertz, 1992)."""

    def term(self, w: Any) -> Any:
        return w * w

    def slope(self, w: Any) -> Any:
        return 2 * w


@dataclass(frozen=True)
class Decay(Exponential):
    """Exponential decay that the library has worked out, with a λ for `each` free weight."""

    strength: PerWeight = 1.0
    each: Any = None

    def strengths(self, wiring: Wiring, biases: np.ndarray) -> np.ndarray:
        return self.each


class Laplacian(Penalty):
    """Linear decay, λ·Σ abs(w) (Williams, 1994), which sets unimportant weights exactly to zero.

    A weight that would change sign stops at zero, and leaves it only when ∂E/∂w exceeds λ in size.
    """

    smooth = False

    def term(self, w: Any) -> Any:
        return abs(w)

    def slope(self, w: Any) -> Any:
        return np.sign(w)

    def combine(self, w: Any, g: Any, strength: Any) -> Any:
        return g + np.where(abs(w) > 0, strength * np.sign(w), -np.clip(g, -strength, strength))

    def correct(self, w: Any, new: Any, g: Any, strength: Any) -> Any:
        side = np.where(abs(w) > 0, np.sign(w), -np.sign(g))
        return np.where((strength > 0) & (side * new <= 0), 0.0, new)


@dataclass(frozen=True)
class Elimination(Penalty):
    """Weight elimination, λ·Σw²/(scale² + w²) (Weigend, Rumelhart and Huberman, 1991)."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, scale="0 < x")

    def term(self, w: Any) -> Any:
        return w * w / (self.scale * self.scale + w * w)

    def slope(self, w: Any) -> Any:
        square = self.scale * self.scale
        return 2 * square * w / ((square + w * w) * (square + w * w))


class Curvature(Penalty):
    """Bishop's (1990) smoothing: λ·Σ(∂²o/∂x²)², over patterns, outputs and single inputs.

    It is for networks without delays, in batch mode.
    """

    strength: float

    def __post_init__(self) -> None:
        require(self, strength="0 <= x")

    def apply(
        self, w: np.ndarray, g: Any, strengths: np.ndarray, snapshot: Snapshot, patterns: Patterns
    ) -> tuple[float, Any]:
        value, vector = add_up(patterns.map(roughness, snapshot, g is not None))
        return self.strength * value, g if g is None else g + self.strength * vector

    def curvature(self, w: np.ndarray, strengths: np.ndarray) -> Any:
        return 0.0
