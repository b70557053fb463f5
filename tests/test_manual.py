"""Every code block in the manual runs, and so does every example at a small size."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BENCHMARKS = [ROOT / f"examples/benchmark/{name}.py" for name in ("run", "planning", "specialists")]
EXAMPLES = [*sorted((ROOT / "examples").glob("[!_]*.py")), *BENCHMARKS]
EXTRAS = "neat", "torch", "onnx", "onnxruntime", "dask", "sympy", "jax"
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def skip_without_extras(text):
    for extra in EXTRAS:
        if re.search(
            rf"import .*\b{extra}\b|from \S*\b{extra}\b", text
        ) and not importlib.util.find_spec(extra):
            pytest.skip(f"{extra} is not installed")


def run(arguments, folder):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"MPLBACKEND": "agg"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    blocks = r"^```python\n(.*?)^```(?:\n+```text\n(.*?)^```)?"
    for block, shown in re.findall(blocks, text, re.MULTILINE | re.DOTALL):
        skip_without_extras(block)
        exec(compile(block, page.name, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            # The last digits may differ between CPUs.
            assert NUMBER.sub("0", printed).split() == NUMBER.sub("0", shown).split(), printed
            numbers = [[float(n) for n in NUMBER.findall(one)] for one in (printed, shown)]
            assert numbers[0] == pytest.approx(numbers[1], rel=0.02, abs=1e-5), printed


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs(example, tmp_path):
    peers = example.with_name("peers.py")
    skip_without_extras((peers if peers.exists() else example).read_text(encoding="utf-8"))
    assert run([example, "--quick"], tmp_path) or any(tmp_path.iterdir())


def test_the_demo_learns_digits_and_overwrites_nothing(tmp_path):
    (tmp_path / "flowgraph-demo").mkdir()
    printed = run(["-m", "flowgraph", "demo"], tmp_path)
    assert float(re.search(r"([\d.]+)% on 450 held-out digits", printed)[1]) >= 96
    assert printed.count("numerical derivatives agree") == 3
    assert not any((tmp_path / "flowgraph-demo").iterdir())
    for path in (tmp_path / "flowgraph-demo-2").iterdir():
        assert str(path) in printed and path.stat().st_size > 10_000
