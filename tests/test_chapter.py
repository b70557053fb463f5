"""docs/chapter.md names what exists, and has every figure."""

import functools
import re
from pathlib import Path

import flowgraph as fg
import flowgraph.testing

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/chapter.md").read_text(encoding="utf-8")
TABLES = "\n".join(line for line in PAGE.splitlines() if line.startswith("|"))


def test_the_names_in_the_tables_exist():
    for path in re.findall(r"`(examples/.*?)`", TABLES):
        assert (ROOT / path).exists(), path
    for name in set(re.findall(r"[ (]`([A-Za-z_.]+)[`(]", TABLES)) - {"connect", "scale"}:
        assert functools.reduce(getattr, name.split("."), flowgraph) is not None
    for function in re.findall(r'`"(\w+)"`', TABLES):
        fg.layered([1, 1], output=function)


def test_every_figure_has_a_row():
    figures = PAGE.split("## Figures")[1].split("## ")[0]
    assert re.findall(r"^\| C1\.2\.(\d+)", figures, re.MULTILINE) == [*map(str, range(1, 20))]
