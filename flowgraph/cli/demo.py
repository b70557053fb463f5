"""`flowgraph demo`: three kinds of network learn through one gradient routine."""

from __future__ import annotations

import itertools
import time
from pathlib import Path
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

import flowgraph as fg

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from flowgraph.drawing import Explorer


def run() -> None:
    """Train the networks, and write a figure and an explorer page into a new folder."""
    print("Every gradient below is y·s̄, read off transpose(linearize(network)).")
    for lesson in _digits, _fixed_point, _sequence:
        lesson()
    _pictures()


def irregular(inputs: int, hidden: int, outputs: int, seed: int = 0) -> fg.Network:
    """A random acyclic network: each unit listens to a random part of all that came before it."""
    rng, graph = np.random.default_rng(seed), nx.DiGraph()
    total = inputs + hidden + outputs
    graph.add_nodes_from(range(total))
    for unit in range(inputs, total):
        earlier = min(unit, inputs + hidden)
        count = earlier // (4 if unit < inputs + hidden else 2)
        graph.add_edges_from((int(j), unit) for j in rng.choice(earlier, count, replace=False))
    return fg.from_networkx(graph, range(inputs), range(total - outputs, total), seed=seed)


def _learn(
    title: str, net: fg.Network, x: np.ndarray, d: np.ndarray, cost: str, epochs: int
) -> None:
    print(f"\n{title}\n{net}")
    print(f"  check: {fg.check_gradient(net, x[:8], d[:8], cost=cost)}")
    start = time.perf_counter()
    history = fg.train(net, x, d, cost=cost, epochs=epochs)
    first, last, seconds = history.cost[0], history.cost[history.kept], time.perf_counter() - start
    print(f"  cost: {first:.4g} -> {last:.3g} in {history.epochs} epochs, {seconds:.1f} s")


def _digits() -> None:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    (x, d), _, (test_x, test_d) = fg.prepare.split(images, fg.prepare.one_hot(labels), 0.75, 0)
    net = irregular(64, 80, 10)
    _learn("1. Handwritten digits, on an irregular graph with no layers", net, x, d, "softmax", 200)
    right = fg.forward(net, test_x).outputs.argmax(axis=1) == test_d.argmax(axis=1)
    print(f"  accuracy: {right.mean():.1%} on {len(right)} held-out digits")


def _fixed_point() -> None:
    x = np.linspace(-1, 1, 40)[:, None]
    net = fg.topologies.fully_recurrent(1, 5, 1, delay=0)
    _learn(
        "2. sin 3x, by units that settle to a fixed point", net, x, np.sin(3 * x), "quadratic", 150
    )


def _sequence() -> None:
    bits = np.random.default_rng(0).integers(0, 2, (48, 30, 1))
    changed = np.diff(bits, axis=1, prepend=0) != 0
    net = fg.topologies.fully_recurrent(1, 6, 1)
    _learn(
        "3. XOR of each bit with the last, through time",
        net,
        bits[:32],
        changed[:32],
        "logistic",
        100,
    )
    right = (fg.forward(net, bits[32:]).outputs > 0) == changed[32:]
    print(f"  accuracy: {right.mean():.1%} on {right.size} held-out steps")


def _figure() -> Figure:
    net = fg.layered([2, 2, 1], output="tanh")
    x, d = [[0, 0], [0, 1], [1, 0], [1, 1]], [[-0.9], [0.9], [0.9], [-0.9]]
    net.randomize(1, scale=3)
    return fg.draw_backprop(net, x, d, pattern=1, highlight=("x2", "h1"))


def _replay() -> Explorer:
    """Three hidden units learn to fence in a disc, by the very steps that the page works out."""
    x = np.random.default_rng(0).uniform(-2, 2, (80, 2)).round(2)
    inside, step = np.hypot(*x.T) < 1.4, 0.015
    net = fg.layered([2, 3, 1], output="logistic", seed=2)
    recording, descent = fg.drawing.Recording(net), fg.GradientDescent(step)
    fg.train(net, x, inside, cost="logistic", optimizer=descent, epochs=600, callback=recording)
    return fg.explore(net, x, inside, cost="logistic", replay=recording, step_size=step)


def _pictures() -> None:
    figure, page = _figure(), _replay()
    names = itertools.chain(["flowgraph-demo"], (f"flowgraph-demo-{k}" for k in itertools.count(2)))
    folder = next(path for path in map(Path.cwd().joinpath, names) if not path.exists())
    folder.mkdir()
    figure.savefig(folder / "backpropagation.png", dpi=150)
    page.save(folder / "explorer.html")
    print("\nA small network above its backpropagation network, and a page that replays learning:")
    print(f"  figure:   {folder / 'backpropagation.png'}\n  explorer: {folder / 'explorer.html'}")
