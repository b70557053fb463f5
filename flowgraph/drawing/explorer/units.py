"""The explorer's view of units: circles and lines, which the page colours for itself.

A folded network has two levels, its units and its groups. The units lie within their group's
circle, so that opening one moves nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from flowgraph.drawing.chapter import Chapter
from flowgraph.drawing.explorer import descent, stages
from flowgraph.drawing.explorer.descent import Descent
from flowgraph.drawing.explorer.readouts import Readouts
from flowgraph.drawing.explorer.table import NumeralTable, encoded
from flowgraph.drawing.notation import DERIVATIVE, EQUALS, NEXT
from flowgraph.drawing.overview import Overview
from flowgraph.drawing.text import Run, Text, string, symbol
from flowgraph.drawing.unit_view import Discs
from flowgraph.drawing.views import Viewer

MAX_SHOWN = 25_000
"""Units and links."""

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))

Read = Callable[[Descent], np.ndarray]


class Picture:
    def __init__(self, viewer: Viewer) -> None:
        self.diagram, outer = viewer.diagram, viewer.overview
        self.whole = whole = outer.whole
        if (size := len(outer.units) + len(outer.links)) > MAX_SHOWN:
            raise ValueError(
                f"the explorer takes up to {MAX_SHOWN:,} units and links, but the network has "
                f"{size:,}: use fold or around, or use draw_backprop, which has a matrix view"
            )
        self._levels = [Discs.arranged(outer, viewer.pos)]
        self._opens = bool(outer.groups and outer.sizes.sum() + outer.counts.sum() <= MAX_SHOWN)
        if self._opens:
            self._levels.insert(0, _within(self._levels[0], outer.unfolded()))
        self._overviews = [level.overview for level in self._levels]
        circles = sum(len(overview.units) for overview in self._overviews)
        lines = sum(len(overview.links) for overview in self._overviews)
        self.numbers = 6 * lines + circles, 9 * circles + lines + 4 * len(whole.outputs) + 1
        """About how many numerals an epoch takes, and how many more each of its frames."""

    def units(self) -> dict[int, int]:
        """For the output of each unit, its place among the page's nodes."""
        inner = self._overviews[0]
        return {inner.node(k): k for k in range(len(inner.units)) if k not in inner.groups}

    def data(self, chapter: Chapter, table: NumeralTable) -> dict[str, Any]:
        whole, outer, held = self.whole, self._overviews[-1], table.held
        y, s = symbol("y"), symbol("s", bar=True)
        inner = self._overviews[0]

        def circles(read: Read, legend: Text, steady: bool) -> dict[str, Any]:
            return table.tint(self._circles(read), legend, steady, [len(inner.units)] * self._opens)

        def lines(read: Read, legend: Text, steady: bool) -> dict[str, Any]:
            return table.tint(self._lines(read), legend, steady, [len(inner.links)] * self._opens)

        signal = circles(lambda e: e.stacked("signal", whole.units, held), y, True)
        error = circles(lambda e: e.stacked("error", whole.sums, held), s, False)
        slope = table.tint(lambda e: self._slopes(e, held), (*symbol("S"), Run("′")), True)
        slope["sectors"] = True
        w = lines(lambda e: whole.gains(e.weights), symbol("w"), True)
        derivative = lines(lambda e: self._products(e, held), DERIVATIVE, False)
        change = lines(
            lambda e: whole.gains(e.updated) - whole.gains(e.weights), descent.CHANGE, False
        )
        tints = [(signal, w), (None, w), (slope, w), (slope, w), (error, w), (error, derivative)]
        tints.append((None, change))

        gain, product, mean, mean_error = (
            Run("", slot=tint["slot"]) for tint in (w, derivative, signal, error)
        )
        total = table.block(self._lines(lambda e: e.totals(*whole.factors) * self._known), "k")
        single = inner.links[~np.isin(inner.ends, list(inner.groups)).any(axis=1)]
        readouts = Readouts(whole, single, chapter, table, [gain, product, total])
        group = (Run("The means of its units: "), *y, EQUALS, mean, NEXT, *s, EQUALS, mean_error)
        nodes, links = self._records(readouts, encoded(group))
        at, reach = self._levels[-1].at * (1, -1), self._levels[-1].radii[:, None] + 22
        corners = np.vstack(
            [at - reach, at + reach, self._levels[-1].paths().reshape(-1, 2) * (1, -1)]
        )
        notes = [*table.readings.notes(), outer.size()]
        if outer.groups:
            notes.append(
                "Click a group to open it." if self._opens else "Groups are too large to open."
            )
        if whole.lags.any():
            notes.append("A link with a delay is dashed, where single links can be seen.")
        if any(
            len(own) > 1 and not grouped for own, grouped in zip(self._functions, self._grouped)
        ):
            notes.append("A unit with several nonlinearities shows each slope in a sector.")
        return stages.data(table, [{"nodes": a, "links": b} for a, b in tints]) | {
            "view": "units",
            "bounds": np.round([*corners.min(axis=0), *corners.max(axis=0)], 1).tolist(),
            "nodes": nodes,
            "links": links,
            "templates": readouts.templates,
            "columns": readouts.columns,
            "folded": bool(outer.groups),
            "opens": self._opens,
            "notes": notes,
        }

    def _circles(self, read: Read) -> Read:
        """From a reader of numbers by unit, one by circle."""
        return lambda epoch: _pooled([level.per_circle for level in self._overviews], read(epoch))

    def _lines(self, read: Read) -> Read:
        return lambda epoch: _pooled([level.per_line for level in self._overviews], read(epoch))

    def _products(self, epoch: Descent, frames: slice) -> np.ndarray:
        """y·s̄ for each frame and link."""
        taps, sinks = self.whole.factors
        y, s = epoch.stacked("signal", taps, frames), epoch.stacked("error", sinks, frames)
        return y * s * self._known

    @cached_property
    def _known(self) -> np.ndarray:
        """1 for each link that has a constant gain, and NaN for any other."""
        return np.where(self.diagram.weighted[self.whole.edges], 1, np.nan)

    @cached_property
    def _functions(self) -> list[list[int]]:
        """For each circle of each level, the nonlinear branches that end in it."""
        found = []
        for overview in self._overviews:
            own: list[list[int]] = [[] for _ in range(len(overview.units) + 1)]
            for edge in self.diagram.wiring.functions:
                own[overview.circle_of[self.whole.unit_of[self.diagram.targets[edge]]]].append(edge)
            found += own[:-1]
        return found

    @cached_property
    def _grouped(self) -> list[bool]:
        return [k in level.groups for level in self._overviews for k in range(len(level.units))]

    def _slopes(self, epoch: Descent, frames: slice) -> np.ndarray:
        """A column for each nonlinearity of each unit, and one for the mean of each group."""
        columns = [epoch.stacked("gain", [], frames)]
        for edges, grouped in zip(self._functions, self._grouped):
            slopes = epoch.stacked("gain", edges, frames)
            columns.append(slopes.mean(axis=1, keepdims=True) if grouped and edges else slopes)
        return np.hstack(columns)

    def _records(self, readouts: Readouts, group: list[Any]) -> tuple[list[Any], list[Any]]:
        """What the page knows of each circle and line. What the inner level has is not repeated."""
        nodes: list[Any] = []
        links: list[Any] = []
        slopes, inner = 0, self._overviews[0]
        for level in self._levels:
            overview, first = level.overview, len(nodes)
            repeats = overview is not inner
            places = np.arange(len(overview.units)) + first
            for k, ((x, y), radius) in enumerate(zip(level.at.round(1), level.radii.round(2))):
                edges, grouped = self._functions[first + k], k in overview.groups
                count = min(1, len(edges)) if grouped else len(edges)
                node = {"k": first + k, "x": x, "y": -y, "r": radius, "slopes": [slopes, count]}
                node["level"] = int(repeats)
                node["label"] = string(overview.short_name(k))
                node["ports"] = [-1] * (k in overview.inputs) + [1] * (k in overview.outputs)
                slopes += count
                if grouped:
                    name, size = f"{overview.full_name(k)} (group)", int(overview.sizes[k])
                    nodes.append(node | {"name": name, "size": size, "lines": [group]})
                elif repeats:
                    places[k] = inner.circle_of[overview.units[k]]
                    nodes.append(None)
                else:
                    lines = readouts.unit(overview.units[k], edges)
                    nodes.append(node | {"name": overview.full_name(k), "lines": lines})
            for k, unit in enumerate(inner.units) if repeats else ():
                if (circle := int(overview.circle_of[unit])) in overview.groups:
                    nodes[k]["group"] = first + circle
            for k, (ends, bow) in enumerate(zip(overview.ends.tolist(), level.bows.round(1))):
                line = {
                    "k": len(links),
                    "ends": places[ends].tolist(),
                    "bow": bow,
                    "level": int(repeats),
                }
                line |= {"dashed": 1} if overview.delayed[k] else {}
                name = " → ".join(map(overview.full_name, ends))
                if not overview.groups.keys().isdisjoint(ends):
                    note = f"{overview.counts[k]:,} link{'s' * int(overview.counts[k] > 1)}"
                    links.append(line | {"name": name, "note": note, "template": 0, "bundle": 1})
                else:
                    links.append(None if repeats else line | readouts.link(name, overview.links[k]))
        return nodes, links


def _pooled(pools: list[Callable[[np.ndarray], np.ndarray]], values: np.ndarray) -> np.ndarray:
    rows = [np.concatenate([pool(row) for pool in pools]) for row in np.atleast_2d(values)]
    return np.array(rows if values.ndim == 2 else rows[0])


def _within(outer: Discs, inner: Overview) -> Discs:
    """The units of each group, spread over its circle like the seeds of a sunflower."""
    circles = outer.overview.circle_of[inner.units]
    order, sizes = np.argsort(circles, kind="stable"), outer.overview.sizes[circles]
    rank = np.empty(len(circles))
    rank[order] = np.arange(len(circles)) - np.searchsorted(circles[order], circles[order])
    pitch = outer.radii[circles] / (np.sqrt(sizes) + 0.7)
    turns = _GOLDEN_ANGLE * rank
    seeds = (np.sqrt(rank + 0.5) * (sizes > 1))[:, None] * np.column_stack(
        [np.cos(turns), np.sin(turns)]
    )
    grouped = np.isin(circles, list(outer.overview.groups))
    radii = np.where(grouped, 0.66 * pitch, outer.radii[circles])
    return Discs(inner, outer.at[circles] + pitch[:, None] * seeds, radii)
