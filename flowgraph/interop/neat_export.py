"""Read the JSON that neat-python exports, with a clear error for any damage."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from flowgraph.errors import FormatError
from flowgraph.interop.neat_graph import Gene, Genome, Links


def read_export(export: Any) -> tuple[Genome, str]:
    """The genes, and the type of network."""
    version = _field(export, "format_version", str, "the export")
    if version.partition(".")[0] != "1":
        raise FormatError(f"its format is {version!r}, but only neat-python's format 1 is known")
    kind = _field(export, "network_type", str, "the export")
    if kind not in ("feedforward", "recurrent", "ctrnn"):
        raise FormatError(f"it is of type {kind!r}: spiking networks cannot be imported")
    topology = _field(export, "topology", dict, "the export")
    inputs, outputs = (_field(topology, f"{s}_keys", list, "topology") for s in ("input", "output"))
    keys = inputs + outputs
    if any(type(key) is not int for key in keys) or len(set(keys)) < len(keys):
        raise FormatError(f"the input and output keys {reprlib.repr(keys)} must be distinct ints")

    genes: dict[int, Gene] = {}
    for node in _field(export, "nodes", list, "the export"):
        key = _field(node, "id", int, "a node")
        if key in genes:
            raise FormatError(f"node {key} is listed twice")
        activation, aggregation = (_function(node, f) for f in ("activation", "aggregation"))
        bias, response = (_field(node, f, float, f"node {key}") for f in ("bias", "response"))
        tau = _field(node, "time_constant", float, f"node {key}") if kind == "ctrnn" else None
        genes[key] = activation, aggregation, bias, response, tau

    links: Links = {}
    for connection in _field(export, "connections", list, "the export"):
        source, target = (_field(connection, end, int, "a connection") for end in ("from", "to"))
        name = f"connection {source} -> {target}"
        if _field(connection, "enabled", bool, name):
            if source in links.setdefault(target, {}):
                raise FormatError(f"{name} is listed twice")
            links[target][source] = _field(connection, "weight", float, name)
    return Genome(inputs, outputs, genes.get, links), kind


def _field(record: Any, key: str, kind: type, owner: str) -> Any:
    if not isinstance(record, Mapping) or key not in record:
        raise FormatError(f"{owner} has no {key!r}: expected the JSON of export_network_json")
    value = record[key]
    accepted = int | float if kind is float else kind
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise FormatError(f"{owner} has {key}={reprlib.repr(value)}: expected {kind.__name__}")
    return value


def _function(node: Any, role: str) -> tuple[str, bool]:
    record, owner = _field(node, role, dict, f"node {node['id']}"), f"node {node['id']}'s {role}"
    return _field(record, "name", str, owner), _field(record, "custom", bool, owner)
