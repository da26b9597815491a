"""Values and tables as people read them."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

# Controls can move a terminal's cursor, and direction marks can reorder what is around them.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def folded(word: str) -> str:
    """What is left of a word when letter case, width and stray spaces are set aside."""
    return " ".join(unicodedata.normalize("NFKC", word).split()).casefold()


def printable(text: str) -> str:
    """Text that a terminal will show rather than obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, most: int | None = None) -> str:
    text = printable(text).replace("\n", "\\n")
    return text if most is None or len(text) <= most else text[: most - 1] + "…"


def amount(value: float, digits: int = 4) -> str:
    """A computed number, to about `digits` significant digits, but with all of its whole part."""
    if not math.isfinite(value):
        return "n/a"
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """A share that is rounded to 0% or 100% only if it is just that."""
    if not math.isfinite(share):
        return "n/a"
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1 - 1e-12:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.99 < share < 1 - 1e-12 else f"{share:.0%}"


def spelled(cell: Any) -> str:
    """A stored value as its owner would write it."""
    if getattr(getattr(cell, "dtype", None), "kind", "") == "M":
        text = str(cell.astype("datetime64[s]"))
        return "(blank)" if text == "NaT" else text.replace("T", " ").removesuffix(" 00:00:00")
    if cell is None or cell != cell:
        return "(blank)"
    if isinstance(cell, float) or getattr(getattr(cell, "dtype", None), "kind", "") == "f":
        return amount(float(str(cell)), 9)  # through str, a float32 keeps only the digits that it was given
    return str(cell)


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def series(items: Sequence[str], most: int = 6, joiner: str = "and") -> str:
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return "".join(shown) if len(shown) < 2 else f"{', '.join(shown[:-1])} {joiner} {shown[-1]}"


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """Rows as an indented table, with the columns in `left` set to the left and the others to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(width_of(row[at]) for row in cells if at < len(row)) for at in range(max(map(len, cells)))]

    def padded(at: int, cell: str) -> str:
        space = " " * (widths[at] - width_of(cell))
        return cell + space if at in left else space + cell

    return "\n".join("".join("  " + padded(*each) for each in enumerate(row)).rstrip() for row in cells)
