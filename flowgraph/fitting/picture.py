"""The picture of a fit: data, model, bands and residuals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flowgraph.data.arrays import numbers
from flowgraph.graph.wiring import Wiring
from flowgraph.support.canvas import NotebookFigure
from flowgraph.support.ranges import Whole, check

MAX_OUTPUTS = 12

_MODEL, _DATA = "#0072B2", "0.25"
_CURVE = 400  # points along a curve
_MANY = 5000  # points, beyond which a vector file holds them as an image


def picture(
    wiring: Wiring, data: Any, band: Callable[..., Any], t: Any, record: int, level: float
) -> Figure:
    names = [str(wiring.nodes[node]) for node in wiring.outputs]
    if len(names) > MAX_OUTPUTS:
        raise ValueError(f"a picture has room for {MAX_OUTPUTS} outputs: draw these from band()")
    check("record", record, Whole(0, data.count - 1 if wiring.delays else 0))
    first, length = data.extents()[record] if wiring.delays else (0, len(data.x))
    rows = slice(first, first + length)

    def table(parts: Any) -> np.ndarray:
        whole = np.concatenate(parts) if isinstance(parts, list) else parts
        return whole.reshape(-1, len(names))

    def bands(*x: Any) -> list[np.ndarray]:
        inner, outer = (band(*x, level=level, noise=noise) for noise in (False, True))
        return [table(part) for part in (*inner[:3], *outer[1:3])]

    curves = [curve[rows] for curve in bands()]
    fitted, d = curves[0], data.d[rows]
    if data.mask is not None:
        d = np.where(data.mask[rows] > 0, d, np.nan)
    if t is not None:
        places, label = numbers(t, "t", float).reshape(-1, 1), str(getattr(t, "name", None) or "")
        if len(places) != length:
            raise ValueError(f"t has {len(places)} values for {length} points: give one for each")
    elif wiring.delays or not wiring.inputs:
        places, label = np.arange(length)[:, None], "step" if wiring.delays else "pattern"
    elif len(wiring.inputs) == 1:
        places, label = data.x[:, :1], str(wiring.nodes[wiring.inputs[0]])
    else:
        places, label = fitted, "model"
    along = places
    if t is None and not wiring.delays and len(wiring.inputs) == 1 and data.mask is None:
        along = np.union1d(places, np.linspace(places.min(), places.max(), _CURVE))[:, None]
        curves = bands(along)

    figure = NotebookFigure((7, 0.7 + 2.9 * len(names)), layout="constrained")
    axes = figure.subplots(
        2 * len(names), sharex=places is not fitted, height_ratios=[3, 1] * len(names)
    )
    measured = max(1, np.isfinite(d).sum(axis=0).max())
    dots = {"color": _DATA, "linestyle": "none", "marker": "o", "markeredgewidth": 0}
    dots |= {"markersize": np.clip(40 / measured**0.5, 1.2, 4), "rasterized": measured > _MANY}
    for k, (name, above, below) in enumerate(zip(names, axes[::2], axes[1::2])):
        at, line = places[:, k % places.shape[1]], along[:, k % along.shape[1]]
        order = np.argsort(line)
        line, (model, *limits) = line[order], (curve[order, k] for curve in curves)
        above.plot(at, d[:, k], label="data", **dots)
        above.plot(line, model, color=_MODEL, linewidth=1.3, label="model")
        below.plot(at, d[:, k] - fitted[:, k], **dots)
        below.axhline(0, color=_MODEL, linewidth=1)
        for ax, zero in (above, 0), (below, model):
            for ends, alpha, what in (limits[:2], 0.35, "model"), (limits[2:], 0.13, "data"):
                known = ~np.isnan(ends[0])
                ax.fill_between(
                    line[known],
                    *((end - zero)[known] for end in ends),
                    color=_MODEL,
                    alpha=alpha,
                    linewidth=0,
                    label=f"{100 * level:g}% band of the {what}",
                    rasterized=length > _MANY,
                )
            ax.spines[["top", "right"]].set_visible(False)
        above.set_ylabel(name, parse_math=False)
        below.set_ylabel("residual")
    axes[-1].set_xlabel(label, parse_math=False)
    figure.align_ylabels()
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    return figure
