import subprocess
import sys
from xml.etree import ElementTree

import pytest
from oracle import build

import flowgraph as fg
from flowgraph.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fg.save(fg.layered([2, 2, 1]), "net.json")
    (tmp_path / "xor.csv").write_text("# a,b,d\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(command):
        try:
            code = main(command.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", ["", "demo", "info", "draw", "explore", "check"])
def test_help(run, command):
    code, out, _ = run(f"{command} --help")
    assert code == 0 and out.startswith(f"usage: flowgraph {command}")


def test_info_as_a_process_on_an_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    fg.save(net := build("é", "y", ("é", "y", 2)), "net.json")
    command = [sys.executable, "-m", "flowgraph", "info", "net.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == f"{net}\n".replace("é", r"\xe9")


def test_draw(run, folder):
    assert run("draw net.json") == (0, "Wrote net.png\n", "")
    assert (folder / "net.png").read_bytes().startswith(b"\x89PNG")
    assert run("draw net.json --backprop --view units -o both.SVG")[0] == 0
    assert ElementTree.parse(folder / "both.SVG").getroot().tag.endswith("svg")
    assert run("draw net.json -o net.dot")[0] == 0
    assert (folder / "net.dot").read_text(encoding="utf-8") == fg.drawing.to_dot(
        fg.load("net.json")
    )


def test_explore(run, folder):
    assert run("explore net.json --data xor.csv --cost logistic -o xor.html")[0] == 0
    x, d = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    page = fg.explore(fg.load("net.json"), x, d, cost="logistic").html
    assert (folder / "xor.html").read_bytes() == page.encode()
    assert run("explore net.json")[0] == 0 and (folder / "net.html").exists()


def test_check_passes_in_every_mode(run):
    sequential = fg.topologies.fully_recurrent(2, 2, 1)
    fg.save(sequential, "sequential.json")
    signals = fg.forward(sequential, [[[0, 1]] * 3] * 2)
    fg.save(fg.transpose(fg.linearize(sequential, signals)), "back.json")
    for arguments in "net.json", "sequential.json --data xor.csv", "back.json":
        code, out, _ = run(f"check {arguments}")
        assert code == 0 and "numerical derivatives agree" in out


def test_check_fails_for_a_loop_that_does_not_settle(run):
    fg.save(build("x", "x", ("x", "x", 1)), "loop.json")
    code, out, err = run("check loop.json")
    assert (code, out) == (1, "") and "The check failed on random data" in err and "'x'" in err


@pytest.mark.parametrize(
    "command, message",
    [
        ("", "required: command"),
        ("info absent.json", "absent.json: "),
        ("info xor.csv", "not complete JSON"),
        ("info .", "folder"),
        ("draw net.json -o net.gif", "end its name in .png or .svg"),
        ("draw net.json -o absent/net.png", "create its folder"),
        ("draw net.json -o net.dot --backprop", "for pictures"),
        ("draw odd.png", "the network's own file"),
        ("check net.json --data net.json", "net.json must hold comma-separated numbers"),
        ("check net.json --data empty.csv", "0 columns"),
        ("check odd.png --data xor.csv", "3 columns, but needs 1 for the inputs and then 1"),
        ("explore net.json --data absent.csv", "absent.csv"),
        ("explore net.json --cost softmax", "softmax of one output"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(run, folder, command, message):
    fg.save(fg.layered([1, 1]), "odd.png")
    (folder / "empty.csv").touch()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, out, err = run(command)
    assert (code, out) == (2, "") and message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_piped_output_is_utf8_whatever_the_locale(monkeypatch):
    fg.save(build(["s̄"], "y", ("s̄", "y", 2)), "net.json")
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    for name, value in ("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0"):
        monkeypatch.setenv(name, value)
    printed = subprocess.check_output([sys.executable, "-m", "flowgraph", "info", "net.json"])
    assert "s̄" in printed.decode("utf-8")
