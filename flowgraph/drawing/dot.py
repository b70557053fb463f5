"""A network in Graphviz's DOT language."""

from __future__ import annotations

from flowgraph.drawing.diagram import Diagram
from flowgraph.drawing.notation import own_gain
from flowgraph.drawing.scene import BLUE, GREEN
from flowgraph.drawing.text import string, unisolated
from flowgraph.network import Network


def to_dot(net: Network) -> str:
    """The network as DOT text, with one node for each node and one edge for each branch.

    Nodes are numbered, and their names are only labels, so any name is safe. Products are boxes,
    frozen gains have hollow arrowheads, and ports are noted beside their nodes.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("x"); net.add_gain("x", "h:1", 0.5)
    >>> print(to_dot(net))
    digraph {
      rankdir=LR;
      0 [label="x", xlabel="input 1"];
      1 [label="h:1"];
      0 -> 1 [label="0.5"];
    }
    <BLANKLINE>
    """
    diagram = Diagram(net)
    wiring = diagram.wiring
    ports: dict[int, list[str]] = {}
    for side, nodes in ("input", wiring.inputs), ("output", wiring.outputs):
        for k, node in enumerate(nodes, 1):
            ports.setdefault(node, []).append(f"{side} {k}")
    lines = ["digraph {", "  rankdir=LR;"]
    for node in range(len(wiring.nodes)):
        shape = "box" if node in wiring.products else None
        xlabel = ", ".join(ports.get(node, ())) or None
        label = diagram.names.full(node)
        lines.append(_statement(str(node), label=label, xlabel=xlabel, shape=shape))
    for edge, (u, v) in enumerate(zip(wiring.sources, wiring.targets)):
        lines.append(
            _statement(
                f"{u} -> {v}",
                label=_label(diagram, edge),
                color=BLUE
                if edge in diagram.functions
                else GREEN
                if edge in diagram.ties
                else None,
                arrowhead="empty" if diagram.is_frozen(edge) else None,
            )
        )
    return "\n".join([*lines, "}", ""])


def _label(diagram: Diagram, edge: int) -> str:
    label = string(own_gain(diagram, edge))
    return label.replace("z−1", "z⁻¹") if edge in diagram.wiring.delays else label


_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _statement(subject: str, **attributes: str | None) -> str:
    given = {name: value for name, value in attributes.items() if value is not None}
    pairs = (f'{k}="{unisolated(v).translate(_ESCAPES)}"' for k, v in given.items())
    return f"  {subject} [{', '.join(pairs)}];"
