"""Turn a stage of nodes into operations. The same code serves both networks."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from flowgraph.branches import Slope
from flowgraph.engine.dense import dense
from flowgraph.engine.kernels import Summand, applied, cleared, elementwise, multiplied, sparse
from flowgraph.engine.layout import IMPULSE, Layout
from flowgraph.engine.numbered import Given
from flowgraph.engine.operation import Code
from flowgraph.engine.ordering import Stage
from flowgraph.engine.store import Store, shared_runs
from flowgraph.engine.symbols import formula
from flowgraph.graph.wiring import Wiring
from flowgraph.nonlinearities import nonlinearity
from flowgraph.simd.mapping import reference

_IDENTITY = reference(nonlinearity("identity").function)
_SMALLEST_SEARCHED = 16  # the gains in a stage
_SHORTEST_FUSED = 8  # rows
_LONG_ROW = 16  # gains; in shorter rows, unrolling costs more in missed branches than it saves

Incoming = Mapping[int, list[int]] | Sequence[list[int]]
"""For each node, the edges to be added into it."""

Term = tuple[Summand, tuple[Any, int], int, tuple[int, ...]]
"""What one branch adds into a node, if not a constant gain: rule, function, source and factors."""


class Emitter:
    """A growing list of operations, and where they have left each node's sum.

    `store` says where the weights are. `tape` is the network whose signals the graph's symbolic
    gains refer to, which makes this a backpropagation network. `size` is the slots in a frame.
    """

    def __init__(
        self, wiring: Wiring, layout: Layout, store: Store, size: int, tape: Wiring | None
    ) -> None:
        self.wiring, self.layout, self.store = wiring, layout, store
        self.size, self.tape = size, tape
        self.ops = Code()
        self.write = list(layout.slot)  # by node: the slot that its sum goes to
        self.partial: dict[int, int] = {}  # by node: the slot that has its sum so far
        self.gradient = tape is not None  # whether sparse operations take y_j·s̄_i on the way
        self.served = array("i")  # the edges for which they do
        self.direction = 1  # -1 if sparse operations take their rows from the last
        self.head: int | None = None  # the last sparse operation, if it may run later ones
        self._tape_inputs = set(tape.inputs if tape else ())
        self._special = {*wiring.functions, *wiring.delays, *wiring.varying}
        self._origin = list(map(layout.slot.__getitem__, wiring.sources))  # by edge
        for edge in wiring.delays:
            self._origin[edge] = IMPULSE

    def stage(self, nodes: Stage, incoming: Incoming) -> None:
        wiring, special = self.wiring, self._special
        gains: dict[int, list[int]] = {}
        terms: list[tuple[int, int, Term]] = []
        idle: Stage = []
        for node in nodes:
            if not (edges := incoming[node]):
                idle.append(node)
            elif node in wiring.products:
                factors = tuple(self._origin[edge] for edge in edges)
                terms.append((0, node, (multiplied, _IDENTITY, factors[0], factors[1:])))
            elif special.isdisjoint(edges):
                gains[node] = edges
            else:
                rank = 0
                for edge in edges:
                    if edge not in special or wiring.delays.get(edge):
                        gains.setdefault(node, []).append(edge)
                    if edge in special:
                        terms.append((rank, node, self._term(edge)))
                        rank += 1
        if gains:
            self._gains(gains)
        if terms:
            self._elementwise(terms)
        if idle:
            self._gather(idle)

    def fuse(self) -> None:
        """Let a sparse operation run the last one too, if that only works on its results."""
        if self.head is None:
            return
        head, before, last = self.ops[self.head], self.ops[-2], self.ops[-1]
        adjacent = self.head + head.body == len(self.ops) - 2
        if adjacent and (before.target, before.count) == (last.source, last.count):
            kernel = (*head.kernel, last.kernel)
            self.ops[self.head] = head._replace(kernel=kernel, body=head.body + 1)

    def _term(self, edge: int) -> Term:
        wiring, slot = self.wiring, self.layout.slot
        source = slot[wiring.sources[edge]]
        if edge in wiring.functions:
            return applied, reference(wiring.functions[edge].function), source, ()
        if edge in wiring.delays:
            return applied, _IDENTITY, source - self.size, ()
        symbol: Any = wiring.varying[edge] or Given(edge)
        if self.tape and self.tape.delays and not symbol.time_reversed:
            raise AssertionError("the tape is read from its last step, so gains must be reversed")
        if isinstance(symbol, Given):
            return multiplied, _IDENTITY, source, (self.layout.given[symbol.edge],)
        function, nodes = formula(symbol)
        if isinstance(symbol, Slope) and self.tape:
            # Where the slope follows from the output too, the sum need not be kept.
            y: Any = symbol.target
            at_output = getattr(symbol.function, "slope_at_output", None)
            if at_output and len(self.tape.incoming[y]) == 1 and y not in self._tape_inputs:
                return multiplied, reference(at_output), source, (slot[y],)
        rule = reference(function.function) if function else _IDENTITY
        return multiplied, rule, source, tuple(slot[node] for node in nodes)

    def _runs(self, nodes: Stage) -> list[Stage]:
        """Split nodes, which are in order, into runs whose slots are side by side."""
        write = self.write
        if write[nodes[-1]] - write[nodes[0]] == len(nodes) - 1:
            return [nodes]
        cuts = [k for k in range(1, len(nodes)) if write[nodes[k]] != write[nodes[k - 1]] + 1]
        return [nodes[a:b] for a, b in itertools.pairwise([0, *cuts, len(nodes)])]

    def _emit(self, function: Any, options: tuple[Any, ...], run: Stage, *fields: int) -> None:
        """Append an operation that adds into a run of nodes. The `fields` start at `source`."""
        partial, write, addend = self.partial, self.write, -1
        if not partial.keys().isdisjoint(run):
            addend = partial.get(run[0], -1)
            if any(partial.get(node) != slot for slot, node in enumerate(run, addend)):
                self._gather(run)
                addend = write[run[0]]
        kernel = function, addend >= 0, *options
        self.ops.append(kernel, (write[run[0]], len(run), addend, *fields))
        for node in run:
            partial[node] = write[node]

    def _gather(self, nodes: Stage) -> None:
        """Put each node's sum so far, or 0, in the slot that the node is written to."""
        partial, write = self.partial, self.write
        away = [node for node in nodes if partial.get(node) != write[node]]
        for _, alike in itertools.groupby(away, partial.__contains__):
            for run in self._runs(list(alike)):
                self._emit(elementwise, (cleared, None), run)

    def _elementwise(self, terms: list[tuple[int, int, Term]]) -> None:
        """Emit terms, merging those whose targets and operands are all side by side."""
        terms.sort(key=itemgetter(0))
        write, expected = self.write, None
        runs: list[tuple[Stage, Term]] = []
        for _, node, term in terms:
            if (write[node], term) == expected:
                runs[-1][0].append(node)
            else:
                runs.append(([node], term))
            rule, function, source, factors = term
            moved = factors and tuple([slot + 1 for slot in factors])
            expected = write[node] + 1, (rule, function, source + 1, moved)
        for run, (rule, function, source, factors) in runs:
            if function is _IDENTITY and rule is applied and source == write[run[0]]:
                # A linear unit, whose output has the slot of its sum.
                self.partial.update(zip(run, itertools.count(source)))
                continue
            (compiled, address), table = function, len(self.ops.table)
            self.ops.table.extend(factors)
            self._emit(elementwise, (rule, compiled), run, source, len(factors), table, address)
            if len(run) >= _SHORTEST_FUSED and (self.tape or not factors):
                self.fuse()

    def _gains(self, gains: dict[int, list[int]]) -> None:
        """Emit the dense blocks among these rows of edges, and then the rest."""
        runs = self._runs(list(gains))
        if sum(map(len, gains.values())) >= _SMALLEST_SEARCHED:
            for run in runs:
                self._dense(run, gains)
            rest = [node for node, edges in gains.items() if edges]
            runs = self._runs(rest) if rest else []
        for run in runs:
            self._sparse(run, gains)

    def _sparse(self, run: Stage, gains: dict[int, list[int]]) -> None:
        store, origin, table = self.store, self._origin.__getitem__, []
        start, rows = len(self.ops.table), [*map(gains.__getitem__, run[:: self.direction])]
        edges = list(itertools.chain.from_iterable(rows))
        weight = store.packed(edges)
        for row in rows:
            table.append(len(row))
            table += map(origin, row)
            if weight < 0:
                table += map(store.position.__getitem__, row)
        self.ops.table.fromlist(table)
        gradient = 0
        if self.gradient and not any(map(store.owner.__getitem__, edges)):
            gradient = 4 if len(edges) >= _LONG_ROW * len(run) else 1
            self.served.fromlist(edges)
        fields = self.layout.slot[run[0]], 0, start, self.direction, weight
        self._emit(sparse, (weight >= 0, gradient), run, *fields)
        self.head = len(self.ops) - 1

    def _dense(self, run: Stage, gains: dict[int, list[int]]) -> None:
        """Take out of `gains` the blocks in which neighbouring nodes share a run of sources."""
        span = self.size + 1
        rows = [self.store.keyed(gains[node], self._origin, span) for node in run]
        for first, last, spans in shared_runs(rows):
            nodes, taken = run[first:last], set[int]()
            for keys in spans:
                block = [[row[key] for key in keys] for row in rows[first:last]]
                weights = self.store.block(block)
                self._emit(dense, (), nodes, keys[0] % span, len(keys), 0, 0, *weights)
                # In a loop, the operation may write to other slots than the nodes' own.
                self.store.note(self.ops[-1], self.layout.slot[nodes[0]], itertools.chain(*block))
                taken.update(*block)
            for node in nodes:
                gains[node] = [edge for edge in gains[node] if edge not in taken]
