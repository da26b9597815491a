"""A model's answers as a table, a block at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from nearkin.explanations.wording import counted
from nearkin.files.errors import about
from nearkin.files.expected import classifies
from nearkin.files.reading import TableReader

DIGITS = 6
MOST_PROBABILITIES = 2_000_000  # held at a time


class Predictions:
    def __init__(self, model: Any, level: float = 0.9, sets: bool = False, keep: Sequence[str] = ()) -> None:
        if sets and not classifies(model):
            raise ValueError(
                "--sets is for classes, and this model predicts an amount. It always gives a range."
            )
        self._model, self._level, self._sets, self._keep = model, level, sets, keep
        self._first: dict[tuple[str, str], tuple[Any, int]] = {}
        self._later = Counter[tuple[str, str]]()
        spread = 1.0 if classifies(model) else float(np.std(model.targets_))
        self._decimals = max(0, DIGITS - math.floor(math.log10(spread))) if spread else 15

    def of(
        self, reader: TableReader, show: Callable[[str, float | None], None] | None = None
    ) -> Iterator[pl.DataFrame]:
        done = 0
        most_rows = MOST_PROBABILITIES // len(getattr(self._model, "classes_", [None]))
        for rows in (part for block in reader.blocks() for part in block.iter_slices(most_rows)):
            with about(f"{reader.name}, counting from row {done}" if done else reader.name):
                answers = self._model.assess(rows)
            for notice in answers.notices:
                key = notice.kind, notice.column
                if self._first.setdefault(key, (notice, done))[0] is not notice:
                    self._later[key] += len(notice.rows) or len(rows)
            yield self.table(rows, answers, done)
            done += len(rows)
            if show:
                show(f"predicted {counted(done, 'row')}", reader.progress)

    def notices(self) -> Iterator[Any]:
        """Each thing that the model remarked on, once for the whole file."""
        for key, (notice, start) in self._first.items():
            before = f"counting from row {start}, " if start else ""
            after = f" (and {counted(self._later[key], 'more row')} further on)" if self._later[key] else ""
            yield notice._replace(message=before + notice.message + after)

    def table(self, rows: pl.DataFrame, answers: Any, start: int = 0) -> pl.DataFrame:
        """The model's `answers` on `rows`, whose first has the number `start`."""
        own: dict[str, Any] = {}
        if classifies(self._model):
            own["prediction"] = answers.predictions.tolist()
            for name, column in zip(self._model.classes_.tolist(), answers.probabilities.T, strict=True):
                own[f"p_{name}"] = column.round(self._decimals)
            if self._sets:
                own["possible"] = [list(map(str, classes)) for classes in answers.sets(self._level)]
        else:
            amounts = np.column_stack([answers.predictions, answers.intervals(self._level)])
            own = dict(zip(["prediction", "low", "high"], amounts.round(self._decimals).T, strict=True))
        own["unusual"] = answers.unusual
        id_column = self._model.schema_.id_column
        copied = {id_column: rows[id_column]} if id_column in rows.columns else {}
        if not copied:
            own = {"row": np.arange(start, start + len(rows))} | own
        copied |= {name: rows[name] for name in self._keep}
        columns = {f"{name} (input)" if name in own else name: cells for name, cells in copied.items()} | own
        table = pl.DataFrame(columns)
        return table.select("row", pl.exclude("row")) if "row" in own else table
