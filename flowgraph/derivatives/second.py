"""Second derivatives. None has a pass of its own: each is the gradient of a derived network."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from flowgraph.building.common import set_ports
from flowgraph.data.arrays import NO_SPANS, Data
from flowgraph.derivatives.joint import Derived, join, with_increments
from flowgraph.errors import NetworkError
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network
from flowgraph.nonlinearities import unknown
from flowgraph.running.costs import Cost, curvature_along, curvature_diagonal
from flowgraph.running.patterns import chunks
from flowgraph.running.snapshot import Snapshot, score
from flowgraph.transforms import linearize, transpose


def hessian_vector(snapshot: Snapshot, data: Data, cost: str | Cost, v: np.ndarray) -> np.ndarray:
    """H·v is the gradient of g·v.

    By the transposition theorem g·v = Σ y_j·s̄_i·v_ji = Σ ∂E/∂o·ȯ, where ȯ is the increment that
    the change v causes. The second form runs forward in time, so it serves sequences too.
    """
    derived = _differentiable(Derived.of(snapshot, cost, with_increments, False))
    joint = derived.snapshot(snapshot, np.concatenate([snapshot.gains.constant, v]))
    data = replace(data, state=derived.state(snapshot, data))
    o, increments = np.hsplit(joint.observe(data), 2)
    errors = score(cost, o, data.d, data.mask)[1]
    both = np.hstack([curvature_along(cost, o, data.d, data.mask, increments), errors])
    probe = replace(data, d=both.astype(snapshot.dtype), mask=None)
    return derived.collect(snapshot, joint.backpropagate(probe, "quadratic", given=True)[1])


def roughness(snapshot: Snapshot, data: Data, gradient: bool) -> tuple[float, Any]:
    """Σ(∂²o/∂x²)² over patterns, outputs and inputs, and its gradient."""
    derived = _differentiable(Derived.of(snapshot, None, _second_increments))
    joint, count = derived.snapshot(snapshot), len(snapshot.wiring.inputs)
    x = np.hstack([data.x, np.zeros((len(data.x), 3 * count), snapshot.dtype)])
    probe = replace(
        data, x=x, d=np.zeros_like(data.d), mask=None, state=derived.state(snapshot, data)
    )
    total, vector = 0.0, np.zeros(len(snapshot.wiring.free_edges))
    for k in range(count):
        x[:, [count + k, 2 * count + k]] = 1
        value, part, _ = joint.backpropagate(probe, "quadratic", "weights" if gradient else "cost")
        x[:, count:] = 0
        total, vector = total + value, vector + (derived.collect(snapshot, part) if gradient else 0)
    return total, vector


def _second_increments(net: Network, wiring: Wiring) -> Network:
    if wiring.delays:
        raise NetworkError("the curvature penalty needs a network without delays: unroll it first")
    once = join(net, linearize(net), "first")
    twice = join(once, linearize(once), "second")
    set_ports(twice, "output", twice.outputs[-len(net.outputs) :])
    return twice


def _differentiable(derived: Derived) -> Derived:
    for function in derived.wiring.functions.values():
        if function.derivative is unknown:
            name = function.name.removesuffix("'")
            raise NetworkError(
                f"this needs the second derivative of {name!r}: write "
                "Nonlinearity(name, f, Nonlinearity('slope', df, ddf))"
            )
    return derived


def diagonal_hessian(snapshot: Snapshot, data: Data, cost: str | Cost) -> np.ndarray:
    """Σ y_j²·∂²E/∂s_i², with the second factor from the backpropagation network, gains squared.

    As in Becker and Le Cun's method, paths are taken not to interfere.
    """
    wiring, outputs = snapshot.wiring, list(snapshot.scored(cost))
    back, pairs = (
        Derived.of(snapshot, cost, _backpropagation),
        Derived.of(snapshot, cost, _branches),
    )
    squared, products = (
        back.snapshot(snapshot, snapshot.gains.constant**2),
        pairs.snapshot(snapshot),
    )
    names: Any = pairs.wiring.nodes
    sources, targets = (
        [names[n][0] for n in ends] for ends in (pairs.wiring.inputs, pairs.wiring.outputs)
    )
    total = np.zeros(len(wiring.free_edges))
    for part in chunks(data, len(wiring.nodes)):
        y = snapshot.observe(part, range(len(wiring.nodes)))
        diagonal = curvature_diagonal(cost, y[:, outputs], part.d, part.mask)
        signals = dict(enumerate(y.T))
        symbols: Any = back.symbolic.varying.values()
        gains = [np.broadcast_to(symbol.at(signals), len(y)) ** 2 for symbol in symbols]
        x = np.column_stack([diagonal, *gains])
        spans = part.extents().ravel()
        spans[::2] = len(y) - spans[::2] - spans[1::2]
        reversed_run = replace(
            part, x=np.array(x[::-1], snapshot.dtype, order="C"), spans=spans, state=None
        )
        errors = squared.observe(reversed_run, targets)[::-1].copy()
        rows = Data(
            np.ascontiguousarray(y[:, sources] ** 2), len(y), 1, (len(y),), NO_SPANS, errors
        )
        total += pairs.collect(snapshot, products.backpropagate(rows, "quadratic", given=True)[1])
    return total


def _backpropagation(net: Network, wiring: Wiring) -> Network:
    return transpose(linearize(net))


def _branches(net: Network, wiring: Wiring) -> Network:
    """The free gains alone, each from an input to an output, to multiply what is at its ends."""
    bare = Network()
    for u, v, branch in net.edges.data():
        if branch.get("trainable"):
            bare.add_edge((u, "from"), (v, "to"), weight=0.0, label=branch["label"])
    for node in list(bare):
        (bare.add_input if node[1] == "from" else bare.add_output)(node)
    return bare
