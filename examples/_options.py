"""The command line that the examples share."""

import argparse
from pathlib import Path


def parser(description, data=None):
    """A parser with --quick. An example that needs `data` takes its path, or else --quick."""
    whole = group = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        group = whole.add_mutually_exclusive_group(required=True)
        group.add_argument("path", nargs="?", type=Path, help=data)
    group.add_argument(
        "--quick", action="store_true", help="a short run" + ", on made-up data" * bool(data)
    )
    return whole
