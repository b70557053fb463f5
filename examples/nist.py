"""Five of NIST's nonlinear regression models, built as graphs and fitted by `train`.

The files are published at https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml. Each gives
two starting points and certified parameters. `--figure` draws the graphs into nist.png.

    python examples/nist.py FOLDER [--figure]
    python examples/nist.py --quick
"""

import re
import sys

import numpy as np

import _options
import flowgraph as fg


def decay(net, name, rate):
    """The node exp(-rate·x)."""
    net.add_gain("-x", (name, "sum"), 0.0, tie=rate)
    net.add_nonlinear((name, "sum"), name, "exp")
    return name


def saturation(net):
    """b1·(1 - exp(-b2·x))"""
    net.add_gain(fg.BIAS, "rise", 1.0, trainable=False)
    net.add_gain(decay(net, "e", "b2"), "rise", -1.0, trainable=False)
    net.add_gain("rise", "y", 0.0, tie="b1")


def growth(net):
    """b1 / (1 + exp(b2 - b3·x))"""
    net.add_gain(fg.BIAS, ("e", "sum"), 0.0, tie="b2")
    net.add_gain(decay(net, "e", "b3"), "below", 1.0, trainable=False)
    net.add_gain(fg.BIAS, "below", 1.0, trainable=False)
    net.add_nonlinear("below", "share", "reciprocal")
    net.add_gain("share", "y", 0.0, tie="b1")


def three_decays(net):
    """b1·exp(-b2·x) + b3·exp(-b4·x) + b5·exp(-b6·x)"""
    for k in 1, 3, 5:
        net.add_gain(decay(net, f"e{k // 2 + 1}", f"b{k + 1}"), "y", 0.0, tie=f"b{k}")


def two_decays(net):
    """b1 + b2·exp(-b4·x) + b3·exp(-b5·x)"""
    net.add_gain(fg.BIAS, "y", 0.0, tie="b1")
    for k in 2, 3:
        net.add_gain(decay(net, f"e{k - 1}", f"b{k + 2}"), "y", 0.0, tie=f"b{k}")


MODELS = {
    "Misra1a": saturation,
    "BoxBOD": saturation,
    "Rat42": growth,
    "Lanczos3": three_decays,
    "MGH17": two_decays,
}


def network(model, parameters):
    """The model's graph. The ties name the parameters."""
    net = fg.Network()
    net.add_input("x")
    net.add_gain("x", "-x", -1.0, trainable=False)
    model(net)
    net.add_output("y")
    for k, value in enumerate(parameters):
        net.parameters[f"b{k + 1}"] = value
    return net


def digits(model, x, y, start, certified):
    net = network(model, start)
    fg.train(net, x, y)
    found = np.array([net.parameters[name] for name in sorted(net.parameters)])
    return -np.log10(max(abs(found / certified - 1).max(), 1e-11))


def read(path):
    lines = path.read_text().splitlines()
    rows = [line.split()[2:5] for line in lines[:60] if re.match(r"\s*b\d+ =", line)]
    *starts, certified = np.array(rows, float).T
    y, x = np.loadtxt(lines[60:]).T
    return x, y, starts, certified


if __name__ == "__main__":
    parser = _options.parser(__doc__, data="the folder with the files")
    parser.add_argument("--figure", action="store_true", help="draw the graphs")
    options = parser.parse_args()
    if options.quick:
        x = np.linspace(1, 9, 9)
        print(f"{digits(saturation, x, 5 * (1 - np.exp(-x / 3)), [1, 1], [5, 1 / 3]):.1f} digits")
        sys.exit()
    fitted = {}
    print("| Model | Digits from start 1 | from start 2 |")
    for name, model in MODELS.items():
        x, y, starts, certified = read(options.path / f"{name}.dat")
        cells = (f"{digits(model, x, y, start, certified):.1f}" for start in starts)
        print(f"| {name} | " + " | ".join(cells) + " |")
        fitted[f"{name}:  y = {model.__doc__}"] = network(model, certified)
    if options.figure:
        from matplotlib.figure import Figure

        figure = Figure((9, 11), layout="constrained")
        axes = figure.subplots(5, height_ratios=[1, 1, 1.2, 2, 1.6])
        for ax, (title, net) in zip(axes, fitted.items()):
            fg.draw(net, ax=ax, title=title)
        figure.savefig("nist.png", dpi=90)
