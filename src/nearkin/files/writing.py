"""Write a table a block at a time, as CSV, TSV, JSON Lines or Parquet."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import polars as pl

from nearkin.files.options import Format

_BY_SUFFIX: dict[str, Format] = {
    "": "csv",
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_FORMULA = r"^[\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r]"
_SIGNED_NUMBER = r"^[-+][0-9]+(?:\.[0-9]+)?$"


def format_of(path: Path) -> Format:
    try:
        return _BY_SUFFIX[path.suffix.lower()]
    except KeyError:
        raise ValueError(
            f"{path}: end the name in .csv, .tsv, .jsonl or .parquet, or pass --format."
        ) from None


def write_table(
    blocks: Iterable[pl.DataFrame], stream: IO[bytes], format: Format, header: bool = True
) -> None:
    """Write blocks that have the same columns, holding one at a time."""
    if format == "parquet":
        with tempfile.TemporaryDirectory() as folder:
            parts: list[Path] = []
            for block in blocks:
                parts.append(Path(folder, str(len(parts))))
                block.write_parquet(parts[-1], compression="lz4")
            pl.scan_parquet(parts, glob=False).sink_parquet(stream)
        return
    for number, block in enumerate(blocks):
        if format == "jsonl":
            text = block.write_ndjson()
        else:
            separator = "\t" if format == "tsv" else ","
            text = _for_spreadsheets(block).write_csv(
                include_header=header and not number, separator=separator, float_scientific=False
            )
        stream.write(text.encode())
        stream.flush()


def _for_spreadsheets(block: pl.DataFrame) -> pl.DataFrame:
    moments = pl.col(pl.Datetime).dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    flat = block.with_columns(pl.col(pl.List(pl.String)).list.join(" | "), moments)
    names = pl.select(_inert(pl.lit(pl.Series(flat.columns)))).to_series()
    inert = flat.with_columns(
        _inert(pl.nth(at)).name.keep() for at, t in enumerate(flat.dtypes) if t == pl.String
    )
    return inert.rename(dict(zip(flat.columns, names, strict=True)))


def _inert(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(runs).then(text.str.replace("^", "'")).otherwise(text)
