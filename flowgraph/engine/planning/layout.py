"""Where each node's signal lives, and in which order the nodes are computed.

A frame holds one step of one tile of patterns. It is a row of slots, and a slot is one number
per lane. The backpropagation network uses the same slots, and the same stages in reverse.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Collection
from functools import cached_property

import numpy as np

from flowgraph.engine.planning.arrangement import ArrangedLoop, arranged
from flowgraph.engine.planning.ordering import Stage, reached
from flowgraph.engine.settling.contraction import Regime
from flowgraph.engine.settling.loops import Loops
from flowgraph.graph.wiring import Wiring
from flowgraph.support.indexing import integers, marked, order

ALIVE = 0  # 1 in the lanes that hold a pattern, and 0 in the rest
IMPULSE = 1  # 1 at the first step: a delay's initial value is a gain from here


class Report(enum.IntEnum):
    """The first of a loop's scratch slots."""

    FAULT = 0
    RESIDUAL = 1
    GAIN = 2
    SIZE = 3
    ACTIVE = 4


SCRATCH_PER_STATE, REPORT_SLOTS = 4, len(Report)  # the last array is the start
ROOM_PER_STATE = 8  # and for implicit steps, two matrices


class Layout:
    """Slots and stages for a network. The `kept` nodes are never overwritten.

    A stage is the nodes of one `depth` that are in no loop. `order` has all those, stage by stage
    and then by slot.
    """

    def __init__(
        self, wiring: Wiring, kept: Collection[int], vector: int, found: Loops, regime: Regime
    ) -> None:
        self._wiring, self.found = wiring, found
        count, (sources, targets) = len(wiring.nodes), wiring.ends
        self.slot, self.size = np.full(count, -1), IMPULSE + 1
        self._kind = kind = np.zeros(count, np.int64)
        for number, (_, edges) in enumerate(wiring.nonlinear, 1):
            kind[sources[edges]] = kind[targets[edges]] = number
        if wiring.products:
            kind[integers(wiring.products)] += len(wiring.nonlinear) + 1  # after all the sums
        self.depth, loops = found.levels if regime.unique or not found.members else found.joined
        self.loops = {nodes[0]: arranged(nodes, wiring, found, regime, kind) for nodes in loops}
        looped, entered = marked(count, [*itertools.chain(*loops)]), marked(count, wiring.inputs)
        roots = (self.depth == 0) > looped  # they depend on nothing within a step

        self.alone = np.bincount(targets, minlength=count) + entered == 1  # one branch is all of it
        sums, outputs = self._in_place(roots | looped | marked(count, kept), looped)
        self.overwritten = marked(count, sums)
        ports = integers([*sorted(wiring.biases), *wiring.inputs])
        self._place(ports[roots[ports]])
        delays = wiring.ends[:, integers(wiring.delays)]
        delayed = (marked(count, delays[1]) & roots) > entered
        self._place_stages((self.slot < 0) > (looped | delayed | marked(count, outputs)), vector)
        self.slot[outputs] = self.slot[sums]
        if wiring.delays and delayed.any():
            self.reserve(-self.size % vector)
            self._place_delayed(delayed, *delays)
        (plain,) = (~looped).nonzero()
        self.order = plain[order((self.depth * self.size + self.slot)[plain])]

        self.given = {edge: self.reserve(1) for edge in wiring.varying}
        # The loops take turns in one room outside the frames. A frame has only its address.
        self.address = self.reserve(2) if self.loops else 0
        self.room = max(map(_room, self.loops.values()), default=0)
        self.starts = self._starts() if self.loops else []

    @cached_property
    def stages(self) -> list[Stage | ArrangedLoop]:
        """The stages and the loops, in an order in which they can be computed."""
        depth = self.depth.tolist()
        stages = [
            list(nodes) for _, nodes in itertools.groupby(self.order.tolist(), depth.__getitem__)
        ]
        every: list[Stage | ArrangedLoop] = [*stages, *self.loops.values()]
        return sorted(
            every, key=lambda s: depth[(s.nodes if isinstance(s, ArrangedLoop) else s)[0]]
        )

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

    def _in_place(self, kept: np.ndarray, looped: np.ndarray) -> np.ndarray:
        """The sums s that nothing reads again, and the outputs y that can overwrite them."""
        wiring = self._wiring
        ends = [
            (wiring.ends[:, edges], getattr(function, "slope_at_output", None))
            for function, edges in wiring.nonlinear
        ]
        spare = (np.bincount(wiring.ends[0], minlength=len(kept)) == 1) > kept
        for (_, outputs), _ in ends:
            spare[outputs] = False  # the slope of an earlier branch needs it
        pairs = np.concatenate([wiring.ends[:, :0], *(pair for pair, able in ends if able)], axis=1)
        return pairs.compress(spare[pairs[0]] & (self.alone > looped)[pairs[1]], axis=1)

    def _place(self, nodes: np.ndarray | Stage) -> None:
        self.slot[nodes] = np.arange(self.reserve(len(nodes)), self.size)

    def _place_stages(self, fresh: np.ndarray, vector: int) -> None:
        """Put alike nodes side by side, so that one operation covers many, and loops in between.

        With one lane, a wide stage is fastest in whole, aligned vectors of its own.
        """
        (nodes,) = fresh.nonzero()
        kinds = 2 * len(self._wiring.nonlinear) + 2
        nodes = nodes[order((self.depth * kinds + self._kind)[nodes])]
        widths, shifts, placed = np.bincount(self.depth[nodes]), [], 0
        loops = [(self.depth[first], loop) for first, loop in reversed(self.loops.items())]
        for depth, width in enumerate(widths.tolist()):
            while loops and loops[-1][0] < depth:
                self._place_loop(loops.pop()[1])
            step = vector if width >= 4 else 1
            self.size += -self.size % step
            shifts.append(self.size - placed)
            self.size += width + -width % step
            placed += width
        for _, loop in reversed(loops):
            self._place_loop(loop)
        self.slot[nodes] = integers(shifts).repeat(widths) + np.arange(placed)

    def _place_delayed(self, delayed: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
        """Order the ends of delays like their sources, so that they are copied in runs."""
        (seeds,) = (marked(len(delayed), sources) > delayed).nonzero()
        seeds, links = seeds[order(self.slot[seeds])], delayed[targets]
        self._place(reached(len(delayed), sources[links], targets[links], seeds)[len(seeds) :])
        self._place((self.slot < 0).nonzero()[0])

    def _place_loop(self, loop: ArrangedLoop) -> None:
        self._place([*itertools.chain(loop.states, *loop.stages)])
        loop.drive = self.reserve(len(loop.nodes))
        loop.scratch = self.reserve(REPORT_SLOTS + SCRATCH_PER_STATE * len(loop.states))


def _room(loop: ArrangedLoop) -> int:
    count = len(loop.states)
    return count * (ROOM_PER_STATE + 2 * count * loop.implicit)
