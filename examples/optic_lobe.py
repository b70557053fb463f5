"""Build the fruit fly's optic lobe from its table of 1.5 million links, and start to train it.

    python examples/optic_lobe.py optic_lobe.npz

The model is that of Lappalainen et al. (2024, Nature 634), with a made-up task. The file holds
arrays from the default `Network` of their package, flyvis. For each link: `source`, `target`, its
signed count of `synapses`, and its `pair` of cell types, which indexes `strength`. For each neuron:
`cell_type`, `bias` and `tau`. `receptors` has a column of neurons for each facet of the eye.
"""

import numpy as np

import _options
import flowgraph as fg


def lobe(z, dt=0.02):
    """tau·dv/dt = bias - v + light + Σ synapses·strength·relu(v of the source)."""
    facets = [f"facet {k}" for k in range(z["receptors"].shape[1])]
    eye, lit = z["receptors"].size, z["receptors"].ravel().tolist()
    links = {
        "source": z["source"].tolist() + facets * len(z["receptors"]),
        "target": z["target"].tolist() + lit,
        "function": ["relu"] * len(z["pair"]) + [None] * eye,
        "factor": np.append(z["synapses"], np.ones(eye)),
        "tie": z["pair"].tolist() + ["light"] * eye,
        "weight": np.append(z["strength"][z["pair"]], np.ones(eye)),
        "lower": 0.0,
    }
    cells = {"tie": "cell_type", "bias": "bias", "initial": "bias", "tau": "tau"}
    units = {key: z[name].tolist() + [None] * len(facets) for key, name in cells.items()}
    units["name"] = [*range(len(z["bias"])), *facets]
    read = np.flatnonzero(z["cell_type"] == z["cell_type"][-1])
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
    }


def main():
    options = _options.parser(__doc__, data="optic_lobe.npz").parse_args()
    z = stand_in() if options.quick else dict(np.load(options.path))
    net = lobe(z)
    print(f"{len(z['bias']):,} neurons, {len(z['pair']):,} links, {len(net.weights)} free weights")

    # Gratings drift one way or the other, and the last type of cell is to tell which.
    way, phase = np.array([1, -1, 1, -1])[:, None, None], np.array([0, 0, 2, 2])[:, None, None]
    x = 0.5 + 0.5 * np.sin(0.5 * z["u"][z["receptors"][0]] + 0.4 * way * np.c_[:30] + phase)
    d, late = np.broadcast_to(0.5 + 0.2 * way, x.shape), np.tile(np.arange(30) >= 10, (4, 1))
    before = fg.gradient(net, x, d, mask=late).cost
    fg.train(net, x, d, mask=late, optimizer=fg.optimizers.Adam(2e-4), epochs=20)
    print(
        f"20 epochs take the cost from {before:.4g} to {fg.gradient(net, x, d, mask=late).cost:.4g}"
    )


if __name__ == "__main__":
    main()
