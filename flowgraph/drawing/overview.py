"""The circles and lines of a large network's picture: all of its units, some, or their groups."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.branches import Node
from flowgraph.drawing import columns, names
from flowgraph.drawing.links import Links
from flowgraph.drawing.notation import Panel, Shading
from flowgraph.drawing.text import Text, plain, string, symbol
from flowgraph.errors import NotFoundError, listing
from flowgraph.support.ranges import WHOLE, check

Fold = bool | str | Mapping[Node, Hashable] | Callable[[Node], Hashable] | None


class Overview:
    """A circle stands for a unit or a group, and a line for a link or a bundle of them.

    Parameters
    ----------
    around, reach, fold
        As for `draw`.

    Attributes
    ----------
    circle_of, line_of : ndarray
        For each unit and each link, its circle or line, or -1 if it is not shown.
    units : list
        The first unit of each circle.
    groups : dict
        For each circle that is a group, the user's name for that.
    links : ndarray
        The first link of each line.
    ends, delayed : ndarray
        For each line, its two circles, and whether all its links take time.
    hubs : list
        The circles of the units that the picture is around.
    """

    def __init__(self, whole: Links, around: Any = None, reach: int = 1, fold: Fold = None) -> None:
        check("reach", reach, WHOLE)
        self.whole, self.diagram, self._crop = whole, whole.diagram, (around, reach)
        hubs = [] if around is None else _units(whole, around)
        units, links = np.ones(len(whole.units), bool), np.ones(len(whole.edges), bool)
        if around is not None:
            units, links = _neighbourhood(whole, hubs, reach)
        groups = _groups(whole, fold)
        circles: dict[Hashable, int] = {}
        self.circle_of = np.full(len(units), -1)
        for unit in np.flatnonzero(units).tolist():
            key = (groups[unit],) if unit in groups else unit
            self.circle_of[unit] = circles.setdefault(key, len(circles))
        self.groups = {k: key[0] for key, k in circles.items() if isinstance(key, tuple)}
        _, first, self.sizes = np.unique(self.circle_of[units], True, return_counts=True)
        self.units = np.flatnonzero(units)[first].tolist()
        self.inputs, self.outputs, self.hubs = (
            [k for k in dict.fromkeys(self.circle_of[some].tolist()) if k >= 0]
            for some in (whole.inputs, whole.outputs, hubs)
        )

        links = np.flatnonzero(links)
        ends = self.circle_of[whole.ends[links]]
        bundled = np.isin(ends, list(self.groups)).any(axis=1)
        keys = np.where(bundled, len(whole.edges) + ends @ (len(circles), 1), links)
        _, first, lines, self.counts = np.unique(keys, True, True, True)
        self.line_of = np.full(len(whole.edges), -1)
        self.line_of[links], self.links, self.ends = lines, links[first], ends[first]
        self.delayed = self.per_line(whole.lags == 0) == 0

    def unfolded(self) -> Overview:
        return Overview(self.whole, *self._crop)

    def per_line(self, values: np.ndarray) -> np.ndarray:
        """The sum of a number over each line's links, or NaN where none has one."""
        return _pooled(values, self.line_of, len(self.links), mean=False)

    def per_circle(self, values: np.ndarray) -> np.ndarray:
        """The mean of a number over each circle's units."""
        return _pooled(values, self.circle_of, len(self.units), mean=True)

    def shading(self, panel: Panel) -> Shading:
        """The panel's numbers by branch, which are by default the weights, and those by line."""
        own = panel.branches or weights(self.whole)
        links = own.values[self.whole.carriers] if own.links is None else own.links
        legend = (*plain("Σ "), *own.legend) if self.groups else own.legend
        return Shading(own.values, legend, self.per_line(links))

    def key(self, circle: int) -> Hashable:
        """What the user calls a circle, as in `pos`."""
        return self.groups.get(circle, self.diagram.nodes[self.node(circle)])

    def node(self, circle: int) -> int:
        return self.whole.units[self.units[circle]]

    def short_name(self, circle: int) -> Text:
        if circle in self.groups:
            return names.word(self._abbreviated[self.groups[circle]])
        return self.diagram.names.short(self.node(circle))

    def full_name(self, circle: int) -> str:
        if circle in self.groups:
            return string(names.word(self._spelled[self.groups[circle]]))
        return self.diagram.names.full(self.node(circle))

    @cached_property
    def _spelled(self) -> dict[Node, str]:
        return names.spell(self.groups.values())

    @cached_property
    def _abbreviated(self) -> dict[Node, str]:
        return names.abbreviate(self._spelled)

    def omissions(self, **also: object) -> str:
        """Sentences that give the size, and list what a view of units cannot show."""
        diagram, wiring = self.diagram, self.diagram.wiring
        hidden = also | {
            "nonlinearities": diagram.functions,
            "products": wiring.products,
            "ties": diagram.ties,
            "which gains are frozen": any(map(diagram.is_frozen, wiring.frozen)),
        }
        left_out = ", ".join(what for what, found in hidden.items() if found)
        return f"{self.size()} Not shown: {left_out}." if left_out else self.size()

    def size(self) -> str:
        def share(shown: np.ndarray, every: np.ndarray) -> str:
            return f"{shown.sum():,}" + f" of {len(every):,}" * bool(shown.sum() < len(every))

        units, links = share(self.sizes, self.circle_of), share(self.counts, self.line_of)
        if not self.groups:
            return f"Units: {units}. Links: {links}."
        return (
            f"Units: {units}, in {len(self.groups):,} group{'s' * (len(self.groups) > 1)}. "
            f"Links: {links}, summed into {len(self.links):,}."
        )


def weights(whole: Links) -> Shading:
    diagram = whole.diagram
    values = np.where(diagram.weighted, diagram.gains.constant, np.nan)
    return Shading(values, symbol("w"), whole.gains(diagram.gains.constant))


def _pooled(values: np.ndarray, places: np.ndarray, count: int, mean: bool) -> np.ndarray:
    known = (places >= 0) & ~np.isnan(values)
    sums, counts = (np.bincount(places[known], w, count) for w in (values[known], None))
    return np.where(counts > 0, sums / (np.maximum(counts, 1) if mean else 1), np.nan)


def _units(whole: Links, around: Any) -> list[int]:
    numbers = whole.diagram.wiring.node_numbers
    single = isinstance(around, str) or not np.iterable(around)
    nodes = [around] if single or (isinstance(around, tuple) and around in numbers) else [*around]
    for node in nodes:
        if (
            not isinstance(node, Hashable)
            or node not in numbers
            or whole.unit_of[numbers[node]] < 0
        ):
            raise NotFoundError(f"around has {node!r}, which is not a unit: see the net's nodes")
    if not nodes:
        raise ValueError("around is empty: give a unit or a list of them, or leave it out")
    return [whole.unit_of[numbers[node]] for node in nodes]


def _neighbourhood(whole: Links, hubs: list[int], reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Which units and links are met within `reach` links of some units, with or against flow."""
    units = np.isin(np.arange(len(whole.units)), hubs)
    links = units[whole.ends].all(axis=1)
    for _ in range(reach):
        if (links == (links := units[whole.ends].any(axis=1))).all():
            break
        units[whole.ends[links]] = True
    return units, links


def _groups(whole: Links, fold: Fold) -> dict[int, Hashable]:
    """The group of each unit that has one."""
    if fold is None or fold is False:
        return {}
    nodes, marks = [whole.diagram.nodes[k] for k in whole.units], whole.diagram.attributes
    if fold is True or isinstance(fold, str):
        name = "group" if fold is True else fold
        found = [marks[node].get(name) for node in nodes]
        if not any(name in marks[node] for node in nodes):
            if name != "layer":
                others = {key for node in nodes for key in marks[node]} - {"input", "output"}
                raise NotFoundError(
                    f"no unit has the attribute {name!r} to fold by: use "
                    f"{listing([*sorted(others, key=str), 'layer'])}, a dict or a function"
                )
            found = _layers(whole)
    elif callable(fold):
        found = [*map(fold, nodes)]
    elif hasattr(fold, "items"):
        given = dict(fold.items())
        found = [*map(given.get, nodes)]
        if nodes and given.keys().isdisjoint(nodes):
            raise NotFoundError(f"fold has no unit for a key: map {nodes[0]!r} to its group")
    else:
        raise ValueError(f"fold={fold!r}: use a node attribute's name, a dict or a function")
    for node, group in zip(nodes, found):
        if not isinstance(group, Hashable):
            raise ValueError(f"the group of {node!r} is {group!r}: use a name, such as a string")
    # A table's blank cell is NaN, or pandas's NA.
    return {k: g for k, g in enumerate(found) if g is not None and str(g == g) == "True"}


def _layers(whole: Links) -> list[Any]:
    count, ends = len(whole.units), np.unique(whole.ends, axis=0).tolist()
    column = columns.rank(range(count), ends, whole.inputs, whole.outputs)
    ports = dict.fromkeys(whole.outputs, "outputs") | dict.fromkeys(whole.inputs, "inputs")
    return [ports.get(unit, f"layer {column[unit]}") for unit in range(count)]
