"""Helper nodes, such as sums, delay lines and gates, and the units that they belong to."""

from collections.abc import Container

from flowgraph.branches import Node


def owner(node: Node, nodes: Container[Node]) -> Node:
    """The unit that a helper node belongs to. Any other node is its own.

    A helper's name is a tuple of another of `nodes` and a role, which includes a string.

    >>> owner((("h", "cell"), "delay", 1), {"h", ("h", "cell")}), owner(("R1", "left"), {"h"})
    ('h', ('R1', 'left'))
    """
    name = node
    while type(name) is tuple and str in map(type, name[1:]):
        if (name := name[0]) in nodes:
            node = name
    return node


def role(node: Node) -> Node:
    """The role of a numbered helper, such as "delay" for `("h", "delay", 2)`, or else None."""
    return node[1] if type(node) is tuple and len(node) == 3 else None
