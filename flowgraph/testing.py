"""Hypothesis strategies for random networks, to test your own functions over graphs.

This module needs the `testing` extra.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowgraph.branches import BIAS
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.support.extras import require

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = require("hypothesis.strategies", "testing")

__all__ = ["datasets", "networks", "problems"]

SMOOTH = "tanh", "logistic", "arctan", "scaled_arctan", "gaussian", "sin", "softplus", "identity"


@st.composite
def networks(
    draw: st.DrawFn,
    *,
    max_nodes: int = 8,
    loops: bool = True,
    delays: bool = True,
    products: bool = True,
    ties: bool = True,
    linear: bool = False,
    functions: Sequence[str | Nonlinearity] = SMOOTH,
) -> Network:
    """Networks of any shape, with at least one input and one output.

    Each option allows a feature, and `linear` leaves out all that `transpose` would refuse.
    Inputs may have incoming branches and outputs outgoing ones. Feedback is weak and products
    take bounded factors, so on `datasets` the loops settle and the signals stay moderate.
    """
    count = draw(st.integers(1, max_nodes))
    numbers = st.integers(0, count - 1)
    weights = st.integers(-1000, 1000).map(lambda k: k / 1000)
    net = Network()
    net.add_nodes_from(draw(st.permutations(range(count))))
    for node in draw(st.lists(numbers, min_size=1, max_size=3, unique=True)):
        net.add_input(node)
    for node in draw(st.lists(numbers, min_size=1, max_size=3, unique=True)):
        net.add_output(node)

    shared: dict[tuple[bool, int], float] = {}

    def gain(u: object, v: object, weak: bool) -> None:
        weight = draw(weights) * (0.25 / count if weak else 1.0)
        tie = (weak, draw(st.integers(0, 1))) if ties and draw(st.integers(0, 2)) == 2 else None
        if tie is None:
            net.add_gain(u, v, weight, trainable=draw(st.integers(0, 5)) < 5)
        else:
            net.add_gain(u, v, shared.setdefault(tie, weight), tie=tie)

    kinds = ["gain", "gain"] + ["delay"] * delays
    kinds += [] if linear else ["nonlinear", "unit", "bias"] + ["product"] * products
    pairs = st.lists(
        st.tuples(numbers, numbers), min_size=count - 1, max_size=2 * count, unique=True
    )
    for u, v in draw(pairs):
        kind, inner, back = draw(st.sampled_from(kinds)), ("via", u, v), u >= v
        if kind == "delay":
            start: dict[str, Any] = {"initial": draw(weights), "trainable": draw(st.booleans())}
            net.add_delay(u, inner if back else v, **{} if linear else start)
            if back:
                gain(inner, v, weak=True)
        elif kind == "bias":
            if not net.has_edge(BIAS, v):
                gain(BIAS, v, weak=False)
        elif back and not loops:
            continue
        elif kind == "gain":
            gain(u, v, weak=back)
        elif kind == "nonlinear" and not back:
            net.add_nonlinear(u, v, draw(st.sampled_from(functions)))
        elif kind == "product":
            others = st.integers(0, u if loops else v - 1)
            factors = list(dict.fromkeys([u, *draw(st.lists(others, max_size=2))]))
            for factor in factors:
                net.add_nonlinear(factor, (*inner, factor), "tanh")
            net.add_product(inner, [(*inner, factor) for factor in factors])
            gain(inner, v, weak=max(factors) >= v)
        else:
            net.add_unit(inner, draw(st.sampled_from(functions)), bias=draw(weights))
            gain(u, net.sum_of(inner), weak=False)
            gain(inner, v, weak=back)
    return net


@st.composite
def datasets(
    draw: st.DrawFn, net: Network, *, max_patterns: int = 5, max_steps: int = 5
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs x and targets d, between -1 and 1, in the shapes that `net` takes."""
    shape = [draw(st.integers(1, max_patterns))]
    if net.sequential:
        shape.append(draw(st.integers(1, max_steps)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    x, d = (rng.uniform(-1, 1, (*shape, len(nodes))) for nodes in (net.inputs, net.outputs))
    return x, d


@st.composite
def problems(draw: st.DrawFn, **options: Any) -> tuple[Network, np.ndarray, np.ndarray]:
    """A network from `networks(**options)`, with x and d from `datasets`."""
    net = draw(networks(**options))
    return net, *draw(datasets(net))
