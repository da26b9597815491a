"""What a model has to say about the data it was given."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NO_ROWS = np.empty(0, np.int64)


class DataWarning(UserWarning):
    """The data can be used, but something about it deserves a look. The details are in `notice`."""

    notice: "Notice"


class Notice(NamedTuple):
    """One finding about a table.

    Attributes
    ----------
    kind : str
        From fitting: ``left_out``, ``words_as_blanks``, ``leak``, ``blank_labels`` or ``rare_class``.
        From new rows: ``new_category``, ``new_class``, ``new_blanks``, ``rescaled``, ``out_of_range``
        or ``few_cases``.
    column : str or None
    message : str
    rows : ndarray of int
        Positions of the rows concerned; empty if it is about a column as a whole.
    """

    kind: str
    column: str | None
    message: str
    rows: NDArray[np.int64] = _NO_ROWS


def warn(notices: Iterable[Notice]) -> None:
    """Issue each notice as a warning at the line that called into this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame, level = frame.f_back, level + 1
    for notice in notices:
        warning = DataWarning(notice.message)
        warning.notice = notice
        warnings.warn(warning, stacklevel=level)


def listed(values: Sequence[Any], most: int = 3) -> str:
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = get_close_matches(name, list(choices), n=1, cutoff=0.5)
    return f"; did you mean {close[0]!r}?" if close else ""
