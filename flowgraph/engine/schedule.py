"""Put a graph's stages and loops in order, as one list of operations."""

from __future__ import annotations

import itertools
import struct
from array import array
from collections.abc import Collection
from typing import NamedTuple

from flowgraph.engine.emitter import Emitter
from flowgraph.engine.implicit import Role
from flowgraph.engine.kernels import advance
from flowgraph.engine.layout import REPORT_SLOTS, Layout, Loop
from flowgraph.engine.operation import Code, Op
from flowgraph.engine.settle import settle
from flowgraph.engine.store import Filled, Store
from flowgraph.graph.wiring import Wiring

# With this many blocks, few gains lie within one, so its states may as well advance one by one.
_MANY_BLOCKS = 6


class Schedule(NamedTuple):
    """The operations that compute a graph's nodes, for one step."""

    code: Code
    size: int  # slots in a frame
    ports: list[int]  # the slots that take the inputs
    carried: int  # how many slots, from the first, the next step may read
    served: array[int]  # the edges whose y_j·s̄_i is taken on the way


class Scheduler(Emitter):
    """Makes the `schedule` for the `needed` nodes of a graph."""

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
        super().__init__(wiring, layout, store, size, tape)
        self.partial |= {node: layout.slot[node] for node in (*wiring.inputs, *wiring.biases)}
        for loop in layout.loops.values():
            self.partial |= {n: slot for n, slot in self._drives(loop).items() if n in self.partial}
        self._inputs = set(wiring.inputs)
        ports = [self.partial[node] for node in wiring.inputs]
        carried = max([layout.slot[wiring.sources[e]] + 1 for e in wiring.delays], default=0)

        for stage in layout.stages[:: -1 if tape else 1]:
            if not isinstance(stage, Loop):
                nodes = stage if needed is None else [node for node in stage if node in needed]
                self.stage(nodes, wiring.incoming)
            elif needed is None or any(node in needed for node in stage.nodes):
                self._loop(stage, *settling)
        self.schedule = Schedule(self.ops, size, ports, carried, self.served)

    def _drives(self, loop: Loop) -> dict[int, int]:
        first = self.layout.slot[loop.states[0]]
        return {node: loop.drive + self.layout.slot[node] - first for node in loop.nodes}

    def _loop(self, loop: Loop, tolerance: float, steps: int) -> None:
        """Sum what enters the loop once, then let `settle` sweep the rest."""
        wiring, members = self.wiring, set(loop.nodes)
        inner: dict[int, list[int]] = {node: [] for node in members}
        outer: dict[int, list[int]] = {node: [] for node in members}
        for node in members:
            for edge in wiring.incoming[node]:
                looped = wiring.sources[edge] in members and edge not in wiring.delays
                (inner if looped or node in wiring.products else outer)[node].append(edge)
        stages = [*loop.stages[:: -1 if self.tape else 1], loop.states]
        for node, slot in self._drives(loop).items():
            self.write[node] = slot
        for stage in stages:
            if any(outer[node] or node in self.partial for node in stage):
                self.stage(stage, outer)

        for node in members:
            self.write[node] = self.layout.slot[node]
        for k, node in enumerate(loop.states):
            self.write[node] = loop.scratch + REPORT_SLOTS + k
        self.ops.append(None)  # for `settle`, once the length of its body is known
        start, driven = len(self.ops), {n: self.partial[n] for n in members if n in self.partial}
        gradient, self.gradient, self.head = self.gradient, False, None
        for stage in stages:
            self.stage(stage, inner)
        together = len(self.ops) - start
        for node in members:
            del self.partial[node]
        self.partial |= driven
        self._in_blocks(loop, inner)
        self.gradient, self.head = gradient, None
        if not self.tape:
            # The way back reads the weights many times too, in its own order.
            self.store.mirror(itertools.chain(*inner.values()), self._origin)

        table = len(self.ops.table)
        self.ops.table.extend(self._role(node, outer[node]) for node in loop.states)
        forward = self.tape is None
        linear = loop.implicit and (loop.linear or not forward)
        self.ops[start - 1] = Op(
            (settle, forward, loop.direct or not forward, loop.implicit, linear),
            table=table,
            weight=self.layout.address,
            target=self.layout.slot[loop.states[0]],
            count=len(loop.states),
            source=loop.scratch,
            addend=together,
            depth=min(max(200_000_000 // sum(map(len, inner.values())), 20_000), steps),
            extra=struct.unpack("q", struct.pack("d", tolerance))[0],
            body=len(self.ops) - start,
        )

    def _role(self, state: int, outer: list[int]) -> Role:
        wiring = self.wiring
        if state in wiring.lagging:
            return Role.LAGS
        found = self.layout.found
        role = Role.UNKNOWN if state in found.unknowns else Role.JUNCTION
        entering = (e in wiring.delays or wiring.sources[e] in found.signals for e in outer)
        fed = state in self._inputs or any(entering)
        return role | Role.FED if fed else role

    def _in_blocks(self, loop: Loop, inner: dict[int, list[int]]) -> None:
        """The sweep again, but with each block of states updated as soon as it is computed.

        The backpropagation network takes the blocks in reverse, and so converges at the same rate.
        """
        store, self.head = self.store, None
        self.store = Filled(store.position, store.owner)
        self.direction = -1 if self.tape else 1
        for states, others in loop.blocks[:: self.direction]:
            for stage in [states] if self.tape else [*others, states]:
                self.stage(stage, inner)
            y, f = self.layout.slot[states[0]], self.write[states[0]]
            self.ops.append((advance,), Op(None, y, len(states), source=f, extra=loop.scratch)[1:])
            if len(loop.blocks) >= _MANY_BLOCKS:
                self.fuse()
            for stage in others[::-1] if self.tape else ():
                self.stage(stage, inner)
        self.store, self.direction = store, 1
