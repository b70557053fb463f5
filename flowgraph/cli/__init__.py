"""The `flowgraph` command, for the demo and for networks that `save` wrote."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import flowgraph as fg
from flowgraph.files.disk import replacing

FAILED, MISTAKE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

_PICTURES = ".png", ".svg", ".pdf"
_RANDOM_ROWS = 8


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    options = _parser().parse_args(argv)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give pipes and files a code page, which lacks the symbols. A terminal,
            # or an encoding that the user chose, may lack some too.
            chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if chosen else "utf-8", errors="backslashreplace")
    try:
        code = options.run(options) or 0
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # As Python's manual advises, so that its own last flush does not fail as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (fg.FlowGraphError, ValueError, OSError, ModuleNotFoundError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else error  # type: ignore[union-attr]
        print(f"flowgraph {options.command}: {message}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flowgraph",
        description="Neural networks as signal-flow graphs. Start with: flowgraph demo",
        epilog="Exit codes: 0 for success, 1 if a check fails, 2 for a bad argument or file.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {}
    for run in _demo, info, draw, explore, check:
        name = run.__name__.removeprefix("_")
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        if run is not _demo:
            command.add_argument("file", type=Path, help="a network, as written by flowgraph.save")
        parsers[name] = command

    for name, kinds in (
        ("draw", "a .png (the default), .svg, .pdf or .dot"),
        ("explore", "an .html"),
    ):
        text = f"{kinds} file to write; by default it is named after the network's file"
        parsers[name].add_argument("-o", "--output", type=Path, help=text)
    parsers["draw"].add_argument(
        "--backprop", action="store_true", help="add the backpropagation network below"
    )
    parsers["draw"].add_argument(
        "--view",
        choices=["auto", "branches", "units", "matrix"],
        default="auto",
        help="every symbol, a circle for each unit, or a matrix; by default the size decides",
    )
    for name in "explore", "check":
        parsers[name].add_argument(
            "--data",
            type=Path,
            metavar="CSV",
            help="comma-separated numbers without a header: in each row the inputs, then the "
            "targets. With delays, the rows are one sequence. By default, random numbers.",
        )
        parsers[name].add_argument(
            "--cost",
            choices=["quadratic", "logistic", "softmax"],
            default="quadratic",
            help="by default quadratic",
        )
    return parser


def _demo(options: argparse.Namespace) -> None:  # as `demo`, it would hide the module
    """Train a network of each kind, and write a figure and an explorer page."""
    from flowgraph.cli import demo

    demo.run()


def info(options: argparse.Namespace) -> None:
    """Describe a saved network."""
    print(fg.load(options.file))


def draw(options: argparse.Namespace) -> None:
    """Draw a saved network."""
    net, output = fg.load(options.file), _output(options, *_PICTURES, ".dot")
    with replacing(output) as draft:
        if output.suffix.lower() in _PICTURES:
            figure = (fg.draw_backprop if options.backprop else fg.draw)(net, view=options.view)
            figure.savefig(draft, format=output.suffix.lower()[1:])
        elif options.backprop or options.view != "auto":
            raise ValueError("--backprop and --view are for pictures: write a .png, .svg or .pdf")
        else:
            draft.write_text(fg.drawing.to_dot(net), encoding="utf-8")
    print(f"Wrote {output}")


def explore(options: argparse.Namespace) -> None:
    """Write a web page that steps through backpropagation in a saved network."""
    net, output = fg.load(options.file), _output(options, ".html", ".htm")
    fg.explore(net, *_data(net, options.data), cost=options.cost).save(output)
    print(f"Wrote {output}, to open in a browser")


def check(options: argparse.Namespace) -> int:
    """Run a saved network, and compare its gradient with numerical derivatives."""
    net = fg.load(options.file)
    try:
        print(fg.check_gradient(net, *_data(net, options.data), cost=options.cost))
    except (fg.errors.GradientError, fg.ConvergenceError, fg.errors.NumericalError) as error:
        where = options.data or "random data (give your own with --data)"
        print(f"The check failed on {where}: {error}", file=sys.stderr)
        return FAILED
    return 0


def _output(options: argparse.Namespace, *suffixes: str) -> Path:
    output = options.output or Path(options.file.name).with_suffix(suffixes[0])
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {str(output)!r}: end its name in {' or '.join(suffixes)}")
    if output.exists() and output.samefile(options.file):
        raise ValueError(f"{str(output)!r} is the network's own file: name another with --output")
    return output


def _data(net: fg.Network, path: Path | None) -> tuple[np.ndarray, np.ndarray]:
    inputs, outputs = len(net.inputs), len(net.outputs)
    if path is None:
        # A linearized network runs only on as many patterns and steps as its gains have.
        shapes = [getattr(gain, "shape", ()) for _, _, gain in net.edges.data("weight")]
        shape = max(shapes, key=len, default=()) or (_RANDOM_ROWS,)
        table = np.random.default_rng(0).uniform(0, 1, (*shape, inputs + outputs))
        return table[..., :inputs], table[..., inputs:]
    try:
        with warnings.catch_warnings(action="ignore"):  # about an empty file, refused below
            table = np.loadtxt(path, delimiter=",", quotechar='"', ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(
            f"{path} must hold comma-separated numbers, with a # before any header: {error}"
        ) from None
    if not table.size or table.shape[1] != inputs + outputs:
        raise ValueError(
            f"{path} has {table.shape[1] if table.size else 0} columns, but needs {inputs} for "
            f"the inputs and then {outputs} for the targets"
        )
    return table[:, :inputs], table[:, inputs:]
