"""Numbers as colours, on a scale from red through grey to blue that is symmetric about 0."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from flowgraph.drawing.notation import Shading
from flowgraph.drawing.scene import GREY, Scene
from flowgraph.drawing.text import number, plain

_COLORS = LinearSegmentedColormap.from_list(
    "signed", ["#9c3a00", "#ee8a3c", "#c8c8c8", "#56a4d9", "#004f87"], 255
)
_HEX = ["#" + bytes(rgb[:3]).hex() for rgb in _COLORS(np.arange(255), bytes=True)]
BAR = 90.0
OUTLIER = 2.0  # times the size that nine values in ten stay within


class ShadeScale:
    def __init__(self, shading: Shading, shown: Any = ..., biases: np.ndarray | None = None):
        """Span the values at the places `shown`, but for a few outliers, which are clipped.

        The values `biases` are shown too. They offset raw inputs of any size, so they set no span.
        """
        self.values, self.legend = shading.values, shading.legend
        values = self.values[shown]
        every = values if biases is None else np.append(values, biases)
        self.limit = usual_limit(values) or usual_limit(every) or 1.0
        self._clips = {1: (every > self.limit).any(), 0: False, -1: (every < -self.limit).any()}

    def _shares(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values / self.limit, -1, 1)

    def strength(self, k: int) -> float:
        """A value's size from 0 to 1, or a little if it has none."""
        return 0.2 if np.isnan(self.values[k]) else min(1.0, abs(self.values[k]) / self.limit)

    def color(self, k: int, missing: str = GREY) -> str:
        if np.isnan(self.values[k]):
            return missing
        return _HEX[round(127 * (1 + self.strength(k) * np.sign(self.values[k])))]

    def pixels(self, values: np.ndarray) -> np.ndarray:
        """RGBA bytes, transparent for NaN."""
        return _COLORS((1 + self._shares(values)) / 2, bytes=True)

    def add_bar(self, scene: Scene, left: float, top: float) -> None:
        ramp = self.pixels(self.limit * np.linspace(1, -1, 64)[:, None])
        scene.images.append((ramp, (left, top - 18 - BAR, left + 8, top - 18)))
        scene.write(self.legend, left, top - 5, 1)
        for share in 1, 0, -1:
            y = top - 18 - BAR * (1 - share) / 2
            sign = ("≥ " if share > 0 else "≤ ") if self._clips[share] else ""
            scene.write(
                plain(sign + number(share * round_limit(self.limit), 4)), left + 12, y, 1, size=9.5
            )


def round_limit(limit: float) -> float:
    return float(f"{limit:.2g}")


def usual_limit(values: np.ndarray) -> float:
    """The largest size that is not an outlier, or 0."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(sizes[sizes / OUTLIER <= np.quantile(sizes, 0.9)].max()) if len(sizes) else 0.0
