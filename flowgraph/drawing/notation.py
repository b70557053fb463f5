"""What is written on a figure: the user's names, or the chapter's symbols and their values."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from flowgraph.branches import Cofactor, Node
from flowgraph.drawing import columns
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.mathematics import expression
from flowgraph.drawing.readings import Readings, Slot
from flowgraph.drawing.scene import Key
from flowgraph.drawing.text import Run, Text, number, plain, printable, string, symbol

DELAY = (Run("z", italic=True), Run("−1", level=1))
EQUALS, DOT = Run(" = "), Run(" · ")
DERIVATIVE = (Run("∂"), *symbol("E"), Run("/∂"), *symbol("w"))

Value = Callable[[Slot], Run]
"""Writes out one reading."""


@dataclass
class Shading:
    """Numbers to show as colour: one for each branch or node, and NaN where there is none."""

    values: np.ndarray
    legend: Text


@dataclass
class Panel:
    """What one picture says about a diagram. The views decide how to show it."""

    title: str = ""
    transposed: bool = False  # relative to the network that was given
    linear: bool = False
    texts: dict[Key, Text] = field(default_factory=dict)
    hidden: set[Key] = field(default_factory=set)  # branches and ports that only other panels have
    branches: Shading | None = None
    nodes: Shading | None = None
    formulas: list[Text] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def written(name: Node) -> Text:
    """A node's name. Those that the builders make up are written as a textbook would."""
    if isinstance(name, str) and (parts := re.fullmatch(r"([A-Za-z])([0-9]{0,6})", name)):
        return symbol(*parts.groups())
    match name if type(name) is tuple else None:
        case (source, "delay", int(lag)):
            return (*written(source), Run("["), *symbol("t"), Run(f"−{lag}]"))
        case ("term", first, second, *others):
            return _product([written(factor) for factor in (first, second, *others)])
        case (tuple(former), int(step)) if string(written(former)) != printable(former):
            return _at_step(former, step)
        case (owner, *roles) if len(roles) < 4 and any(isinstance(role, str) for role in roles):
            return (*written(owner), *(run for role in roles for run in (Run(" "), *written(role))))
    return plain(printable(name))


def _at_step(former: Node, step: int) -> Text:
    match former:
        case (source, "delay", int(lag)):
            former, step = source, step - lag
    return (*written(former), Run(f"({number(step, 9)})", level=1))


def name(diagram: Diagram, node: int) -> Text:
    return _at_step(*diagram.steps[node]) if node in diagram.steps else written(diagram.nodes[node])


def spelled(diagram: Diagram, node: int, longest: int = 60) -> str:
    """A node's name where there is room for a long one, but no typesetting."""
    own, short = diagram.nodes[node], string(name(diagram, node))
    return short if type(own) is tuple and short != printable(own) else printable(own, longest)


def link_name(diagram: Diagram, edge: int) -> str:
    """A branch in words. A gain is said to join units, rather than their nodes."""
    ends = [diagram.wiring.sources[edge], diagram.wiring.targets[edge]]
    nodes = ends if edge in diagram.boxed else diagram.unit_of[ends]
    return " → ".join(spelled(diagram, node) for node in nodes)


def _tie_mark(diagram: Diagram, edge: int) -> Text:
    if edge not in diagram.ties:
        return ()
    repeat, letter = divmod(diagram.ties[edge], 26)
    return (Run(f" ({chr(ord('a') + letter)}{repeat or ''})"),)


def own_gain(diagram: Diagram, edge: int) -> Text:
    """The label of a branch, as the network itself has it."""
    wiring, array = diagram.wiring, diagram.gains.varying.get(edge)
    if edge in wiring.delays:
        initial = diagram.gains.constant[edge]
        return (*DELAY, Run(f", from {number(initial)}")) if wiring.delays[edge] else DELAY
    if array is not None and array.size == 1:
        return plain(number(array.item()))
    if edge in diagram.functions:
        return plain(printable(diagram.functions[edge].name) + "′" * (edge in diagram.slopes))
    if isinstance(gain := wiring.varying.get(edge), Cofactor):
        return _product([written(factor) for factor in gain.factors])
    if array is not None:
        return plain("varies")
    if edge in diagram.expressions:
        return expression(diagram.expressions[edge])
    if edge in wiring.varying:
        return written(str(diagram.varying[edge]["weight"]))
    if diagram.is_wire(edge):
        return ()
    return (Run(number(diagram.gains.constant[edge], 3)), *_tie_mark(diagram, edge))


def _product(factors: list[Text]) -> Text:
    shown = factors if len(factors) < 4 else [factors[0], plain("…"), factors[-1]]
    return tuple(run for factor in shown for run in (Run("·"), *factor))[1:]


def _ports(diagram: Diagram, side: str) -> list[int]:
    return diagram.inputs if side == "input" else diagram.outputs


def _port_index(diagram: Diagram, side: str, k: int) -> str:
    return str(k + 1) * (len(_ports(diagram, side)) > 1)


def _assemble(
    diagram: Diagram,
    nodes: dict[int, Text],
    gain: Callable[[int], Text],
    transposed: bool,
    linear: bool,
    port: Callable[[str, int], Text],
) -> dict[Key, Text]:
    """Every label of a panel.

    A port that is all of its node's signal carries the node's label. Any other gets one from
    `port`, by its side and its place there.
    """
    backward = transposed != diagram.transposed
    texts: dict[Key, Text] = {("branch", edge): gain(edge) for edge in diagram.edges}
    for edge in diagram.edges:
        if diagram.sources[edge] in diagram.stubs and not backward:
            live = diagram.sources[edge] in diagram.wiring.biases and not linear
            texts["constant", edge] = plain("1" if live else "0")
    for side, fan in ("input", diagram.fan_in), ("output", diagram.fan_out):
        for k, node in enumerate(_ports(diagram, side)):
            texts[side, node] = (nodes.pop(node, ()) if fan[node] == 1 else ()) or port(side, k)
    texts |= {("node", node): text for node, text in nodes.items()}
    return {key: text for key, text in texts.items() if text}


def named(diagram: Diagram) -> dict[Key, Text]:
    """The user's names and the values of the gains."""
    nodes = {k: name(diagram, k) for k in range(len(diagram.nodes)) if k not in diagram.stubs}
    for total in diagram.sums.keys() - diagram.inputs:
        match diagram.steps.get(total, [diagram.nodes[total]])[0]:
            case (_, "sum") | ((_, "sum"), int()):  # the unit may have been renamed since
                del nodes[total]
    words = [string(text) for text in nodes.values()]
    for node, text in nodes.items():
        if node in diagram.wiring.biases:
            nodes[node] = plain("1")
        elif isinstance(diagram.nodes[node], str) and words.count(string(text)) > 1:
            nodes[node] = plain(printable(repr(diagram.nodes[node])))
        elif diagram.transposed and symbol("t")[0] in text[1:]:
            nodes[node] = ()  # once transposed, a tap is no longer a delayed copy of anything
        elif diagram.transposed and text[0].italic:
            nodes[node] = (replace(text[0], bar=True), *text[1:])

    def port(side: str, k: int) -> Text:
        """Words, since the chapter's letters might be the user's names for other nodes."""
        word = "in" if (side == "input") != diagram.transposed else "out"
        return plain(f"{word} {_port_index(diagram, side, k)}".strip())

    return _assemble(diagram, nodes, lambda edge: own_gain(diagram, edge), False, False, port)


class Chapter:
    """The chapter's symbols: s_i and y_i in unit i, w_ji from j to i, overbars when transposed.

    With `value`, signals are followed by their values, and gains are replaced by theirs. A network
    that has symbols of its own keeps its gains as they are.
    """

    def __init__(self, diagram: Diagram, value: Value | None) -> None:
        self.diagram, self.value = diagram, value
        gains = (edge for edge in diagram.edges if edge not in diagram.boxed)
        self._weighted = {diagram.wiring.targets[e] for e in gains if not diagram.is_wire(e)}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """Inputs come first, and outputs last. Units that are named by numbers keep them."""
        diagram, unit = self.diagram, self.diagram.unit_of.tolist()
        names = {k: diagram.nodes[k] for k in diagram.units}
        own = {k: n for k, n in names.items() if type(n) is int and n > 0}
        if len(own) == len(names):
            return own
        inputs, outputs = ([unit[k] for k in side] for side in (diagram.inputs, diagram.outputs))
        links = diagram.instant_links
        column = columns.rank(diagram.units, links, inputs, outputs)
        order = dict.fromkeys(inputs + sorted(diagram.units, key=column.__getitem__))
        return {node: k for k, node in enumerate(order, 1)}

    def index(self, node: int) -> str:
        return str(self._numbers.get(self.diagram.unit_of[node], 0))

    def key(self) -> list[str]:
        """A note that gives the name behind each number, unless they are the same."""
        pairs = [(str(k), string(name(self.diagram, node))) for node, k in self._numbers.items()]
        if all(index == own for index, own in pairs):
            return []
        return [
            "Units: "
            + ", ".join(f"{k}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{n}" for k, n in pairs)
            + "."
        ]

    def signal(self, node: int, transposed: bool) -> Text:
        unit_output = node not in self.diagram.sums and node in self.diagram.sums.values()
        is_sum = node in self.diagram.sums or (
            transposed and node in self._weighted and not unit_output
        )
        return symbol("s" if is_sum else "y", self.index(node), bar=transposed)

    def subscript(self, edge: int) -> str:
        j, i = (
            self.index(self.diagram.wiring.sources[edge]),
            self.index(self.diagram.wiring.targets[edge]),
        )
        return j + i if len(j + i) == 2 else f"{j},{i}"

    def gain(self, edge: int, linear: bool) -> Text:
        diagram, wiring = self.diagram, self.diagram.wiring
        u, v = wiring.sources[edge], wiring.targets[edge]
        if linear and edge in wiring.delays:
            return DELAY
        if linear and edge in wiring.functions:
            slope = (*symbol("S"), Run("′("), *self.signal(u, False), Run(")"))
            return (*symbol("S"), Run("′ = "), self.value(("gain", edge))) if self.value else slope
        if self.value and (edge in wiring.varying or (linear and v in wiring.products)):
            return (self.value(("gain", edge)),)
        if linear and v in wiring.products:
            others = [wiring.sources[other] for other in wiring.incoming[v] if other != edge]
            return _product([self.signal(other, False) for other in others])
        if self.value or edge in wiring.delays or diagram.is_wire(edge):
            return own_gain(diagram, edge)
        if edge in diagram.functions:
            return (*symbol("S"), Run("′" * (edge in diagram.slopes)))
        if diagram.expressions:
            return own_gain(diagram, edge)
        return (*symbol("w", self.subscript(edge)), *_tie_mark(diagram, edge))

    def texts(self, *, linear: bool, transposed: bool, run: bool = True) -> dict[Key, Text]:
        """The labels of one panel. Signals get their values only if that network has been `run`."""
        nodes = {}
        for node in range(len(self.diagram.nodes)):
            if node not in self.diagram.stubs:
                nodes[node] = self.signal(node, transposed)
                if self.value and run:
                    nodes[node] += EQUALS, self.value(("error" if transposed else "signal", node))

        def port(side: str, k: int) -> Text:
            letter = self._port(side, k, transposed)
            if not (self.value and run):
                return letter
            enters = (side == "input") == (transposed == self.diagram.transposed)
            quantity = [["signal", "input"], ["error", "feed"]][transposed][enters]
            return (*letter, EQUALS, self.value((quantity, _ports(self.diagram, side)[k])))

        return _assemble(
            self.diagram, nodes, lambda edge: self.gain(edge, linear), transposed, linear, port
        )

    def _port(self, side: str, k: int, transposed: bool) -> Text:
        letter, index = "x" if side == "input" else "o", _port_index(self.diagram, side, k)
        return symbol(letter, index, bar=transposed != self.diagram.transposed)

    def feeds(self, readings: Readings, frame: int) -> list[Text]:
        """For each output, how the value that enters the backpropagation network comes about."""
        diagram, data, lines = self.diagram, readings.data, []
        side, fan = ("input", diagram.fan_in) if diagram.transposed else ("output", diagram.fan_out)
        for k, (node, errors) in enumerate(readings.feeds.items()):
            at_port = node == diagram.wiring.outputs[k]
            o, bar = (
                self._port(side, k, back) if at_port and fan[node] > 1 else self.signal(node, back)
                for back in (False, True)
            )
            d, error = symbol("d", _port_index(diagram, side, k)), Run(number(errors[frame]))
            target = number(cast(np.ndarray, data.d)[frame, k])
            weight = 1 if data.mask is None else data.mask[frame, k]
            line: Text
            if readings.cost == "quadratic" and weight == 1:
                output = number(readings.series(("signal", node))[frame])
                gap = f"{output} + {target[1:]}" if target[0] == "−" else f"{output} − {target}"
                line = (Run("2("), *o, Run(" − "), *d, Run(f") = 2({gap}) = "), error)
            else:
                why = (Run(",  for "), *d, EQUALS, Run(target)) if weight else plain(",  masked")
                line = (*DERIVATIVE[:-1], *o, EQUALS, error, *why)
            lines.append((*bar, EQUALS, *line) if at_port or fan[node] == 1 else line)
        return lines

    def rule(self, edge: int, numbered: bool) -> Text:
        """∂E/∂w_ji = y_j·s̄_i for one branch, in symbols and then in numbers."""
        u, v = self.diagram.wiring.sources[edge], self.diagram.wiring.targets[edge]
        index, y, s = "ji", symbol("y", "j"), symbol("s", "i", bar=True)
        if numbered:
            index, y, s = self.subscript(edge), self.signal(u, False), self.signal(v, True)
        if self.diagram.expressions:
            gain = own_gain(self.diagram, edge) or plain("1")
            return (*DERIVATIVE, EQUALS, *y, DOT, *s, Run(",  for "), *symbol("w"), EQUALS, *gain)
        rule = (*DERIVATIVE, Run(index, not numbered, -1), EQUALS, *y, DOT, *s)
        if not self.value:
            return rule
        factors = self.value(("signal", u)), Run(" × "), self.value(("error", v))
        return (*rule, EQUALS, *factors, EQUALS, self.value(("derivative", edge)))
