"""The state that a run starts from, and the one that it ends in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from flowgraph.branches import Node
from flowgraph.data.arrays import Data, numbers
from flowgraph.data.columns import listed
from flowgraph.graph.wiring import Wiring


class StateArray(np.ndarray):
    """What the delays hold: an array with a row for each sequence, and a column for each node.

    `nodes` names the columns, and `by_node` is a dict of them. `state["name"]` is one too, for a
    name with text in it. Numbers index the array, and slices and sums are plain arrays.
    `fitted` lists the nodes that were fitted to data, which `uncertainty` counts as unknowns.
    """

    _names: Wiring | Sequence[Node] = ()
    fitted: Sequence[Node] = ()

    @property
    def nodes(self) -> Sequence[Node]:
        return held(self._names) if isinstance(self._names, Wiring) else self._names

    @staticmethod
    def of(final: np.ndarray | None, wiring: Wiring) -> StateArray | None:
        """From the engine's array, whose later columns are the starts of loops."""
        if final is None:
            return None
        return _labelled(np.ascontiguousarray(final[:, : len(wiring.delayed)]), wiring)

    def copy(self, order: Any = "C") -> Any:
        return _labelled(np.array(self, order=order), self._names, self.fitted)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    @property
    def by_node(self) -> dict[Node, np.ndarray]:
        return dict(zip(self.nodes, np.asarray(self).T))

    def __getitem__(self, key: Any) -> Any:
        if not _has_text(key):
            return np.asarray(self)[key]
        if key not in self.nodes:
            raise KeyError(f"no delay holds {key!r}: the state has {listed(self.nodes)}")
        return np.asarray(self)[:, self.nodes.index(key)]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _labelled, (np.asarray(self), self.nodes, self.fitted)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def held(wiring: Wiring) -> list[Node]:
    """A name for each delayed node. The helper (q, "next") goes by that of q, which holds it."""
    names = {node: wiring.nodes[node] for node in wiring.delayed}
    for edge in wiring.delays:
        end = wiring.targets[edge]
        if names[wiring.sources[edge]] == (wiring.nodes[end], "next") and end not in names:
            names[wiring.sources[edge]] = wiring.nodes[end]
    return [*names.values()]


def _at_rest(data: Data, wiring: Wiring, starts: list[int]) -> np.ndarray:
    row = [0.0] * len(wiring.delayed) + [wiring.rest.get(node, 0.0) for node in starts]
    return np.tile(np.array(row, data.x.dtype), (data.count, 1))


def _labelled(array: np.ndarray, names: Wiring | Sequence[Node], fitted: Any = ()) -> StateArray:
    state = array.view(StateArray)
    state._names, state.fitted = names, fitted
    return state


def _has_text(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, tuple) and any(map(_has_text, key)))


def read_state(data: Data, state: Any, wiring: Wiring, starts: list[int], gains: Any) -> None:
    """Add to `data` what its delays hold at first, and then where the nodes `starts` start.

    What a dict leaves out is taken from the initial values among the `gains`.
    """
    if isinstance(state, str):
        raise ValueError(f"state={state!r}: give numbers, or 'fit' in train and uncertainty alone")
    names = held(wiring) or [wiring.nodes[node] for node in starts if node in wiring.lagging]
    if not (names or starts) and (hasattr(state, "keys") or np.size(state)):
        raise ValueError("state is for networks with delays or loops: leave it out")
    if isinstance(state, StateArray) and state._names is not wiring and {*state.nodes} == {*names}:
        state = np.column_stack([*map(state.by_node.__getitem__, names)])
    if hasattr(state, "keys"):
        array = _state_by_node(state, data, wiring, starts, gains)
    else:
        array = numbers(state, "state", data.x.dtype)
        if array.shape not in ((len(names),), (data.count, len(names))):
            raise ValueError(
                f"state has shape {array.shape}, but must have {(data.count, len(names))}, with a "
                f"row for each {_item(wiring)} and the values of {listed(names)}: give that, one "
                "row for all, or a dict by node"
            )
        array, given = _at_rest(data, wiring, starts), array
        array[:, : len(names)] = given
    for item, column in np.argwhere(~np.isfinite(array))[:1]:
        raise ValueError(
            f"state holds {array[item, column]} for node "
            f"{wiring.nodes[[*wiring.delayed, *starts][column]]!r} in {_item(wiring)} {item}: give "
            "a finite number"
        )
    data.state = array


def _item(wiring: Wiring) -> str:
    return "sequence" if wiring.delays else "pattern"


def columns_of(keys: Iterable[Node], wiring: Wiring, starts: list[int]) -> list[int]:
    """A key is a node that is delayed, one that only holds what a delay gives it, or a start."""
    names = [wiring.nodes[node] for node in (*wiring.delayed, *starts)]
    column = {name: k for k, name in reversed([*enumerate(names)])}
    ends = (wiring.edge(e) for e in wiring.delays if wiring.incoming[wiring.targets[e]] == [e])
    column |= {v: column[u] for u, v in ends}
    taken = dict[int, Any]()
    for node in keys:
        if node not in column:
            known = [*held(wiring), *names[len(wiring.delayed) :]]
            holder = "no delay holds" + " and no loop starts from" * bool(starts)
            raise ValueError(f"state names {node!r}, which {holder}: name {listed(known)}")
        if (other := taken.setdefault(column[node], node)) != node:
            raise ValueError(f"state names {other!r} and {node!r}, the ends of one delay: keep one")
    return [*taken]


def _state_by_node(
    state: Any, data: Data, wiring: Wiring, starts: list[int], gains: Any
) -> np.ndarray:
    array, state = _at_rest(data, wiring, starts), dict(state)
    named = columns_of(state, wiring, starts)
    for column, (node, value) in zip(named, state.items()):
        values = numbers(value, f"the state of {node!r}", data.x.dtype)
        if values.shape not in ((), (1,), (data.count,)):
            raise ValueError(
                f"the state of {node!r} has shape {values.shape}, but x has {data.count} "
                f"{_item(wiring)}s: give one number, or one for each"
            )
        array[:, column] = values
    left = {node: k for k, node in enumerate(wiring.delayed)}
    for node in (wiring.delayed[k] for k in named if k < len(wiring.delayed)):
        del left[node]
    for node in {wiring.sources[e] for e, initial in wiring.delays.items() if initial} & {*left}:
        edges = [edge for edge in wiring.outgoing[node] if edge in wiring.delays]
        if np.ptp(gains[edges]):
            raise ValueError(
                f"a state has one value for {wiring.nodes[node]!r}, but its delays have different "
                "initial values: give it a value in state"
            )
        array[:, left[node]] = gains[edges[0]]
    return array


def no_inputs(wiring: Wiring, d: Any, state: Any, steps: int | None) -> Any:
    """An x without columns, for as many items and steps as the other arguments have."""
    if wiring.inputs:
        names = listed([wiring.nodes[node] for node in wiring.inputs])
        raise ValueError(f"x is missing, but the network has the inputs {names}: give their values")
    if d is not None:
        if wiring.delays and isinstance(d, list | tuple) and len({*map(np.shape, d)}) > 1:
            return [np.empty((len(part), 0)) for part in d]
        shape = np.shape(d)
        bare = len(wiring.outputs) == 1 and (len(shape) < 2 or shape[-1] != 1)
        return np.empty((*(shape if bare else shape[:-1]), 0))
    if wiring.delays and steps is None:
        raise ValueError("the network has delays and no inputs: say how long it runs, with steps=")
    if hasattr(state, "keys"):
        items = max((np.shape(value)[:1] for value in dict(state).values()), default=())
    else:
        items = np.shape(state)[:-1]
    # One sequence keeps its shape when it is continued from its own state.
    return np.empty((*items[items == (1,) :], steps, 0) if steps is not None else (*items, 0))
