"""A network read back as a table of links and a table of units, in the units' own names.

Nodes that only serve a unit or its links are known by their names, which start with the unit's,
and by their wiring. Any other node is a unit, and any other branch a link.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from flowgraph import branches
from flowgraph.branches import Edge, Node
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.graph import insides
from flowgraph.graph.wiring import read, uncollected

BRANCH_KEYS = "weight", "function", "delay", "trainable", "tie", "bounds", "frozen"
NODE_KEYS = "bias", "input", "output", "product", "lags", "dt"

_WIRE = {"weight": 1.0, "trainable": False}


def unit_tie(key: Hashable, what: str) -> Hashable:
    """The tie of the biases, or of the shares, of the units that a table ties by `key`."""
    return f"{key}.{what}" if isinstance(key, str) else (key, what)


def time_constant(net: nx.DiGraph, unit: Node) -> float:
    """That of a node which goes a share of its way in each step, as `continuous_time` lays it."""
    before = insides.before(net)
    if (total := ((unit, "rate"), "sum")) in before:  # the logit of the share trains
        (logit,) = before[total].values()
        ratio = float(np.logaddexp(0, logit["weight"]))
    else:
        ratio = -math.log1p(-min(before[unit, "next"][unit, "gap"]["weight"], 1 - 2**-53))
    return insides.marks(net)[unit]["dt"] / max(ratio, 1e-300)


class _Start(NamedTuple):
    """What a node holds: a function of a unit's value some steps ago, times a weight."""

    unit: Node
    delay: int = 0
    function: Any = None
    weighted: Edge | None = None


class _Reading:
    def __init__(self, net: nx.DiGraph) -> None:
        self.marks, self.after = insides.marks(net), insides.after(net)
        self.before = insides.before(net)
        self.biases = {node for node, marks in self.marks.items() if branches.is_bias(node, marks)}
        self.starts: dict[Node, _Start] = {}  # the nodes that hand a unit's value on
        self.ends: dict[Node, tuple[Node, Edge | None]] = {}  # and those that collect for one
        self.inner: set[Node] = set()  # the nodes of a unit's lag
        self.lagging: set[Node] = set()
        named = [
            node
            for node, marks in self.marks.items()
            if type(node) is tuple and len(node) > 1 and marks.keys().isdisjoint(NODE_KEYS)
        ]
        for node in named:
            if node[1:] == ("sum",) and len(self.after[node]) == 1:
                self._note_sum(node)
        for node in named:
            if len(node) == 3 and len(self.before[node]) == 1:
                self._note_start(node)
            if len(node) == 3 and node[1] == "total" and len(self.after[node]) == 1:
                ((end, branch),) = self.after[node].items()
                if "weight" in branch and all(map(_is_factor, self.before[node].values())):
                    self.ends[node] = self.ends.get(end, (end,))[0], (node, end)

    def _note_sum(self, total: tuple[Any, ...]) -> None:
        unit, ((end, branch),) = total[0], self.after[total].items()
        if "function" not in branch or len(self.before.get(unit, ())) != 1:
            return
        lag = {(unit, role) for role in ("drive", "gap", "move", "rate", "next")}
        if end in lag and "dt" in self.marks[unit] and (unit, "next") in self.before[unit]:
            self.inner |= lag | {((unit, "rate"), "sum")}
            self.lagging.add(unit)
        elif end != unit:
            return
        self.ends[total] = unit, None

    def _note_start(self, node: tuple[Any, ...]) -> None:
        ((earlier, branch),) = self.before[node].items()
        start, role = self.starts.get(earlier, _Start(earlier)), node[1]
        plain = start.function is None and start.weighted is None
        if earlier in self.biases or earlier == node:
            return
        if role == "delay" and "delay" in branch and plain and not _has_start(branch):
            start = start._replace(delay=start.delay + 1)
        elif role == "copy" and "function" in branch and plain:
            start = start._replace(function=branch["function"])
        elif role == "times" and "weight" in branch and start.weighted is None:
            start = start._replace(weighted=(earlier, node))
        elif role != "copy" or branch != _WIRE:
            return
        if start.weighted is None or all(map(_is_factor, self.after[node].values())):
            self.starts[node] = start

    def units(self) -> list[Node]:
        helpers = self.inner.union(self.starts, self.ends, self.biases)
        return [node for node in self.marks if node not in helpers]

    def links(self) -> Iterator[tuple[_Start, Node, Edge, dict[str, Any], dict[str, Any]]]:
        """Each link's start and target, the edge with its weight, that branch, and its own."""
        skipped = self.inner.union(self.starts)
        for u, after in self.after.items():
            if u in self.ends or u in self.inner or u in self.biases:
                continue
            start = self.starts.get(u) or _Start(u)
            for v, own in after.items():
                if v not in skipped:
                    target, weighted = self.ends.get(v) or (v, None)
                    weighted = weighted or start.weighted
                    held = self.after[weighted[0]][weighted[1]] if weighted else own
                    yield start, target, weighted or (u, v), held, own


def _is_factor(branch: dict[str, Any]) -> bool:
    return "weight" in branch and branch.get("trainable") is False and "tie" not in branch


def _has_start(delay: dict[str, Any]) -> bool:
    return bool(delay.get("initial") or delay.get("trainable"))


@uncollected()
def edges_of(net: nx.DiGraph, gradient: Any = None) -> dict[Any, Any]:
    """See `Network.to_edges`."""
    rows = list(_Reading(net).links())
    starts, targets, edges, held, own = zip(*rows) if rows else [()] * 5
    for edge, branch in zip(edges, held):
        if type(weight := branch.get("weight")) is not float and branches.varies(weight):
            raise NetworkError(
                "the gain of {!r} -> {!r} is not one number, so a table cannot hold it: take the "
                "network before it was linearized".format(*edge)
            )
    table: dict[Any, Any] = {
        "source": [start.unit for start in starts],
        "target": list(targets),
        "weight": np.array([branch.get("weight", 1.0) for branch in held], float),
        "delay": np.array([s.delay + ("delay" in b) for s, b in zip(starts, own)], int),
    }
    factors = np.array([1.0 if a is b else b["weight"] for a, b in zip(held, own)], float)
    trainable = np.array([b.get("trainable", True) and "weight" in b for b in held], bool)
    bounds = [branch.get("bounds") or (None, None) for branch in held]
    if (factors != 1).any():
        table["factor"] = factors
    if not trainable.all():
        table["trainable"] = trainable
    table |= _given(
        {
            "function": [b.get("function", start.function) for start, b in zip(starts, own)],
            "tie": [branch.get("tie") for branch in held],
            "lower": [low for low, _ in bounds],
            "upper": [high for _, high in bounds],
        }
    )
    kept = _kept(own, BRANCH_KEYS)
    if not any(kept.get("initial", ())):
        kept.pop("initial", None)
    table |= {key: cells for key, cells in kept.items() if key not in table}
    if gradient is not None:
        table["gradient"] = np.where(trainable, _derivatives(net, gradient, held), np.nan)
    return table


def _derivatives(net: nx.DiGraph, gradient: Any, held: Iterable[dict[str, Any]]) -> np.ndarray:
    wiring = read(net)[0]
    if getattr(gradient, "_wiring", None) != wiring:
        raise ValueError(
            "gradient is not of this network as it is wired now: pass gradient(net, x, d)"
        )
    every = (branch for after in insides.after(net).values() for branch in after.values())
    place = dict(zip(map(id, every), wiring.free.tolist()))
    return np.append(gradient.vector, np.nan)[[place[id(branch)] for branch in held]]


@uncollected()
def units_of(net: nx.DiGraph) -> dict[Any, Any]:
    """See `Network.to_units`."""
    reading = _Reading(net)
    names, rows = reading.units(), []
    timed = reading.lagging or any("tau" in marks for marks in reading.marks.values())
    for name in names:
        marks, total = reading.marks[name], (name, "sum")
        row: dict[str, Any] = {"function": "product" if marks.get("product") else "identity"}
        if total in reading.ends:
            row["function"] = next(iter(reading.after[total].values()))["function"]
        into = reading.before[total if total in reading.ends else name]
        biases = [into[node] for node in reading.biases if "weight" in into.get(node, ())]
        row["bias"] = math.fsum(branch["weight"] for branch in biases)
        row["trainable"] = any(branch.get("trainable", True) for branch in biases)
        tie = biases[0].get("tie") if biases else None
        if isinstance(tie, str):
            tie = tie.removesuffix(".bias")
        row["tie"] = tie[0] if type(tie) is tuple and tie[1:] == ("bias",) else tie
        if timed:
            row["tau"] = row["initial"] = 0.0
        if name in reading.lagging:
            row["tau"] = time_constant(net, name)
            row["initial"] = reading.after[name, "next"][name].get("initial", 0.0)
        if "input" in marks and not biases:  # an input is no unit, and only keeps what it was given
            row = {key: marks.get(f"{key}_" if key in NODE_KEYS else key) for key in row}
            marks = {key: value for key, value in marks.items() if key != "bias_"}
        rows.append(row | {key: value for key, value in marks.items() if key not in NODE_KEYS})
    return {"name": names} | _given(_kept(rows, ["name", "in_part"]))


def _given(columns: dict[Any, list[Any]]) -> dict[Any, list[Any]]:
    return {key: cells for key, cells in columns.items() if any(c is not None for c in cells)}


def _kept(owners: Any, known: Iterable[str]) -> dict[Any, list[Any]]:
    """A column for each other attribute, with None where an owner lacks it."""
    keys = dict.fromkeys(key for owner in owners for key in owner)
    return {key: [owner.get(key) for owner in owners] for key in keys if key not in known}


def sparse_of(net: nx.DiGraph, units: Iterable[Node] | None = None) -> Any:
    """See `Network.to_sparse`."""
    from scipy.sparse import csr_array

    known, table = _Reading(net).units(), edges_of(net)
    names = known if units is None else list(units)
    place = {name: k for k, name in enumerate(names)}
    for name in place.keys() - known:
        raise NotFoundError(f"the network has no unit {name!r}: see to_units()['name']")
    if len(place) < len(names):
        raise ValueError("units names a unit twice: name each once")
    rows, columns = (
        np.array([place.get(name, -1) for name in table[end]], int) for end in ("source", "target")
    )
    kept, values = (rows >= 0) & (columns >= 0), table["weight"] * table.get("factor", 1)
    return csr_array((values[kept], (rows[kept], columns[kept])), (len(names), len(names)))
