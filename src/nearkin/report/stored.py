"""A model's stored rows as a frame."""

from typing import Any

import polars as pl


def stored_frame(model: Any) -> pl.DataFrame:
    """Every column but the id and the target, in the types that files are read to."""
    columns = []
    for name, cells in model.stored_table().items():
        if cells.dtype.kind == "f":
            columns.append(pl.Series(name, cells, pl.Float64, nan_to_null=True))
        elif cells.dtype.kind == "M":
            columns.append(pl.Series(name, cells.astype("datetime64[us]")))
        else:
            columns.append(pl.Series(name, cells.tolist(), pl.String))
    return pl.DataFrame(columns)
