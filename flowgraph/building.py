"""What the functions that build networks, or derive one from another, have in common."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

from flowgraph.branches import Node
from flowgraph.errors import NetworkError, NotFoundError, listing
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity

Function = str | Nonlinearity
PerNode = float | Mapping[Node, float]

MAX_LINKS = 20_000_000
"""The most links that a ready-made network will have."""


def unconnected(
    sizes: Sequence[int], function: Function, output: Function
) -> tuple[Network, list[list[Node]]]:
    """A network of inputs and unconnected units, and their names layer by layer."""
    net = Network()
    (inputs,), (outputs,) = numbered("x", sizes[:1]), numbered("o", sizes[-1:])
    hidden = numbered("h", sizes[1:-1])
    for name in inputs:
        net.add_input(name)
    for name in itertools.chain(*hidden):
        net.add_unit(name, function)
    for name in outputs:
        net.add_unit(name, output)
        net.add_output(name)
    return net, [inputs, *hidden, outputs]


def numbered(letter: str, sizes: Iterable[int]) -> list[list[Node]]:
    """Names for layers of these sizes, counted from 1 through all of them."""
    numbers = itertools.count(1)
    return [[f"{letter}{next(numbers)}" for _ in range(size)] for size in sizes]


def randomized(net: Network, seed: int | None) -> Network:
    net.randomize(seed)
    return net


def check_counts(counts: Sequence[int], least: int = 0) -> None:
    for count in counts:
        if not (isinstance(count, Integral) and least <= count <= MAX_LINKS):
            raise NetworkError(f"{count!r} units: use a whole number from {least} to {MAX_LINKS:,}")


def check_links(links: int) -> None:
    if links > MAX_LINKS:
        raise NetworkError(f"{links:,} links are over the limit of {MAX_LINKS:,}: use fewer units")


def with_drives(net: Network, nodes: Sequence[Node]) -> Network:
    """A copy in which all that entered each of `nodes` enters `(node, "drive")` instead.

    The weights keep their order.
    """
    drives = {node: (node, "drive") for node in nodes}
    for node, drive in drives.items():
        if node not in net:
            raise NotFoundError(f"the network has no node {node!r}: see its nodes")
        if drive in net:
            raise NetworkError(f"{node!r} needs the name {drive!r} for what drives it: free it")
    result = net.copy()
    edges = list(result.edges.data())
    result.clear_edges()
    for node, drive in drives.items():
        marks = result.nodes[node]
        result.add_node(
            drive, **{key: marks.pop(key) for key in ("input", "product") if key in marks}
        )
    result.add_edges_from((u, drives.get(v, v), branch) for u, v, branch in edges)
    return result


def per_node(values: PerNode, nodes: Sequence[Node], name: str, default: float) -> list[float]:
    """A number for each node, from one for all or a dict for some."""
    given = values if isinstance(values, Mapping) else dict.fromkeys(nodes, values)
    known = set(nodes)
    for node, value in given.items():
        if node not in known:
            raise NotFoundError(f"{name} has {node!r}, but is only for {listing(nodes)}")
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"{name} is {value!r} for {node!r}: use a finite number, or a dict")
    return [float(given.get(node, default)) for node in nodes]
