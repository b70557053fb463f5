"""Where each node's signal lives, and in which order the nodes are computed.

A frame holds one step of one tile of patterns. It is a row of slots, and a slot is one number
per lane. The backpropagation network uses the same slots, and the same stages in reverse.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from flowgraph.engine.contraction import Regime
from flowgraph.engine.loops import Loops
from flowgraph.engine.ordering import Stage, downstream, levels
from flowgraph.graph.wiring import Wiring

ALIVE = 0  # 1 in the lanes that hold a pattern, and 0 in the rest
IMPULSE = 1  # 1 at the first step: a delay's initial value is a gain from here


@dataclass
class Loop:
    """Nodes that depend on each other within a step, and so must settle."""

    nodes: list[int]
    states: Stage  # the nodes that lag or are solved for; every cycle passes through one
    stages: list[Stage]  # the others, given the states
    blocks: list[tuple[Stage, list[Stage]]]  # the same in parts: some states, and what feeds them
    linear: bool
    direct: bool  # whether whole steps may be tried from the start
    implicit: bool  # whether steps in time solve linear equations in all the states
    drive: int = 0  # the first of a slot per node, for what enters from outside the loop
    scratch: int = 0  # the first of the slots that `settle` works in


class Report(enum.IntEnum):
    """The first of a loop's scratch slots."""

    FAULT = 0
    RESIDUAL = 1
    GAIN = 2
    SIZE = 3
    ACTIVE = 4


SCRATCH_PER_STATE, REPORT_SLOTS = 4, len(Report)  # the last array is the start
ROOM_PER_STATE = 8  # and for implicit steps, two matrices

MAX_UNKNOWNS = 1000
"""The most states of a loop whose plain nodes are solved for. In a larger one they lag."""

_FEW_STATES = 64  # whose matrix costs little


class Layout:
    """Slots and stages for a network. The `kept` nodes are never overwritten."""

    def __init__(
        self, wiring: Wiring, kept: Collection[int], vector: int, found: Loops, regime: Regime
    ) -> None:
        self._wiring, self.found, self._regime = wiring, found, regime
        self.slot = [-1] * len(wiring.nodes)
        self.size = IMPULSE + 1
        self._kind = [""] * len(wiring.nodes)
        for edge, function in wiring.functions.items():
            self._kind[wiring.sources[edge]] = self._kind[wiring.targets[edge]] = function.name
        for node in wiring.products:
            self._kind[node] = f"\U0010ffff{self._kind[node]}"  # after all the sums
        stages, loops = found.levels if regime.unique or not found.members else found.joined
        stages = [*map(list, stages)]  # they are sorted in place
        self.loops = {nodes[0]: self._loop(nodes) for level in loops for nodes in level}
        roots = set(stages[0] if stages else ())  # they depend on nothing within a step
        self._shares = self._in_place(roots.union(kept))
        self.overwritten = set(self._shares.values())

        self.stages: list[Stage | Loop] = []
        delayed = roots.intersection(wiring.targets[edge] for edge in wiring.delays)
        delayed.difference_update(wiring.inputs)
        self._place([*sorted(wiring.biases), *(node for node in wiring.inputs if node in roots)])
        for stage, looped in zip(stages, loops):
            self._place(self._grouped(set(stage) - delayed if delayed else stage), vector)
            self.stages.append(stage)
            for nodes in looped:
                self.stages.append(self._place_loop(self.loops[nodes[0]]))
        if delayed:
            self.reserve(-self.size % vector)
            self._place_delayed(delayed)
        for stage in stages:
            stage.sort(key=self.slot.__getitem__)
        self.given = {edge: self.reserve(1) for edge in wiring.varying}
        # The loops take turns in one room outside the frames. A frame has only its address.
        self.address = self.reserve(2) if self.loops else 0
        self.room = max(map(_room, self.loops.values()), default=0)
        self.starts = self._starts() if self.loops else []

    def _starts(self) -> list[int]:
        """The slots that take a state's starts. A unit outside the loops forgets its own."""
        spare, slots = self.reserve(1), dict[int, int]()
        for loop in self.loops.values():
            first = loop.scratch + REPORT_SLOTS + (SCRATCH_PER_STATE - 1) * len(loop.states)
            slots.update(zip(loop.states, itertools.count(first)))
        return [slots.get(node, spare) for node in self.found.starts]

    def reserve(self, count: int) -> int:
        self.size += count
        return self.size - count

    def _in_place(self, kept: set[int]) -> dict[int, int]:
        """The outputs y that can overwrite their sums s, since nothing reads s again."""
        wiring, looped = self._wiring, {n for loop in self.loops.values() for n in loop.nodes}
        sources, targets, incoming = wiring.sources, wiring.targets, wiring.incoming
        fan_out = [0] * len(wiring.nodes)
        for source in sources:
            fan_out[source] += 1
        # s must not be a y itself, which the slope of an earlier branch needs.
        read_again, entered = kept | looped, looped.union(wiring.inputs)
        read_again.update(map(targets.__getitem__, wiring.functions))
        shares = {}
        for edge, function in wiring.functions.items():
            s, y = sources[edge], targets[edge]
            alone = fan_out[s] == 1 and len(incoming[y]) == 1 and y not in entered
            if alone and s not in read_again and getattr(function, "slope_at_output", None):
                shares[y] = s
        return shares

    def _grouped(self, nodes: Iterable[int]) -> Stage:
        """Put alike nodes side by side, so that one operation covers many."""
        stage = sorted(nodes)
        stage.sort(key=self._kind.__getitem__)
        return stage

    def _place(self, nodes: list[int], vector: int = 1) -> None:
        """With one lane, a wide stage is fastest in whole, aligned vectors of its own."""
        slot, shares, fresh = self.slot, self._shares, []
        for node in nodes:
            if node in shares:
                slot[node] = slot[shares[node]]
            elif slot[node] < 0:
                fresh.append(node)
        if not fresh:
            return
        step = vector if len(fresh) >= 4 else 1
        size = self.size + -self.size % step
        for place, node in enumerate(fresh, size):
            slot[node] = place
        self.size = size + len(fresh) + -len(fresh) % step

    def _place_delayed(self, delayed: set[int]) -> None:
        """Order the ends of delays like their sources, so that they are copied in runs."""
        after = defaultdict(list)
        for edge in self._wiring.delays:
            after[self._wiring.sources[edge]].append(self._wiring.targets[edge])
        queue = sorted((node for node in after if node not in delayed), key=self.slot.__getitem__)
        for source in queue:
            waiting = [node for node in after.get(source, ()) if self.slot[node] < 0]
            self._place(waiting)
            queue += waiting
        self._place(sorted(delayed))

    def _loop(self, nodes: list[int]) -> Loop:
        found, regime, before = self.found, self._regime, self._wiring.before
        unknowns = found.unknowns.intersection(nodes)
        states = self._wiring.lagging.intersection(nodes) | unknowns
        implicit = len(states) <= (MAX_UNKNOWNS if unknowns else regime.stiff)
        # A large gain magnifies the error of a state, so what it feeds is best solved for too.
        if implicit and len(more := states.union(found.junctions(nodes))) <= _FEW_STATES:
            states = more
        rest = sorted(set(nodes) - states)
        number = {node: k for k, node in enumerate(rest)}
        links = [(number[u], k) for k, v in enumerate(rest) for u in before[v] if u in number]
        stages, _ = levels(len(rest), [u for u, _ in links], [v for _, v in links])
        first, *others = self._swept(sorted(states), [sorted(rest[k] for k in s) for s in stages])
        kind = found.linear(nodes), regime.unique or found.direct(nodes), implicit
        return Loop(nodes, first, others, self._blocks(first, others), *kind)

    def _swept(self, states: Stage, stages: list[Stage]) -> list[Stage]:
        """A loop's states and its other stages, each in the order that a sweep should take."""
        before, members = self._wiring.before, set[int]().union(*stages)
        own = {node: k for k, node in enumerate(states)}
        fed = dict(own)  # for each node, the number of a state that it leads to
        for node in itertools.chain(states, *stages[::-1]):
            fed |= dict.fromkeys(members.intersection(before[node]), fed[node])
        links = {(own[u], k) for node, k in fed.items() for u in before[node] if u in own}
        rank = downstream(len(states), links)
        return [
            sorted(stage, key=lambda node: (self._kind[node], rank[fed[node]]))
            for stage in (states, *stages)
        ]

    def _blocks(self, states: Stage, stages: list[Stage]) -> list[tuple[Stage, list[Stage]]]:
        """Up to twelve parts that can be updated in turn, if no other node feeds two of them."""
        size = 12 if len(states) <= 36 else -(-len(states) // 72) * 6
        block = {node: k // size for k, node in enumerate(states)}
        members = {node for stage in stages for node in stage}
        for stage in states, *stages[::-1]:
            for node in stage:
                for source in members.intersection(self._wiring.before[node]):
                    if block.setdefault(source, block[node]) != block[node]:
                        return [(states, stages)]
        return [
            (
                states[first : first + size],
                [[n for n in stage if block[n] == k] for stage in stages],
            )
            for k, first in enumerate(range(0, len(states), size))
        ]

    def _place_loop(self, loop: Loop) -> Loop:
        for stage in loop.states, *loop.stages:
            self._place(stage)
        loop.drive = self.reserve(len(loop.nodes))
        loop.scratch = self.reserve(REPORT_SLOTS + SCRATCH_PER_STATE * len(loop.states))
        return loop


def _room(loop: Loop) -> int:
    count = len(loop.states)
    return count * (ROOM_PER_STATE + 2 * count * loop.implicit)
