"""A linear network as the equations y = A·y + B·x and o = C·y, solved in floating point."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.branches import Symbol
from flowgraph.errors import NetworkError, NumericalError, listing
from flowgraph.graph.wiring import Wiring, components, is_loop, reachable, read
from flowgraph.network import Network
from flowgraph.transforms import AT_OPERATING_POINT, require_linear

_COLUMNS = 64  # right-hand sides per solve


class SingularError(NetworkError):
    """The equations of a linear network have no unique solution."""


def is_symbol(gain: object) -> bool:
    return isinstance(gain, Symbol) or bool(getattr(gain, "free_symbols", None))


def is_exact(gain: object) -> bool:
    return isinstance(gain, Fraction | Symbol) or hasattr(gain, "free_symbols")


@dataclass
class Equations:
    """A linear network's wiring, and its gains by edge as they were given. A delay's gain is 1."""

    wiring: Wiring
    gains: list[Any]
    inputs: Sequence[int]
    outputs: Sequence[int]

    @classmethod
    def of(cls, net: Network) -> Equations:
        """Read a network, which must be linear."""
        require_linear(net, "has a transfer matrix")
        equations = cls.read(net)
        for side, nodes in ("input", equations.inputs), ("output", equations.outputs):
            if not nodes:
                raise NetworkError(f"a transfer matrix needs an {side}: use add_{side}")
        return equations

    @classmethod
    def read(cls, net: Network) -> Equations:
        """Read a network that is known to be linear."""
        wiring, _ = read(net)
        gains = [gain for _, _, gain in net.edges.data("weight", 1)]
        return cls(wiring, gains, wiring.inputs, wiring.outputs)

    @cached_property
    def patterns(self) -> tuple[int, ...]:
        """The shape of the gains that have a value for each pattern, or () if none has."""
        shapes = {}
        for edge in self.wiring.varying:
            shape = getattr(self.gains[edge], "shape", ())
            if shape and self.wiring.delays and not _settled(self.gains[edge]):
                u, v = self.wiring.edge(edge)
                raise NetworkError(
                    f"the gain of {u!r} -> {v!r} changes from step to step, so there is no H(z): "
                    f"use {AT_OPERATING_POINT}. For the matrix over all the steps, use "
                    f"unroll(net, {shape[-1]})"
                )
            shapes[shape[:-1] if self.wiring.delays else shape] = edge
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            edges = listing(self.wiring.edge(edge) for shape, edge in shapes.items() if shape)
            raise NetworkError(
                f"the gains of {edges} are for different numbers of patterns: give them one shape"
            ) from None

    def each_pattern(self) -> Iterable[Equations]:
        """The equations of each pattern in turn, with a single value for every gain."""
        arrays = {
            edge: np.broadcast_to(gain[..., 0] if self.wiring.delays else gain, self.patterns)
            for edge in self.wiring.varying
            if isinstance(gain := self.gains[edge], np.ndarray)
        }
        for pattern in np.ndindex(self.patterns):
            gains = list(self.gains)
            for edge, array in arrays.items():
                gains[edge] = float(array[pattern])
            one = replace(self, gains=gains)
            one.edges = self.edges
            yield one

    @cached_property
    def edges(self) -> list[int]:
        """The edges that lie between an input and an output. No other affects the result."""
        wiring = self.wiring
        sources, targets = wiring.sources, wiring.targets
        fed = reachable(set(self.inputs), targets, wiring.outgoing)
        heard = reachable(set(self.outputs), sources, wiring.incoming)
        return [e for e, (u, v) in enumerate(zip(sources, targets)) if u in fed and v in heard]

    @cached_property
    def before(self) -> dict[int, list[int]]:
        """For each node, the nodes that feed it through `edges`."""
        before: dict[int, list[int]] = {node: [] for node in range(len(self.wiring.nodes))}
        for edge in self.edges:
            before[self.wiring.targets[edge]].append(self.wiring.sources[edge])
        return before

    def singular(self, z: object = None) -> SingularError:
        if self.wiring.delays and z is not None:
            return SingularError(f"z={z} is a pole of the network: choose another z")
        looped = (
            n for nodes in components(self.before) if is_loop(nodes, self.before) for n in nodes
        )
        return SingularError(
            f"the loops through {listing(self.wiring.nodes[n] for n in looped)} return a signal "
            "with a gain of exactly 1, so they have no unique fixed point: change one of the gains"
        )


def _settled(gain: np.ndarray) -> bool:
    """Whether a gain is the same at every step, but for rounding."""
    return bool(gain.shape[-1]) and np.allclose(gain, gain[..., :1], rtol=1e-9, atol=0)


def delay_gains(equations: Equations) -> Iterable[np.ndarray]:
    """For each pattern, the matrix that takes what the delays hold from one step to the next."""
    wiring = equations.wiring
    place = {node: k for k, node in enumerate(wiring.delayed)}
    ends = [wiring.targets[edge] for edge in wiring.delays]
    step = replace(equations, inputs=ends, outputs=wiring.delayed)
    step.edges = [edge for edge in range(len(wiring.sources)) if edge not in wiring.delays]
    holds = [place[wiring.sources[edge]] for edge in wiring.delays]
    for gains in solve(step, [None]):
        matrix = np.zeros((len(place), len(place)))
        np.add.at(matrix.T, holds, gains.T)
        yield matrix


def solve(equations: Equations, points: Sequence[Any] = (1.0,)) -> Iterable[np.ndarray]:
    """C·(I - A(z))⁻¹·B for each pattern and, within that, for each z in `points`."""
    from scipy.sparse import csc_array, diags_array
    from scipy.sparse.linalg import splu

    wiring, edges, size = equations.wiring, equations.edges, len(equations.wiring.nodes)
    place = _places(equations)
    rows, columns = (place[np.array(ends, int)[edges]] for ends in (wiring.targets, wiring.sources))
    inputs, outputs = place[list(equations.inputs)], place[list(equations.outputs)]
    delayed = np.isin(edges, list(wiring.delays))
    for one in equations.each_pattern():
        gains = np.array([one.gains[edge] for edge in edges], float)
        # Scaled rows and a lenient pivot test keep a node with a large fan-in from being taken
        # early, which would fill the matrix. Powers of two cause no rounding.
        scale = np.exp2(-np.round(np.log2(1 + np.bincount(rows, abs(gains), size))))
        identity = diags_array(scale, format="csc")
        for z in points:
            if z == 0 and delayed.any():
                raise equations.singular(z)
            values = np.where(delayed, 1 / (z or 1), gains) * scale[rows]
            system = identity - csc_array((values, (rows, columns)), (size, size))
            try:  # relax=1 keeps SuperLU from padding a long delay line into one dense block
                factors = splu(system, permc_spec="NATURAL", diag_pivot_thresh=0.1, relax=1)
            except RuntimeError:
                raise equations.singular(z) from None
            matrix = np.empty((len(outputs), len(inputs)), values.dtype)
            for first in range(0, len(inputs), _COLUMNS):
                part = slice(first, first + _COLUMNS)
                matrix[:, part] = factors.solve(identity[:, inputs[part]].toarray())[outputs]
            if not np.isfinite(matrix).all():
                raise NumericalError(
                    "the transfer matrix overflows float64: use smaller gains, or pass exact=True"
                )
            yield matrix


def _places(equations: Equations) -> np.ndarray:
    """Number the nodes so that I - A is block upper triangular, and only loops cause fill-in."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    size = len(equations.wiring.nodes)
    block = np.zeros(size, int)
    for number, nodes in enumerate(components(equations.before)):
        block[nodes] = -number
    inner = [(v, u) for v, us in equations.before.items() for u in us if block[u] == block[v]]
    rank = np.arange(size)
    if inner:
        # SuperLU gives its fill-reducing order only with a factorization, so this one is regular.
        ends = np.array([*inner, *((u, v) for v, u in inner), *zip(rank, rank)]).T
        values = np.where(ends[0] == ends[1], 4.0 * size, 1.0)
        rank = splu(csc_array((values, tuple(ends)))).perm_c
    return np.argsort(np.lexsort((rank, block)))
