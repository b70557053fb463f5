"""The network: a networkx DiGraph, with builders that keep it well formed."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from flowgraph import branches
from flowgraph.branches import BIAS, Attributes, Edge, Node, check_name, refuse_second
from flowgraph.errors import NetworkError, NotFoundError
from flowgraph.graph import links, summary
from flowgraph.graph.weights import checked_weights, free_weights, random_weights
from flowgraph.graph.wiring import ports, read, uncollected
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.support.ranges import WHOLE, Whole, check

MAX_DELAY = 1_000_000


class Network(nx.DiGraph):
    """A signal-flow graph: each node sums its incoming branches, and each edge is one branch.

    The graph is the only state, so edits made through networkx count. `Network(seed=...)` seeds
    the weights that `connect` draws.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("x")
    >>> net.add_unit("y", "tanh")
    >>> net.connect("x", "y", 0.5)
    >>> net.connect("y", "y", 0.9, delay=1)
    >>> net.add_output("y")
    >>> print(net)
    Sequential network with 5 nodes and 5 branches
      1 input: 'x'
      1 output: 'y'
      3 gains: 3 free weights
      1 nonlinearity: 1 tanh
      1 delay
    """

    @property
    def inputs(self) -> list[Node]:
        """The nodes that the columns of x are added into, in order."""
        return ports(self._node.items(), "input")

    @property
    def outputs(self) -> list[Node]:
        """The nodes that the outputs are read from, in order."""
        return ports(self._node.items(), "output")

    @property
    def sequential(self) -> bool:
        """Whether the network has a delay, and so runs on sequences."""
        return any("delay" in branch for _, _, branch in self.branches())

    # Branches

    def add_input(self, node: Node) -> None:
        """Add the next column of x into `node`."""
        self._check_target(node, by_branch=False)
        self._add_port(node, "input")

    def add_output(self, node: Node) -> None:
        """Read the next output from `node`."""
        self._add_port(node, "output")

    def add_gain(
        self, u: Node, v: Node, weight: Any, *, trainable: bool = True, tie: Hashable = None
    ) -> None:
        """Add `weight` times u into v. Gains with the same `tie` key share one weight."""
        self._check_branch(u, v)
        self._add_branch(u, v, self._gain(u, v, weight, trainable, tie))

    def add_nonlinear(self, u: Node, v: Node, function: str | Nonlinearity) -> None:
        """Add `function` of u into v."""
        self._check_branch(u, v)
        branches.checked_function(function, u, v)
        self._add_branch(u, v, {"function": function})

    def add_delay(self, u: Node, v: Node, *, initial: float = 0.0, trainable: bool = False) -> None:
        """Add the previous step's u into v, or at the first step `initial`, which can train."""
        self._check_branch(u, v)
        initial = branches.finite(initial, "initial value", u, v)
        self._add_branch(
            u, v, {"delay": 1, "initial": initial} | ({"trainable": True} if trainable else {})
        )

    def add_product(self, node: Node, factors: list[Node]) -> None:
        """Make `node` the product of `factors`, instead of a sum."""
        factors = [] if isinstance(factors, str) else list(factors)
        for factor in factors:
            self._check_branch(factor, node)
        if not factors or len(set(factors)) < len(factors):
            raise NetworkError(
                f"product {node!r} needs a list of distinct factors: to repeat one, use the "
                "'square' nonlinearity or copy it to a new node with a fixed gain of 1"
            )
        if node in self and self.pred[node]:
            raise NetworkError(f"{node!r} already sums branches: give the product a new node")
        for factor in factors:
            self._add_branch(factor, node, {"weight": 1.0, "trainable": False})
        self.nodes[node]["product"] = True

    # Units

    def add_unit(
        self, name: Node, function: str | Nonlinearity = "tanh", *, bias: float | None = 0.0
    ) -> None:
        """Add the chapter's unit: a summing node `(name, "sum")`, `function`, and node `name`.

        The sum gets a trainable bias with the value `bias`, or no bias for None.
        """
        total = (name, "sum")
        self._check_target(name)
        if total in self._node or self._pred.get(name):
            raise NetworkError(f"{name!r} is already in use: give the unit another name")
        branches.checked_function(function, total, name)
        if bias is not None:
            self._add_branch(BIAS, total, {"weight": branches.checked_gain(bias, BIAS, total)})
        self._add_branch(total, name, {"function": function})

    def sum_of(self, unit: Node) -> Node:
        """The node before a unit's nonlinearity. Any other node is its own sum."""
        require_node(self, unit)
        if len(self._pred[unit]) == 1:
            ((total, branch),) = self._pred[unit].items()
            if "function" in branch:
                return total
        return (unit, "sum") if (unit, "sum") in self._node else unit

    def connect(
        self,
        source: Node | list[Node],
        target: Node | list[Node],
        weight: float | None = None,
        *,
        delay: int = 0,
        trainable: bool = True,
        tie: Hashable = None,
    ) -> None:
        """Link the output of `source` to the sum of `target`; for lists, link every pair.

        Without `weight`, each is drawn uniformly within ±1/√fan-in, by the fan-in once this call
        is done. `delay=k` takes the source's value k steps ago from its shared delay line.
        """
        sources = source if isinstance(source, list) else [source]
        sums = [*map(self.sum_of, target)] if isinstance(target, list) else [self.sum_of(target)]
        check("delay", delay, Whole(0, MAX_DELAY // max(1, len(sources))), NetworkError)
        for node in sources:
            if node is not BIAS:
                require_node(self, node)
        lines = [links.delay_line(self, node, delay) for node in sources] if delay else []
        starts = [line[-1] for line in lines] if delay else sources
        for v in sums:
            self._check_target(v)
        links.refuse_repeats(self, starts, sums)
        if weight is None and tie is not None:
            weight = self._tied_weight(tie)
        draws = links.drawn(self, sums, len(starts))
        first = next(draws, None) if weight is None else weight
        rest = draws if weight is None and tie is None else itertools.repeat(first)
        gain = self._gain(starts[0], sums[0], first, trainable, tie) if starts and sums else {}
        for line in lines:
            for u, v in itertools.pairwise(line):
                if v not in self:
                    self.add_delay(u, v)
        for (v, u), value in zip(itertools.product(sums, starts), itertools.chain([first], rest)):
            gain["weight"] = branches.checked_gain(value, u, v)
            self._add_branch(u, v, gain)
        self.graph["draws"] = self.graph.get("draws", 0) + len(starts) * len(sums)

    # Weights

    @property
    def weights(self) -> np.ndarray:
        """The free weights, in the order of their first branches in `edges`. Assign to set them."""
        return free_weights(*read(self))

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        wiring, _ = read(self)
        numbers = checked_weights(values, len(wiring.free_edges)).tolist()
        for (_, _, branch), place in zip(self.branches(), wiring.free.tolist()):
            if place >= 0:
                branch["initial" if "delay" in branch else "weight"] = numbers[place]

    @property
    def free_branches(self) -> list[Edge]:
        """For each of `weights`, its branch, or the first branch of its tie."""
        wiring, _ = read(self)
        return [wiring.edge(edge) for edge in wiring.free_edges.tolist()]

    def get_weight(self, source: Node, target: Node, *, delay: int = 0) -> Any:
        """The weight of a branch, or of the link that `connect` makes from the same arguments."""
        branch = self.edges[links.weighted_branch(self, source, target, delay)]
        return branch["weight"] if "weight" in branch else branch.get("initial", 0.0)

    def set_weight(self, source: Node, target: Node, weight: float, *, delay: int = 0) -> None:
        """Set what `get_weight` reads, and every gain that is tied to it."""
        u, v = links.weighted_branch(self, source, target, delay)
        weight, tie = branches.finite(weight, "weight", u, v), self[u][v].get("tie")
        self[u][v]["initial" if "delay" in self[u][v] else "weight"] = weight
        if tie is not None:
            for _, _, branch in self.edges.data():
                if branch.get("tie") == tie:
                    branch["weight"] = weight

    def randomize(self, seed: int = 0, *, scale: float = 1.0) -> None:
        """Draw every free weight anew, uniformly within ±scale/√fan-in (section C1.2.5.3)."""
        check("seed", seed, WHOLE)
        check("scale", scale, "0 <= x")
        self.weights = random_weights(read(self)[0], seed, scale)
        self.graph.pop("trained", None)

    # Display and copying

    def summary(self, patterns: int | None = None) -> str:
        """What `print` shows, and the free weights against the rule of thumb for a training set.

        Section C1.2.6.1 advises at most a tenth as many weights as `patterns` times outputs, or in
        some cases half. In a sequence, each step with a target is a pattern.

        Examples
        --------
        >>> import flowgraph as fg
        >>> print(fg.layered([4, 8, 3]).summary(150).splitlines()[-1])
          150 patterns give 450 targets: 0.149 weights each, over the advised 0.1 but within 0.5
        """
        return "\n  ".join([*summary.lines(self), summary.rule_of_thumb(self, patterns)])

    def __repr__(self) -> str:
        return f"<Network with {summary.size(self)}>"

    def __str__(self) -> str:
        try:
            return "\n  ".join(summary.lines(self))
        except NetworkError as error:
            return f"{self!r}, malformed: {error}"

    def copy(self, as_view: bool = False) -> Network:
        """An independent copy. Unlike networkx's, it shares no array of gains."""
        if as_view:
            return super().copy(as_view=True)
        return self.assemble(self.graph, self._node.items(), self.branches())

    __copy__ = copy

    def branches(self) -> Iterator[tuple[Node, Node, dict[str, Any]]]:
        """As `edges.data()`, only faster."""
        return ((u, v, branch) for u, after in self._adj.items() for v, branch in after.items())

    @classmethod
    @uncollected()
    def assemble(
        cls,
        graph: Attributes,
        nodes: Iterable[tuple[Node, dict[str, Any]]],
        edges: Iterable[tuple[Node, Node, dict[str, Any]]],
        copy: bool = True,
    ) -> Self:
        """A network of these attributes or their copies, unchecked. Edges must join its nodes."""
        net = cls()
        net.graph.update(graph)
        marked, after, before = net._node, net._adj, net._pred
        for node, marks in nodes:
            marked[node], after[node], before[node] = marks.copy() if copy else marks, {}, {}
        for u, v, branch in edges:
            if copy and type((branch := branch.copy()).get("weight")) is np.ndarray:
                branch["weight"] = branch["weight"].copy()
            after[u][v] = before[v][u] = branch
        return net

    # Checks and bookkeeping. Builders check everything before they change anything.

    def _check_target(self, v: Node, by_branch: bool = True) -> None:
        check_name(v)
        marks = self._node.get(v, {})
        if branches.is_bias(v, marks):
            raise NetworkError(f"{v!r} is fixed at 1, so nothing can feed it")
        if by_branch and marks.get("product"):
            raise NetworkError(
                f"{v!r} is a product node, which takes only its factors: add into one of them"
            )

    def _check_branch(self, u: Node, v: Node) -> None:
        check_name(u)
        self._check_target(v)
        if u in self._pred.get(v, ()):
            refuse_second(u, v)

    def _add_branch(self, u: Node, v: Node, branch: dict[str, Any]) -> None:
        self.add_edge(u, v, **branch)
        if u is BIAS:
            self._node[u].setdefault("bias", True)
        if "tie" in branch:
            self._ties.setdefault(branch["tie"], (u, v))

    def _add_port(self, node: Node, side: str) -> None:
        check_name(node)
        if side in self._node.get(node, ()):
            raise NetworkError(
                f"{node!r} is already an {side}: for a second one, join a new node to it by a gain"
            )
        self._last_port += 1
        self.add_node(node, **{side: self._last_port})

    def _gain(self, u: Node, v: Node, weight: Any, trainable: bool, tie: Any) -> dict[str, Any]:
        gain = {"weight": branches.checked_gain(weight, u, v)}
        if not trainable:
            gain["trainable"] = False
        if tie is not None:
            gain["tie"] = tie
            if branches.varies(gain["weight"]):
                raise NetworkError(f"the gain of {u!r} -> {v!r} varies, so it cannot be tied")
            if self._tied_weight(tie) not in (None, gain["weight"]):
                raise NetworkError(
                    f"branch {u!r} -> {v!r} has weight {weight}, but its tie {tie!r} has "
                    f"{self._tied_weight(tie)}: give tied gains the same value"
                )
        return gain

    def _tied_weight(self, tie: Hashable) -> float | None:
        check_name(tie, "tie")
        if tie in self._ties and self.get_edge_data(*self._ties[tie], {}).get("tie") != tie:
            del self._ties
        return self.edges[self._ties[tie]].get("weight") if tie in self._ties else None

    # These two spare the builders a scan of the graph per call.

    @cached_property
    def _ties(self) -> dict[Hashable, Edge]:
        return {tie: (u, v) for u, v, tie in self.edges.data("tie") if tie is not None}

    @cached_property
    def _last_port(self) -> int:
        marks = self._node.values()
        return max((m.get(side, -1) for m in marks for side in ("input", "output")), default=-1)


def require_network(net: object) -> None:
    if not isinstance(net, Network):
        held = [a for a in ("network_", "network") if isinstance(getattr(net, a, None), Network)]
        remedy = f"pass its .{held[0]}" if held else "from_networkx converts a graph"
        if hasattr(net, "fit") and not hasattr(net, "network_"):
            remedy = "a fitted NetworkClassifier or NetworkRegressor has one as .network_"
        raise NetworkError(f"expected a Network, but got a {type(net).__name__}: {remedy}")


def require_node(net: Network, node: Node) -> None:
    if node not in net:
        raise NotFoundError(f"the network has no node {node!r}: see its nodes, or add it first")
