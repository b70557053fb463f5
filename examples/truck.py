"""Nguyen and Widrow's truck backer-upper (1990): learn to back a trailer up to a dock.

    python examples/truck.py

The controller is a small network, set as a part inside the truck's equations of motion. Nobody
shows it how to steer. The cost is only where the trailer ends up, and its gradient flows back
through the physics. The figure goes to truck.png.
"""

import numpy as np
from matplotlib.figure import Figure

import _options
import flowgraph as fg

CAB, TRAILER, SPEED, LOCK = 6.0, 14.0, -3.0, 1.0  # metres, metres a second, and radians
controller = fg.layered([["y", "trailer", "hitch"], 12, ["steering"]], output="tanh")


def truck(x=fg.State(), y=fg.State(), trailer=fg.State(), hitch=fg.State()):
    """(x, y) is the back of the trailer. The dock faces along the line y = 0."""
    steering = LOCK * controller(y / 20, trailer, hitch)
    pulled, swing = SPEED * np.cos(hitch), SPEED * np.sin(hitch) / TRAILER
    return {
        "x": pulled * np.cos(trailer),
        "y": pulled * np.sin(trailer),
        "trailer": swing,
        "hitch": SPEED * np.tan(steering) / CAB - swing,
        "offset": y / 10,
        "angle": trailer,
        "fold": hitch + 2 * hitch**5,  # which grows steeply before the truck jackknifes
    }


def starts(count, difficulty, seed):
    y, trailer, hitch = np.random.default_rng(seed).uniform(-1, 1, (3, count))
    return {"x": 145, "y": 20 * difficulty * y, "trailer": difficulty * trailer, "hitch": hitch / 2}


def main():
    quick = _options.parser(__doc__).parse_args().quick
    net = fg.from_function(truck, dt=0.5)

    # As in the paper, the lessons begin with short, easy runs.
    lessons = [(0.02, 8), (0.05, 15), (0.1, 25), (0.2, 40), (0.4, 60), (0.7, 80), (1, 100)]
    for seed, (difficulty, steps) in enumerate(lessons[: 2 if quick else None]):
        # End straight and on the line. A little weight on the hitch keeps it from folding.
        mask = np.zeros((64, steps, 3))
        mask[:, :, 2], mask[:, -5:] = 0.01, 1
        state, optimizer = starts(64, difficulty, seed), fg.optimizers.Adam(0.003)
        fg.train(net, None, 0 * mask, mask=mask, state=state, optimizer=optimizer, epochs=600)

    run = fg.forward(net, steps=100, state=starts(200, difficulty, seed=99))
    docked = (abs(run["y"][:, -1]) < 0.5) & (abs(run["trailer"][:, -1]) < np.radians(3))
    docked &= abs(run["hitch"]).max(axis=1) < np.pi / 2
    print(f"{docked.mean():.0%} of new starts end within 0.5 m and 3 degrees, without jackknifing")
    print("The trained controller is an ordinary network:", repr(net.parts["controller"]))

    ax = Figure((7, 2.3), layout="constrained").add_subplot(xlabel="x (m)", ylabel="y (m)")
    ax.plot(run["x"][:30].T, run["y"][:30].T, color="#0072B2", linewidth=0.8)
    ax.plot(run["x"][:30, 0], run["y"][:30, 0], "k.")
    ax.set_aspect("equal")
    ax.figure.savefig("truck.png")


if __name__ == "__main__":
    main()
