"""The chapter's symbols: s_i and y_i in unit i, w_ji from j to i, and overbars when transposed.

The indices are the user's names.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from flowgraph.drawing import columns, notation
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.names import product
from flowgraph.drawing.notation import DELAY, DERIVATIVE, DOT, EQUALS, PARTIAL, TIMES, Panel
from flowgraph.drawing.readings import Numerals
from flowgraph.drawing.text import Run, Text, joined, plain, string, symbol

ADVANCE = (DELAY[0], Run("+1", level=1))
"""A delay of the backpropagation network, seen in the network's own time."""


class Chapter:
    """Writes a network in those symbols.

    With `value`, signals are followed by their values, and gains are replaced by theirs. A network
    that has symbols of its own keeps its gains as they are.
    """

    def __init__(self, diagram: Diagram, value: Numerals | None) -> None:
        self.diagram, self.value = diagram, value
        gains = (edge for edge in diagram.edges if edge not in diagram.boxed)
        self._weighted = {diagram.wiring.targets[e] for e in gains if not diagram.is_wire(e)}
        self._weighted -= set(diagram.sums.values())
        self._bias = "bias" if {0, "0"} & set(diagram.nodes) else "0"

    def index(self, node: int) -> str:
        if node in self.diagram.stubs:
            return self._bias
        anchor = self.diagram.anchor_of[node]
        if anchor in self._numbers:  # it may stand for a named node, such as an input
            return self._numbers[anchor] if node in self.diagram.anonymous else self._name(node)
        return self._name(anchor)

    def _name(self, node: int) -> str:
        return string(self.diagram.names.short(node))

    @cached_property
    def _numbers(self) -> dict[int, str]:
        """Anonymous nodes are counted from the left, unless the user's names are numbers too."""
        diagram = self.diagram
        nodes = [node for node in diagram.anchors if node in diagram.anonymous]
        if not nodes or any(str(name).isdigit() for name in diagram.nodes):
            return {}
        column = columns.rank(diagram.anchors, diagram.instant_joins, [], [])
        return {node: str(k) for k, node in enumerate(sorted(nodes, key=column.__getitem__), 1)}

    def signal(self, node: int, transposed: bool) -> Text:
        is_sum = node in self.diagram.sums or (transposed and node in self._weighted)
        return symbol("s" if is_sum else "y", self.index(node), bar=transposed)

    def weight(self, edge: int) -> Text:
        """w_ji, whether or not the weight has a name."""
        wiring = self.diagram.wiring
        j, i = self.index(wiring.sources[edge]), self.index(wiring.targets[edge])
        return symbol("w", j + i if len(j + i) == 2 else f"{j},{i}")

    def gain(self, edge: int, panel: Panel) -> Text:
        diagram, wiring, value = self.diagram, self.diagram.wiring, self.value
        u, v = wiring.sources[edge], wiring.targets[edge]
        if edge in wiring.delays and panel.linear:
            return ADVANCE if value and panel.transposed else DELAY
        if panel.linear and edge in wiring.functions:
            slope = (*symbol("S"), Run("′("), *self.signal(u, False), Run(")"))
            return (*symbol("S"), Run("′ = "), value("gain", edge)) if value else slope
        if value and (edge in wiring.varying or (panel.linear and v in wiring.products)):
            return (value("gain", edge),)
        if panel.linear and v in wiring.products:
            others = [wiring.sources[other] for other in wiring.incoming[v] if other != edge]
            return product([self.signal(other, False) for other in others])
        if value and edge in wiring.delays:
            return DELAY
        if value and diagram.weighted[edge] and not diagram.is_wire(edge):
            return notation.weight(diagram, edge, value("weight", edge))
        if value or edge in wiring.delays or diagram.is_wire(edge):
            return notation.own_gain(diagram, edge)
        if edge in diagram.functions:
            return (*symbol("S"), Run("′" * (edge in diagram.slopes)))
        if diagram.expressions:
            return notation.own_gain(diagram, edge)
        numbered = (*self.weight(edge), *notation.tie_mark(diagram, edge))
        return notation.parameter(diagram, edge) or numbered

    def delivery(self, edge: int, transposed: bool) -> Text:
        """What a delay delivers, and the step that it comes from."""
        assert self.value
        quantity, whence = ("returned", "later") if transposed else ("delivered", "earlier")
        box = ADVANCE if transposed else DELAY
        return (*box, Run(": "), self.value(quantity, edge), Run(" "), self.value(whence))

    def label(self, panel: Panel, *, signals: bool = True) -> Panel:
        """Give a panel its labels. `signals` says whether that network has been run."""
        diagram, transposed = self.diagram, panel.transposed
        value = self.value if signals else None
        nodes = {}
        for node in range(len(diagram.nodes)):
            if node not in diagram.stubs:
                nodes[node] = self.signal(node, transposed)
                if value:
                    nodes[node] += EQUALS, value("error" if transposed else "signal", node)

        def gain(edge: int) -> Text:
            delivers = value and edge in diagram.wiring.delays
            return self.delivery(edge, transposed) if delivers else self.gain(edge, panel)

        def port(side: str, node: int) -> Text:
            letter = self.port(side, node, transposed)
            enters = (side == "input") == (transposed == diagram.transposed)
            quantity = [["signal", "input"], ["error", "feed"]][transposed][enters]
            return (*letter, EQUALS, value(quantity, node)) if value else letter

        notation.assemble(diagram, panel, nodes, gain, port)
        for output, total in self.value.readings.included.items() if self.value else ():
            self._bypass(panel, output, total, value)
        return panel

    def _bypass(self, panel: Panel, output: int, total: int, value: Numerals | None) -> None:
        """Lead the error of a cross-entropy to the sum, past the nonlinearity that it includes."""
        if not panel.transposed:
            panel.hidden.add(("feed", total))
            return
        letter = self.port("output", output, True)
        panel.texts["feed", total] = (*letter, EQUALS, value("feed", total)) if value else letter
        panel.hidden.add(("output", output))
        panel.texts.pop(("output", output), None)
        if self.diagram.fan_out[output] == 1:
            panel.idle |= {("node", output), ("branch", self.diagram.wiring.incoming[output][0])}

    def port(self, side: str, node: int, transposed: bool) -> Text:
        index = self.index(node) * (len(notation.ports(self.diagram, side)) > 1)
        bar = transposed != self.diagram.transposed
        return symbol("x" if side == "input" else "o", index, bar=bar)

    def rule(self, edge: int) -> Text:
        """∂E/∂w_ji = y_j·s̄_i for one branch, in symbols and then in numbers."""
        diagram, value = self.diagram, self.value
        u, v = diagram.wiring.sources[edge], diagram.wiring.targets[edge]
        factors = (*self.signal(u, False), DOT, *self.signal(v, True))
        if edge in diagram.wiring.delays:  # its initial value counts at the first step alone
            return (*PARTIAL, *self.weight(edge), EQUALS, *self.signal(v, True), Run(" at step 0"))
        if diagram.expressions:
            gain = notation.own_gain(diagram, edge) or plain("1")
            return (*DERIVATIVE, EQUALS, *factors, Run(",  for "), *symbol("w"), EQUALS, *gain)
        rule = (*PARTIAL, *self.weight(edge), EQUALS, *factors)
        if not value:
            return rule
        numbers = value("signal", u), TIMES, value("error", v, term=True)
        return (*rule, EQUALS, *numbers, EQUALS, value("derivative", edge))

    def balance(self, node: int, transposed: bool) -> Text:
        """A node's signal, worked out from what enters it."""
        wiring, value = self.diagram.wiring, self.value
        assert value
        quantity, outside = ("error", "feed") if transposed else ("signal", "input")
        fed = node in (value.readings.feeds if transposed else wiring.inputs)
        edges = (wiring.outgoing if transposed else wiring.incoming)[node]
        terms = [*self._terms(edges, transposed, value)]
        terms += [(value(outside, node, term=True),)] if fed else []
        sign = TIMES if node in wiring.products and not transposed else Run(" + ")
        worked = (*joined(terms, sign), EQUALS) if sum(map(len, terms)) > 1 else ()
        return (*self.signal(node, transposed), EQUALS, *worked, value(quantity, node))

    def _terms(self, edges: list[int], transposed: bool, value: Numerals) -> Iterable[Text]:
        diagram, wiring = self.diagram, self.diagram.wiring
        for edge in edges:
            u, v = wiring.sources[edge], wiring.targets[edge]
            quantity, far = ("error", v) if transposed else ("signal", u)
            if edge in wiring.delays:
                yield (value("returned" if transposed else "delivered", edge, term=True),)
            elif edge in wiring.functions and not transposed:
                yield (*notation.own_gain(diagram, edge), Run("("), value(quantity, far), Run(")"))
            elif diagram.is_wire(edge) and not (transposed and v in wiring.products):
                yield (value(quantity, far, term=True),)
            else:
                gain = value("weight" if diagram.weighted[edge] else "gain", edge, term=True)
                yield gain, TIMES, value(quantity, far, term=True)


def general_rule(y: Run | None = None, s: Run | None = None, derivative: Run | None = None) -> Text:
    """The rule for a link between units j and i, with its numbers if they are given."""
    rule = (*PARTIAL, *symbol("w", "ji"), EQUALS, *symbol("y", "j"), DOT)
    rule += symbol("s", "i", bar=True)
    return (*rule, EQUALS, y, TIMES, s, EQUALS, derivative) if y and s and derivative else rule
