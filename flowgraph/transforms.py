"""The chapter's three transformations. Each takes a network and returns a new one.

The backpropagation network of `net` is `transpose(linearize(net, signals))` (section C1.2.3.1).
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flowgraph.branches import (
    Cofactor,
    Node,
    Slope,
    checked_function,
    is_bias,
    kind,
    reverse_time,
    varies,
)
from flowgraph.errors import NetworkError
from flowgraph.graph.reading import constants
from flowgraph.graph.wiring import read
from flowgraph.network import Network, require_network
from flowgraph.support.ranges import COUNT, check

Branch = dict[str, Any]

MAX_UNROLLED = 10_000_000
"""The most nodes and branches that `unroll` will make."""

AT_OPERATING_POINT = (
    "linearize(net, forward(net, x[-1:], state=forward(net, x).state)) for the operating point "
    "that x ends at"
)


def linearize(net: Network, signals: Mapping[Node, np.ndarray] | None = None) -> Network:
    """The network that small increments see, around the state `signals`.

    Every node and edge is kept. A nonlinearity becomes the gain S'(s), with one value for each
    pattern and step, and a product becomes a sum. `BIAS` and initial values have no increment,
    so they fall silent. Without `signals`, the new gains are symbols.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.Network()
    >>> net.add_input("s"); net.add_nonlinear("s", "y", "square"); net.add_output("y")
    >>> fg.linearize(net, fg.forward(net, [[1.0], [3.0]])).edges["s", "y"]["weight"]
    array([2., 6.])
    """
    require_network(net)
    products = {node for node, marks in net.nodes.data() if marks.get("product")}
    nodes = {node: _plain_sum(node, marks) for node, marks in net.nodes.data()}

    def fixed(gain: Slope | Cofactor) -> Branch:
        return {"weight": gain if signals is None else gain.at(signals), "trainable": False}

    def edges() -> Iterator[tuple[Node, Node, Branch]]:
        for u, v, branch in net.branches():
            if "function" in branch and kind(u, v, branch) == "nonlinear":
                function = checked_function(branch["function"], u, v)
                branch = fixed(Slope(function, u, v)) | {"slope_of": function}
            elif "delay" in branch and kind(u, v, branch) == "delay":
                branch = {"delay": 1, "initial": 0.0}
            elif v in products:
                branch = fixed(Cofactor(tuple(other for other in net.pred[v] if other != u)))
            yield u, v, branch

    # A function of weights alone, such as exp(θ), has no lag unless it is a unit.
    weights = {node for node in constants(net) if (node, "sum") not in nodes}
    for _, v, branch in net.branches():
        if "function" in branch and "lags" not in nodes[v] and v not in weights:
            nodes[v] = nodes[v] | {"lags": True}  # it keeps its RC dynamics (section C1.2.8.1)
    return net.assemble(net.graph, nodes.items(), edges())


def transpose(net: Network) -> Network:
    """Reverse every branch of a linear network, and swap its inputs and outputs.

    Sums become divergence points and divergence points sums. A delay stays a delay, and gains
    that change from step to step are reversed in time.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.Network()
    >>> net.add_input("x"); net.add_gain("x", "y", 2.0); net.add_output("y")
    >>> back = fg.transpose(net)
    >>> back.inputs, list(back.edges.data()), back.outputs
    (['y'], [('y', 'x', {'weight': 2.0})], ['x'])
    """
    require_linear(net, "can be transposed", from_rest=True)
    nodes = ((node, _ports_swapped(marks)) for node, marks in net.nodes.data())
    edges = ((v, u, branch) for u, v, branch in net.branches())
    if net.sequential:
        edges = ((u, v, _backward_in_time(branch)) for u, v, branch in edges)
    back = net.assemble(net.graph, nodes, edges)
    if not back.graph.pop("transposed", False):
        back.graph["transposed"] = True
    return back


def unroll(net: Network, steps: int) -> Network:
    """Unfold a network in time (section C1.2.8.2): node n at step t becomes `(n, t)`.

    Delays become unit gains from one step to the next, and the copies of each weight are tied.
    The inputs and outputs are those of step 0, then those of step 1, and so on.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.Network()
    >>> net.add_input("x"); net.add_delay("x", "y"); net.add_output("y")
    >>> list(fg.unroll(net, 3).edges)
    [(('x', 0), ('y', 1)), (('x', 1), ('y', 2))]
    """
    _require_steps(net, steps)
    sequential, inputs, outputs = net.sequential, net.inputs, net.outputs
    shared = {n for n, marks in net.nodes.data() if is_bias(n, marks) and "output" not in marks}

    def at(node: Node, t: int) -> Node:
        return node if node in shared else (node, t)

    nodes = {at(node, t): _without_ports(net, node) for t in range(steps) for node in net}
    edges = []
    for t, (u, v, branch) in itertools.product(range(steps), net.branches()):
        if "delay" not in branch:
            edges.append((at(u, t), at(v, t), _at_step(net, u, v, t, sequential)))
        elif t > 0:
            edges.append((at(u, t - 1), at(v, t), {"weight": 1.0, "trainable": False}))
        elif branch.get("initial") or branch.get("trainable"):
            nodes[(u, v), -1] = {"bias": True}
            start = {"weight": branch.get("initial", 0.0), "trainable": False}
            start |= {key: branch[key] for key in ("trainable", "tie", "bounds") if key in branch}
            edges.append((((u, v), -1), at(v, t), start))
    flat = net.assemble(net.graph, nodes.items(), edges)
    for t in range(steps):
        for node in inputs:
            flat.add_input(at(node, t))
        for node in outputs:
            flat.add_output(at(node, t))
    return flat


def _backward_in_time(branch: Branch) -> Branch:
    gain = branch.get("weight")
    return branch | {"weight": reverse_time(branch["weight"])} if varies(gain) else branch


def _ports_swapped(marks: dict[str, Any]) -> dict[str, Any]:
    if "input" not in marks and "output" not in marks:
        return marks
    swap = {"input": "output", "output": "input"}
    return {swap.get(key, key): mark for key, mark in marks.items()}


def _plain_sum(node: Node, marks: dict[str, Any]) -> dict[str, Any]:
    if "product" in marks or "rest" in marks:
        marks = {key: mark for key, mark in marks.items() if key not in ("product", "rest")}
    return marks | {"bias": False} if is_bias(node, marks) else marks


def _without_ports(net: Network, node: Node) -> dict[str, Any]:
    marks = {key: mark for key, mark in net.nodes[node].items() if key not in ("input", "output")}
    return marks | {"bias": True} if is_bias(node, marks) else marks


def _at_step(net: Network, u: Node, v: Node, t: int, sequential: bool) -> Branch:
    """One step's copy of a gain or nonlinearity."""
    branch = net[u][v]
    gain = branch.get("weight")
    if sequential and varies(gain) and isinstance(gain, np.ndarray):
        return branch | {"weight": gain[..., t], "trainable": False}
    free = gain is not None and not varies(gain) and branch.get("trainable", True)
    if free and branch.get("tie") is None and not net.nodes[v].get("product"):
        return branch | {"tie": ("branch", u, v)}
    return branch


def require_linear(net: Network, ability: str, *, from_rest: bool = False) -> None:
    """Refuse what `linearize` would change. Initial values matter only `from_rest`."""
    require_network(net)
    faults = [
        f"node {node!r} is {'a product' if marks.get('product') else 'a constant'}"
        for node, marks in net.nodes.data()
        if marks.get("product") or (is_bias(node, marks) and (net[node] or "output" in marks))
    ]
    for u, v, branch in net.branches():
        if len(branch) == 1 and "weight" in branch:
            continue
        if kind(u, v, branch) == "nonlinear":
            faults.append(f"branch {u!r} -> {v!r} is nonlinear")
        elif from_rest and "delay" in branch and branch.get("initial"):
            faults.append(f"delay {u!r} -> {v!r} has an initial value")
    if faults:
        steady = net.sequential and not from_rest
        raise NetworkError(
            f"only a linear network {ability}, and {faults[-1]}: linearize it first, as in "
            + (AT_OPERATING_POINT if steady else "linearize(net, forward(net, x))")
        )


def _require_steps(net: Network, steps: int) -> None:
    require_network(net)
    check("steps", steps, COUNT)
    if int(steps) * max(1, len(net) + net.size()) > MAX_UNROLLED:
        raise NetworkError(
            f"{steps:,} steps would make more than {MAX_UNROLLED:,} nodes and branches: "
            "run the network itself, which needs no unrolling"
        )
    wiring, gains = read(net)
    for edge, gain in gains.varying.items():
        if wiring.delays and gain.shape[-1] != steps:
            u, v = wiring.edge(edge)
            raise NetworkError(
                f"the gain of {u!r} -> {v!r} has {gain.shape[-1]} steps: unroll for that many"
            )
