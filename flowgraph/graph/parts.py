"""A network set inside another as a part, and taken out again.

The part's nodes and parameters get its name as a prefix. Its other weights are tied by the key
`("part", name, ...)`, so that all its copies share them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from flowgraph.branches import BIAS, Attributes, Node, is_bias, part_of, varies
from flowgraph.errors import NetworkError
from flowgraph.graph import insides

Marks = dict[str, Any]


def inside(label: str, node: Node, marks: Attributes) -> Node:
    """The name of a part's node in the copy `label`. A helper node still starts with its unit."""
    if node is BIAS and is_bias(node, marks):
        return BIAS
    if type(node) is tuple and node:
        return (inside(label, node[0], {"bias": False}), *node[1:])
    return f"{label}.{node}" if isinstance(node, str) else (label, node)


def outline(part: Any) -> dict[str, Any]:
    """All of a part but its branches, for the graph attribute `parts` of the network around it."""
    return {"graph": dict(part.graph), "nodes": [(n, dict(m)) for n, m in part.nodes.data()]}


def nodes_of(part: Any, name: str, label: str) -> Iterator[tuple[Node, Marks]]:
    for node, marks in insides.marks(part).items():
        if (renamed := inside(label, node, marks)) is not BIAS:
            kept = {key: mark for key, mark in marks.items() if key not in ("input", "output")}
            yield renamed, kept | {"part": name}


def branches_of(part: Any, name: str, label: str) -> Iterator[tuple[Node, Node, Marks]]:
    marks = insides.marks(part)
    names = {node: inside(label, node, marks[node]) for node in marks}
    for u, v, branch in part.branches():
        tie, gain = branch.get("tie"), "weight" in branch and not varies(branch["weight"])
        if isinstance(tie, str):
            branch = branch | {"tie": f"{name}.{tie}"}
        elif tie is not None:
            branch = branch | {"tie": ("part", name, (tie,))}
        elif branch.get("trainable", gain) and (gain or "delay" in branch):
            product = marks[v].get("product")
            branch = branch if product else branch | {"tie": ("part", name, (u, v))}
        yield names[u], names[v], branch


def extracted(net: Any, name: str) -> Any:
    """The first copy of a part as a network of its own, with the weights that it has now."""
    saved, after = net.graph["parts"][name], insides.after(net)
    own = {inside(name, node, marks): (node, marks) for node, marks in saved["nodes"]}
    ports = [k for k, (_, marks) in own.items() if "input" in marks or "output" in marks]
    if net.graph.get("transposed"):
        raise NetworkError(f"the part {name!r} is transposed: take it from the network itself")
    for node in ports:
        if node not in after:
            raise NetworkError(f"the part {name!r} has lost its node {node!r}: keep that name")
    own = {node: original for node, original in own.items() if node in after}
    edges = (
        (own[u][0], own[v][0], _untied(branch, name))
        for u in own
        for v, branch in after[u].items()
        if v in own
    )
    return net.assemble(saved["graph"], own.values(), edges)


def _untied(branch: Marks, name: str) -> Marks:
    """A branch with the tie that it had in the part."""
    tie: Any = branch.get("tie")
    if isinstance(tie, str):
        return branch | {"tie": tie.removeprefix(f"{name}.")}
    if part_of(tie) != name:
        return branch
    own: tuple[Hashable, ...] = tie[2]
    plain = {key: value for key, value in branch.items() if key != "tie"}
    return plain | {"tie": own[0]} if len(own) == 1 else plain
