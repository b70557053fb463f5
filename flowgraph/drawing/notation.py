"""What one picture says about a network, and the labels that it has without any data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from flowgraph.branches import Cofactor
from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.mathematics import expression
from flowgraph.drawing.names import LONGEST_NAME, product
from flowgraph.drawing.scene import Key
from flowgraph.drawing.text import Run, Text, number, plain, printable, symbol

DELAY = (Run("z", italic=True), Run("−1", level=1))
INTEGRAL = (Run("∫ d"), *symbol("t"))
EQUALS, DOT, TIMES = Run(" = "), Run(" · "), Run(" × ")
NEXT = Run(",   ")  # between two formulas of a line, where a page may break it
PARTIAL = (Run("∂"), *symbol("E"), Run("/∂"))
DERIVATIVE = (*PARTIAL, *symbol("w"))


@dataclass
class Shading:
    """Numbers to show as colour: one for each branch or node, and NaN where there is none.

    A link that is made of several branches takes its carrier's number, unless `links` is given.
    """

    values: np.ndarray
    legend: Text
    links: np.ndarray | None = None


@dataclass
class Panel:
    """What one picture says about a diagram. The views decide how to show it."""

    title: str = ""
    transposed: bool = False  # relative to the network that was given
    linear: bool = False
    texts: dict[Key, Text] = field(default_factory=dict)
    hidden: set[Key] = field(default_factory=set)  # branches and ports that only other panels have
    idle: set[Key] = field(default_factory=set)  # what no signal passes through
    branches: Shading | None = None
    nodes: Shading | None = None
    formulas: list[Text] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def link_name(diagram: Diagram, edge: int) -> str:
    """A branch in words. A gain is said to join units, rather than their nodes."""
    ends = [diagram.wiring.sources[edge], diagram.wiring.targets[edge]]
    nodes = ends if edge in diagram.boxed else diagram.anchor_of[ends]
    return " → ".join(diagram.names.full(node) for node in nodes)


def parameter(diagram: Diagram, edge: int) -> Text:
    """The name of a branch's weight, if it has one."""
    return diagram.parameters.get(edge, ())


def tie_mark(diagram: Diagram, edge: int) -> Text:
    if edge not in diagram.tie_letters:
        return ()
    repeat, letter = divmod(diagram.tie_letters[edge], 26)
    return (Run(f" ({chr(ord('a') + letter)}{repeat or ''})"),)


def weight(diagram: Diagram, edge: int, value: Run | None = None) -> Text:
    """A weight's value, with its name or the letter of its tie."""
    value, name = value or Run(number(diagram.gains.constant[edge])), parameter(diagram, edge)
    return (*name, EQUALS, value) if name else (value, *tie_mark(diagram, edge))


def own_gain(diagram: Diagram, edge: int) -> Text:
    """The label of a branch, as the network itself has it."""
    wiring, array = diagram.wiring, diagram.gains.varying.get(edge)
    if edge in wiring.delays:
        started = wiring.delays[edge] or edge in diagram.parameters
        box = INTEGRAL if edge in diagram.integrators else DELAY
        return (*box, Run(", from "), *weight(diagram, edge)) if started else box
    if array is not None and array.size == 1:
        return plain(number(array.item()))
    if edge in diagram.functions:
        name = printable(diagram.functions[edge].name, LONGEST_NAME)
        return plain(name + "′" * (edge in diagram.slopes))
    if isinstance(gain := wiring.varying.get(edge), Cofactor):
        return product([diagram.names.of(factor) for factor in gain.factors])
    if array is not None:
        return plain("varies")
    if edge in diagram.expressions:
        return expression(diagram.expressions[edge])
    if edge in wiring.varying:
        return diagram.names.of(str(diagram.varying[edge]["weight"]))
    return () if diagram.is_wire(edge) else weight(diagram, edge)


def ports(diagram: Diagram, side: str) -> list[int]:
    return diagram.inputs if side == "input" else diagram.outputs


def assemble(
    diagram: Diagram,
    panel: Panel,
    nodes: dict[int, Text],
    gain: Callable[[int], Text],
    port: Callable[[str, int], Text],
) -> None:
    """Give a panel every label.

    A port that is all of its node's signal carries the node's label. Any other gets one from
    `port`, by its side and its node.
    """
    backward = panel.transposed != diagram.transposed
    texts: dict[Key, Text] = {("branch", edge): gain(edge) for edge in diagram.edges}
    for edge in diagram.edges:
        if diagram.sources[edge] in diagram.stubs and not backward:
            live = diagram.sources[edge] in diagram.wiring.biases and not panel.linear
            texts["constant", edge] = plain("1" if live else "0")
    for side, fan in ("input", diagram.fan_in), ("output", diagram.fan_out):
        for node in ports(diagram, side):
            texts[side, node] = (nodes.pop(node, ()) if fan[node] == 1 else ()) or port(side, node)
    texts |= {("node", node): text for node, text in nodes.items()}
    panel.texts = {key: text for key, text in texts.items() if text}


def named(diagram: Diagram, title: str = "") -> Panel:
    """A panel with the user's names and the values of the gains."""
    shown = set(range(len(diagram.nodes))) - diagram.stubs - diagram.anonymous
    nodes = {node: diagram.names.short(node) for node in sorted(shown)}
    for total in diagram.sums.keys() - diagram.inputs:
        match diagram.steps.get(total, [diagram.nodes[total]])[0]:
            case (_, "sum") | ((_, "sum"), int()):  # the unit may have been renamed since
                nodes.pop(total, None)
    for node, text in nodes.items():
        if node in diagram.wiring.biases:
            nodes[node] = plain("1")
        elif diagram.transposed and symbol("t")[0] in text[1:]:
            nodes[node] = ()  # once transposed, a tap is no longer a delayed copy of anything
        elif diagram.transposed and text[0].italic:
            nodes[node] = (replace(text[0], bar=True), *text[1:])

    def port(side: str, node: int) -> Text:
        """Words, since the chapter's letters might be the user's names for other nodes."""
        word, row = "in" if (side == "input") != diagram.transposed else "out", ports(diagram, side)
        return plain(f"{word} {row.index(node) + 1}" if len(row) > 1 else word)

    assemble(diagram, panel := Panel(title), nodes, lambda edge: own_gain(diagram, edge), port)
    return panel
