import copy
import functools
import json
import math
import pickle
import random
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from data.damage import damaged
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import flowgraph as fg
from flowgraph.errors import FormatError
from flowgraph.interop.neat import from_genome, from_json, from_population, write_back

neat = pytest.importorskip("neat")
export_network_json = pytest.importorskip("neat.export").export_network_json
# neat-python's exporter calls a function that Python 3.12 deprecates.
pytestmark = pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "neat_refinement.py"))
configuration = EXAMPLE["configuration"]
ACTIVATIONS = neat.activations.ActivationFunctionSet().functions
# The others have poles or grow fast, so that loops of them amplify rounding without bound.
BOUNDED = "sigmoid", "tanh", "gauss", "clamped", "hat", "softplus"
X = np.random.default_rng(0).uniform(-1, 1, (8, 3))


def phenotype(genome, config):
    forward = config.genome_config.feed_forward
    return (neat.nn.FeedForwardNetwork if forward else neat.nn.RecurrentNetwork).create(
        genome, config
    )


def activate(genome, config, x):
    net = phenotype(genome, config)
    return np.array([net.activate(row) for row in np.asarray(x, float).tolist()])


def exported(genome, config):
    return json.loads(export_network_json(phenotype(genome, config)))


@functools.cache
def population(forward, activations):
    config = configuration(
        num_inputs=3,
        num_outputs=2,
        feed_forward=forward,
        activation_default="random",
        activation_options=" ".join(activations),
        activation_mutate_rate=0.2,
        aggregation_options="sum mean product max min maxabs median",
        aggregation_mutate_rate=0.1,
        response_mutate_power=0.2,
        response_mutate_rate=0.02,
        conn_delete_prob=0.3,
        enabled_mutate_rate=0.05,
    )

    def evaluate(genomes, config):
        for _, genome in genomes:
            error = np.tanh(abs(activate(genome, config, X) - X[:, :2] * X[:, 2:])).mean()
            genome.fitness = 0.02 * len(genome.connections) - error

    random.seed(0)
    evolution = neat.Population(config)
    evolution.run(evaluate, 25)
    return list(evolution.population.values()), config


def genome_of(nodes, links, **settings):
    """Nodes are linear unless their dict says otherwise. Input -1 and output 0 are given."""
    config, genome = configuration(**{"num_inputs": 1} | settings), neat.DefaultGenome(0)
    for key, own in ({0: {}} | nodes).items():
        genome.nodes[key] = neat.genes.DefaultNodeGene(key)
        genome.nodes[key].init_attributes(config.genome_config)
        defaults = {"bias": 0.0, "response": 1.0, "activation": "identity", "aggregation": "sum"}
        vars(genome.nodes[key]).update(defaults | own)
    for innovation, (key, weight) in enumerate(links.items()):
        gene = genome.connections[key] = neat.genes.DefaultConnectionGene(key, innovation)
        gene.weight, gene.enabled = weight, True
    return genome, config


def both_routes(genome, config, **options):
    return from_genome(genome, config, **options), from_json(exported(genome, config), **options)


@pytest.mark.parametrize(
    "forward, activations", [(True, tuple(ACTIVATIONS)), (True, BOUNDED), (False, BOUNDED)]
)
def test_evolved_populations_equal_activate(forward, activations):
    genomes, config = population(forward, activations)
    assert max(len(genome.nodes) for genome in genomes) > 6
    for genome in genomes:
        expected = activate(genome, config, X)
        for net in both_routes(genome, config):
            assert net.sequential != forward
            assert_allclose(fg.forward(net, X).outputs, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("forward", [True, False])
def test_a_population_runs_side_by_side(forward):
    genomes, config = population(forward, BOUNDED)
    expected, pairs = np.hstack([activate(g, config, X) for g in genomes]), [*enumerate(genomes)]
    for given_as in pairs, dict(pairs), iter(pairs):
        signals = fg.forward(from_population(given_as, config), X)
        assert_allclose(signals.outputs, expected, rtol=1e-12, atol=1e-12)
    assert_allclose(signals[3, 1], expected[:, 7], atol=1e-12)
    for wrong, message in (genomes, "pairs of an id"), ([], "pairs"), (pairs[:1] * 2, "same id"):
        with pytest.raises(fg.NetworkError, match=message):
            from_population(wrong, config)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_and_its_slope(name):
    net = from_genome(*genome_of({0: {"activation": name}}, {(-1, 0): 1.0}))
    s = np.geomspace(1e-9, 1e3, 150)
    s = np.concatenate([-s, [0, 1, -1, 12, 3.4], s])
    exact = np.vectorize(ACTIVATIONS[name], otypes=[float])
    assert_allclose(fg.forward(net, s).outputs.ravel(), exact(s), rtol=1e-14, atol=3e-16)
    s = s[(abs(s) > 1e-2) & ~np.isin(s, [1, -1, 12, 3.4])]
    total = fg.Cost(lambda o, d: o, lambda o, d: np.ones_like(o))
    slopes = fg.gradient(net, s, s, cost=total, inputs=True).inputs.ravel()
    assert_allclose(slopes, (exact(s + 1e-6) - exact(s - 1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)


def test_the_response_does_not_scale_the_bias():
    node = {"activation": "sigmoid", "bias": 0.1, "response": 2.0}
    for net in both_routes(*genome_of({0: node}, {(-1, 0): 0.25})):
        assert fg.forward(net, [0.4]).outputs == pytest.approx(0.8175744761936437, rel=1e-15)


def test_recurrent_links_lag_unless_they_come_from_an_input():
    genome, config = genome_of({1: {}}, {(-1, 1): 1.0, (1, 0): 1.0}, feed_forward=False)
    for net in both_routes(genome, config):
        assert fg.forward(net, [1, 2, 3]).outputs.ravel().tolist() == [0, 1, 2]
    net = from_genome(genome, config, recurrent=False)
    assert fg.forward(net, [1, 2, 3]).outputs.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("forward, expected", [(True, 4), (False, 3)])
def test_a_node_without_links_is_its_bias_only_in_a_feedforward_network(forward, expected):
    links = {(-1, 0): 1.0, (1, 0): 2.0}
    for net in both_routes(*genome_of({1: {"bias": 0.5}}, links, feed_forward=forward)):
        assert fg.forward(net, [3, 3]).outputs.ravel().tolist() == [expected] * 2


@pytest.mark.parametrize("forward, expected", [(True, 0.5), (False, 0)])
def test_an_unconnected_output(forward, expected):
    for net in both_routes(*genome_of({0: {"activation": "sigmoid"}}, {}, feed_forward=forward)):
        assert fg.forward(net, [[[1.0]]] if net.sequential else [1]).outputs == expected
        assert net.sequential != forward


def test_a_deep_genome():
    nodes, links = {k: {} for k in range(5000)}, {(k + 1, k): 1.0 for k in range(4999)}
    net = from_genome(*genome_of(nodes, links | {(-1, 4999): 1.0}))
    assert fg.forward(net, [2]).outputs == 2


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("name", ["sum", "mean", "product", "max", "min", "maxabs", "median"])
def test_each_aggregation_with_ties_and_terms_of_any_size(name, forward):
    rng = np.random.default_rng(0)
    for count in range(7):
        node = {"aggregation": name, "bias": 0.0 if count else 0.25, "response": -2.0}
        links = {(-1 - k, 0): (-1.0) ** k for k in range(count)}
        genome, config = genome_of({0: node}, links, num_inputs=6, feed_forward=forward)
        sizes = 10.0 ** rng.integers(-20, 20, (20, 6)) if name not in ("sum", "mean") else 1
        x = np.r_[rng.integers(-2, 3, (30, 6)), rng.normal(size=(20, 6)) * sizes]
        for net in both_routes(genome, config):
            assert_allclose(fg.forward(net, x).outputs, activate(genome, config, x), rtol=1e-13)
        assert len(net.weights) == count + (forward or count > 0)
        if count:
            assert fg.check_gradient(net, rng.normal(size=(4, 6)), np.zeros(4)).error < 1e-6


def test_the_configs_ranges_are_bounds_which_widen_to_hold_a_gene():
    settings = {"weight_max_value": 2, "bias_min_value": -0.5, "bias_max_value": 0.5}
    genome, config = genome_of({}, {(-1, 0): 1.0}, **settings)
    bounds = [ends for *_, ends in from_genome(genome, config).in_edges((0, "sum"), "bounds")]
    assert bounds == [(-0.5, 0.5), (-30, 2)]
    genome.connections[-1, 0].weight = 7.0
    assert from_genome(genome, config).edges[-1, (0, "sum")]["bounds"] == (-30, 7)


def test_a_ctrnn_follows_its_differential_equation():
    nodes = {k: {"activation": "tanh", "bias": 0.1, "time_constant": 0.5 + k} for k in (0, 1)}
    links = {(-1, 1): 1.0, (1, 0): 0.8, (0, 1): -0.6, (0, 0): 0.3}
    genome, config = genome_of(nodes, links, feed_forward=False)

    def rates(t, y):
        sums = 0.1 + np.array([0.3 * y[0] + 0.8 * y[1], 0.4 - 0.6 * y[0]])
        return (np.tanh(2.5 * sums) - y) / [0.5, 1.5]

    expected = solve_ivp(rates, (0, 2), [0, 0], t_eval=[1, 2], rtol=1e-9, atol=1e-9).y[0]
    theirs = neat.ctrnn.CTRNN.create(genome, config)
    export = json.loads(export_network_json(theirs))
    for net in from_genome(genome, config, dt=1e-3), from_json(export, dt=1e-3):
        assert_allclose(fg.forward(net, [0.4] * 2000).outputs[999::1000, 0], expected, atol=1e-3)
        before = str(genome)
        write_back(net, genome)
        assert str(genome) == before
    # Releases of neat-python integrate in different ways, but all come to rest at one state.
    assert_allclose(
        fg.forward(from_json(export, dt=0.1), [0.4] * 900).outputs[-1],
        theirs.advance([0.4], 90, 0.05),
    )
    with pytest.raises(FormatError, match="leave dt out"):
        from_json(exported(genome, config), dt=0.1)
    genome.nodes[1].time_constant = 0.0
    with pytest.raises(fg.NetworkError, match="node 1 has the time constant 0"):
        from_genome(genome, config, dt=0.1)


def test_a_custom_function_is_not_mistaken_for_the_builtin_of_its_name():
    def tanh_activation(z):
        return math.tanh(z)

    genome, config = genome_of({0: {"activation": "tanh"}}, {(-1, 0): 1.0})
    config.genome_config.add_activation("tanh", tanh_activation)
    with pytest.raises(fg.NetworkError, match="node 0 has the custom activation 'tanh'"):
        from_genome(genome, config)
    with pytest.raises(fg.NetworkError, match="node 0 has the custom activation 'tanh'"):
        from_json(exported(genome, config))
    for net in both_routes(
        genome, config, functions={"tanh": fg.nonlinearities.nonlinearity("tanh")}
    ):
        assert_allclose(fg.forward(net, [0.3]).outputs, math.tanh(0.3))
    config.genome_config.add_aggregation("sum", lambda terms: max(terms))
    with pytest.raises(fg.NetworkError, match="node 0 aggregates by the custom function 'sum'"):
        from_genome(genome, config, functions=["tanh"])


def test_a_loop_is_refused_in_a_feedforward_network():
    with pytest.raises(fg.NetworkError, match="node 0 is on a loop"):
        from_genome(*genome_of({1: {}}, {(-1, 0): 1.0, (0, 1): 1.0, (1, 0): 1.0}))


def test_files_and_other_kinds_of_network(tmp_path):
    genome, config = genome_of({}, {(-1, 0): 2.0}, feed_forward=False)
    path = tmp_path / "export.json"
    text = export_network_json(phenotype(genome, config), str(path))
    assert fg.forward(from_json(path), [1]).outputs == 2
    with pytest.raises(FormatError, match="from_json"):
        fg.load(path)
    with pytest.raises(FormatError, match=r"json\.loads"):
        from_json(text)
    export_network_json(neat.ctrnn.CTRNN.create(genome, config), str(path))
    with pytest.raises(FormatError, match=r"export\.json.*'ctrnn'"):
        from_json(path)


def test_an_imported_network_saves_and_pickles_by_itself(tmp_path):
    genomes, config = population(True, tuple(ACTIVATIONS))
    net = from_genome(max(genomes, key=lambda genome: len(genome.nodes)), config)
    fg.save(net, tmp_path / "net.json")
    for other in fg.load(tmp_path / "net.json"), pickle.loads(pickle.dumps(net)):
        assert_array_equal(fg.forward(other, X).outputs, fg.forward(net, X).outputs)


@pytest.mark.parametrize("forward", [True, False])
def test_weights_go_back_to_their_genes(forward):
    genomes, config = population(forward, BOUNDED)
    for genome in copy.deepcopy(genomes[::3]):
        before = str(genome)
        for net in both_routes(genome, config):
            write_back(net, genome)
            assert str(genome) == before
        net.weights = net.weights - 0.01 * fg.gradient(net, X, X[:, :2]).vector
        net.remove_edges_from(list(net.out_edges(-1))[:1])
        write_back(net, genome)
        assert_allclose(activate(genome, config, X), fg.forward(net, X).outputs, atol=1e-12)


def test_a_weight_without_a_gene_leaves_the_genome_unchanged():
    genome, config = genome_of({1: {}}, {(-1, 1): 1.0, (1, 0): 1.0})
    net, before = from_genome(genome, config), str(genome)
    net.connect(-1, 0)
    net.randomize()
    with pytest.raises(fg.NetworkError, match=r"no gene for branch -1 -> \(0, 'sum'\)"):
        write_back(net, genome)
    assert str(genome) == before


def sample_export():
    nodes = {1: {"activation": "tanh", "aggregation": "mean"}, 2: {"activation": "sigmoid"}}
    links = {(-1, 1): 0.5, (-1, 2): 0.2, (2, 1): -1.0, (1, 0): 2.0}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return exported(*genome_of(nodes, links))


@given(data=damaged(sample_export()))
def test_a_damaged_export_gives_a_clear_error_or_a_sound_network(data):
    try:
        net = from_json(data)
    except (FormatError, fg.NetworkError) as error:
        assert len(str(error).split()) > 3
    else:
        assert "malformed" not in str(net)
