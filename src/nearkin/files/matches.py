"""The answers of a search, as a table with a row for each match."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from nearkin.index.cells import BOOLEANS, NUMBERS, TIMES

OWN_COLUMNS = ("query", "rank", "id", "distance")


def heading(column: str) -> str:
    """What a column of metadata is called beside the table's own."""
    return f"metadata.{column}" if column in OWN_COLUMNS else column


class Matches:
    """Makes tables that all have the same types, with the metadata in `columns`."""

    def __init__(self, index: Any, columns: Sequence[str]) -> None:
        self._index = index
        self._types = {name: _type_of(index, name) for name in columns}

    def table(self, queries: pl.Series, distances: Any, ids: Any) -> pl.DataFrame:
        """`queries` names each query; `distances` and `ids` have an array for each."""
        counts = np.array([len(each) for each in ids])
        owners = np.repeat(np.arange(len(counts)), counts)
        found = np.concatenate(ids)
        table = pl.DataFrame(
            {
                "query": queries.gather(owners),
                "rank": np.arange(len(found)) - (np.cumsum(counts) - counts)[owners] + 1,
                "id": pl.Series(found.tolist(), dtype=pl.String) if found.dtype == object else found,
                "distance": np.concatenate(distances),
            }
        )
        if not self._types:
            return table
        # Each row is looked up once, as many queries find the same rows.
        distinct = table["id"].unique()
        cells = self._index.metadata(distinct.to_list())
        metadata = [pl.Series(heading(name), cells[name], dtype) for name, dtype in self._types.items()]
        return table.join(pl.DataFrame([distinct, *metadata]), on="id", maintain_order="left")


def _type_of(index: Any, name: str) -> pl.DataType:
    kind = index.column_kinds[name]
    if kind == NUMBERS:
        example = index.metadata(index.select({name: {"!=": None}})[:1])[name]
        return pl.Int64() if example and isinstance(example[0], int) else pl.Float64()
    return {TIMES: pl.Datetime("us"), BOOLEANS: pl.Boolean()}.get(kind, pl.String())
