"""Figures in a real Jupyter kernel."""

import subprocess
import sys

import pytest

CELLS = [
    "fg.draw(net)",
    "net",
    "fg.draw(net, ax=plt.gca())",
    "fg.draw(net, ax=plt.gca());",
    "fg.draw(net, ax=plt.gca()); plt.show()",
    "figure, axes = plt.subplots(2); fg.draw_backprop(net, ax=axes)",
    "figure",
    "fg.draw(net, ax=axes[0])",
]
SCRIPT = """
import sys, nbclient, nbformat.v4 as v4
start = "import flowgraph as fg, matplotlib.pyplot as plt; net = fg.layered([1, 1])"
book = v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in [start, *sys.argv[1:]]])
for cell in nbclient.execute(book).cells[1:]:
    print(sum("image/png" in output.get("data", ()) for output in cell.outputs))
"""


def test_a_figure_shows_once(monkeypatch):
    pytest.importorskip("nbclient")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    counts = subprocess.check_output([sys.executable, "-c", SCRIPT, *CELLS], text=True).split()
    assert counts == ["1"] * len(CELLS)
