"""Remove all that a network's outputs do not need."""

from __future__ import annotations

import itertools

import numpy as np

from flowgraph.branches import BIAS, Node
from flowgraph.errors import ConvergenceError, NumericalError
from flowgraph.graph.wiring import Gains, Wiring, reachable, read
from flowgraph.network import Network, require_network
from flowgraph.program import forward


def simplify(net: Network) -> None:
    """Remove gains of exactly 0 and units that reach no output, and fold constants into biases.

    The network is changed in place, and gives the same outputs for the same x. So every input
    stays, and a sequential network keeps at least one delay. Frozen, tied and bounded gains keep
    their values, and a constant unit stays if only they could take it up. A trainable constant
    that scales a signal, such as a time constant, stays too.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = fg.layered([1, 3, 1])
    >>> net.set_weight("x1", "h1", 0.0)  # h1 is now constant
    >>> net.set_weight("h2", "o1", 0.0)  # and h2 is dead
    >>> simplify(net)
    >>> [unit in net for unit in ("h1", "h2", "h3")]
    [False, False, True]
    """
    require_network(net)
    sequential, changed = net.sequential, True
    while changed:
        wiring, gains = read(net)
        changed = _remove_unused(net, wiring, gains) or _fold_constants(net, wiring, gains)
    if sequential:
        keep_sequential(net)


def keep_sequential(net: Network) -> None:
    """Without any delay the network would refuse its sequences, so leave one that leads nowhere."""
    for source in () if net.sequential else (net.inputs + net.outputs)[:1]:
        names = ((source, "delay", k) for k in itertools.count(1))
        net.add_delay(source, next(name for name in names if name not in net))


def constant_factors(wiring: Wiring) -> list[int]:
    """The edges with free weights that make a constant, which then multiplies a signal.

    Those are no links: with such a weight at 0, the signal may still pass.
    """
    if not wiring.products:
        return []
    sources = {*wiring.inputs, *(wiring.targets[e] for e in (*wiring.delays, *wiring.varying))}
    signals = reachable(sources, wiring.targets, wiring.outgoing)
    factors = {
        wiring.sources[e] for node in wiring.products & signals for e in wiring.incoming[node]
    }
    constants = reachable(factors - signals, wiring.sources, wiring.incoming)
    return [edge for node in constants for edge in wiring.incoming[node] if wiring.free[edge] >= 0]


def _remove_unused(net: Network, wiring: Wiring, gains: Gains) -> bool:
    used = gains.constant != 0
    used[[*wiring.functions, *wiring.delays, *wiring.varying, *constant_factors(wiring)]] = True
    incoming = [[edge for edge in edges if used[edge]] for edges in wiring.incoming]
    alive = reachable(set(wiring.outputs), wiring.sources, incoming)
    unused = np.flatnonzero(~used | ~np.isin(wiring.targets, [*alive]))
    dead = set(range(len(wiring.nodes))) - alive
    net.remove_edges_from(map(wiring.edge, unused.tolist()))
    for node in dead:
        net.nodes[wiring.nodes[node]].pop("product", None)
    dead -= set(wiring.inputs)
    net.remove_nodes_from(wiring.nodes[node] for node in dead)
    return bool(len(unused) or dead)


def _fold_constants(net: Network, wiring: Wiring, gains: Gains) -> bool:
    values, changed = _constants(net, wiring, gains), False
    if not values:
        return False
    tied = {*wiring.ties, *wiring.ties.values(), *wiring.named, *wiring.limits}
    meant = {*wiring.named, *constant_factors(wiring)}
    meant = reachable({wiring.targets[edge] for edge in meant}, wiring.targets, wiring.outgoing)
    trained = {wiring.targets[edge] for edge in wiring.trained[0]}
    trained = reachable(trained, wiring.targets, wiring.outgoing)
    silent = {node for node, value in values.items() if value == 0} - trained

    def term(edge: int) -> float:
        value = values[wiring.sources[edge]]
        if edge in wiring.functions:
            return float(wiring.functions[edge](value))
        return value if edge in wiring.delays else value * gains.constant[edge]

    fed = {wiring.targets[e] for node in values for e in wiring.outgoing[node]}
    for target in sorted(fed - _entries(net, wiring)):
        name, incoming = wiring.nodes[target], wiring.incoming[target]
        edges = [e for e in incoming if wiring.sources[e] in values and e not in wiring.varying]
        edges = [e for e in edges if e not in wiring.delays or term(e) == gains.constant[e]]
        if len(incoming) == 1 and incoming[0] in wiring.functions:
            continue  # a unit keeps its nonlinearity, which a cross-entropy looks for
        gone = [e for e in edges if wiring.sources[e] in silent and term(e) == 0]
        if target in wiring.products:
            if gone:
                gone = incoming
                del net.nodes[name]["product"]
        elif not gone:
            own = [e for e in incoming if wiring.sources[e] in wiring.biases]
            own = [e for e in own if e not in wiring.functions and e not in wiring.delays]
            edges = [e for e in edges if e not in own and wiring.sources[e] not in meant]
            # The bias must be as free to train as the branches that it stands for, and no more.
            free = any(wiring.free[e] >= 0 and e not in tied for e in own[:1] or edges)
            fixed = all(wiring.free[e] < 0 and wiring.sources[e] not in trained for e in edges)
            if edges and (free or (fixed and not own)):
                source = wiring.nodes[wiring.sources[own[0]]] if own else _bias_node(net, name)
                total = float(sum(map(term, edges + own[:1])))
                if source is not None and np.isfinite(total):
                    net.add_edge(source, name, weight=total, **{} if free else {"trainable": False})
                    net.nodes[source]["bias"], gone = True, edges
        net.remove_edges_from(map(wiring.edge, gone))
        changed |= bool(gone)
    return changed


def _entries(net: Network, wiring: Wiring) -> set[int]:
    """The inputs of parts. Even if they are constant here, a part must work on others."""
    if "parts" not in net.graph:
        return set()
    parts, ends = [part for _, part in net.nodes.data("part")], zip(wiring.sources, wiring.targets)
    return {v for u, v in ends if parts[v] not in (None, parts[u]) and u not in wiring.biases}


def _bias_node(net: Network, target: Node) -> Node | None:
    """A node fixed at 1 that has no branch to `target` yet."""
    nodes = [node for node, bias in net.nodes.data("bias") if bias]
    nodes += [BIAS] * (BIAS not in net or "bias" not in net.nodes[BIAS])
    return next((node for node in nodes if not net.has_edge(node, target)), None)


def _constants(net: Network, wiring: Wiring, gains: Gains) -> dict[int, float]:
    """The nodes that have the same value for every pattern and step, with those values."""
    moving = {*wiring.inputs, *(wiring.targets[edge] for edge in wiring.varying)}
    moving |= _entries(net, wiring)
    moving = reachable(moving, wiring.targets, wiring.outgoing)
    still = [node for node in range(len(wiring.nodes)) if node not in moving]
    if set(still) <= wiring.biases:
        return {}
    part = net.subgraph(wiring.nodes[node] for node in still).copy()
    try:
        signals = forward(part, np.zeros((1, 0)))
        first = {node: signals[wiring.nodes[node]].item() for node in still}
    except (ConvergenceError, NumericalError):
        return {}
    # If each delay starts with the value that it will pass on, every step repeats the first.
    moving = {node for node in still if not np.isfinite(first[node])}
    for edge in wiring.delays:
        if first.get(wiring.sources[edge]) != gains.constant[edge]:
            moving.add(wiring.targets[edge])
    moving = reachable(moving, wiring.targets, wiring.outgoing)
    return {node: value for node, value in first.items() if node not in moving}
