"""NIST's 27 nonlinear regression problems, fitted from their formulas by the default.

The files are published at https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml. Each gives two
starts, and certified values and standard deviations. This fits those that the folder holds, and
prints how many digits agree. `--figure` draws three of the graphs into nist.png.

    python examples/nist.py FOLDER [--figure]
"""

import re

import numpy as np
from numpy import arctan, cos, exp, pi, sin
from scipy.optimize import curve_fit

import _options
import flowgraph as fg

FORMULAS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda x, b: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda x, b: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "Eckerle4": lambda x, b: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "ENSO": lambda x, b: (
        b[0] + wave(x / 12, *b[1:3]) + wave(x / b[3], *b[4:6]) + wave(x / b[6], *b[7:])
    ),
    "Gauss1 Gauss2 Gauss3": lambda x, b: b[0] * exp(-b[1] * x) + peak(x, *b[2:5]) + peak(x, *b[5:]),
    "Hahn1 Thurber": lambda x, b: np.polyval(b[3::-1], x) / (1 + x * np.polyval(b[:3:-1], x)),
    "Kirby2": lambda x, b: (b[0] + b[1] * x + b[2] * x**2) / (1 + b[3] * x + b[4] * x**2),
    "Lanczos1 Lanczos2 Lanczos3": lambda x, b: sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),  # for log y
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}
MODELS = {name: formula for names, formula in FORMULAS.items() for name in names.split()}


def wave(turns, a, b):
    return a * cos(2 * pi * turns) + b * sin(2 * pi * turns)


def peak(x, height, centre, width):
    return height * exp(-(((x - centre) / width) ** 2))


def network(name, start):
    return fg.from_function(
        lambda x, b=start: MODELS[name](x, b), inputs={"x": 2 if name == "Nelson" else ()}
    )


def problems(folder):
    """Each problem's name, x and y, and then its two starts, values and deviations as rows."""
    if folder is None:  # made up, with scipy's answer
        x, y = np.array([1.0, 2, 4, 8]), [1.4, 2.5, 3.6, 4.7]
        values, matrix = curve_fit(lambda x, *b: MODELS["BoxBOD"](x, b), x, y, [5, 0.3])
        yield "BoxBOD", x, y, [[1, 1], [9, 0.1], values, np.sqrt(matrix.diagonal())]
    for name in MODELS if folder else ():
        if (path := folder / f"{name}.dat").exists():
            lines = path.read_text().splitlines()
            rows = [line.split()[2:] for line in lines[:60] if re.match(r"\s*b\d+ =", line)]
            y, *x = np.loadtxt(lines[60:]).T
            yield (
                name,
                np.transpose(x),
                np.log(y) if name == "Nelson" else y,
                np.array(rows, float).T,
            )


def digits(found, certified):
    return -np.log10(max(abs(np.divide(found, certified) - 1).max(), 1e-11))


if __name__ == "__main__":
    parser = _options.parser(__doc__, data="the folder with the files")
    parser.add_argument("--figure", action="store_true", help="draw some graphs")
    options = parser.parse_args()
    print("| Problem | Start | Converged | Digits of the values | of the deviations |")
    for name, x, y, (*starts, values, deviations) in problems(options.path):
        for number, start in enumerate(starts, 1):
            history = fg.train(net := network(name, start), x, y)
            errors = fg.uncertainty(net, x, y)
            agreed = digits(errors.values, values), digits(errors.stderr, deviations)
            print(
                f"| {name} | {number} | {history.converged} | {agreed[0]:.1f} | {agreed[1]:.1f} |"
            )
    if options.figure:
        from matplotlib.figure import Figure

        figure = Figure((9, 7), layout="constrained")
        for ax, (name, size) in zip(
            figure.subplots(3), {"BoxBOD": 2, "Rat42": 3, "MGH17": 5}.items()
        ):
            fg.draw(network(name, np.ones(size)), ax=ax, title=name)
        figure.savefig("nist.png", dpi=90)
