"""A network set inside another as a part, and taken out again.

The part's nodes and parameters get its name as a prefix. Its other weights are tied by the key
`("part", name, ...)`, so that all its copies share them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NoReturn

from flowgraph.branches import BIAS, Attributes, Node, is_bias, part_of, varies
from flowgraph.errors import NetworkError, NotFoundError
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


def names_of(part: Any, label: str, stage: int) -> dict[Node, Node]:
    """The names of a part's nodes in one call. A Runge-Kutta step repeats a call at each stage."""
    names = {node: inside(label, node, marks) for node, marks in insides.marks(part).items()}
    return {k: n if stage == 1 or n is BIAS else (n, "stage", stage) for k, n in names.items()}


def nodes_of(
    part: Any, name: str, names: dict[Node, Node], first: bool
) -> Iterator[tuple[Node, Marks]]:
    """In the `first` call, `in_part` keeps each node's own name, whatever it is renamed to."""
    for node, marks in insides.marks(part).items():
        if names[node] is not BIAS:
            kept = {k: mark for k, mark in marks.items() if k not in ("input", "output", "in_part")}
            yield names[node], kept | {"part": name} | ({"in_part": node} if first else {})


def branches_of(
    part: Any, name: str, names: dict[Node, Node]
) -> Iterator[tuple[Node, Node, Marks]]:
    marks = insides.marks(part)
    for u, v, branch in part.branches():
        tie, gain = branch.get("tie"), "weight" in branch and not varies(branch["weight"])
        if isinstance(tie, str):
            branch = branch | {"tie": f"{name}.{tie}"}
        elif tie is not None:
            branch = branch | {"tie": ("part", name, (tie,))}
        elif (branch.get("trainable", gain) or branch.get("frozen")) and (
            gain or "delay" in branch
        ):
            product = marks[v].get("product")
            branch = branch if product else branch | {"tie": ("part", name, (u, v))}
        yield names[u], names[v], branch


class Parts(Mapping[str, Any]):
    """A network's parts by name. Each is copied out when it is asked for."""

    def __init__(self, net: Any) -> None:
        self._net, self._names = net, net.graph.get("parts", {}).keys()

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise NotFoundError(f"the network has no part {name!r}: it has {list(self)}")
        return extracted(self._net, name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Parts {list(self)}>"


def extracted(net: Any, name: str) -> Any:
    """The first copy of a part as a network of its own, with the weights that it has now."""
    saved, marks, before = net.graph["parts"][name], insides.marks(net), insides.before(net)
    nodes = dict(saved["nodes"])
    own = {n: m["in_part"] for n, m in marks.items() if m.get("part") == name and "in_part" in m}
    found = {original: node for node, original in own.items()}

    def refuse(problem: str) -> NoReturn:
        raise NetworkError(f"the part {name!r} {problem}: take it from the network before that")

    if net.graph.get("transposed"):
        refuse("has been transposed")
    if len(found) < len(own):
        refuse("has been repeated, as by unroll")
    for node, original in nodes.items():
        if node not in found and "output" in original:
            refuse(f"has lost its output {node!r}")
    if BIAS in nodes and BIAS not in found:
        ones = (n for n, m in marks.items() if is_bias(n, m) and "part" not in m)
        found[BIAS] = next(ones, BIAS)
        own[found[BIAS]] = BIAS
    for v, original in own.items():
        for u in before.get(v, ()) if "input" not in nodes[original] else ():
            if u not in own:
                refuse(f"has been rewired, so that {u!r} feeds its node {v!r}")
    # An input stays, even if pruning has left it no link.
    kept = [node for node in nodes if node in found or "input" in nodes[node]]
    after = insides.after(net)
    edges = (
        (node, own[v], _untied(branch, name))
        for node in kept
        if node in found
        for v, branch in after.get(found[node], {}).items()
        if v in own
    )
    return net.assemble(saved["graph"], ((node, nodes[node]) for node in kept), edges)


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
