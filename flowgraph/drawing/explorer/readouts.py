"""What the explorer's view of units says about a unit or a link that is picked."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.drawing import notation
from flowgraph.drawing.chapter import Chapter, general_rule
from flowgraph.drawing.explorer import descent
from flowgraph.drawing.explorer.table import NumeralTable, altered, encoded
from flowgraph.drawing.links import Links
from flowgraph.drawing.notation import DERIVATIVE, EQUALS, NEXT
from flowgraph.drawing.text import Run, Text, joined, plain, string, symbol

MAX_SLOPES = 6  # of one unit that are written out
_SIGMA = Run("Σ ")


class Readouts:
    """Links that read alike share a template, whose slots are offset by the link's fields.

    `shown` has the links that are lines of their own, and `by_line` has the gain, the derivative
    and the total derivative of every line.
    """

    def __init__(
        self,
        whole: Links,
        shown: np.ndarray,
        chapter: Chapter,
        table: NumeralTable,
        by_line: list[Run],
    ) -> None:
        self._whole, self._diagram = whole, whole.diagram
        self._chapter, self._table = chapter, table
        gain, derivative, total = by_line
        self._gain = gain
        parts = dict(zip("ysw", (*whole.factors, whole.carriers)))
        taps, sinks, carriers = distinct = [np.unique(part[shown]) for part in parts.values()]
        self._places = {
            field: np.searchsorted(own, parts[field]) for field, own in zip(parts, distinct)
        }
        y = table.block(lambda e: e.stacked("signal", taps, table.held), "y")
        s = table.block(lambda e: e.stacked("error", sinks, table.held), "s")
        self._rule = general_rule(y, altered(s, term=True), derivative)
        self._step = (
            table.block(lambda e: e.weights[carriers], "w", descent.DIGITS),
            table.block(lambda e: np.array([*map(e.total, carriers.tolist())]), "w", 4),
            table.block(lambda e: e.updated[carriers], "w", descent.DIGITS),
        )
        heads = (
            symbol("w"),
            symbol("y", "j"),
            symbol("s", "i", bar=True),
            DERIVATIVE,
            plain("total"),
        )
        cells = gain, y, s, derivative, total
        self.columns = [
            {"head": encoded(head), "slot": run.slot} for head, run in zip(heads, cells)
        ]
        summed = Run(" here, and "), total, Run(f" over {table.readings.coverage}")
        bundle = [
            (_SIGMA, *symbol("w"), EQUALS, gain),
            (_SIGMA, *DERIVATIVE, EQUALS, derivative, *summed),
        ]
        self.templates = [[*map(encoded, bundle)]]
        self._kinds: dict[Any, int] = {}

    def link(self, name: str, link: int) -> dict[str, Any]:
        whole, diagram, wiring = self._whole, self._diagram, self._diagram.wiring
        edge, carrier, lag = (int(own[link]) for own in (whole.edges, whole.carriers, whole.lags))
        path = whole.taps[link], whole.sinks[link]
        named, scaled = notation.parameter(diagram, carrier), path != diagram.ends(carrier)
        kind = diagram.weighted[edge] and (
            *(named, scaled, wiring.free[carrier] < 0),
            *(carrier in diagram.ties, carrier in wiring.limits),
        )
        if kind not in self._kinds:
            lines = [plain("This link has no weight of its own.")]
            if kind:
                lines = [self._rule, *descent.update(self._table, carrier, *self._step)]
            if kind and scaled:
                gain = *symbol("w", "ji"), EQUALS, self._gain, Run(" is a multiple of the weight ")
                lines.insert(1, (Run("The gain "), *gain, *(named or symbol("w")), Run(".")))
            self._kinds[kind] = len(self.templates)
            self.templates.append([*map(encoded, lines)])
        role = diagram.role(diagram.anchor_of[path[1]])
        gate = whole.sums[whole.ends[link, 1]] != path[1] and isinstance(role, str)
        note = [role] * bool(gate) + [f"delay {lag}"] * bool(lag)
        note += [string(named)] * bool(named)
        fields = {field: int(places[link]) for field, places in self._places.items()}
        return fields | {"name": name, "note": ", ".join(note), "template": self._kinds[kind]}

    def unit(self, unit: int, functions: list[int]) -> list[Any]:
        chapter, table, diagram, whole = self._chapter, self._table, self._diagram, self._whole
        wiring, node, total = diagram.wiring, whole.units[unit], int(whole.sums[unit])

        def reading(node: int, transposed: bool) -> Text:
            quantity = "error" if transposed else "signal"
            return (*chapter.signal(node, transposed), EQUALS, table(quantity, node))

        def worked(node: int, transposed: bool) -> Text:
            alone = len((wiring.outgoing if transposed else wiring.incoming)[node]) == 1
            return chapter.balance(node, transposed) if alone else reading(node, transposed)

        lines = []
        for edge in functions[:MAX_SLOPES]:
            u, v = wiring.sources[edge], wiring.targets[edge]
            slope = chapter.gain(edge, notation.Panel(linear=True))
            lines.append(joined([reading(u, False), worked(v, False), slope], NEXT))
            lines.append(joined([reading(v, True), worked(u, True)], NEXT))
        if node not in (wiring.targets[edge] for edge in functions):
            lines.insert(0, joined([reading(node, False), reading(node, True)], NEXT))
        for edge in wiring.incoming[total]:
            if wiring.sources[edge] in diagram.stubs:
                bias = notation.weight(diagram, edge, table("weight", edge))
                summed = Run(table.readings.summed(edge)), *DERIVATIVE, EQUALS, table("total", edge)
                lines.append((Run("The bias is "), *bias, Run(". "), *summed))
        return [*map(encoded, lines)]
