"""The proof of the backpropagation rule in figure C1.2.13, as networks that run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowgraph.analysis.dynamics import one_pattern
from flowgraph.branches import Edge, Node, finite
from flowgraph.building.common import find_gain, set_ports
from flowgraph.errors import ConvergenceError, NetworkError
from flowgraph.network import Network, require_network, require_node
from flowgraph.program import compile
from flowgraph.results import Signals
from flowgraph.transforms import linearize, transpose


@dataclass(frozen=True)
class Step:
    """One network of the proof.

    Attributes
    ----------
    title : str
    network : Network
    x : ndarray
        The pattern that it runs on.
    output : float
        What comes out: o + do in the first three steps, do in the fourth, and then ∂o/∂w.
    derivative : float
        ∂o/∂w, from that output alone.
    """

    title: str
    network: Network
    x: np.ndarray
    output: float
    derivative: float


@dataclass(frozen=True)
class Proof:
    """The six `steps` for one `branch`, from j to i, where the network's output is `o`.

    `y` is the branch's input y_j. `s_bar` is s̄_i, which the transposed network gives for an input
    of 1. Their product is ∂o/∂w.
    """

    branch: Edge
    y: float
    s_bar: float
    o: float
    dw: float
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return "\n".join(f"{step.derivative:.5g}  {step.title}" for step in self.steps)


def proof(
    net: Network,
    x: ArrayLike,
    branch: Edge,
    *,
    target: Node = None,
    values: Mapping[Any, float] | None = None,
    dw: float = 1e-6,
) -> Proof:
    """Build and run each network of the proof that ∂o/∂w = y_j·s̄_i (figure C1.2.13).

    The first three are nonlinear and take the finite increment `dw`, so their derivatives are
    off by the order of `dw`. The last three are linear, and exact. `drawing.draw_proof` draws
    all six.

    Parameters
    ----------
    x : array_like
        One pattern.
    branch : tuple
        A gain `(u, v)`, where `v` may be a unit. It is incremented alone, even if it is tied.
    target : node, optional
        Where o is read. By default, at the only output.
    values : dict, optional
        A number for each sympy symbol in the gains, by the symbol or by its name.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.topologies.fully_recurrent(1, 2, 1, delay=0)
    >>> print(proof(net, [0.5], ("h1", "h2")))
    -0.1143  (a) The network, with w changed to w + dw
    -0.1143  (b) The increment as an extra branch
    -0.1143  (c) The extra branch fed by an input y_j
    -0.1143  (d) Linearized, so that only increments flow
    -0.1143  (e) Divided by dw
    -0.1143  (f) Transposed
    """
    require_network(net)
    if net.sequential:
        raise NetworkError("the proof is for a network without delays: unroll it first")
    if not (isinstance(dw, float | int) and math.isfinite(dw) and dw):
        raise ValueError(f"dw={dw!r}: use a small number other than 0")
    u, v = find_gain(net, branch, "branch")
    if target is None and len(net.outputs) != 1:
        raise NetworkError(f"the network has {len(net.outputs)} outputs: choose one with target=")
    require_node(net, target := net.outputs[0] if target is None else target)
    base = _with_numbers(net, {} if values is None else values)
    set_ports(base, "output", [target])
    for constraint in "tie", "bounds":
        base[u][v].pop(constraint, None)
    signals = _run(base, pattern := one_pattern(base, x))
    y, o = signals[u].item(), signals.outputs.item()
    extra = next(name for k in itertools.count() if (name := "tap" + "′" * k) not in net)

    changed = base.copy()
    changed[u][v]["weight"] = float(base[u][v]["weight"]) + dw

    parallel = base.copy()
    parallel.add_gain(u, extra, 1.0, trainable=False)
    parallel.add_gain(extra, v, dw)

    driven = base.copy()
    driven.add_input(extra)
    driven.add_gain(extra, v, dw)

    linear = linearize(base, signals)
    set_ports(linear, "input", [extra])
    linear.add_gain(extra, v, dw)

    divided = linear.copy()
    divided[extra][v]["weight"] = 1.0

    def step(title: str, network: Network, x: ArrayLike, rest: float, scale: float) -> Step:
        x = np.reshape(x, (1, -1))
        value = _run(network, x).outputs.item()
        return Step(title, network, x, value, (value - rest) / scale)

    steps = (
        step("(a) The network, with w changed to w + dw", changed, pattern, o, dw),
        step("(b) The increment as an extra branch", parallel, pattern, o, dw),
        step("(c) The extra branch fed by an input y_j", driven, np.append(pattern, y), o, dw),
        step("(d) Linearized, so that only increments flow", linear, y, 0, dw),
        step("(e) Divided by dw", divided, y, 0, 1),
        step("(f) Transposed", transpose(divided), y, 0, 1),
    )
    s_bar = _run(steps[-1].network, np.ones((1, 1))).outputs.item()
    return Proof((u, v), y, s_bar, o, dw, steps)


def _with_numbers(net: Network, values: Mapping[Any, float]) -> Network:
    """A copy in which `values` stand for the symbols."""
    if not isinstance(values, Mapping):
        raise ValueError(f"values={values!r}: give a dict from symbols to numbers")
    given = {str(symbol): value for symbol, value in values.items()}
    for name, value in given.items():
        if not (isinstance(value, Real) or getattr(value, "is_comparable", False)):
            raise ValueError(f"values[{name!r}] is {value!r}: use a real number")
    result = net.copy()
    for u, v, branch in result.edges.data():
        symbols = getattr(branch.get("weight"), "free_symbols", ())
        if missing := sorted({str(symbol) for symbol in symbols} - given.keys()):
            raise NetworkError(
                f"the gain of {u!r} -> {v!r} has the symbol {missing[0]}, but the proof runs on "
                f"numbers: give one for each symbol, as in values={{{missing[0]!r}: 0.5}}"
            )
        if symbols:
            gain = branch["weight"].subs({symbol: given[str(symbol)] for symbol in symbols})
            branch["weight"] = finite(gain, "weight", u, v)
    return result


def _run(net: Network, x: np.ndarray) -> Signals:
    """Differences of outputs need fixed points that are as exact as the loops allow."""
    for tolerance in 1e-14, 1e-12:
        try:
            return compile(net, tolerance=tolerance).forward(x)
        except ConvergenceError:
            continue
    return compile(net).forward(x)
