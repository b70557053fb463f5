"""The user's names for nodes, as a figure writes them. No two nodes read alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os.path import commonprefix

from flowgraph.branches import Node
from flowgraph.drawing.text import (
    Run,
    Text,
    isolated,
    joined,
    number,
    plain,
    printable,
    string,
    symbol,
)

LONGEST_NAME = 24
"""Characters. A figure cuts a longer name."""


class Captions:
    """`steps` has the former name and the step of each node of an unrolled network."""

    def __init__(self, nodes: Sequence[Node], steps: Mapping[int, tuple[Node, int]]) -> None:
        self._nodes, self._steps = nodes, steps

    def short(self, node: int) -> Text:
        """For a picture."""
        return self._write(node, self._abbreviated)

    def full(self, node: int) -> str:
        """For where there is room for a long name, but no typesetting."""
        return string(self._write(node, self._spelled))

    def of(self, name: Node) -> Text:
        """As `short`, for a name that need not be a node's, such as a parameter's."""
        return _written(name, self._abbreviated)

    def _write(self, node: int, words: Mapping[Node, str]) -> Text:
        if node in self._steps:
            return _at_step(*self._steps[node], words)
        return _written(self._nodes[node], words)

    @cached_property
    def _spelled(self) -> dict[Node, str]:
        names = (former for former, _ in self._steps.values()) if self._steps else self._nodes
        return spell(name for name in names if not _has_role(name))

    @cached_property
    def _abbreviated(self) -> dict[Node, str]:
        return abbreviate(self._spelled)


def spell(names: Iterable[Node]) -> dict[Node, str]:
    """Each name on one line. A string that reads like another name, as "1" like 1, is quoted."""
    words = {name: printable(name) for name in names}
    uses = Counter(words.values())
    return {n: repr(w) if uses[w] > 1 and isinstance(n, str) else w for n, w in words.items()}


def abbreviate(words: Mapping[Node, str]) -> dict[Node, str]:
    """Cut the long ones in the middle, or if they then read alike, to where they differ."""
    alike: dict[str, list[Node]] = {}
    for name, whole in words.items():
        alike.setdefault(printable(whole, LONGEST_NAME), []).append(name)
    cuts = {}
    for cut, names in alike.items():
        start = len(commonprefix([words[name] for name in names])) - 4  # noqa: RUF071
        for name in names:
            whole, end = words[name], start + LONGEST_NAME - 8
            window = f"{whole[:6]}…{whole[start:end]}{'…' * (len(whole) > end)}"
            cuts[name] = window if len(names) > 1 else cut
    uses = Counter(cuts.values())
    return {name: cut if uses[cut] == 1 else words[name] for name, cut in cuts.items()}


def is_numbered(name: Node) -> bool:
    """Whether a helper's name only counts it among others of its kind."""
    match name if type(name) is tuple else None:
        case (_, str(role), int()):
            return role not in ("delay", "stage", "rate")
        case (unit, "sum"):
            return is_numbered(unit)
    return False


def _has_role(name: Node) -> bool:
    return type(name) is tuple and len(name) < 5 and any(isinstance(r, str) for r in name[1:])


def _written(name: Node, words: Mapping[Node, str]) -> Text:
    """Names that the builders make up are written as a textbook would."""
    match name if type(name) is tuple else None:
        case (source, "delay", int(lag)):
            return (*_written(source, words), Run("["), *symbol("t"), Run(f"−{lag}]"))
        case (state, "rate"):
            return (Run("d"), *_written(state, words), Run("/d"), *symbol("t"))
        case (state, "next"):
            return (*_written(state, words), Run("["), *symbol("t"), Run("+1]"))
        case ("term", first, second, *others):
            return product([_written(factor, words) for factor in (first, second, *others)])
        case (tuple(former), int(step)) if _has_role(former):
            return _at_step(former, step, words)
        case (unit, *roles) if _has_role(name):
            after = (run for role in roles for run in (Run(" "), *_written(role, {})))
            return (*_written(unit, words), *after)
    return word(words.get(name) or printable(name, LONGEST_NAME))


def word(name: str) -> Text:
    """A letter is set in italics, and digits after a small one as its index."""
    parts = re.fullmatch(r"([a-z]|[A-Z]$)([0-9]{0,6})", name)
    return symbol(*parts.groups()) if parts else plain(isolated(name))


def _at_step(former: Node, step: int, words: Mapping[Node, str]) -> Text:
    match former:
        case (source, "delay", int(lag)):
            former, step = source, step - lag
    return (*_written(former, words), Run(f"({number(step, 9)})", level=1))


def product(factors: list[Text]) -> Text:
    return joined(factors if len(factors) < 4 else [factors[0], plain("…"), factors[-1]], Run("·"))
