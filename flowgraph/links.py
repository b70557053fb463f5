"""Find the branch that carries a link, from the names of its units."""

from __future__ import annotations

from typing import Any

from flowgraph.branches import Edge, Node
from flowgraph.errors import NetworkError, NotFoundError, listing
from flowgraph.settings import WHOLE, check
from flowgraph.wiring import Wiring


def weighted_branch(net: Any, source: Node, target: Node, delay: int) -> Edge:
    """The gain from `source`, `delay` steps ago, to `target` or its sum.

    A trainable delay counts too, since its initial value is a free weight.
    """
    check("delay", delay, WHOLE, NetworkError)
    total = net.sum_of(target)
    taps = [source] if source in net else []
    for _ in range(min(delay, len(net))):
        taps = [*{v: None for u in taps for v, branch in net[u].items() if "delay" in branch}]
    for edge in ((u, v) for v in (target, total) for u in taps if delay < len(net)):
        branch = net.get_edge_data(*edge, {})
        if "weight" in branch or ("delay" in branch and branch.get("trainable")):
            return edge
    fed = listing(u for u, branch in net.pred[total].items() if "weight" in branch)
    raise NotFoundError(
        f"the network has no gain {source!r} -> {target!r} with delay={delay}: "
        + (f"the gains into {target!r} come from {fed}" if fed else "see its edges")
    )


def link_number(wiring: Wiring, source: Node, target: Node) -> int | None:
    """The number of the edge from `source` to `target`, or else to its sum, if there is one."""
    if (source, target) in wiring.edge_numbers or target not in wiring.node_numbers:
        return wiring.edge_numbers.get((source, target))
    edges = wiring.incoming[wiring.node_numbers[target]]
    unit = len(edges) == 1 and edges[0] in wiring.functions
    return wiring.edge_numbers.get((source, wiring.edge(edges[0])[0] if unit else (target, "sum")))
