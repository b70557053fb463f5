"""Networks that are called inside a function."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from flowgraph.errors import listing
from flowgraph.functions.expressions import Term
from flowgraph.functions.signals import Recorder, Signal, refuse, term_of, users_frame
from flowgraph.graph import insides
from flowgraph.graph.wiring import read
from flowgraph.network import Network


class Part:
    """A network as it was when it was first called."""

    def __init__(self, name: str, net: Network) -> None:
        read(net)
        self.name, self.net = name, net.copy()
        self.inputs, self.outputs, self.sequential = net.inputs, net.outputs, net.sequential
        owners = net.graph, *insides.marks(net).values()
        self.steps = {owner["dt"] for owner in owners if "dt" in owner and self.sequential}
        if not self.outputs:
            refuse(f"the part {name!r} has no outputs", "use add_output")
        for node in self.inputs:
            if net.nodes[node].get("product"):
                refuse(f"the input {node!r} of {name!r} is a product", "add it into a sum")


class Calls:
    """Stands in for `Network.__call__` while a function is recorded."""

    def __init__(self, recorder: Recorder, defaults: dict[str, Any], dt: float | None) -> None:
        self._recorder, self._defaults, self._dt = recorder, defaults, dt
        self._parts: dict[Network, Part] = {}
        self._count = 0

    def __call__(self, net: Network, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        recorder = self._recorder
        recorder.watch()
        if net not in self._parts:
            self._parts[net] = Part(self._name(net), net)
        part = self._parts[net]
        for step in part.steps:
            if not math.isclose(step, dt := self._dt or step):
                refuse(
                    f"{part.name!r} takes steps of {step}, in a model with dt={dt}", "use one dt"
                )
            self._dt = dt
        given = [one for value in values for one in np.asarray(value, object).flat]
        rest: list[Hashable] = part.inputs[len(given) :]
        if len(given) > len(part.inputs) or set(named) != set(rest):
            refuse(
                f"{part.name!r} got {len(given)} values{' and ' * bool(named)}{listing(named)}",
                f"give one for each of its {len(part.inputs)} inputs, {listing(part.inputs)}",
            )
        given += [named[str(name)] for name in rest]
        arguments = (recorder.whole(term_of(value)) for value in given)
        self._count += part.sequential  # each such call has a state of its own
        call = recorder.make("call", (part, self._count * part.sequential), *arguments)
        ports = (recorder.make("port", k, call) for k in range(len(part.outputs)))
        outputs = tuple(Signal(Term(1.0, port)) for port in ports)
        return outputs if len(outputs) > 1 else outputs[0]

    def _name(self, net: Network) -> str:
        """The network's own name, or else that of the variable that holds it."""
        frame = users_frame()
        scopes = self._defaults, frame.f_locals, frame.f_globals
        held = (k for scope in scopes for k, v in scope.items() if v is net and k[0] != "_")
        name = first = str(net.name or next(held, "part"))
        taken, count = {part.name for part in self._parts.values()}, 1
        while name in taken:
            name = f"{first}_{(count := count + 1)}"
        return name
