"""Import neat-python's networks, and write trained weights back.

NEAT's node k is y = activation(bias + response·aggregate(w·y)). It becomes the unit k, whose
gains are the genes' own weights and bias. Where the response or a mean scales the sum, the links
meet in a node `(k, "links")`, and a frozen gain leads from there to `(k, "sum")`.

Genomes are only read and written, so this module does not itself import neat-python.
"""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowgraph.branches import BIAS, Edge, Node, finite
from flowgraph.errors import FormatError, NetworkError
from flowgraph.files.disk import FilePath, reading
from flowgraph.graph.wiring import read
from flowgraph.network import Network, require_network
from flowgraph.nonlinearities import NONLINEARITIES, Functions, Nonlinearity, by_name

__all__ = ["from_genome", "from_json", "write_back"]

_ACTIVATIONS = {name: name for name in ("identity", "relu", "square")} | {
    name.removeprefix("neat_"): name for name in NONLINEARITIES if name.startswith("neat_")
}

_Links = dict[int, dict[int, Any]]
"""For each node, the weights of its enabled connections, by source."""


_Gene = tuple[tuple[str, bool], tuple[str, bool], Any, Any]
"""A node's activation, aggregation, bias and response.

Each of the two functions is a name, and whether that is the user's own.
"""


def from_genome(
    genome: Any, config: Any, *, recurrent: bool | None = None, functions: Functions = ()
) -> Network:
    """The network whose outputs are those of neat-python's `activate` for a genome.

    Parameters
    ----------
    genome : neat.DefaultGenome
    config : neat.Config
    recurrent : bool, optional
        Whether to match `RecurrentNetwork`, in which every link that does not come from an input
        takes one step, or `FeedForwardNetwork`. By default the config's `feed_forward` decides.
    functions : list or dict of Nonlinearity, optional
        Your own activations, under the names that they have in the config.

    Raises
    ------
    NetworkError
        Naming a node that cannot be represented. Nodes that no output needs are left out.

    Examples
    --------
    >>> import flowgraph as fg
    >>> def evaluate(genomes, config):  # for neat.Population.run
    ...     for _, genome in genomes:
    ...         genome.fitness = -fg.gradient(from_genome(genome, config), x, d).cost
    """
    if not (hasattr(genome, "connections") and hasattr(config, "genome_config")):
        raise NetworkError(
            f"expected a neat-python genome and its neat.Config, but got a "
            f"{type(genome).__name__} and a {type(config).__name__}"
        )
    settings = config.genome_config
    activations = settings.activation_defs.functions
    aggregations = settings.aggregation_function_defs.functions
    links: _Links = {}
    for (source, target), connection in genome.connections.items():
        if connection.enabled:
            links.setdefault(target, {})[source] = connection.weight

    def gene(key: int) -> _Gene | None:
        if (node := genome.nodes.get(key)) is None:
            return None
        if not hasattr(node, "activation"):
            raise NetworkError(f"node {key} has no activation: spiking neurons cannot be imported")
        activation = _named(node.activation, activations.get(node.activation), "activation")
        aggregation = _named(node.aggregation, aggregations.get(node.aggregation), "aggregation")
        return activation, aggregation, node.bias, node.response

    recurrent = not settings.feed_forward if recurrent is None else recurrent
    return _network(settings.input_keys, settings.output_keys, gene, links, recurrent, functions)


@functools.lru_cache
def _named(name: str, function: Any, kind: str) -> tuple[str, bool]:
    """A custom function may bear a built-in's name, so the function itself decides."""
    if getattr(function, "__module__", None) == f"neat.{kind}s":
        return function.__name__.removesuffix(f"_{kind}"), False
    return name, True


def from_json(export: FilePath | Mapping[str, Any], *, functions: Functions = ()) -> Network:
    """The network that `neat.export.export_network_json` described.

    `export` is the file's path, or its contents as from `json.loads`. `functions` are your own
    activations, under the names that they have in the export.

    Raises
    ------
    NetworkError
        Naming a node that cannot be represented.
    FormatError
        If the export is damaged, or is of a CTRNN or a spiking network.

    Examples
    --------
    >>> import flowgraph as fg
    >>> net = from_json({
    ...     "format_version": "1.0", "network_type": "feedforward",
    ...     "topology": {"input_keys": [-1], "output_keys": [0]},
    ...     "nodes": [{"id": 0, "bias": 0.1, "response": 2.0,
    ...                "activation": {"name": "sigmoid", "custom": False},
    ...                "aggregation": {"name": "sum", "custom": False}}],
    ...     "connections": [{"from": -1, "to": 0, "weight": 0.25, "enabled": True}]})
    >>> fg.forward(net, [[0.4]]).outputs
    array([[0.81757448]])
    """
    if isinstance(export, Mapping):
        return _from_export(export, functions)
    if isinstance(export, str) and export.lstrip().startswith("{"):
        raise FormatError("expected a path or a dict, but got JSON text: pass json.loads(text)")
    with reading(export) as document:
        return _from_export(document, functions)


def _from_export(export: Any, functions: Functions) -> Network:
    version = _field(export, "format_version", str, "the export")
    if version.partition(".")[0] != "1":
        raise FormatError(f"its format is {version!r}, but only neat-python's format 1 is known")
    kind = _field(export, "network_type", str, "the export")
    if kind not in ("feedforward", "recurrent"):
        raise FormatError(f"it is of type {kind!r}: export a feedforward or recurrent network")
    topology = _field(export, "topology", dict, "the export")
    inputs, outputs = (_field(topology, f"{s}_keys", list, "topology") for s in ("input", "output"))
    keys = inputs + outputs
    if any(type(key) is not int for key in keys) or len(set(keys)) < len(keys):
        raise FormatError(f"the input and output keys {reprlib.repr(keys)} must be distinct ints")

    genes: dict[int, _Gene] = {}
    for node in _field(export, "nodes", list, "the export"):
        key = _field(node, "id", int, "a node")
        if key in genes:
            raise FormatError(f"node {key} is listed twice")
        activation, aggregation = (_function(node, f) for f in ("activation", "aggregation"))
        bias, response = (_field(node, f, float, f"node {key}") for f in ("bias", "response"))
        genes[key] = activation, aggregation, bias, response

    links: _Links = {}
    for connection in _field(export, "connections", list, "the export"):
        source, target = (_field(connection, end, int, "a connection") for end in ("from", "to"))
        name = f"connection {source} -> {target}"
        if _field(connection, "enabled", bool, name):
            if source in links.setdefault(target, {}):
                raise FormatError(f"{name} is listed twice")
            links[target][source] = _field(connection, "weight", float, name)
    return _network(inputs, outputs, genes.get, links, kind == "recurrent", functions)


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


def _network(
    inputs: list[int],
    outputs: list[int],
    gene_of: Callable[[int], _Gene | None],
    links: _Links,
    recurrent: bool,
    functions: Functions,
) -> Network:
    """Evolution calls this for every genome, so it adds the branches all at once."""
    supplied, given = by_name(functions), set(inputs)
    if fed := given & links.keys():
        raise NetworkError(f"node {min(fed)} is an input, so no connection may lead to it")
    nodes: dict[Node, dict[str, Any]] = {key: {"input": k} for k, key in enumerate(inputs)}
    nodes |= {key: {"output": k} for k, key in enumerate(outputs)} | {BIAS: {"bias": True}}
    branches: list[tuple[Node, Node, dict[str, Any]]] = []
    delayed: dict[int, Node] = {}
    for key in _needed(outputs, given, links, recurrent):
        nodes.setdefault(key, {})
        incoming = links.get(key, {})
        if recurrent and not incoming:
            continue  # neat-python never updates such a node, so it stays at 0 despite its bias
        if (gene := gene_of(key)) is None:
            raise NetworkError(f"node {key} is used, but is not among the nodes: add it")
        activation, aggregation, bias, response = gene
        total = meeting = key, "sum"
        nodes[total] = {}
        branches.append((BIAS, total, {"weight": finite(bias, "bias", BIAS, key)}))
        branches.append((total, key, {"function": _activation(key, *activation, supplied)}))
        if (scale := _scale(key, *aggregation, response, len(incoming))) != 1 and incoming:
            nodes[meeting := (key, "links")] = {}
            branches.append((meeting, total, {"weight": scale, "trainable": False}))
        for source, weight in incoming.items():
            gain = {"weight": finite(weight, "weight", source, key)}
            if recurrent and source not in given:
                branches.append((delayed.setdefault(source, (source, "delay", 1)), meeting, gain))
            else:
                branches.append((source, meeting, gain))
    if recurrent and not delayed:
        # A whole population then takes sequences, whether or not a genome has a use for its past.
        delayed = {key: (key, "delay", 1) for key in outputs[:1]}
    for key, past in delayed.items():
        nodes[past] = {}
        branches.append((key, past, {"delay": 1, "initial": 0.0}))
    return Network.assemble({}, nodes.items(), branches, copy=False)


def _needed(outputs: list[int], inputs: set[int], links: _Links, loops: bool) -> Iterator[int]:
    """The outputs and the nodes that they depend on, less the inputs."""
    seen, path = set(inputs), dict[int, None]()
    stack = [iter(outputs)]
    while stack:
        for key in stack[-1]:
            if key not in seen:
                seen.add(key)
                path[key] = None
                stack.append(iter(links.get(key, ())))
                break
            if key in path and not loops:
                raise NetworkError(f"node {key} is on a loop: import the network as recurrent")
        else:
            stack.pop()
            if path:
                yield path.popitem()[0]


def _activation(key: int, name: str, custom: bool, supplied: dict[str, Any]) -> str | Nonlinearity:
    known: Mapping[str, Any] = supplied if custom or name not in _ACTIVATIONS else _ACTIVATIONS
    if name not in known:
        raise NetworkError(
            f"node {key} has the {'custom' if custom else 'unknown'} activation {name!r}: supply "
            f"it, as in functions=[Nonlinearity({name!r}, function, derivative)]"
        )
    return known[name]


def _scale(key: int, name: str, custom: bool, response: Any, count: int) -> float:
    """What the node multiplies the sum of its `count` links by."""
    if custom or name not in ("sum", "mean"):
        raise NetworkError(
            f"node {key} aggregates by {'the custom function ' * custom}{name!r}, but a node can "
            "only add: evolve with aggregation_options = sum mean"
        )
    response = finite(response, "response", (key, "links"), (key, "sum"))
    return response / count if name == "mean" and count else response


def write_back(net: Network, genome: Any) -> None:
    """Set the weights and biases of a genome to those of the network imported from it.

    Genes that the import left out keep their values, and a link that has since been pruned gets
    the weight 0. Values are not clipped to the config's range. Nothing is changed if the network
    has a weight that the genome has no gene for.

    Examples
    --------
    >>> import flowgraph as fg
    >>> def refine(genome, config, x, d):
    ...     net = from_genome(genome, config)
    ...     fg.train(net, x, d)
    ...     write_back(net, genome)
    """
    require_network(net)
    if not hasattr(genome, "connections"):
        raise NetworkError(f"expected a neat-python genome, but got a {type(genome).__name__}")
    wiring, gains = read(net)
    places: dict[Edge, tuple[Any, str]] = {}  # for each branch, the gene and attribute behind it
    for key, node in genome.nodes.items():
        if (key, "sum") in net:
            places[BIAS, (key, "sum")] = node, "bias"
    for (source, target), connection in genome.connections.items():
        if connection.enabled and (target, "sum") in net:
            start = (source, "delay", 1) if (source, "delay", 1) in net else source
            meeting = (target, "links") if (target, "links") in net else (target, "sum")
            places[start, meeting] = connection, "weight"

    values = dict.fromkeys(places, 0.0)
    for number, gain in enumerate(gains.constant.tolist()):
        u, v = edge = wiring.edge(number)
        scales = isinstance(u, tuple) and u[1:] == ("links",) and number in wiring.frozen
        if number in wiring.functions or (number in wiring.delays and not gain) or scales:
            continue
        if edge not in places or number in wiring.varying:
            raise NetworkError(
                f"the genome has no gene for branch {u!r} -> {v!r}: pass the genome that the "
                "network was imported from, and train only its weights and biases"
            )
        values[edge] = gain
    if genome.nodes and not any(key in net for key in genome.nodes):
        raise NetworkError("the network has none of the genome's nodes: import it with from_genome")
    for edge, (gene, attribute) in places.items():
        setattr(gene, attribute, values[edge])
