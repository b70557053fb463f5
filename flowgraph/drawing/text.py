"""Just enough typesetting for the chapter's notation: italics, indices and overbars.

A run's text is never parsed, so a user's name can never be taken for markup. That is also many
times faster than mathtext, and gives the figures and the explorer the same measurements. Only
symbolic gains go through mathtext, and the explorer, which runs its network, has none.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

FONT = "STIXGeneral"  # comes with matplotlib, and has the widths of Times
SIZE = 11.0

# Unicode's brackets for text that has its own direction. They take no room.
_ISOLATE, _END = "\N{FIRST STRONG ISOLATE}", "\N{POP DIRECTIONAL ISOLATE}"


@dataclass(frozen=True)
class Run:
    """Characters in one style. The explorer replaces those of a run that has a `slot`."""

    text: str
    italic: bool = False
    level: int = 0  # -1 for a subscript, 1 for a superscript
    bar: bool = False
    slot: Hashable = None
    tex: str = ""  # mathematics to draw in place of the text


Text = tuple[Run, ...]


def plain(text: str) -> Text:
    return (Run(text),)


def symbol(letter: str, index: str = "", *, bar: bool = False) -> Text:
    return (
        Run(letter, italic=True, bar=bar),
        *([Run(index, index.isalpha() and len(index) < 3, -1)] if index else []),
    )


def string(text: Text) -> str:
    return "".join(run.text + "\N{COMBINING MACRON}" * run.bar for run in text)


def joined(parts: Iterable[Text], between: Run) -> Text:
    return tuple(run for part in parts for run in (between, *part))[1:]


def numerals(values: Iterable[float], digits: int = 3) -> str:
    """Numbers to some significant digits, between spaces. One that is missing reads "?"."""
    text = " ".join([f"{value + 0.0:.{digits}g}" for value in values])
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("nan", "?")


def number(value: float, digits: int = 3, term: bool = False) -> str:
    """One number, with a true minus sign. A `term` that is negative is put in brackets."""
    text = numerals([value], digits).replace("-", "−")
    return f"({text})" if term and value < 0 else text


def isolated(name: str) -> str:
    """A name that cannot turn the words around it, as one written from right to left would."""
    turns = not name.isascii() and {"R", "AL", "AN"} & set(map(unicodedata.bidirectional, name))
    return f"{_ISOLATE}{name}{_END}" if turns else name


def unisolated(text: str) -> str:
    return text.replace(_ISOLATE, "").replace(_END, "")


def printable(name: object, longest: int | None = None) -> str:
    """A name on one line, with control characters spelled out."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))
    if longest is None or len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def face(families: list[str], italic: bool, size: float) -> FontProperties:
    style: Literal["italic", "normal"] = "italic" if italic else "normal"
    return FontProperties(family=families, style=style, weight="normal", size=size)


@functools.lru_cache(4096)
def _advance(character: str, italic: bool) -> float:
    """The width of a character, in units of the font size, or a guess if the font lacks it."""
    font = face([FONT], italic, 100)
    if not get_font(findfont(font)).get_char_index(ord(character)):
        return 1.0 if unicodedata.east_asian_width(character) in ("W", "F") else 0.62
    fenced, fence = (
        text_to_path.get_text_width_height_descent(sample, font, ismath=False)[0]
        for sample in (f"|{character}|", "||")
    )
    return (fenced - fence) / 100


@functools.lru_cache(1024)
def outline(tex: str) -> Path | None:
    """Mathematics at size 1, from the start of its baseline, or None if mathtext cannot set it."""
    font = face([FONT], False, text_to_path.FONT_SCALE)
    font.set_math_fontfamily("stix")
    try:
        points, codes = text_to_path.get_text_path(font, f"${tex}$", ismath=True)
    except (ValueError, RecursionError):
        return None
    path = Path(np.reshape(points, (-1, 2)) / text_to_path.FONT_SCALE, codes)
    return path if len(path) else None


@functools.lru_cache(1024)
def _reach(tex: str) -> tuple[float, float]:
    """The width of some mathematics, and the height of a box that is centred on its line."""
    path: Any = outline(tex)
    x, y = path.vertices[path.codes != Path.CLOSEPOLY].T
    return float(x.max()) + 0.03, 2 * float(np.abs(y - 0.3).max())


def _measure(run: Run, size: float) -> tuple[float, float]:
    """The font size and width of a run."""
    if run.tex:
        return size, size * _reach(run.tex)[0]
    size *= 0.72 if run.level else 1
    return size, size * sum(_advance(c, run.italic) for c in unisolated(run.text))


def extent(text: Text, size: float = SIZE) -> tuple[float, float]:
    """Width and height, in points."""
    heights = [_reach(run.tex)[1] if run.tex else 1.2 for run in text if run.tex or run.level]
    return sum(_measure(run, size)[1] for run in text), size * max([1.0, *heights])


def typeset(text: Text, size: float) -> Iterator[tuple[Run, float, float, float, float]]:
    """Each run with the start of its baseline, from the text's centre, and its size and width.

    An isolated name is a run of its own.
    """
    x = -extent(text, size)[0] / 2
    for run in (part for whole in text for part in _split(whole)):
        own, width = _measure(run, size)
        yield run, x, size * {-1: -0.5, 0: -0.3, 1: 0.06}[run.level], own, width
        x += width


def _split(run: Run) -> list[Run]:
    parts = re.split(f"[{_ISOLATE}{_END}]", run.text)
    return [replace(run, text=part) for part in parts if part] if len(parts) > 1 else [run]


def overbar(run: Run, x: float, y: float, size: float, width: float) -> list[tuple[float, float]]:
    """The ends of the line above a typeset run."""
    y += size * (0.57 if set(run.text) <= set("acegmnopqrsuvwxyz") else 0.78)
    return [(x + 0.08 * size, y), (x + width + 0.04 * size, y)]


def wrap(text: Text, width: float, size: float) -> list[Text]:
    """Break a text into lines, at spaces."""
    lines: list[list[Run]] = [[]]
    used = 0.0
    for run in text:
        if run.tex:
            lines[-1].append(run)
            used += _measure(run, size)[1]
            continue
        for word in re.findall(r" *[^ ]+| +", run.text):
            step = _measure(Run(word, run.italic, run.level), size)[1]
            line = lines[-1]
            if word[0] == " " and used + step > width and used:
                lines.append([Run(word.lstrip(), run.italic, run.level, run.bar)])
                used = 0.0
            elif line and line[-1] == Run(line[-1].text, run.italic, run.level) and not run.bar:
                line[-1] = Run(line[-1].text + word, run.italic, run.level)
            else:
                line.append(Run(word, run.italic, run.level, run.bar))
            used += step
    return [tuple(line) for line in lines if line]
