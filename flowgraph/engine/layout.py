"""Where each node's signal lives, and in which order the nodes are computed.

A frame holds one step of one tile of patterns. It is a row of slots, and a slot is one number
per lane. The backpropagation network uses the same slots, and the same stages in reverse.
"""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from flowgraph.wiring import Wiring, components, is_loop

ALIVE = 0  # 1 in the lanes that hold a pattern, and 0 in the rest
IMPULSE = 1  # 1 at the first step: a delay's initial value is a gain from here

Stage = list[int]
"""Nodes that do not depend on each other."""


@dataclass
class Loop:
    """Nodes that depend on each other within a step, and so must settle."""

    nodes: list[int]
    states: Stage  # the nodes with an RC circuit; every cycle passes through one
    stages: list[Stage]  # the others, given the states
    blocks: list[tuple[Stage, list[Stage]]]  # the same in parts: some states, and what feeds them
    drive: int = 0  # the first of a slot per node, for what enters from outside the loop
    scratch: int = 0  # the first of the slots that `settle` works in


class Report(enum.IntEnum):
    """The first of a loop's scratch slots."""

    FAULT = 0
    RESIDUAL = 1
    GAIN = 2
    SIZE = 3
    ACTIVE = 4


SCRATCH_PER_STATE, REPORT_SLOTS = 5, len(Report)


class Layout:
    """Slots and stages for a network. The `kept` nodes are never overwritten."""

    def __init__(self, wiring: Wiring, kept: Collection[int], vector: int = 1) -> None:
        self._wiring = wiring
        self.slot = [-1] * len(wiring.nodes)
        self.size = IMPULSE + 1
        self._function = {wiring.sources[e]: f.name for e, f in wiring.functions.items()}
        self._function |= {wiring.targets[e]: f.name for e, f in wiring.functions.items()}
        levels, loops = _levels(wiring.before)
        self.loops = {nodes[0]: self._loop(nodes) for level in loops for nodes in level}
        self._shares = self._in_place(kept)
        self.overwritten = set(self._shares.values())

        self.stages: list[Stage | Loop] = []
        delayed = {wiring.targets[edge] for edge in wiring.delays} - {*wiring.inputs}
        delayed = {node for node in delayed if not wiring.before[node]}
        self._place([*sorted(wiring.biases), *(n for n in wiring.inputs if not wiring.before[n])])
        for stage, looped in zip(levels, loops):
            self._place([node for node in self._grouped(stage) if node not in delayed], vector)
            self.stages.append(stage)
            for nodes in looped:
                self.stages.append(self._place_loop(self.loops[nodes[0]]))
        self.reserve(-self.size % vector if delayed else 0)
        self._place_delayed(delayed)
        for stage in levels:
            stage.sort(key=self.slot.__getitem__)
        self.given = {edge: self.reserve(1) for edge in wiring.varying}

    def reserve(self, count: int) -> int:
        self.size += count
        return self.size - count

    def _in_place(self, kept: Collection[int]) -> dict[int, int]:
        """The outputs y that can overwrite their sums s, since nothing reads s again."""
        wiring = self._wiring
        fan_out = Counter(wiring.sources)
        looped = {node for loop in self.loops.values() for node in loop.nodes}
        inputs, shares = set(wiring.inputs), {}
        for edge, function in wiring.functions.items():
            s, y = wiring.sources[edge], wiring.targets[edge]
            alone = fan_out[s] == 1 and len(wiring.incoming[y]) == 1 and y not in inputs
            # s must be a sum of this step, which the slope of an earlier branch does not need.
            summed = wiring.before[s] and s not in wiring.lagging
            free = s not in kept and s not in looped and y not in looped
            if alone and summed and free and getattr(function, "slope_at_output", None):
                shares[y] = s
        return shares

    def _grouped(self, stage: Stage) -> Stage:
        """Put alike nodes side by side, so that one operation covers many."""
        products, function = self._wiring.products, self._function
        return sorted(stage, key=lambda node: (node in products, function.get(node, ""), node))

    def _place(self, nodes: list[int], vector: int = 1) -> None:
        """With one lane, a wide stage is fastest in whole, aligned vectors of its own."""
        slot, shares = self.slot, self._shares
        fresh = [node for node in nodes if slot[node] < 0 and node not in shares]
        step = vector if len(fresh) >= 4 else 1
        self.reserve(-self.size % step)
        for place, node in enumerate(fresh, self.reserve(len(fresh) + -len(fresh) % step)):
            slot[node] = place
        for node in nodes:
            if node in shares:
                slot[node] = slot[shares[node]]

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
        """Units lag, as in the chapter. On a cycle that has no unit, every node does."""
        states = self._wiring.lagging.intersection(nodes)
        while True:
            rest = set(nodes) - states
            before = {v: [u for u in self._wiring.before[v] if u in rest] for v in sorted(rest)}
            stages, cycles = _levels(before)
            if not any(cycles):
                first, others = self._grouped(list(states)), [*map(self._grouped, stages)]
                return Loop(nodes, first, others, self._blocks(first, others))
            states.update(node for level in cycles for cycle in level for node in cycle)

    def _blocks(self, states: Stage, stages: list[Stage]) -> list[tuple[Stage, list[Stage]]]:
        """Up to twelve parts that can be updated in turn, if no other node feeds two of them."""
        size = max(12, -(-len(states) // 72) * 6)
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


def _levels(before: Mapping[int, list[int]]) -> tuple[list[Stage], list[list[list[int]]]]:
    """By depth: the nodes that are on no cycle, and the strongly connected sets of the rest."""
    depth, rest = _acyclic_depths(before)
    stages: list[Stage] = [[] for _ in range(max(depth.values(), default=-1) + 1)]
    cycles: list[list[list[int]]] = [[] for _ in stages]
    for node, level in depth.items():
        stages[level].append(node)
    depth |= dict.fromkeys(rest, -1)
    for nodes in (
        components({v: [u for u in before[v] if u in rest] for v in sorted(rest)}) if rest else ()
    ):
        sources = before[nodes[0]] if len(nodes) == 1 else [u for v in nodes for u in before[v]]
        level = 1 + max(map(depth.__getitem__, sources), default=-1)
        if level == len(stages):
            stages.append([])
            cycles.append([])
        if is_loop(nodes, before):
            cycles[level].append(nodes)
        else:
            stages[level] += nodes
        for node in nodes:
            depth[node] = level
    return stages, cycles


def _acyclic_depths(before: Mapping[int, list[int]]) -> tuple[dict[int, int], set[int]]:
    """The depths of the nodes that no cycle feeds, and the other nodes.

    This is several times cheaper than a search for cycles, which most networks do not have.
    """
    depth: dict[int, int] = {}
    rest: set[int] = set()
    for stack in ([node] for node in before if node not in depth and node not in rest):
        while stack:
            node = stack[-1]
            try:
                depth[node] = 1 + max(map(depth.__getitem__, before[node]), default=-1)
                rest.discard(stack.pop())
            except KeyError:
                if node in rest:
                    stack.pop()
                else:
                    rest.add(node)
                    stack += [u for u in before[node] if u not in depth and u not in rest]
    return depth, rest
