"""A network joined to its own linearized or backpropagation network is again a network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowgraph.branches import Cofactor, Node, Slope, varies
from flowgraph.building.common import set_ports
from flowgraph.data.arrays import Data
from flowgraph.engine.planning.numbered import numbered
from flowgraph.errors import NetworkError
from flowgraph.graph.wiring import Gains, Wiring, read
from flowgraph.network import Network, require_network
from flowgraph.running.snapshot import Snapshot
from flowgraph.transforms import linearize


def join(net: Network, linear: Network, tag: str = "twin") -> Network:
    """One network that holds both `net` and a linear network made from it.

    `linear` is `linearize(net)` or its transpose, with symbols for gains. Its node n becomes
    `(n, tag)`, and its inputs and outputs follow those of `net`. Each symbol becomes a product
    with the signals that it stands for, and each weight is tied to its twin. So the result can
    be run, and linearized and transposed in turn, which gives second derivatives.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.Network()
    >>> net.add_input("x"); net.add_nonlinear("x", "y", "square"); net.add_output("y")
    >>> both = join(net, fg.transpose(fg.linearize(net)))
    >>> fg.forward(both, [3.0, 1.0]).outputs  # y, and dy/dx
    array([9., 6.])
    """
    require_network(net)
    require_network(linear)
    turned = linear.graph.get("transposed", False) != net.graph.get("transposed", False)
    if turned and net.sequential:
        raise NetworkError(
            "a sequential backpropagation network runs backward in time: unroll the network "
            "first, or join it to its linearized network"
        )
    if any((node, tag) in net for node in linear):
        raise NetworkError(f"the network has nodes tagged {tag!r} already: pass another tag")
    joint = net.copy()
    for node, marks in linear.nodes.data():
        joint.add_node((node, tag), **{"lags": True} if marks.get("lags") else {})
    for u, v, branch in linear.edges.data():
        gain, original = branch.get("weight"), joint.get_edge_data(*(v, u) if turned else (u, v))
        numbers = varies(gain) and isinstance(gain, np.ndarray)
        if original is None or "function" in branch or (numbers and "weight" not in original):
            raise NetworkError(f"branch {u!r} -> {v!r} is not from linearize(net) without signals")
        if isinstance(gain, Slope | Cofactor):
            product = (u, v, tag)
            joint.add_product(product, [(u, tag), *_factors(joint, gain)])
            joint.add_gain(product, (v, tag), 1.0, trainable=False)
            continue
        if "weight" in branch and not varies(gain) and original.get("trainable", True):
            if original.get("tie") is None:
                original["tie"] = ("branch", u, v, tag)
            branch = branch | {"tie": original["tie"]}
        joint.add_edge((u, tag), (v, tag), **branch)
    for node in linear.inputs:
        joint.add_input((node, tag))
    for node in linear.outputs:
        joint.add_output((node, tag))
    return joint


def _factors(joint: Network, gain: Slope | Cofactor) -> Sequence[Node]:
    if isinstance(gain, Cofactor):
        return gain.factors
    slope = (gain.source, gain.target, "slope")
    if slope not in joint:
        joint.add_nonlinear(gain.source, slope, gain.function.differentiated())
    return [slope]


def with_increments(net: Network, wiring: Wiring, as_signals: bool) -> Network:
    """A numbered network joined to the increments that a change of its free weights causes.

    As in figure C1.2.13, the change dw of the gain j → i adds y_j·dw into node i's twin. The
    changes are the nodes ("change", k), or else gains with labels that follow those of the edges.
    """
    linear = linearize(net)
    set_ports(linear, "input", [])
    joint = join(net, linear)
    for edge in wiring.trained[0].tolist():
        source: Node = wiring.sources[edge]
        twin, place = (wiring.targets[edge], "twin"), int(wiring.free[edge])
        if edge in wiring.delays:
            joint.add_node(source := ("first step", edge))
            if not as_signals:
                joint.add_delay("nothing", source, initial=1.0)
        if as_signals:
            joint.add_node(("change", place))
            joint.add_product(("increment", edge), [source, ("change", place)])
            joint.add_gain(("increment", edge), twin, 1.0, trainable=False)
        else:
            joint.add_edge(
                source, twin, weight=0.0, trainable=False, label=len(wiring.sources) + place
            )
    return joint


class Derived:
    """A network made from a snapshot's wiring, which takes its gains from any such snapshot."""

    def __init__(self, net: Network) -> None:
        self.symbolic, self._gains = read(net)
        self.wiring = replace(self.symbolic, varying=dict.fromkeys(self.symbolic.varying))
        self.labels = np.array([label for _, _, label in net.edges.data("label", -1)], int)
        self._plans: dict[Any, Any] = {}

    @staticmethod
    def of(snapshot: Snapshot, cost: Any, make: Callable[..., Network], *options: Any) -> Derived:
        """`make(net, wiring, *options)`, for the numbered network whose outputs `cost` reads."""
        wiring, outputs = snapshot.wiring, snapshot.scored(cost)
        if wiring.varying:
            u, v = wiring.edge(next(iter(wiring.varying)))
            raise NetworkError(
                f"the gain of {u!r} -> {v!r} varies, which this method cannot take: make it an "
                "input to a product node, or use a first-order method"
            )
        key = make, outputs, *options
        if key not in snapshot.plans:
            net = numbered(wiring, outputs)
            for edge, pair in enumerate(zip(wiring.sources, wiring.targets)):
                if edge not in wiring.functions and pair[1] not in wiring.products:
                    net.edges[pair].update(label=edge, trainable=bool(wiring.free[edge] >= 0))
                if wiring.delays.get(edge):
                    net.edges[pair]["initial"] = 1.0
            snapshot.plans[key] = Derived(make(net, wiring, *options))
        return snapshot.plans[key]

    def snapshot(self, parent: Snapshot, values: np.ndarray | None = None) -> Snapshot:
        """With `values` by label, or else the parent's gains."""
        values = np.append(parent.gains.constant if values is None else values, 0.0)
        gains = np.where(self.labels < 0, self._gains.constant, values[self.labels])
        return Snapshot(
            self.wiring, Gains(gains, {}), parent.dtype, parent.settling, self._plans, parent.calls
        )

    def state(self, parent: Snapshot, data: Data) -> np.ndarray | None:
        """The parent's state for this network, whose other nodes start at 0."""
        if data.state is None:
            return None
        own = Snapshot(self.wiring, self._gains, parent.dtype, parent.settling, self._plans)
        known: dict[Any, int] = {column: k for k, column in enumerate(parent.columns)}
        places = [known.get((self.wiring.nodes[node], past), -1) for node, past in own.columns]
        return np.pad(data.state, ((0, 0), (0, 1))).take(places, axis=1)

    def collect(self, parent: Snapshot, vector: np.ndarray) -> np.ndarray:
        """The gradient for the parent's free weights, from this network's."""
        places = parent.wiring.free[self.labels[self.wiring.free_edges]]
        return np.bincount(places, vector, len(parent.wiring.free_edges)).astype(parent.dtype)
