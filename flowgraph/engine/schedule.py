"""Turn a graph into a list of operations. The same code serves both networks."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from flowgraph.branches import Cofactor, Slope
from flowgraph.engine import kernels
from flowgraph.engine.dense import dense
from flowgraph.engine.layout import IMPULSE, REPORT_SLOTS, Layout, Loop, Stage
from flowgraph.engine.operation import Op
from flowgraph.engine.settle import settle
from flowgraph.engine.store import Filled, Store
from flowgraph.labelled import Given
from flowgraph.nonlinearities import nonlinearity
from flowgraph.simd.mapping import reference
from flowgraph.wiring import Wiring

_IDENTITY = reference(nonlinearity("identity").function)
_SMALLEST_BLOCK = 12
_SHORTEST_FUSED = 8
_SMALLEST_SEARCHED = 16  # the gains in a stage


Term = tuple[Callable[..., Any], tuple[Any, int], tuple[int, ...]]
"""What one branch adds into a node, if not a constant gain: rule, function and slots read."""


class Schedule:
    """The operations that compute the `needed` nodes of a graph, for one step.

    `store` says where the weights are. `tape` is the network whose signals the graph's symbolic
    gains refer to, which makes this a backward schedule. `size` is the slots in a frame.
    """

    def __init__(
        self,
        wiring: Wiring,
        layout: Layout,
        store: Store,
        size: int,
        settling: tuple[float, int],
        tape: Wiring | None = None,
        needed: Collection[int] | None = None,
    ) -> None:
        self.ops: list[Op] = []
        self.table: list[int] = []
        self.size = size
        self.served: list[int] = []  # the edges whose y_j·s̄_i is taken on the way
        self._sweeping = False
        self._head: int | None = None  # a sparse operation that may run the next one too
        self._wiring, self._layout, self._store, self._tape = wiring, layout, store, tape
        self._tape_inputs = set(tape.inputs if tape else ())
        self._special = {*wiring.functions, *wiring.delays, *wiring.varying}
        self._write = list(layout.slot)
        entries = {node: layout.slot[node] for node in (*wiring.inputs, *wiring.biases)}
        for loop in layout.loops.values():
            entries |= {n: slot for n, slot in self._drives(loop).items() if n in entries}
        self.ports = [entries[node] for node in wiring.inputs]
        self.carried = max([layout.slot[wiring.sources[e]] + 1 for e in wiring.delays], default=0)
        # Where each node's sum so far is.
        self._partial = entries

        for stage in layout.stages[:: -1 if tape else 1]:
            if not isinstance(stage, Loop):
                nodes = stage if needed is None else [node for node in stage if node in needed]
                self._stage(nodes, wiring.incoming)
            elif needed is None or stage.nodes[0] in needed:
                self._loop(stage, *settling)

    def _drives(self, loop: Loop) -> dict[int, int]:
        first = self._layout.slot[loop.states[0]]
        return {node: loop.drive + self._layout.slot[node] - first for node in loop.nodes}

    def _loop(self, loop: Loop, tolerance: float, steps: int) -> None:
        """Sum what enters the loop once, then let `settle` sweep the rest."""
        wiring, members = self._wiring, set(loop.nodes)
        inner: dict[int, list[int]] = {node: [] for node in members}
        outer: dict[int, list[int]] = {node: [] for node in members}
        for node in members:
            for edge in wiring.incoming[node]:
                looped = wiring.sources[edge] in members and edge not in wiring.delays
                (inner if looped or node in wiring.products else outer)[node].append(edge)
        stages = [*loop.stages[:: -1 if self._tape else 1], loop.states]
        for node, slot in self._drives(loop).items():
            self._write[node] = slot
        for stage in stages:
            if any(outer[node] or node in self._partial for node in stage):
                self._stage(stage, outer)

        for node in members:
            self._write[node] = self._layout.slot[node]
        for k, node in enumerate(loop.states):
            self._write[node] = loop.scratch + REPORT_SLOTS + k
        self._sweeping, self._head = True, None
        start, driven = len(self.ops), {n: self._partial[n] for n in members if n in self._partial}
        for stage in stages:
            self._stage(stage, inner)
        together, self._head = len(self.ops) - start, None

        # The same sweep again, but with each block of states updated as soon as it is computed.
        for node in members:
            del self._partial[node]
        self._partial |= driven
        store, self._store = self._store, Filled(self._store.position, self._store.owner)
        for states, others in loop.blocks:
            for stage in [states] if self._tape else [*others, states]:
                self._stage(stage, inner)
            y, f = self._layout.slot[states[0]], self._write[states[0]]
            self.ops.append(Op((kernels.advance,), y, len(states), source=f, extra=loop.scratch))
            if len(loop.blocks) >= 6:
                self._fuse()
            for stage in others[::-1] if self._tape else ():
                self._stage(stage, inner)
        self._store, self._sweeping = store, False

        head = Op(
            (settle, self._tape is None),
            target=self._layout.slot[loop.states[0]],
            count=len(loop.states),
            source=loop.scratch,
            addend=together,
            depth=min(max(200_000_000 // sum(map(len, inner.values())), 20_000), steps),
            extra=struct.unpack("q", struct.pack("d", tolerance))[0],
            body=len(self.ops) - start,
        )
        self.ops.insert(start, head)
        self._head = None

    def _stage(self, nodes: Stage, incoming: Mapping[int, list[int]] | list[list[int]]) -> None:
        wiring, slot, special = self._wiring, self._layout.slot, self._special
        sources, whole = wiring.sources, incoming is wiring.incoming
        gains: dict[int, list[tuple[int, int]]] = {}
        terms: list[tuple[int, int, Term]] = []
        for node in nodes:
            edges = incoming[node]
            if edges and node in wiring.products:
                factors = tuple(slot[sources[edge]] for edge in edges)
                terms.append((0, node, (kernels.multiplied, _IDENTITY, factors)))
                continue
            if len(edges) == 1 and edges[0] in special and not wiring.delays.get(edges[0]):
                terms.append((0, node, self._term(edges[0])))
                continue
            feeders = wiring.feeders[node] if whole else [sources[edge] for edge in edges]
            row = list(zip(map(slot.__getitem__, feeders), edges))
            if not special.isdisjoint(edges):
                row = [gain for gain in row if gain[1] not in special]
                others = [edge for edge in edges if edge in special]
                terms += [(rank, node, self._term(edge)) for rank, edge in enumerate(others)]
                row += [(IMPULSE, edge) for edge in others if wiring.delays.get(edge)]
            if row:
                gains[node] = row
        if sum(map(len, gains.values())) >= _SMALLEST_SEARCHED:
            for run in self._runs(list(gains)):
                self._dense(run, gains)
        for run in self._runs([node for node in gains if gains[node]]) if gains else ():
            self._sparse(run, gains)
        if terms:
            self._elementwise(terms)
        self._gather(nodes)

    def _term(self, edge: int) -> Term:
        wiring, slot = self._wiring, self._layout.slot
        source = slot[wiring.sources[edge]]
        if edge in wiring.functions:
            return kernels.applied, reference(wiring.functions[edge].function), (source,)
        if edge in wiring.delays:
            return kernels.applied, _IDENTITY, (source - self.size,)
        symbol: Any = wiring.varying[edge] or Given(edge)
        if isinstance(symbol, Slope) and self._tape:
            function, y = symbol.function, int(symbol.target)  # type: ignore[call-overload]
            at_output = getattr(function, "slope_at_output", None)
            if at_output and len(self._tape.incoming[y]) == 1 and y not in self._tape_inputs:
                return kernels.multiplied, reference(at_output), (source, slot[y])
            s = int(symbol.source)  # type: ignore[call-overload]
            return (
                kernels.multiplied,
                reference(function.differentiated().function),
                (source, slot[s]),
            )
        if isinstance(symbol, Cofactor):
            factors: Any = symbol.factors
            return kernels.multiplied, _IDENTITY, (source, *(slot[node] for node in factors))
        return kernels.multiplied, _IDENTITY, (source, self._layout.given[symbol.edge])

    def _runs(self, nodes: Stage) -> Iterator[Stage]:
        """Split nodes into runs whose slots are side by side."""
        write, start = self._write, 0
        if nodes and write[nodes[-1]] - write[nodes[0]] == len(nodes) - 1:  # they are in order
            yield nodes
            return
        for k in range(1, len(nodes) + 1):
            if k == len(nodes) or write[nodes[k]] != write[nodes[k - 1]] + 1:
                yield nodes[start:k]
                start = k

    def _emit(self, function: Any, options: tuple[Any, ...], run: Stage, **fields: int) -> None:
        """Append an operation that adds into a run of nodes."""
        partial, target = self._partial, self._write[run[0]]
        starts = {partial[node] - k if node in partial else None for k, node in enumerate(run)}
        if len(starts) > 1:
            self._gather(run)
            starts = {target}
        addend = starts.pop()
        adds = addend is not None
        self.ops.append(Op((function, adds, *options), target, len(run), addend or -1, **fields))
        partial.update(zip(run, itertools.count(target)))

    def _gather(self, nodes: Stage) -> None:
        """Put each node's sum so far, or 0, in the slot that the node is written to."""
        partial, write = self._partial, self._write
        away = [node for node in nodes if partial.get(node) != write[node]]
        for _, alike in itertools.groupby(away, partial.__contains__):
            for run in self._runs(list(alike)):
                self._emit(kernels.elementwise, (kernels.cleared, None), run)

    def _elementwise(self, terms: list[tuple[int, int, Term]]) -> None:
        """Emit terms, merging those whose targets and operands are all side by side."""
        terms.sort(key=lambda term: term[0])
        runs: list[tuple[Stage, Term]] = []
        for _, node, term in terms:
            if runs:
                run, (kernel, function, slots) = runs[-1]
                n = len(run)
                follows = self._write[node] == self._write[run[0]] + n
                if follows and term == (kernel, function, tuple([slot + n for slot in slots])):
                    run.append(node)
                    continue
            runs.append(([node], term))
        for run, (rule, (formula, address), (source, *factors)) in runs:
            fields = {"source": source, "depth": len(factors), "table": len(self.table)}
            self.table += factors
            self._emit(kernels.elementwise, (rule, formula), run, extra=address, **fields)
            if (
                formula is _IDENTITY[0]
                and rule is kernels.applied
                and source == self._write[run[0]]
            ):
                self.ops.pop()  # a linear unit, whose output has the slot of its sum
            elif len(run) >= _SHORTEST_FUSED and (self._tape or not factors):
                self._fuse()

    def _fuse(self) -> None:
        """Let a sparse operation run the last one too, if that only works on its results."""
        if self._head is not None:
            head, (before, last) = self.ops[self._head], self.ops[-2:]
            adjacent = self._head + head.body == len(self.ops) - 2
            if adjacent and (before.target, before.count) == (last.source, last.count):
                self.ops[self._head] = head._replace(
                    kernel=(*head.kernel, last.kernel), body=head.body + 1
                )

    def _sparse(self, run: Stage, gains: dict[int, list[tuple[int, int]]]) -> None:
        start, store, served = len(self.table), self._store, []
        for node in run:
            sources, edges = zip(*gains[node])
            self.table.append(len(edges))
            self.table += itertools.chain(*zip(sources, store.row(edges)))
            served += edges
        gradient = (
            bool(self._tape)
            and not self._sweeping
            and not any(map(store.owner.__getitem__, served))
        )
        self.served += served if gradient else ()
        self._emit(kernels.sparse, (gradient,), run, table=start, source=self._layout.slot[run[0]])
        self._head = len(self.ops) - 1

    def _dense(self, run: Stage, gains: dict[int, list[tuple[int, int]]]) -> None:
        """Take out of `gains` the blocks in which neighbouring nodes share a run of sources."""
        span = self.size + 1
        rows = [self._store.keyed(gains[node], span) for node in run]
        for first, last, common in _alike(rows):
            if len(common) * (last - first) < _SMALLEST_BLOCK:
                continue
            group, spans = rows[first:last], _spans(common)
            large = [keys for keys in spans if len(keys) * len(group) >= _SMALLEST_BLOCK]
            if not large:
                continue
            taken: set[int] = set()
            nodes = run[first:last]
            for keys in sorted(spans if len(spans) <= 3 else large, key=len):
                block = [[row[key] for key in keys] for row in group]
                weight, row_step, column_step = self._store.block(block)
                fields = {"weight": weight, "row_step": row_step, "column_step": column_step}
                self._emit(dense, (), nodes, source=keys[0] % span, depth=len(keys), **fields)
                self._store.note(self.ops[-1], self._layout.slot[nodes[0]], itertools.chain(*block))
                taken.update(*block)
            for node in nodes:
                gains[node] = [gain for gain in gains[node] if gain[1] not in taken]


def _alike(rows: Sequence[dict[int, int]]) -> Iterator[tuple[int, int, set[int]]]:
    """Group neighbouring rows for as long as most of their keys are common to all."""
    first, common = 0, set(rows[0])
    for k, row in enumerate(rows[1:], 1):
        shared = common.intersection(row)
        if 2 * len(shared) > max(len(row), len(rows[first])):
            common = shared
        else:
            yield first, k, common
            first, common = k, set(row)
    yield first, len(rows), common


def _spans(keys: set[int]) -> list[range]:
    """The runs of consecutive numbers."""
    starts = sorted(key for key in keys if key - 1 not in keys)
    ends = sorted(key + 1 for key in keys if key + 1 not in keys)
    return list(map(range, starts, ends))
