"""Links between units: what `connect` needs to make them, and which branch carries one."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from flowgraph.branches import Edge, Node, refuse_second
from flowgraph.errors import NetworkError, NotFoundError, listing
from flowgraph.graph.wiring import Wiring
from flowgraph.support.ranges import WHOLE, check


def delay_line(net: Any, source: Node, delay: int) -> list[Node]:
    """The nodes that hold `source` now, one step ago, and so on up to `delay`."""
    line = [source, *((source, "delay", k) for k in range(1, delay + 1))]
    for u, v in itertools.pairwise(line):
        if v in net and ("delay" not in net._pred[v].get(u, ()) or len(net._pred[v]) > 1):
            raise NetworkError(f"the delay line of {source!r} needs the name {v!r}: free it")
    return line


def refuse_repeats(net: Any, starts: list[Node], sums: list[Node]) -> None:
    """Refuse to link every start to every sum, if that gives some pair a second branch."""
    distinct = len(set(starts)) == len(starts) and len(set(sums)) == len(sums)
    if distinct and all(net._pred[v].keys().isdisjoint(starts) for v in sums):
        return
    seen = set[Edge]()
    for v, u in itertools.product(sums, starts):
        if u in net._pred[v] or (u, v) in seen:
            refuse_second(u, v)
        seen.add((u, v))


def drawn(net: Any, sums: list[Node], count: int) -> Iterator[float]:
    """Weights for `count` more links to each sum.

    They follow from a seed and the number of earlier draws, so a copy shares no generator.
    """
    seed, first = net.graph.get("seed", 0), net.graph.get("draws", 0)
    for k, v in enumerate(sums):
        root = math.sqrt(len(net._pred[v]) + count)
        for draw in range(first + k * count, first + (k + 1) * count):
            digest = hashlib.blake2b(f"{seed} {draw}".encode(), digest_size=8).digest()
            yield (int.from_bytes(digest) / 2**63 - 1) / root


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
