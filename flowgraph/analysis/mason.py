"""Mason's rule: a gain of a linear network, from its paths and loops."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import networkx as nx

from flowgraph.analysis.exact import delay, expression, fraction
from flowgraph.analysis.linear import Equations, is_exact
from flowgraph.analysis.transfer import single
from flowgraph.branches import Node
from flowgraph.errors import NetworkError, NotFoundError, listing
from flowgraph.graph.wiring import Wiring
from flowgraph.network import Network
from flowgraph.support.extras import require
from flowgraph.support.ranges import COUNT, check

_OUTSIDE = -1


@dataclass(frozen=True)
class Loop:
    """The `nodes` of a loop, each once, and the `gain` around it."""

    nodes: tuple[Node, ...]
    gain: Any


@dataclass(frozen=True)
class Path:
    """A forward path. Its `cofactor` is the determinant of the loops that it does not touch."""

    nodes: tuple[Node, ...]
    gain: Any
    cofactor: Any


@dataclass(frozen=True)
class Mason:
    """The `gain` Σ Pₖ·Δₖ / Δ, with the `paths`, `loops` and `determinant` Δ behind it."""

    gain: Any
    paths: list[Path]
    loops: list[Loop]
    determinant: Any

    def __str__(self) -> str:
        def route(nodes: Iterable[Node]) -> str:
            return " -> ".join(map(str, nodes))

        lines = [f"path {route(p.nodes)}: {p.gain}, cofactor {p.cofactor}" for p in self.paths]
        lines += [f"loop {route(loop.nodes + loop.nodes[:1])}: {loop.gain}" for loop in self.loops]
        return "\n".join([*lines, f"determinant: {self.determinant}", f"gain: {self.gain}"])


def mason(net: Network, source: Node = None, target: Node = None, *, limit: int = 10_000) -> Mason:
    """List the paths and loops behind one gain of a linear network.

    Δ is 1, less the gains of the loops, plus the products of pairs that do not touch, less those
    of triples, and so on. Floats give floats and fractions give fractions. Symbols and delays
    give formulas, and need the `symbolic` extra.

    Parameters
    ----------
    source, target : node, optional
        By default, the only input and the only output.
    limit : int
        The most terms to list, counting paths, loops and products of loops, and a long one once
        for every 50 factors. Their number can grow factorially, and `transfer` does without them.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("x"); net.add_gain("x", "y", 3); net.add_output("y")
    >>> net.add_gain("y", "y", Fraction(1, 4))
    >>> print(mason(net))
    path x -> y: 3, cofactor 1
    loop y -> y: 1/4
    determinant: 3/4
    gain: 4
    """
    check("limit", limit, COUNT)
    equations = single(Equations.of(net))
    wiring, count = equations.wiring, 0

    def limited(terms: Iterable[list[int]]) -> Iterator[list[int]]:
        nonlocal count
        for term in terms:
            if (count := count + 1 + len(term) // 50) > limit:
                raise NetworkError(
                    f"Mason's rule has more than {limit:,} terms here: use transfer, which lists "
                    "none, or raise the limit"
                )
            yield term

    ends = _end(wiring, source, "input"), _end(wiring, target, "output")
    paths, loops = _routes(wiring, *ends, limited)
    touching: dict[int, int] = defaultdict(int)  # by node, a bit for each loop through it
    for k, loop in enumerate(loops):
        for node in loop:
            touching[node] |= 1 << k
    apart = [_apart(route, touching) for route in loops]
    every = (1 << len(loops)) - 1
    products = [list(limited(_sets(every & _apart(p, touching), apart))) for p in [[], *paths]]

    gains, one, add = _arithmetic(equations)

    def along(nodes: list[int]) -> Any:
        return math.prod((gains[edge] for edge in itertools.pairwise(nodes)), start=one)

    def named(nodes: list[int]) -> tuple[Node, ...]:
        return tuple(wiring.nodes[node] for node in nodes)

    around = [Loop(named(loop), along(loop + loop[:1])) for loop in loops]
    determinant, *cofactors = (
        add([one, *(math.prod(-around[k].gain for k in term) for term in terms)])
        for terms in products
    )
    if (determinant.expand() if hasattr(determinant, "expand") else determinant) == 0:
        equations.edges = list(range(len(gains)))  # Δ also has the loops that no output hears
        raise equations.singular()
    forward = [Path(named(path), along(path), c) for path, c in zip(paths, cofactors)]
    return Mason(
        add([p.gain * p.cofactor for p in forward]) / determinant, forward, around, determinant
    )


def _end(wiring: Wiring, node: Node, side: str) -> int:
    ports = wiring.inputs if side == "input" else wiring.outputs
    if node is None and len(ports) > 1:
        names = listing(wiring.nodes[port] for port in ports)
        raise NetworkError(
            f"the network has the {side}s {names}: choose one, as in mason(net, source, target)"
        )
    if node is not None and node not in wiring.nodes:
        raise NotFoundError(f"the network has no node {node!r}: see its nodes")
    return ports[0] if node is None else wiring.node_numbers[node]


def _routes(
    wiring: Wiring, source: int, target: int, limited: Any
) -> tuple[list[list[int]], list[list[int]]]:
    """The paths and the loops, shortest first.

    A path is a loop once the target is led back to the source. The search for loops spends little
    time between two finds, whereas that for paths can spend exponential time in dead ends.
    """
    graph = nx.DiGraph(
        [*zip(wiring.sources, wiring.targets), (target, _OUTSIDE), (_OUTSIDE, source)]
    )
    cycles = []
    for cycle in list(limited(nx.simple_cycles(graph))):
        first = cycle.index(min(cycle))
        cycles.append(cycle[first:] + cycle[:first])
    cycles.sort(key=lambda cycle: (len(cycle), cycle))
    return [c[1:] for c in cycles if c[0] == _OUTSIDE], [c for c in cycles if c[0] != _OUTSIDE]


def _apart(route: list[int], touching: dict[int, int]) -> int:
    """A bit for each loop that the route does not touch."""
    bits = -1
    for node in route:
        bits &= ~touching[node]
    return bits


def _sets(allowed: int, apart: list[int]) -> Iterator[list[int]]:
    """The sets of allowed loops that do not touch each other, except the empty one."""
    stack: list[tuple[list[int], int]] = [([], allowed)]
    while stack:
        chosen, rest = stack.pop()
        while rest:
            k = rest.bit_length() - 1
            rest ^= 1 << k
            stack.append(([*chosen, k], rest & apart[k]))
            yield stack[-1][0]


def _arithmetic(equations: Equations) -> tuple[dict[tuple[int, int], Any], Any, Any]:
    """The gains by their ends, all of one type, with the 1 and the sum of that type."""
    wiring, given = equations.wiring, equations.gains
    ends = zip(wiring.sources, wiring.targets)
    if wiring.delays or any(is_exact(g) and not isinstance(g, Fraction) for g in given):
        sympy = require("sympy", "symbolic")
        gains = (delay() if e in wiring.delays else expression(g) for e, g in enumerate(given))
        return dict(zip(ends, gains)), sympy.S.One, lambda terms: sympy.Add(*terms)
    if any(map(is_exact, given)):
        return dict(zip(ends, map(fraction, given))), Fraction(1), sum
    return dict(zip(ends, map(float, given))), 1.0, math.fsum
