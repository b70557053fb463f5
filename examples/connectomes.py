"""Draw two nervous systems, each above its backpropagation network.

    python examples/connectomes.py herm_full_edgelist.csv --lobe optic_lobe.npz

The worm's edge list is published by OpenWorm (github.com/openworm/c302), after White et al. (1986)
and WormWiring. Its figures show the chemical synapses among the neurons, by their counts. The optic
lobe is that of optic_lobe.py. The figures and a page for the worm go into the current folder.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import _options
import flowgraph as fg
import optic_lobe
from gallery import save

TOUCHED = {"head": ["ALML", "ALMR", "AVM"], "tail": ["PLML", "PLMR"]}


def worm(synapses):
    """A unit for each neuron, and an input for a touch on either end."""
    table = synapses.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    table = table[(table.Type == "chemical") & table.Source.str.isupper()]
    table = table[table.Target.str.isupper()]  # muscles and organs have other names
    links = table.rename(columns=str.lower).assign(weight=table.Weight / 100)
    touches = [(side, cell, 1.0) for side, cells in TOUCHED.items() for cell in cells]
    links = pd.concat([pd.DataFrame(touches, columns=["source", "target", "weight"]), links])
    motors = sorted({name for name in links.target if name[:2] in ("VA", "VB")})
    return fg.from_edges(links, list(TOUCHED), motors, output="tanh", delay=1)


def draw_worm(synapses):
    net, x = worm(synapses), np.zeros((8, 2))
    x[0, 0] = 1  # a touch on the head, after which the VA neurons are to drive the worm backwards
    d = np.tile([0.5 * name.startswith("VA") for name in net.outputs], (8, 1))
    save(fg.draw_backprop(net, x, d, step=3, view="units"), Path("worm.png"), dpi=90)
    save(fg.draw(net, around="AVM", title="Around the touch cell AVM"), Path("worm-around.png"))
    print(fg.explore(net, x, d).save("worm.html"))


def draw_lobe(z):
    types = dict(enumerate(z["cell_type"].tolist()))
    figure = fg.draw_backprop(optic_lobe.lobe(z), fold=lambda unit: types.get(unit, "light"))
    save(figure, Path("optic-lobe.png"), dpi=100)


def stand_in():
    """A few cells with random synapses."""
    ends = np.random.default_rng(0).choice([*TOUCHED["head"], *TOUCHED["tail"], "VA1"], (2, 20))
    return pd.DataFrame({"Source": ends[0], "Target": ends[1], "Weight": 9, "Type": "chemical"})


def main():
    parser = _options.parser(__doc__, data="herm_full_edgelist.csv")
    parser.add_argument("--lobe", type=Path, help="optic_lobe.npz")
    options = parser.parse_args()
    draw_worm(stand_in() if options.quick else pd.read_csv(options.path))
    if options.quick or options.lobe:
        draw_lobe(optic_lobe.stand_in() if options.quick else dict(np.load(options.lobe)))


if __name__ == "__main__":
    main()
