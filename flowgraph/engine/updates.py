"""Real-time and mini-batch training: a weight update between batches, in compiled code."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from flowgraph.data import Data
from flowgraph.engine.execute import lanes_for, launch, slices
from flowgraph.engine.operation import Call, Op, kernel
from flowgraph.engine.plan import Plan, aligned
from flowgraph.simd.trace import Value, loop

_SCALARS = 32


@kernel
def _update(
    c: Call,
    formula: Callable[..., Value],
    options: tuple[Any, ...],
    scalars: tuple[str, ...],
    arrays: tuple[str, ...],
) -> None:
    """The table pairs each tied weight with the first of its tie. Only those have a step."""
    t, op, memory, g, w, items = c.t, c.op, c.frame, c.g, c.w, c.steps
    for k in loop(op.depth, 2):
        g[op.table[k + 1]] += g[op.table[k]]
    memory[scalars.index("updates")] += 1
    numbers = {name: memory[k] for k, name in enumerate(scalars)}
    numbers["items"] = items.to_float().to_float(t.bits)
    for at in loop(op.count, t.vector):
        places = {name: memory + _SCALARS + k * op.count + at for k, name in enumerate(arrays)}
        before = {name: place.load(t.vector) for name, place in places.items()}
        state, old = SimpleNamespace(**numbers, **before), (w + at).load(t.vector)
        new = formula(*options, old, (g + at).load(t.vector), state)
        (w + at).store((before["step"] > 0).where(new, old))
        (g + at).store(g.zeros(t.vector))
        for name, place in places.items():
            if getattr(state, name) is not before[name]:
                place.store(getattr(state, name))
    for k in loop(op.depth, 2):
        w[op.table[k]] = w[op.table[k + 1]]


def sweep(
    plan: Plan,
    weights: np.ndarray,
    data: Data,
    cost: str,
    batch: int,
    formula: Callable[..., Any],
    options: tuple[Any, ...],
    state: dict[str, Any],
) -> np.ndarray:
    """Go through the data once, and return the free weights after it.

    After each batch the weights become `formula(*options, w, g, state)`, traced for each weight.
    `state` has numbers and arrays with an entry per free weight, and is updated in place. It
    must have `step` and `updates`, and gets `items`, the size of the batch.
    """
    scalars = tuple(name for name, value in state.items() if not np.ndim(value))
    arrays = tuple(name for name in state if name not in scalars)
    first = plan.position[plan.wiring.free_edges]
    memory = aligned(_SCALARS + len(arrays) * plan.length, weights.dtype)
    memory[: len(scalars)] = [state[name] for name in scalars]
    rows = memory[_SCALARS:].reshape(len(arrays), plan.length)
    for row, name in zip(rows, arrays):
        row[first] = state[name]

    linked = copy.copy(plan.linked(lanes_for(plan, batch, data.steps), cost, "weights"))
    ties = [pair for pair in plan.wiring.ties.items() if plan.wiring.free[pair[0]] >= 0]
    table = plan.position[np.array(ties, int).ravel()].tolist()
    op = Op((_update, formula, options, scalars, arrays), count=plan.length, depth=len(table))
    linked.amend([op], table, batch)
    w = aligned(plan.length, weights.dtype)
    w[:] = weights
    for start, end in slices(4 * plan.work * data.steps, 0, data.count, batch):
        launch(plan, linked, w, data, memory, start, end)

    state["updates"] += -(-data.count // batch)
    state.update((name, row[first].astype(float)) for row, name in zip(rows, arrays))
    return w[first].astype(float)
