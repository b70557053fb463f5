"""Edits for searching over topologies.

Each changes the network in place, and a call that fails leaves it as it was.
"""

from __future__ import annotations

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from flowgraph.branches import BIAS, Node, is_bias
from flowgraph.edits.cleanup import keep_sequential, simplify
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.graph.helpers import owner
from flowgraph.network import Network, require_network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.program import forward

__all__ = ["add_link", "add_unit", "hidden_units", "remove_unit", "simplify"]


def hidden_units(net: Network) -> list[Node]:
    """The units, other than inputs and outputs, that hold a nonlinearity or a product.

    A helper node, such as an LSTM's gate `("h1", "forget")`, counts as part of its unit.

    Examples
    --------
    >>> import flowgraph as fg
    >>> hidden_units(fg.layered([3, 2, 1]))
    ['h1', 'h2']
    """
    require_network(net)
    ports = {*net.inputs, *net.outputs}
    ends = (
        node
        for node, marks in net.nodes.data()
        if marks.get("product") or any("function" in b for b in net.pred[node].values())
    )
    units = dict.fromkeys(owner(node, net) for node in ends if node not in ports)
    return [unit for unit in units if unit not in ports]


def add_link(net: Network, source: Node, target: Node, *, delay: int = 0) -> None:
    """Link two units by a gain of 0, which changes no output until it is trained.

    A link that closes a loop without a `delay` makes the network settle to a fixed point.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.layered([2, 2, 1])
    >>> add_link(net, "x1", "o1")
    >>> net.get_weight("x1", "o1")
    0.0
    """
    require_network(net)
    net.connect(source, target, 0.0, delay=delay)


def add_unit(
    net: Network,
    name: Node,
    sources: Node | list[Node],
    targets: Node | list[Node],
    function: str | Nonlinearity = "tanh",
) -> None:
    """Add a unit with random gains from `sources` and gains of 0 to `targets`.

    No output changes, but the gains of 0 have a gradient, so training puts the unit to use. The
    random gains are drawn as by `Network.connect`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.layered([2, 2, 1])
    >>> before = fg.gradient(net, [[1.0, 2.0]], [1.0]).cost
    >>> add_unit(net, "new", ["x1", "h1"], "o1")
    >>> round(fg.gradient(net, [[1.0, 2.0]], [1.0]).cost - before, 12) == 0
    True
    """
    require_network(net)
    sums = [net.sum_of(unit) for unit in (targets if isinstance(targets, list) else [targets])]
    if name in net:
        raise NetworkError(f"{name!r} is already in use: give the unit another name")
    had_bias, attributes = BIAS in net, dict(net.graph)
    net.add_unit(name, function)
    try:
        net.connect(sources, name)
        net.connect(name, sums, 0.0)
    except BaseException:
        net.remove_nodes_from([name, (name, "sum"), *[BIAS] * (not had_bias)])
        net.graph.clear()
        net.graph.update(attributes)
        raise


def remove_unit(net: Network, unit: Node, x: ArrayLike | None = None) -> None:
    """Remove a unit with its links and its delay line, as if its output were 0.

    Its sum and its other helper nodes, such as gates, go with it unless they feed other units.
    With `x`, the biases of the units that it fed take up its mean on that data, where they are
    free and have no tie or bounds. Other units stay even if they are left unconnected: `simplify`
    removes those.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.layered([2, 3, 1])
    >>> remove_unit(net, "h2")
    >>> hidden_units(net), len(net.weights)
    (['h1', 'h3'], 9)
    """
    require_network(net)
    if unit not in net:
        raise NotFoundError(f"the network has no unit {unit!r}: see hidden_units(net)")
    if not _is_inner(net, unit):
        raise NetworkError(f"{unit!r} is an input, an output or the bias: choose a hidden unit")
    if owners := [v for v in net[unit] if unit == (v, "sum")]:
        raise NetworkError(f"{unit!r} is the sum of the unit {owners[0]!r}: choose a hidden unit")
    line, sequential = delayed_copies(net, unit), net.sequential
    gone = {*line, *_private_helpers(net, unit, line)}
    if any(net.nodes[v].get("product") and v not in gone for node in line for v in net[node]):
        raise NetworkError(f"{unit!r} is a factor of a product: remove that product first")
    if x is not None:
        signals = forward(net, x)
        means = [_mean(signals[node], node) for node in line]
        for node, mean in zip(line, means):
            for target, branch in net[node].items():
                bias = net.get_edge_data(BIAS, target, {})
                free = bias.get("trainable", True) and bias.get("tie") is None
                if "weight" in bias and free and not bias.get("bounds"):
                    bias["weight"] += mean * float(np.mean(branch.get("weight", 0.0)))
    net.remove_nodes_from(gone)
    if sequential:
        keep_sequential(net)


def _private_helpers(net: Network, unit: Node, line: list[Node]) -> set[Node]:
    """A unit's sum and other helper nodes, but for those that serve the rest of the network too."""
    own = {net.sum_of(unit), *(node for node in net if owner(node, {unit}) == unit)}
    helpers = {node for node in own.difference(line) if _is_inner(net, node)}
    inside = helpers.union(line)
    shared = [node for node in helpers if not inside.issuperset(net[node])]
    return helpers.difference(*nx.bfs_layers(nx.reverse_view(net.subgraph(helpers)), shared))


def delayed_copies(net: nx.DiGraph, unit: Node) -> list[Node]:
    """A unit, and the inner nodes that hold only its past values."""
    line = [unit]
    for node in line:
        line += [
            target
            for target, branch in net[node].items()
            if "delay" in branch
            and target != unit
            and len(net.pred[target]) == 1
            and _is_inner(net, target)
        ]
    return line


def _is_inner(net: nx.DiGraph, node: Node) -> bool:
    marks = net.nodes[node]
    return not ("input" in marks or "output" in marks or is_bias(node, marks))


def _mean(signal: np.ndarray | list[np.ndarray], node: Node) -> float:
    values = np.concatenate(signal) if isinstance(signal, list) else signal
    if not (values.size and np.isfinite(values).all()):
        raise ValueError(f"{node!r} has no finite mean on x: pass other data, or leave x out")
    return float(values.mean())
