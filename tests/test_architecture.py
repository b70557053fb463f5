"""Imports follow the layers of docs/architecture.md, and docs/api.md lists the public names."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import networkx as nx

import flowgraph as fg

ROOT = Path(__file__).parents[1]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in (ROOT / "flowgraph").rglob("*.py")
}


def imports():
    """Every import of one module by another, also inside functions and for type checking."""
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names if alias.name in TREES)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                for alias in node.names if node.module in TREES else ():
                    inner = f"{node.module}.{alias.name}"
                    yield module, inner if inner in TREES else node.module


def test_imports_point_one_way():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.split("## ")[1], re.MULTILINE)
    depth = {place: k for k, row in enumerate(rows) for place in re.findall(r"\w+", row)}
    place = {module: [*module.split("."), "__init__"][1] for module in TREES}
    assert set(place.values()) == set(depth)

    graph = nx.DiGraph(imports())
    assert [(u, v) for u, v in graph.edges if depth[place[u]] > depth[place[v]]] == []
    assert [loop for loop in nx.strongly_connected_components(graph) if len(loop) > 1] == []


def test_the_reference_lists_exactly_the_public_names():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\.\. \S+:: (\S+)", page, re.MULTILINE))
    public = {
        (module, name)
        for module, tree in TREES.items()
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
        for name in ast.literal_eval(node.value)
    }
    assert listed - {f"{module}.{name}" for module, name in public} == set()
    # A name that is both in a module and at the top level is listed once.
    twice = set(fg.__all__) & {path.rpartition(".")[2] for path in listed}
    assert [pair for pair in public if ".".join(pair) not in listed and pair[1] not in twice] == []


def test_the_root_holds_only_the_idea_and_what_users_import():
    assert sum(path.is_file() for path in (ROOT / "flowgraph").iterdir()) <= 22


def test_the_heavy_libraries_wait_until_they_are_used():
    code = "import sys, flowgraph; print(*{'llvmlite', 'scipy', 'matplotlib'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
