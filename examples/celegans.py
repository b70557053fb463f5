"""Train the wiring diagram of C. elegans to remember where it was last touched.

    python examples/celegans.py herm_full_edgelist.csv

The edge list is published by OpenWorm (github.com/openworm/c302), after White et al. (1986) and
WormWiring.

The task is made up. A touch lasts one step. After one on the head, the motor neurons for going
backward must stay on and those for going forward off, until a touch on the tail reverses them.
Only the wiring is the worm's: the weights are learned, and the units are not models of neurons.
"""

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import _options
import flowgraph as fg

TOUCHED = {"head": ["ALML", "ALMR", "AVM"], "tail": ["PLML", "PLMR"]}
BACKWARD, FORWARD = ("VA", "DA"), ("VB", "DB")
REACTION = 5  # steps after a touch that are not scored


def wiring(synapses):
    """The graph of the neurons, with one edge for all the synapses from one to another."""
    ends = synapses[["Source", "Target"]].apply(lambda column: column.str.strip())
    graph = nx.from_pandas_edgelist(ends, "Source", "Target", create_using=nx.DiGraph)
    graph.remove_nodes_from([name for name in graph if not name.isupper()])  # muscles and organs
    return graph


def touches(rng, count, steps):
    """Random touches, the direction that they call for, and the steps that are scored."""
    x, direction, age = np.zeros((count, steps, 2)), *np.zeros((2, count, steps))
    for k in range(count):
        t = 0
        while t < steps:
            side = rng.integers(2)
            x[k, t, side], direction[k, t:], age[k, t:] = 1, 2 * side - 1, np.arange(steps - t)
            t += rng.integers(8, 30)
    return x, direction, age >= REACTION


def trained(graph, motors, signs, seed, epochs):
    stimulated = graph.copy()
    stimulated.add_edges_from((side, n, {"weight": 2.0}) for side in TOUCHED for n in TOUCHED[side])
    net = fg.from_networkx(stimulated, list(TOUCHED), motors, output="tanh", delay=1, seed=seed)
    x, direction, scored = touches(np.random.default_rng(seed), 128, 60)
    d = 0.8 * direction[..., None] * signs
    fg.train(
        net,
        x,
        d,
        mask=scored,
        optimizer=fg.optimizers.Adam(0.003),
        batch_size=32,
        epochs=epochs,
        seed=seed,
    )
    return net


def positions(graph, motors):
    """Discs of neurons by their distance from the touch cells, and then the motor neurons."""
    cells, near, *_ = nx.bfs_layers(graph, [n for side in TOUCHED.values() for n in side])
    placed = {*cells, *near, *motors}
    groups = [n for n in near if n not in motors], [n for n in graph if n not in placed]
    pos = {"head": (-5, 3), "tail": (-5, -4.5)}
    pos |= {name: (0, 6 - 3 * k) for k, name in enumerate(cells)}
    left = 4
    for names in filter(None, [*groups, motors]):
        size = np.sqrt(len(names))
        for k, name in enumerate(sorted(names)):  # a sunflower
            radius, angle = np.sqrt(k + 0.5), 2.39996 * k
            pos[name] = (left + 0.8 * (size + radius * np.cos(angle)), radius * np.sin(angle))
        left += 1.6 * size + 4
    return pos


def picture(net, pos, x, signs):
    figure = Figure((10, 7), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[2.6, 1])
    top, bottom = top.add_subplot(), bottom.add_subplot()
    title = (
        "Touch cells, the neurons that they feed, all others, and the motor neurons that are read"
    )
    limited = {(u, v): np.clip(w, -0.4, 0.4) for u, v, w in net.edges.data("weight") if w}
    fg.draw(net, ax=top, pos=pos, view="units", color=limited, title=title)

    outputs = fg.forward(net, x).outputs
    for sign, color, label in (-1, "#D55E00", "backward"), (1, "#0072B2", "forward"):
        bottom.plot(outputs[:, signs == sign], color=color, linewidth=0.5)[0].set_label(label)
    for t, side in np.argwhere(x):
        bottom.axvline(t, color="0.7", linewidth=0.8, zorder=0)
        bottom.text(t, 1.15, list(TOUCHED)[side], horizontalalignment="center")
    bottom.set(xlabel="step", ylabel="motor neurons", ylim=(-1.1, 1.1))
    bottom.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def stand_in():
    """A small random nervous system."""
    names = [*TOUCHED["head"], *TOUCHED["tail"], *(f"I{k}" for k in range(12))]
    names += [f"{kind}1" for kind in BACKWARD + FORWARD]
    pairs = np.random.default_rng(0).choice(names, (150, 2))
    return pd.DataFrame(pairs, columns=["Source", "Target"])


def main():
    options = _options.parser(__doc__, data="herm_full_edgelist.csv").parse_args()
    graph = wiring(stand_in() if options.quick else pd.read_csv(options.path))
    motors = sorted(name for name in graph if name[:2] in BACKWARD + FORWARD)
    signs = np.array([1 if name[:2] in FORWARD else -1 for name in motors])
    print(f"{len(graph)} neurons, {graph.size()} links, {len(motors)} motor neurons as outputs")

    # The test sequences are new, and over three times as long as those trained on.
    x, direction, scored = touches(np.random.default_rng(100), 100, 200)
    runs = []
    for seed in range(1 if options.quick else 5):
        net = trained(graph, motors, signs, seed, epochs=150)
        right = fg.forward(net, x).outputs * signs * direction[..., None] > 0
        runs.append((right[scored].mean(), seed, net))
        print(
            f"seed {seed}: {runs[-1][0]:.1%} of the motor outputs have the right sign", flush=True
        )
    share, _, net = sorted(runs)[len(runs) // 2]
    print(f"median: {share:.1%}, where chance is 50%")
    picture(net, positions(graph, motors), x[0, :130], signs).savefig("celegans.png", dpi=90)


if __name__ == "__main__":
    main()
