"""Count the threshold units that the upstart and tiling algorithms grow, the output included.

The tasks are parity, and a truth table of random targets. Each cell has the least and the most
units over five seeds.

    python examples/parity.py [--quick]
"""

import itertools

import numpy as np

import _options
import flowgraph as fg

quick = _options.parser(__doc__).parse_args().quick
sizes, seeds = ((2, 4), range(1)) if quick else ((2, 4, 6, 8, 10), range(5))


def units(grow, task, bits, seed):
    x = np.array([*itertools.product([0, 1], repeat=bits)])
    random = np.random.default_rng(seed).integers(2, size=len(x))
    grown = grow(x, x.sum(axis=1) % 2 if task == "parity" else random, seed=seed)
    return 1 + grown.hidden[-1] if grown.cost[-1] == 0 else np.inf


print(f"{'Bits':16}" + "".join(f"{bits:>10}" for bits in sizes))
for task, grow in itertools.product(["parity", "random"], [fg.upstart, fg.tiling]):
    runs = ([units(grow, task, bits, seed) for seed in seeds] for bits in sizes)
    cells = ("-".join(map(str, sorted({min(run), max(run)}))) for run in runs)
    print(f"{task:8}{grow.__name__:8}" + "".join(f"{cell:>10}" for cell in cells), flush=True)
