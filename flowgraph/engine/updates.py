"""Real-time and mini-batch training: a weight update between batches, in compiled code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from flowgraph.data.arrays import Data
from flowgraph.engine import dense
from flowgraph.engine.execute import lanes_for
from flowgraph.engine.job import Job, slices
from flowgraph.engine.operation import Call, Op, kernel
from flowgraph.engine.plan import Linked, Plan, aligned
from flowgraph.simd.trace import Value, loop

_SCALARS = 32


class _Update(NamedTuple):
    """A formula for the next weights, and the names in its state.

    The state follows the `extra` weights in memory: the scalars, then arrays as long as those.
    """

    formula: Callable[..., Value]
    options: tuple[Any, ...]
    scalars: tuple[str, ...]
    arrays: tuple[str, ...]

    def apply(self, c: Call, gradients: Iterator[tuple[Value, Value, Value | None]]) -> None:
        """Change the weights at some positions, given a vector of their gradients for each.

        Padding must not change. Its step is 0, or if all weights share one, it is not `present`.
        """
        length, memory, vector = c.op.extra, c.w + c.op.extra, c.t.vector
        numbers = {name: memory[k] for k, name in enumerate(self.scalars)}
        numbers["items"] = c.steps.to_float().to_float(c.t.bits)
        for at, g, present in gradients:
            places = {n: memory + _SCALARS + k * length + at for k, n in enumerate(self.arrays)}
            before = {name: place.load(vector) for name, place in places.items()}
            state, old = SimpleNamespace(**numbers, **before), (c.w + at).load(vector)
            new = self.formula(*self.options, old, g, state)
            free: Any = before["step"] > 0 if "step" in before else present
            (c.w + at).store(free.where(new, old))
            for name, place in places.items():
                if getattr(state, name) is not before[name]:
                    place.store(getattr(state, name))


@kernel
def _update(c: Call, update: _Update) -> None:
    """Update the first `count` weights, and clear their gradient.

    The table pairs each tied or mirrored weight with its original. Only originals have a step.
    Mirrors come last, as their originals may be tied in turn.
    """
    op, g, ties = c.op, c.g, c.op.table

    def gradients() -> Iterator[tuple[Value, Value, None]]:
        for at in loop(op.count, c.t.vector):
            yield at, (g + at).load(c.t.vector), None
            (g + at).store(g.zeros(c.t.vector))

    for k in loop(op.depth, 2):
        g[ties[op.depth - 1 - k]] += g[ties[op.depth - 2 - k]]
    c.w[op.extra + update.scalars.index("updates")] += 1
    if "step" in update.arrays:
        update.apply(c, gradients())
    for k in loop(op.depth, 2):
        c.w[ties[k]] = c.w[ties[k + 1]]


@kernel
def _update_block(c: Call, update: _Update) -> None:
    """Update a dense block from one pattern, whose gradient then need not be stored."""
    update.apply(c, dense.products(c, 0))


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
    direct = batch == 1 and plan.blocked and not (plan.wiring.ties or plan.wiring.delays)
    given, step = dict(state), state["step"]
    blocked = sum(op.count * op.depth for op, _ in plan.store.trained)
    if direct and blocked == len(step) and 0 < step.min() == step.max():
        given["step"] = step[0]  # an array of steps would take as much cache as the weights
    scalars = tuple(name for name, value in given.items() if not np.ndim(value))
    arrays = tuple(name for name in given if name not in scalars)
    first = plan.position[plan.wiring.free_edges]
    w = aligned(_SCALARS + (1 + len(arrays)) * plan.length, weights.dtype)
    w[: plan.length + len(scalars)] = np.append(weights, [given[name] for name in scalars])
    rows = w[plan.length + _SCALARS :].reshape(len(arrays), plan.length)
    for row, name in zip(rows, arrays):
        row[first] = state[name]

    update = _Update(formula, options, scalars, arrays)
    job = Job(plan, _linked(plan, data, cost, batch, update, direct), w, data)
    for start, end in slices(4 * plan.work * data.steps, 0, data.count, batch):
        job.run(w[:0], start, end)

    state["updates"] += -(-data.count // batch)
    state.update((name, row[first].astype(float)) for row, name in zip(rows, arrays))
    return w[first].astype(float)


def _linked(plan: Plan, data: Data, cost: str, batch: int, update: _Update, direct: bool) -> Linked:
    wiring, linked = plan.wiring, plan.linked(lanes_for(plan, batch, data.steps), cost, "weights")
    ties = [pair for pair in wiring.ties.items() if wiring.free[pair[0]] >= 0]
    table = plan.position[np.array(ties, int).ravel()].tolist() + plan.mirrors.ravel().tolist()
    whole = Op((_update, update), count=plan.length, depth=len(table), extra=plan.length)
    if not direct:
        return linked.updating([whole], table, batch, gradient=True)
    blocks = [
        op._replace(kernel=(_update_block, update), extra=plan.length) for op in linked.gradients
    ]
    return linked.updating([whole._replace(count=0), *blocks], table, batch, gradient=False)
