"""From a model's expressions to the graph that a person would draw.

An expression gets a node if it has a name or is used twice. Otherwise it dissolves into what uses
it: a sum into a sum, a product into a product, and a gain or a nonlinearity into one branch.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from flowgraph.branches import BIAS, Node
from flowgraph.errors import NetworkError
from flowgraph.functions.expressions import ONE, Expression, needed
from flowgraph.functions.model import Feedback, Model
from flowgraph.graph import insides, parts
from flowgraph.graph.wiring import read
from flowgraph.network import Network
from flowgraph.nonlinearities.builtin import Builtin


def assemble(model: Model) -> Network:
    return _Assembly(model).network()


class _Assembly:
    def __init__(self, model: Model) -> None:
        self.model, self.net = model, Network()
        whole = model.algebra.whole
        self.outputs = {name: whole(term) for name, term in model.outputs.items()}
        self.values = {source: whole(state.value) for source, state in model.states.items()}
        roots = [*self.outputs.values(), *self.values.values()]
        self.uses = Counter(itertools.chain(roots, *(e.arguments for e in needed(roots))))
        self.nodes: dict[Expression, Any] = {ONE: BIAS}
        self.waiting = deque[tuple[Node, Expression, Node]]()  # with the named node it serves
        self.calls: list[tuple[Expression, Node]] = []  # whose inputs are yet to be fed
        self.counts = Counter[Any]()
        self.labels: dict[Expression, str] = {}  # the prefix of each call's nodes
        self.own: list[Node] = []  # the nodes that are not a part's

    def network(self) -> Network:
        net, model = self.net, self.model
        for source in *model.inputs, *model.states:
            self.nodes[source] = self._new(source.detail)
        for source in model.inputs:
            net.add_input(source.detail)
        for name, expression in self.outputs.items():
            if (node := self._holder(expression, name)) != name:
                net.add_gain(node, self._new(name), 1.0, trainable=False)
            net.add_output(name)
        for source, state in model.states.items():
            self._close(source.detail, state, self.values[source])
        self._finish()
        used = set(net.parameters)
        for name in model.parameters:
            if name not in used:
                self._holder(model.algebra.make("gain", name, ONE), name)
        self._finish()
        self._mark_functions()
        if BIAS in net:  # parts bring it along without the mark that survives a renaming
            net.nodes[BIAS]["bias"] = True
        read(net)
        return net

    def _finish(self) -> None:
        while self.waiting or self.calls:
            if self.calls:
                call, owner = self.calls.pop()
                for argument, port in zip(call.arguments, call.detail[0].inputs):
                    source = self._holder(argument, owner)
                    self.net.add_gain(source, self.nodes[call][port], 1.0, trainable=False)
                continue
            node, expression, owner = self.waiting.popleft()
            if expression.kind == "product":
                self.net.add_product(node, self._factors(expression, owner))
            else:
                self._fill_sum(node, expression, owner)

    def _new(self, name: Node) -> Node:
        if name in self.net:
            raise NetworkError(f"two nodes would be named {name!r}: rename one")
        self.net.add_node(name)
        self.own.append(name)
        return name

    def _helper(self, owner: Node, role: str) -> Node:
        self.counts[owner, role] += 1
        return self._new((owner, role, self.counts[owner, role]))

    def _dissolves(self, expression: Expression) -> bool:
        unnamed = expression not in self.model.names and expression not in self.nodes
        return unnamed and self.uses[expression] == 1

    def _holder(self, expression: Expression, owner: Node, name: Node = None) -> Node:
        """The node that holds an expression. `name` is for one that has no better."""
        if expression not in self.nodes:
            if expression in self.model.names:
                name = owner = self.model.names[expression]
            elif expression.kind == "port":
                return self._port(expression, owner)
            elif expression.bare:
                name = owner = expression.detail
            if name is None or (name in self.net and expression not in self.model.names):
                name = self._helper(owner, _role(expression))
            else:
                self._new(name)
            self.nodes[expression] = name
            self.waiting.append((name, expression, owner))
        return self.nodes[expression]

    def _close(self, name: Node, state: Feedback, value: Expression) -> None:
        """Lead a state's value back to it. Each state has delays of its own."""
        line = [(name, "next"), *((name, "next", k) for k in range(1, state.delay)), name]
        first = self._new(line[0]) if state.delay else name
        if self._dissolves(value) and value.kind != "product":
            self.waiting.append((first, value, name))
        else:
            self.net.add_gain(self._holder(value, name), first, 1.0, trainable=False)
        start = dict(state.start)
        initial = start.pop("weight")
        for u, v in itertools.pairwise(line if state.delay else ()):
            self.net.add_delay(u, v, initial=initial, **start)
        if not state.delay:
            self.net.nodes[name].update({"lags": True} | ({"rest": initial} if initial else {}))

    def _mark_functions(self) -> None:
        """Only states lag. Functions act at once, here and in any loop that this is a part of."""
        before = insides.before(self.net)
        for node in self.own:
            if any("function" in branch for branch in before[node].values()):
                self.net.nodes[node].setdefault("lags", False)

    def _factors(self, product: Expression, owner: Node) -> list[Node]:
        factors, stack = dict[Node, None](), list(product.arguments[::-1])
        while stack:
            if (factor := stack.pop()).kind == "product" and self._dissolves(factor):
                stack += factor.arguments[::-1]
                continue
            if (node := self._holder(factor, owner)) in factors:
                self.net.add_gain(node, node := self._helper(owner, "copy"), 1.0, trainable=False)
            factors[node] = None
        return list(factors)

    def _terms(self, total: Expression) -> Iterator[tuple[Expression, float]]:
        terms, stack = dict[Expression, float](), [(1.0, total)]
        while stack:
            factor, term = stack.pop()
            if term.kind == "sum" and (term is total or self._dissolves(term)):
                stack += [(factor * f, e) for f, e in zip(term.detail, term.arguments)][::-1]
            else:
                terms[term] = terms.get(term, 0.0) + factor
        return ((term, factor) for term, factor in terms.items() if factor)

    def _fill_sum(self, node: Node, total: Expression, owner: Node) -> None:
        """Parameters that share a fixed factor, such as a minus sign, meet in a node before it."""
        direct: dict[float, list[Expression]] = {}
        terms = list(self._terms(total))
        for term, factor in terms:
            if not math.isfinite(factor):
                raise NetworkError(f"{owner!r} is made with the constant {factor}: keep it finite")
            branch = term is total or self._dissolves(term)
            if term.bare:
                branch = factor == 1
            if branch and (term.kind == "gain" or (term.kind == "apply" and factor == 1)):
                direct.setdefault(factor, []).append(term)
            else:
                find = self._port if branch and term.kind == "port" else self._holder
                self._join(find(term, owner), node, factor, owner)
        for factor, group in direct.items():
            meeting = node if factor == 1 else self._helper(owner, "term")
            for term in group:
                alone = len(terms) == 1 and term.kind == "apply"
                self._branch(term, meeting, owner, (node, "sum") if alone else None)
            if factor != 1:
                self.net.add_gain(meeting, node, factor, trainable=False)

    def _join(self, source: Node, node: Node, factor: float, owner: Node) -> None:
        if self.net.has_edge(source, node):
            self.net.add_gain(source, source := self._helper(owner, "copy"), 1.0, trainable=False)
        self.net.add_gain(source, node, factor, trainable=False)

    def _branch(self, term: Expression, node: Node, owner: Node, name: Node) -> None:
        """A gain or a nonlinearity, as one branch into `node` if that pair of nodes is free."""
        (argument,) = term.arguments
        unit = argument.kind in ("sum", "gain") and self.uses[argument] == 1
        source = self._holder(argument, owner, name if unit else None)
        if self.net.has_edge(source, node):
            self._join(self._holder(term, owner), node, 1.0, owner)
        elif term.kind == "gain":
            self.net.add_gain(source, node, **self.model.parameters[term.detail])
        else:
            function = term.detail
            self.net.add_nonlinear(
                source, node, function.name if isinstance(function, Builtin) else function
            )

    def _port(self, port: Expression, owner: Node) -> Node:
        (call,) = port.arguments
        part = call.detail[0]
        if call not in self.nodes:
            original, stage = self.model.stages.get(call, (call, 1))
            if original not in self.labels:
                count = self.counts[part] = self.counts[part] + 1
                self.labels[original] = part.name + f"#{count}" * (count > 1)
            label = self.labels[original]
            names = self.nodes[call] = parts.names_of(part.net, label, stage)
            if part.name not in (outlines := self.net.graph.setdefault("parts", {})):
                outlines[part.name] = parts.outline(part.net)
            first = (label, stage) == (part.name, 1)
            for node, marks in parts.nodes_of(part.net, part.name, names, first):
                if node in self.net:
                    raise NetworkError(f"two nodes would be named {node!r}: rename one")
                self.net.add_nodes_from([(node, marks)])
            self.net.add_edges_from(parts.branches_of(part.net, part.name, names))
            self.calls.append((call, owner))
        return self.nodes[call][part.outputs[port.detail]]


def _role(expression: Expression) -> str:
    if expression.kind == "apply":
        return str(expression.detail.name)
    return "product" if expression.kind == "product" else "term"
