"""Build the fruit fly's optic lobe from its table of 1.5 million links, and train it.

    python examples/optic_lobe.py optic_lobe.npz

The model is that of Lappalainen et al. (2024, Nature 634), with a made-up task. The file holds
arrays from the default `Network` of their package, flyvis. For each link: `source`, `target`, its
signed count of `synapses`, and its `pair` of cell types, which indexes `strength`. For each neuron:
`cell_type`, `bias`, `tau`, and its place `u`, `v` on the eye. `receptors` has a column of neurons
for each facet.
"""

import numpy as np

import _options
import flowgraph as fg


def lobe(z, dt=0.02, read=None):
    """tau·dv/dt = bias - v + light + Σ synapses·strength·relu(v of the source).

    The outputs are the cells of the type `read`, or of the last type.
    """
    pairs = np.array([f"pair {k}" for k in range(len(z["strength"]))], object)
    facets = [f"facet {k}" for k in range(z["receptors"].shape[1])]
    eye, lit = z["receptors"].size, z["receptors"].ravel().tolist()
    links = {
        "source": z["source"].tolist() + facets * len(z["receptors"]),
        "target": z["target"].tolist() + lit,
        "function": ["relu"] * len(z["pair"]) + [None] * eye,
        "factor": np.append(z["synapses"], np.ones(eye)),
        "tie": pairs[z["pair"]].tolist() + ["light"] * eye,
        "weight": np.append(z["strength"][z["pair"]], np.ones(eye)),
        "lower": 0.0,
    }
    cells = {"tie": "cell_type", "bias": "bias", "initial": "bias", "tau": "tau"}
    units = {key: z[name].tolist() + [None] * len(facets) for key, name in cells.items()}
    units["name"] = [*range(len(z["bias"])), *facets]
    read = np.flatnonzero(z["cell_type"] == (read or z["cell_type"][-1]))
    return fg.from_edges(links, facets, read, "identity", units=units, dt=dt, train_tau=True)


def stand_in(facets=12, types=4):
    """A row of facets, with each type of cell fed by its neighbours of the type before."""
    cells, near = np.arange(facets * types), np.array([[-1], [0], [1]])
    target = np.tile(cells[facets:], (3, 1))
    source, pair = (target // facets - 1) * facets + (target + near) % facets, target // facets - 1
    links = {"source": source, "target": target, "pair": pair, "synapses": 3 * near + 2 + 0 * pair}
    return {key: column.ravel() for key, column in links.items()} | {
        "strength": np.full(types - 1, 0.1),
        "cell_type": cells // facets,
        "bias": np.full(len(cells), 0.5),
        "tau": np.full(len(cells), 0.05),
        "receptors": cells[None, :facets],
        "u": cells % facets,
        "v": 0 * cells,
    }


def gratings(z, seed, steps=25):
    """Four drifting gratings, and for each facet a fainter copy of its light four steps earlier."""
    u, v = z["u"][z["receptors"][0]], z["v"][z["receptors"][0]]
    a, b, speed, phase = np.random.default_rng(seed).uniform(-1, 1, (4, 4, 1, 1))
    angle = 0.4 * (a * u + b * v) + 0.3 * speed * np.c_[-4:steps] + 3 * phase
    return 0.5 + 0.5 * np.sin(angle[:, 4:]), 0.5 + 0.2 * np.sin(angle[:, :-4])


def main():
    options = _options.parser(__doc__, data="optic_lobe.npz").parse_args()
    z = stand_in() if options.quick else dict(np.load(options.path))
    net = lobe(z, read=None if options.quick else "T4a")
    print(f"{len(z['bias']):,} neurons, {len(z['pair']):,} links, {len(net.weights)} free weights")

    program, (x, d), (new_x, new_d) = fg.compile(net, "float32"), gratings(z, 0), gratings(z, 1)
    late = np.tile(np.arange(25) >= 10, (4, 1))  # the cells have left their start by then
    # The strengths span three decades, so each takes steps in proportion to its start.
    steps = {f"pair {k}": 0.3 * start for k, start in enumerate(z["strength"].tolist())}
    adam = fg.optimizers.Adam(steps | {...: 0.01}, beta2=0.95)
    fg.train(program, x, d, mask=late, optimizer=adam, epochs=120)
    left = np.mean((program.forward(new_x).outputs - new_d)[late] ** 2) / new_d[late].var()
    print(f"On new gratings, the outputs explain {1 - left:.1%} of the targets' variance")


if __name__ == "__main__":
    main()
