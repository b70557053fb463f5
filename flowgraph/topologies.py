"""Ready-made networks. Each is built with `Network`'s own builders.

Inputs are named x1, x2, ..., hidden units h1, h2, ... and output units o1, o2, .... In place of
the number of inputs or of outputs, give a list of names or a data frame's columns. Hidden units
use `function` and output units `output`. Weights are drawn from `seed` and scaled by fan-in.
"""

import itertools
from collections.abc import Iterable, Sequence

import networkx as nx

from flowgraph.branches import BIAS, Node
from flowgraph.building.common import Function, Ports, check_links, counts, randomized, unconnected
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.network import Network

__all__ = ["from_networkx", "fully_connected", "fully_recurrent", "layered"]


def layered(
    sizes: Sequence[Ports],
    function: Function = "tanh",
    *,
    output: Function = "identity",
    shortcuts: bool = False,
    seed: int = 0,
) -> Network:
    """Full layers of the given sizes, inputs first (figure C1.2.4).

    The first and the last size may be lists of names, such as a data frame's columns. With
    `shortcuts`, each layer also receives from every earlier one (figure C1.2.5).

    Examples
    --------
    >>> len(layered([4, 8, 3]).weights), len(layered([4, 8, 3], shortcuts=True).weights)
    (67, 79)
    >>> layered([["length", "mass"], 8, 1]).inputs
    ['length', 'mass']
    """
    if len(sizes) < 2:
        raise NetworkError(f"sizes={sizes!r}: give at least the numbers of inputs and outputs")
    widths = counts(sizes, least=1)
    fan_in = itertools.accumulate(widths) if shortcuts else widths
    check_links(sum(a * b for a, b in zip(fan_in, widths[1:])))
    net, (sources, *layers) = unconnected(sizes, function, output)
    for layer in layers:
        net.connect(sources, layer, 0.0)
        sources = sources + layer if shortcuts else layer
    return randomized(net, seed)


def fully_connected(
    inputs: Ports,
    hidden: int,
    outputs: Ports,
    function: Function = "tanh",
    *,
    output: Function = "identity",
    seed: int = 0,
) -> Network:
    """Every link that a feedforward network allows (figure C1.2.6)."""
    first, *rest = counts([inputs, hidden, outputs])
    check_links(sum(rest) * (2 * first + sum(rest)) // 2)
    net, (sources, inner, outer) = unconnected([inputs, hidden, outputs], function, output)
    for unit in inner + outer:
        net.connect(sources, unit, 0.0)
        sources.append(unit)
    return randomized(net, seed)


def fully_recurrent(
    inputs: Ports,
    hidden: int,
    outputs: Ports,
    function: Function = "tanh",
    *,
    output: Function = "identity",
    delay: int = 1,
    seed: int = 0,
) -> Network:
    """Hidden units that all feed each other and themselves, read by a layer of output units.

    The links among hidden units take `delay` steps. With `delay=0` the network is not
    sequential, but settles to a fixed point.
    """
    total = sum(counts([inputs, hidden, outputs]))
    check_links(hidden * total)
    net, (sources, inner, outer) = unconnected([inputs, hidden, outputs], function, output)
    net.connect(sources, inner, 0.0)
    net.connect(inner, inner, 0.0, delay=delay)
    net.connect(inner, outer, 0.0)
    return randomized(net, seed)


def from_networkx(
    graph: nx.DiGraph,
    inputs: Iterable[Node],
    outputs: Iterable[Node],
    function: Function = "tanh",
    *,
    output: Function = "identity",
    delay: int = 0,
    seed: int = 0,
) -> Network:
    """Make a unit of each node of a directed graph that is not an input, and a link of each edge.

    Links that lie on a loop take `delay` steps, so by default loops settle to a fixed point.
    An edge's `weight` and `delay` and a node's `function` and `bias` are used where present.

    Examples
    --------
    >>> net = from_networkx(nx.DiGraph([("x", "h"), ("h", "h"), ("h", "y")]), ["x"], ["y"], delay=1)
    >>> net.sequential, len(net.weights)
    (True, 5)
    """
    if not isinstance(graph, nx.DiGraph):
        raise NetworkError("from_networkx needs a directed networkx graph: try graph.to_directed()")
    inputs, outputs = list(inputs), list(outputs)
    for node in inputs + outputs:
        if node not in graph:
            raise NotFoundError(f"{node!r} is named as an input or output, but is not in the graph")
    net, given, last = Network(), set(inputs), set(outputs)
    for node in inputs:
        net.add_input(node)
    for node, own in graph.nodes.data("function"):
        if node not in given:
            net.add_unit(node, own or (output if node in last else function))
    for node in outputs:
        net.add_output(node)

    loop = {n: k for k, nodes in enumerate(nx.strongly_connected_components(graph)) for n in nodes}
    kept: list[tuple[Node, Node, float | None]]
    kept = [(BIAS, n, bias) for n, bias in graph.nodes.data("bias") if n not in given]
    for u, v, link in graph.edges.data():
        steps = link.get("delay", delay if loop[u] == loop[v] else 0)
        net.connect(u, v, 0.0, delay=steps)
        kept.append(((u, "delay", steps) if steps else u, v, link.get("weight")))
    randomized(net, seed)
    for u, v, weight in kept:
        if weight is not None:
            net.set_weight(u, net.sum_of(v), weight)
    return net
