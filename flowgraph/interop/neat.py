"""Import neat-python's networks, and write trained weights back.

Genomes are only read and written, so this module does not itself import neat-python.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flowgraph.branches import BIAS, Edge, Node
from flowgraph.errors import FormatError, NetworkError
from flowgraph.files.disk import FilePath, reading
from flowgraph.graph.wiring import read
from flowgraph.interop.neat_export import read_export
from flowgraph.interop.neat_graph import Gene, Genome, Links, network
from flowgraph.network import Network, require_network
from flowgraph.nonlinearities import Functions
from flowgraph.support.ranges import check

__all__ = ["from_genome", "from_json", "from_population", "write_back"]


def from_genome(
    genome: Any,
    config: Any,
    *,
    recurrent: bool | None = None,
    dt: float | None = None,
    functions: Functions = (),
) -> Network:
    """The network whose outputs are those of neat-python's `activate` for a genome.

    Its weights and biases have the config's ranges as their bounds.

    Parameters
    ----------
    genome : neat.DefaultGenome
    config : neat.Config
    recurrent : bool, optional
        Whether to match `RecurrentNetwork`, in which every link that does not come from an input
        takes one step, or `FeedForwardNetwork`. By default the config's `feed_forward` decides.
    dt : float, optional
        Makes it a CTRNN, τ·dy/dt = activation(...) - y, which advances by `dt` at each step. The
        activations are held over a step, and the decay towards them is exact.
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
    settings, links = _settings(genome, config), Links()
    for (source, target), connection in genome.connections.items():
        if connection.enabled:
            links.setdefault(target, {})[source] = connection.weight
    return _network(
        settings, settings.output_keys, genome.nodes.get, links, recurrent, dt, functions
    )


def from_population(
    genomes: Mapping[int, Any] | Iterable[tuple[int, Any]],
    config: Any,
    *,
    recurrent: bool | None = None,
    dt: float | None = None,
    functions: Functions = (),
) -> Network:
    """One network that runs many genomes side by side, which is quicker than one for each.

    `genomes` are pairs of an id and a genome, as a fitness function gets them, or a dict. They
    share the inputs. The outputs are those of the first genome, then those of the second, and so
    on, and a genome's node k is `(id, k)`. The other arguments are as for `from_genome`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> def evaluate(genomes, config):  # each with one output, and d of shape (patterns, 1)
    ...     outputs = fg.forward(from_population(genomes, config), x).outputs
    ...     for (_, genome), error in zip(genomes, ((outputs - d) ** 2).mean(axis=0)):
    ...         genome.fitness = -error
    """
    pairs = list(genomes.items() if isinstance(genomes, Mapping) else genomes)
    if not (pairs and all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs)):
        raise NetworkError("genomes must be some pairs of an id and a genome: try enumerate")
    if len(by_id := dict(pairs)) < len(pairs):
        raise NetworkError("two of the genomes have the same id: give each its own")
    settings, links = _settings(pairs[0][1], config), Links()
    inputs = set(settings.input_keys)
    for number, genome in pairs:
        _settings(genome, config)
        for (source, target), connection in genome.connections.items():
            if connection.enabled:
                start = source if source in inputs else (number, source)
                links.setdefault((number, target), {})[start] = connection.weight
    outputs = list(itertools.product(by_id, settings.output_keys))
    return _network(
        settings, outputs, lambda k: by_id[k[0]].nodes.get(k[1]), links, recurrent, dt, functions
    )


def _settings(genome: Any, config: Any) -> Any:
    if not (hasattr(genome, "connections") and hasattr(config, "genome_config")):
        raise NetworkError(
            f"expected a neat-python genome and its neat.Config, but got a "
            f"{type(genome).__name__} and a {type(config).__name__}"
        )
    return config.genome_config


def _network(
    settings: Any,
    outputs: Sequence[Node],
    node_of: Callable[[Any], Any],
    links: Links,
    recurrent: bool | None,
    dt: float | None,
    functions: Functions,
) -> Network:
    activations = settings.activation_defs.functions
    aggregations = settings.aggregation_function_defs.functions

    def gene(key: Node) -> Gene | None:
        if (node := node_of(key)) is None:
            return None
        if not hasattr(node, "activation"):
            raise NetworkError(f"node {key} has no activation: spiking neurons cannot be imported")
        activation = _named(node.activation, activations.get(node.activation), "activation")
        aggregation = _named(node.aggregation, aggregations.get(node.aggregation), "aggregation")
        return activation, aggregation, node.bias, node.response, dt and node.time_constant

    if dt is not None:
        check("dt", dt, "0 < x")
        if recurrent is False:
            raise ValueError("a CTRNN is recurrent: leave out recurrent or dt")
    recurrent = dt is not None or (not settings.feed_forward if recurrent is None else recurrent)
    weights = settings.weight_min_value, settings.weight_max_value
    biases = settings.bias_min_value, settings.bias_max_value
    genes = Genome(settings.input_keys, outputs, gene, links, weights, biases)
    return network(genes, recurrent, dt, functions)


@functools.lru_cache
def _named(name: str, function: Any, kind: str) -> tuple[str, bool]:
    """A custom function may bear a built-in's name, so the function itself decides."""
    if getattr(function, "__module__", None) == f"neat.{kind}s":
        return function.__name__.removesuffix(f"_{kind}"), False
    return name, True


def from_json(
    export: FilePath | Mapping[str, Any], *, dt: float | None = None, functions: Functions = ()
) -> Network:
    """The network that `neat.export.export_network_json` described.

    `export` is the file's path, or its contents as from `json.loads`. `functions` are your own
    activations, under the names that they have in the export. A CTRNN needs a time step `dt`, as
    in `from_genome`. An export holds no ranges, so the weights have no bounds.

    Raises
    ------
    NetworkError
        Naming a node that cannot be represented.
    FormatError
        If the export is damaged, or is of a spiking network.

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
    if dt is not None:
        check("dt", dt, "0 < x")
    if isinstance(export, Mapping):
        return _from_export(export, dt, functions)
    if isinstance(export, str) and export.lstrip().startswith("{"):
        raise FormatError("expected a path or a dict, but got JSON text: pass json.loads(text)")
    with reading(export) as document:
        return _from_export(document, dt, functions)


def _from_export(export: Any, dt: float | None, functions: Functions) -> Network:
    genome, kind = read_export(export)
    if kind == "ctrnn" and dt is None:
        raise FormatError("it is of type 'ctrnn', which needs a time step: pass dt")
    if kind != "ctrnn" and dt is not None:
        raise FormatError(f"it is of type {kind!r}, which has no time constants: leave dt out")
    return network(genome, kind != "feedforward", dt, functions)


def write_back(net: Network, genome: Any) -> None:
    """Set the weights and biases of a genome to those of the network imported from it.

    Genes that the import left out keep their values, and a link that has since been pruned gets
    the weight 0. Nothing is changed if the network has a weight that the genome has no gene for.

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
            ends = (target, "link", source), (target, "links"), (target, "sum")
            places[start, next(end for end in ends if end in net)] = connection, "weight"

    values = dict.fromkeys(places, 0.0)
    for number, gain in enumerate(gains.constant.tolist()):
        u, v = edge = wiring.edge(number)
        made = number in wiring.frozen and edge not in places and _of_the_import(u, v)
        if number in wiring.functions or (number in wiring.delays and not gain) or made:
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


def _of_the_import(u: Node, v: Node) -> bool:
    """Whether a branch is one of those that scale, aggregate or decay."""
    start, end = (node[1:2] if isinstance(node, tuple) else () for node in (u, v))
    inner = start in (("links",), ("part",), ("target",)) or end == ("part",)
    return inner or u == (v, "delay", 1) or (u is BIAS and end == ("links",))
