"""Evolve a network with neat-python, with and without refining each genome by gradient.

The task is to fit sin(3a)·b on the square from -1 to 1. Both runs score a genome on all patterns
in one call. The second first trains it for a few epochs, and writes the weights back.
"""

import random
import re
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import _options
import flowgraph as fg
from flowgraph.interop.neat import from_genome, from_population, write_back
from flowgraph.running.snapshot import shared_plans
from flowgraph.support.extras import require

neat = require("neat", "neat")

NUMBER = """
{0}_init_type = gaussian
{0}_init_mean = {1}
{0}_init_stdev = {2}
{0}_min_value = -30
{0}_max_value = 30
{0}_mutate_power = {2}
{0}_mutate_rate = 0.5
{0}_replace_rate = 0.05
"""
CONFIG = f"""
[NEAT]
fitness_criterion = max
fitness_threshold = 0
no_fitness_termination = True
pop_size = 40
reset_on_extinction = True

[DefaultGenome]
num_inputs = 2
num_outputs = 1
num_hidden = 1
feed_forward = True
initial_connection = full_direct
activation_default = tanh
activation_options = tanh
activation_mutate_rate = 0
aggregation_default = sum
aggregation_options = sum
aggregation_mutate_rate = 0
node_add_prob = 0.4
node_delete_prob = 0.05
conn_add_prob = 0.8
conn_delete_prob = 0.05
single_structural_mutation = False
structural_mutation_surer = default
enabled_default = True
enabled_mutate_rate = 0.02
enabled_rate_to_true_add = 0
enabled_rate_to_false_add = 0
compatibility_disjoint_coefficient = 1
compatibility_weight_coefficient = 0.5
{NUMBER.format("weight", 0, 0.3)}
{NUMBER.format("bias", 0, 0.3)}
{NUMBER.format("response", 1, 0)}

[DefaultSpeciesSet]
compatibility_threshold = 3

[DefaultStagnation]
species_fitness_func = max
max_stagnation = 20
species_elitism = 2

[DefaultReproduction]
elitism = 2
survival_threshold = 0.2
min_species_size = 2
"""


def configuration(**settings):
    text = CONFIG
    for key, value in settings.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", text)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "neat.ini")
        path.write_text(text)
        parts = neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        return neat.Config(neat.DefaultGenome, *parts, str(path))


def patterns(count, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    return x, np.sin(3 * x[:, 0]) * x[:, 1]


def evolve(generations, epochs, seed):
    x, d = patterns(200, seed=0)

    def evaluate(genomes, config):
        for _, genome in genomes:
            net = from_genome(genome, config)
            if epochs:
                fg.train(net, x, d, optimizer=fg.optimizers.LBFGS(), epochs=epochs)
                write_back(net, genome)
            genome.fitness = -fg.gradient(net, x, d).cost / len(x)

    random.seed(seed)
    config = configuration()
    return neat.Population(config).run(evaluate, generations), config


def time_batches(inputs, outputs, generations):
    """Evolve a genome for size alone, and time 1,000 patterns on it in both libraries."""

    def evaluate(genomes, config):
        for _, genome in genomes:
            genome.fitness = genome.size()[1] + random.random()

    def by_neat():
        phenotype = neat.nn.FeedForwardNetwork.create(genome, config)
        return [phenotype.activate(row) for row in rows]

    def by_flowgraph():
        return fg.forward(from_genome(genome, config), x).outputs

    random.seed(0)
    sigmoid = {"activation_default": "sigmoid", "activation_options": "sigmoid"}
    config = configuration(num_inputs=inputs, num_outputs=outputs, pop_size=12, **sigmoid)
    genome = neat.Population(config).run(evaluate, generations)
    x = np.random.default_rng(0).uniform(-1, 1, (1000, inputs))
    rows, program = x.tolist(), fg.compile(from_genome(genome, config))
    np.testing.assert_allclose(by_flowgraph(), by_neat(), rtol=0, atol=1e-12)

    def milliseconds(run, setup="pass"):
        return 1000 * min(timeit.repeat(run, setup, time.process_time, repeat=30, number=1))

    theirs = milliseconds(by_neat)
    ours = {
        "new topology": milliseconds(by_flowgraph, shared_plans.cache_clear),
        "known topology": milliseconds(by_flowgraph),
        "compiled": milliseconds(lambda: program.forward(x)),
    }
    cells = (f"{name} {ms:.3f} ms ({theirs / ms:.0f}x)" for name, ms in ours.items())
    print(f"{genome.size()[1]} links: neat-python {theirs:.2f} ms", *cells, sep=", ")


def time_evolution(seed):
    """Time both libraries on each genome of a real run, once, as it comes."""
    x, d = patterns(1000, seed=0)
    rows, spent = x.tolist(), []

    def evaluate(genomes, config):
        start = time.process_time()
        for _, genome in genomes:
            phenotype = neat.nn.FeedForwardNetwork.create(genome, config)
            outputs = [phenotype.activate(row) for row in rows]
            genome.fitness = -np.mean((np.ravel(outputs) - d) ** 2)
        middle = time.process_time()
        for _, genome in genomes:
            fg.forward(from_genome(genome, config), x)
        late = time.process_time()
        fg.forward(from_population(genomes, config), x)
        times = np.diff([start, middle, late, time.process_time()])
        spent.append((*times, np.mean([genome.size()[1] for _, genome in genomes])))

    random.seed(seed)
    neat.Population(configuration()).run(evaluate, 100)
    theirs, singly, together, links = np.sum(spent, axis=0)
    print(
        f"{len(spent)} generations, {links / len(spent):.0f} links on average: "
        f"neat-python {theirs:.2f} s, from_genome {singly:.2f} s ({theirs / singly:.0f}x), "
        f"from_population {together:.2f} s ({theirs / together:.0f}x)"
    )


def main():
    parser = _options.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", action="store_true", help="time batch evaluation instead")
    options = parser.parse_args()
    if options.time:
        fg.set_threads(1)
        for sizes in (2, 1, 8), (8, 4, 25), (24, 4, 100):
            time_batches(*sizes)
        time_evolution(options.seed)
        return
    x, d = patterns(1000, seed=1)
    for name, epochs in ("evolution alone", 0), ("with refinement", 20):
        start = time.process_time()
        winner, config = evolve(2 if options.quick else 40, epochs, options.seed)
        seconds = time.process_time() - start
        # The winner is an ordinary genome, so neat-python itself can judge it.
        phenotype = neat.nn.FeedForwardNetwork.create(winner, config)
        error = np.mean((np.ravel([phenotype.activate(row) for row in x]) - d) ** 2)
        nodes, links = winner.size()
        print(f"{name}: test MSE {error:.5f}, {nodes} nodes, {links} links, {seconds:.1f} s of CPU")


if __name__ == "__main__":
    main()
