"""Trace a NaN in a result back to the node where it began."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.errors import NumericalError
from flowgraph.graph.wiring import Wiring


def explain(
    wiring: Wiring,
    order: list[int],
    observe: Callable[[Data, list[int]], np.ndarray],
    data: Data,
    vector: np.ndarray | None,
) -> NoReturn:
    """`order` has the nodes as they are computed, and `vector` is the gradient, if there is one."""
    size = max(1, 1_000_000 // (len(order) * data.steps))
    for part in data.batches(size):
        signals = observe(part.compact(), order)
        for row, column in np.argwhere(~np.isfinite(signals))[:1]:
            node, value = order[column], dict(zip(order, signals[row]))
            causes = [
                f", after {wiring.functions[edge].name}({value[wiring.sources[edge]]})"
                for edge in wiring.incoming[node]
                if edge in wiring.functions
            ]
            raise NumericalError(
                f"node {wiring.nodes[node]!r} is {value[node]} for {data.place(part.rows[row])}"
                f"{''.join(causes[:1])}: change the data or the weights so that it stays finite"
            )
    what = "the cost or a derivative"
    if vector is not None and np.isnan(vector).any():
        u, v = wiring.edge(wiring.free_edges[np.isnan(vector).argmax()])
        what = f"the derivative for branch {u!r} -> {v!r}"
    raise NumericalError(
        f"{what} is NaN although the signals are finite: check the slopes of the "
        "nonlinearities, and the scale of the data and the weights"
    )
