"""Four Proben1 classification sets (Prechelt, 1994), against the report's best networks.

The files are published with the report, and copied at https://github.com/jeffheaton/proben1.
For each set, the settings with the lowest mean validation cost are chosen, and only those are
run on the test rows.

    python examples/proben1.py FOLDER
    python examples/proben1.py --quick
"""

import itertools
import sys

import numpy as np

import _options
import flowgraph as fg

PUBLISHED = {"cancer1": 1.47, "card1": 13.64, "diabetes1": 24.57, "thyroid1": 2.32}
SETTINGS = list(itertools.product([(4,), (16,), (16, 8)], [0.03, 0.3, 3.0]))


def read(path):
    """The training, validation and test sets."""
    lines = path.read_text().splitlines()
    header = {key: int(value) for key, value in (line.split("=") for line in lines[:7])}
    ends = np.cumsum([header["training_examples"], header["validation_examples"]])
    inputs = header["bool_in"] + header["real_in"]
    return [np.hsplit(part, [inputs]) for part in np.split(np.loadtxt(lines[7:]), ends)]


def fit(train, validation, hidden, decay, seed):
    net = fg.layered([train[0].shape[1], *hidden, train[1].shape[1]], shortcuts=True, seed=seed)
    options = {"cost": "softmax", "optimizer": fg.optimizers.Automatic(decay), "progress": False}
    history = fg.train(net, *train, validation=validation, **options)
    return net, history.validation[history.kept]


def study(train, validation, test, settings, seeds):
    def validation_cost(setting):
        return np.mean([fit(train, validation, *setting, 100 + seed)[1] for seed in seeds[:3]])

    chosen = min(settings, key=validation_cost)
    outputs = [
        fg.forward(fit(train, validation, *chosen, seed)[0], test[0]).outputs for seed in seeds
    ]
    return chosen, 100 * np.mean(np.argmax(outputs, axis=2) != test[1].argmax(axis=1))


if __name__ == "__main__":
    options = _options.parser(__doc__, data="the folder with the files").parse_args()
    if options.quick:
        x = np.random.default_rng(0).normal(size=(200, 3))
        sets = fg.prepare.split(x, fg.prepare.one_hot(x[:, 0] > x[:, 1] ** 2), 0.5, 0.25)
        print(study(*sets, SETTINGS[:2], range(1)))
        sys.exit()
    print("| Set | Hidden units, decay | Test error | Published |")
    for name, published in PUBLISHED.items():
        chosen, error = study(*read(options.path / f"{name}.dt"), SETTINGS, range(20))
        print(f"| {name} | {chosen} | {error:.2f}% | {published}% |", flush=True)
