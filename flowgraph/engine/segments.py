"""Lanes across time: cut a few long sequences into many short ones, where no loop crosses time.

Such a network forgets its state after some steps, its memory. So a segment that starts that much
earlier gives the same signals. Those first steps are its lead, and nothing is taken from them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.engine.plan import Plan
from flowgraph.graph.wiring import Wiring

FEWEST_STEPS = 256  # in a sequence that is worth cutting
_SHORTEST = 32  # steps in a segment
_LEADS = 8  # in a segment, unless that would leave lanes empty

_memories: WeakKeyDictionary[Plan, int | None] = WeakKeyDictionary()


def memory(plan: Plan) -> int | None:
    """The most delays on any path, or None if there is a cycle."""
    if plan not in _memories:
        _memories[plan] = _longest(plan.wiring)
    return _memories[plan]


def _longest(wiring: Wiring) -> int | None:
    waiting, delays = [len(edges) for edges in wiring.incoming], [0] * len(wiring.nodes)
    done = [node for node, count in enumerate(waiting) if not count]
    for node in done:
        for edge in wiring.outgoing[node]:
            target = wiring.targets[edge]
            delays[target] = max(delays[target], delays[node] + (edge in wiring.delays))
            waiting[target] -= 1
            if not waiting[target]:
                done.append(target)
    return max(delays) if len(done) == len(waiting) else None


def pay(plan: Plan, data: Data, lanes: int) -> bool:
    """Whether the sequences can be cut, and would otherwise leave most of so many lanes empty."""
    return 2 * data.count <= lanes and _LEADS * (memory(plan) or math.inf) <= data.steps


def cut(
    plan: Plan, data: Data, lanes: int, short: bool = True
) -> tuple[Data, np.ndarray, np.ndarray]:
    """Segments for so many lanes, the lead of each, and which is the last of each sequence.

    `short` ones come in many tiles, each of whose tapes is more likely to stay in the cache.
    """
    lead = memory(plan) or 0
    first, length = data.extents().T
    rows = int(length.sum())
    tiles = max(1, rows // (lanes * _LEADS * max(lead, _SHORTEST)) * short)
    # An odd stride keeps the lanes' rows out of each other's sets in the cache.
    stride = max(-(-rows // (max(1, tiles * lanes - data.count + 1))), lead, _SHORTEST) | 1
    counts = np.maximum(1, -(-(length - lead) // stride))
    owner, ends = np.repeat(np.arange(data.count), counts), np.cumsum(counts)
    start = stride * (np.arange(ends[-1]) - (ends - counts)[owner])
    spans = np.column_stack(
        [first[owner] + start, np.minimum(length[owner] - start, stride + lead)]
    )
    state = None if data.state is None else data.state[owner]
    parts = replace(data, count=len(spans), steps=stride + lead, spans=spans.ravel(), state=state)
    return parts, lead * (start > 0), ends - 1
