"""Train a network with symmetric weights to complete letters from half of their pixels.

    python examples/pattern_completion.py

Each pixel is a unit, and receives only its own input: +1, -1, or 0 if it is hidden. So all that
a hidden pixel learns comes through the loops. The weights are tied in pairs, which gives the
network a Lyapunov function, and are trained by recurrent backpropagation.
"""

import itertools

import numpy as np
from matplotlib.figure import Figure

import _options
import flowgraph as fg

FONT = """
##### #.... .###. #...#
#.... #.... #...# #...#
####. #.... #...# #.#.#
#.... #.... #...# #.#.#
#.... #.... #...# ##.##
#.... ##### .###. #...#
"""
_ROWS = [line.split() for line in FONT.strip().splitlines()]
LETTERS = np.array([[1.0 if c == "#" else -1.0 for c in "".join(rows)] for rows in zip(*_ROWS)])


def memory(size):
    net = fg.Network()
    for k in range(size):
        net.add_input(("cue", k))
    for k in range(size):
        net.add_unit(k, "tanh")
        net.add_output(k)
        net.connect(("cue", k), k, 1.0, tie="cue")
    for i, j in itertools.permutations(range(size), 2):
        net.connect(i, j, 0.0, tie=frozenset((i, j)))
    return net


def cues(rng, each):
    """Letters with each pixel hidden at the toss of a coin, and the whole letters."""
    letters = np.tile(LETTERS, (each, 1))
    return letters * rng.integers(2, size=letters.shape), letters


def picture(net, x):
    run = fg.analysis.simulate(net, x, duration=8)
    figure, times = Figure((8, 3.4), layout="constrained"), [0.5, 1, 2, 8]
    left, right = figure.subfigures(1, 2, width_ratios=[5, 4])
    frames = [x, *(run.states[:, np.searchsorted(run.times, t)] for t in times)]
    for column, images, title in zip(left.subplots(len(x), 5).T, frames, ["cue", *times]):
        column[0].set_title(title if title == "cue" else f"t = {title}", fontsize="medium")
        for ax, image in zip(column, images):
            ax.imshow(image.reshape(6, 5), cmap="Greys", vmin=-1, vmax=1)
            ax.set(xticks=[], yticks=[])
    ax = right.add_subplot(xlabel="t", ylabel="Lyapunov function W")
    ax.plot(run.times, fg.analysis.lyapunov(net, x, run.states).T, label=list("FLOW"))
    ax.legend(frameon=False)
    return figure


def main():
    options = _options.parser(__doc__).parse_args()

    net, rng = memory(LETTERS.shape[1]), np.random.default_rng(0)
    x, letters = cues(rng, 16 if options.quick else 100)
    epochs = 30 if options.quick else 200
    fg.train(net, x, 0.9 * letters, optimizer=fg.optimizers.Adam(0.003), epochs=epochs)

    x, letters = cues(rng, 250)
    whole = (fg.forward(net, x).outputs * letters > 0).all(axis=1)
    print(f"{whole.mean():.1%} of {len(x)} new cues are completed without a wrong pixel")
    print(fg.analysis.stability(net, x[:100]))
    found = fg.analysis.stable_states(net, np.zeros(x.shape[1]))
    stored = (np.sign(found.outputs) @ LETTERS.T == x.shape[1]).any(axis=1)
    print(f"With no cue: {found}; {stored.sum()} of them are letters")
    picture(net, x[: len(LETTERS)]).savefig("completion.png", dpi=90)


if __name__ == "__main__":
    main()
