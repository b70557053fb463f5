"""The transposition theorem on a filter, and the proof of the backpropagation rule, drawn.

python examples/theorem.py
"""

import importlib.util
from fractions import Fraction

import _options
import flowgraph as fg


def main():
    _options.parser(__doc__).parse_args()

    biquad = fg.filters.direct_form([1, 2, 1], [1, Fraction(-1, 2), Fraction(1, 3)])
    print(f"The gain at 0 Hz is {fg.transfer(biquad, z=1.0).item():.4g}.")
    print(fg.verify_transposition(biquad))
    if importlib.util.find_spec("sympy"):
        print(fg.analysis.mason(biquad))

    net = fg.Network()
    net.add_input("x")
    net.add_unit("a", bias=None)
    net.add_unit("b", bias=None)
    net.add_output("b")
    net.connect("x", "a", 0.8)
    net.connect("a", "b", 1.5)
    net.connect("b", "a", -0.6)
    proof = fg.analysis.proof(net, [0.5], ("a", "b"))
    print(f"\nThe derivative of the output for the gain from a to b:\n{proof}")
    fg.drawing.draw_proof(proof).savefig("proof.png", dpi=100)


if __name__ == "__main__":
    main()
