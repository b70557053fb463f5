"""Train the wiring diagram of C. elegans to remember where it was last touched.

    python examples/celegans.py herm_full_edgelist.csv

The edge list is published by OpenWorm (github.com/openworm/c302), after White et al. (1986) and
WormWiring.

The task is made up. A touch lasts one step. After one on the head, the motor neurons for going
backward must stay on and those for going forward off, until a touch on the tail reverses them.

Each neuron is a leaky voltage. Chemical synapses obey Dale's law: those of the neurons listed in
GABA are taken to inhibit, and all others to excite. A gap junction passes a current in proportion
to its size and to the difference of the two voltages.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import _options
import flowgraph as fg

TOUCHED = {"ALML": "head", "ALMR": "head", "AVM": "head", "PLML": "tail", "PLMR": "tail"}
GABA, BACKWARD, FORWARD = ("DD", "VD", "RME", "AVL", "DVB", "RIS"), ("VA", "DA"), ("VB", "DB")
REACTION = 6  # steps after a touch that are not scored


def worm(rows, motors):
    chemical, gaps = (rows[rows.type == kind] for kind in ("chemical", "electrical"))
    inhibits = chemical.source.str.startswith(GABA)
    share = chemical.synapses / chemical.groupby("target").synapses.transform("sum")
    chemical = chemical.assign(
        function="tanh",
        weight=np.where(inhibits, -0.8, 0.8) * share,
        lower=np.where(inhibits, -np.inf, 0),
        upper=np.where(inhibits, 0, np.inf),
    )
    leaks = gaps.groupby(["target", "type"], as_index=False).synapses.sum()
    gaps = pd.concat([gaps, leaks.assign(source=leaks.target, synapses=-leaks.synapses)])
    # The upper bound keeps the best-connected neuron's gap currents stable in steps of 1.
    gaps = gaps.assign(factor=gaps.synapses, tie="gap", weight=0.001, lower=0, upper=0.005)
    touch = pd.DataFrame({"source": TOUCHED.values(), "target": [*TOUCHED]})
    links = pd.concat([chemical, gaps, touch.assign(weight=[-8, -8, -8, 8, 8])]).fillna(
        {"factor": 1}
    )
    units = {"name": sorted({*links.source, *links.target}), "tau": 1.5}
    return fg.from_edges(links, ["head", "tail"], motors, "identity", units=units, dt=1)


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


def picture(net, outputs, x, signs):
    figure = Figure((10, 8), layout="constrained")
    top, axes = (part.add_subplot() for part in figure.subfigures(2, height_ratios=[2.6, 1]))
    fg.draw(net, ax=top, view="units")
    for sign, color, label in (-1, "#D55E00", "backward"), (1, "#0072B2", "forward"):
        axes.plot(outputs[:, signs == sign], color=color, linewidth=0.5)[0].set_label(label)
    for t, side in np.argwhere(x):
        axes.axvline(t, color="0.7", linewidth=0.8, zorder=0)
        axes.text(
            t, 1.02, ["head", "tail"][side], ha="center", transform=axes.get_xaxis_transform()
        )
    axes.set(xlabel="step", ylabel="motor neurons")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def stand_in():
    """A small random nervous system."""
    rng, names = (
        np.random.default_rng(0),
        [*TOUCHED, "DD", "VD", "A", "B", "C", *BACKWARD, *FORWARD],
    )
    rows = pd.DataFrame(rng.choice(names, (120, 2)))
    return rows.assign(synapses=2, type=rng.choice(["chemical", "electrical"], 120, p=[0.8, 0.2]))


def main():
    options = _options.parser(__doc__, data="herm_full_edgelist.csv").parse_args()
    rows = (
        stand_in() if options.quick else pd.read_csv(options.path, sep=r"\s*,\s*", engine="python")
    )
    rows.columns = "source", "target", "synapses", "type"
    rows = rows[rows.source.str.isupper() & rows.target.str.isupper()]  # less muscles and organs
    motors = sorted({name for name in rows.target if name.startswith(BACKWARD + FORWARD)})
    signs = np.array([1 if name.startswith(FORWARD) else -1 for name in motors])

    net = worm(rows, motors)
    x, direction, scored = touches(np.random.default_rng(0), 128, 60)
    d, adam = 0.8 * direction[..., None] * signs, fg.optimizers.Adam(0.01)
    fg.train(
        net, x, d, mask=scored, optimizer=adam, batch_size=32, epochs=30 if options.quick else 300
    )
    print(pd.DataFrame(net.to_edges()).groupby("type").weight.describe().round(3))

    # The test sequences are new, and over three times as long as those trained on.
    x, direction, scored = touches(np.random.default_rng(100), 100, 200)
    outputs = fg.forward(net, x).outputs
    right = (outputs * signs * direction[..., None] > 0)[scored].mean()
    print(f"{right:.1%} of the outputs of {len(motors)} motor neurons have the right sign")
    picture(net, outputs[0, :130], x[0, :130], signs).savefig("celegans.png", dpi=90)


if __name__ == "__main__":
    main()
