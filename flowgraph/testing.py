"""For your own tests: an assertion of the laws, and hypothesis strategies for random networks.

The strategies need the `testing` extra. The assertion does not.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from flowgraph.analysis.laws import assert_laws
from flowgraph.branches import BIAS
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.support.extras import require

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

__all__ = ["assert_laws", "datasets", "networks", "problems"]

SMOOTH = "tanh", "logistic", "arctan", "scaled_arctan", "gaussian", "sin", "softplus", "identity"

P = ParamSpec("P")
T = TypeVar("T")


def _strategies() -> Any:
    return require("hypothesis.strategies", "testing")


def _composite(drawn: Callable[Concatenate[DrawFn, P], T]) -> Callable[P, SearchStrategy[T]]:
    """hypothesis's `composite`, put off until the first call."""

    @functools.wraps(drawn)
    def strategy(*arguments: P.args, **options: P.kwargs) -> SearchStrategy[T]:
        return _strategies().composite(drawn)(*arguments, **options)

    _, *parameters = inspect.signature(drawn).parameters.values()
    vars(strategy)["__signature__"] = inspect.Signature(parameters)
    return strategy


@_composite
def networks(
    draw: DrawFn,
    *,
    max_nodes: int = 8,
    loops: bool = True,
    delays: bool = True,
    products: bool = True,
    ties: bool = True,
    bounds: bool = False,
    linear: bool = False,
    functions: Sequence[str | Nonlinearity] = SMOOTH,
) -> Network:
    """Networks of any shape, with at least one input and one output.

    Each option allows a feature, and `linear` leaves out all that `transpose` would refuse.
    Inputs may have incoming branches and outputs outgoing ones. Feedback is weak and products
    take bounded factors, so on `datasets` the loops settle and the signals stay moderate.

    Some ties are named parameters, and some hold initial values as well as gains. With `bounds`,
    some weights have them, perhaps open at one end, and a weight may lie right on one.
    """
    st = _strategies()
    count = draw(st.integers(1, max_nodes))
    numbers = st.integers(0, count - 1)
    weights = st.integers(-1000, 1000).map(lambda k: k / 1000)
    net = Network()
    net.add_nodes_from(draw(st.permutations(range(count))))
    for node in draw(st.lists(numbers, min_size=1, max_size=3, unique=True)):
        net.add_input(node)
    for node in draw(st.lists(numbers, min_size=1, max_size=3, unique=True)):
        net.add_output(node)

    shared: dict[Any, tuple[float, dict[str, Any]]] = {}

    def weight(weak: bool) -> tuple[float, dict[str, Any]]:
        """A value and its options, which all branches of a tie share."""
        scale = 0.25 / count if weak else 1.0
        value = draw(weights) * scale
        options: dict[str, Any] = {"trainable": draw(st.integers(0, 5)) < 5}
        if bounds and draw(st.integers(0, 3)) == 3:
            lows, highs = (st.sampled_from([end, value, None]) for end in (-scale, scale))
            options["bounds"] = draw(st.tuples(lows, highs).filter(lambda ends: ends[0] != ends[1]))
        if not (ties and draw(st.integers(0, 2)) == 2):
            return value, options
        tie = draw(st.sampled_from([(weak, 0), "feedback" if weak else "gain"]))
        return shared.setdefault(tie, (value, options | {"tie": tie}))

    def gain(u: object, v: object, weak: bool) -> None:
        value, options = weight(weak)
        net.add_gain(u, v, value, **options)

    kinds = ["gain", "gain"] + ["delay"] * delays
    kinds += [] if linear else ["nonlinear", "unit", "bias"] + ["product"] * products
    pairs = st.lists(
        st.tuples(numbers, numbers), min_size=count - 1, max_size=2 * count, unique=True
    )
    for u, v in draw(pairs):
        kind, inner, back = draw(st.sampled_from(kinds)), ("via", u, v), u >= v
        if kind == "delay":
            initial, options = (0.0, {}) if linear else weight(weak=False)
            net.add_delay(u, inner if back else v, initial=initial, **options)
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


@_composite
def datasets(
    draw: DrawFn, net: Network, *, max_patterns: int = 5, max_steps: int = 5
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs x and targets d, between -1 and 1, in the shapes that `net` takes."""
    st = _strategies()
    shape = [draw(st.integers(1, max_patterns))]
    if net.sequential:
        shape.append(draw(st.integers(1, max_steps)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    x, d = (rng.uniform(-1, 1, (*shape, len(nodes))) for nodes in (net.inputs, net.outputs))
    return x, d


@_composite
def problems(draw: DrawFn, **options: Any) -> tuple[Network, np.ndarray, np.ndarray]:
    """A network from `networks(**options)`, with x and d from `datasets`."""
    net = draw(networks(**options))
    return net, *draw(datasets(net))
