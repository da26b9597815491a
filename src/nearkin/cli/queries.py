"""Queries as they are given: typed, or in a file of vectors or of texts."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from nearkin.files.collection import Layout, read_collection, read_lines
from nearkin.files.errors import about
from nearkin.files.options import ReadOptions
from nearkin.files.reading import STANDARD_INPUT
from nearkin.files.vectors import ARRAY_SUFFIXES, blocks_of, holds_an_array
from nearkin.rows import check_finite

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx")


class Queries(NamedTuple):
    names: pl.Series  # each one's id, or else its text or its row number
    vectors: Any = None
    texts: list[str] | None = None


def is_question(given: str) -> bool:
    """Words are a question even if a file has that name, unless they end as a file of queries does."""
    is_like_a_file = given.lower().endswith(ARRAY_SUFFIXES + _TABLE_SUFFIXES)
    # Unlike Path.exists, this is content with a name that is too long.
    is_file = is_like_a_file and (" " not in given or os.path.exists(given))  # noqa: PTH110
    return not is_file and given != STANDARD_INPUT


def questions(texts: list[str]) -> Queries:
    return Queries(pl.Series(texts), texts=texts)


def read_queries(path: Path, layout: Layout, usual_text: str | None, reading: ReadOptions) -> Queries:
    """`usual_text` is the column that an index's own texts came from, if it has texts."""
    if usual_text and not (layout.text or layout.vectors or holds_an_array(path)):
        if path.suffix.lower() == ".txt" or str(path) == STANDARD_INPUT:
            return questions(read_lines(path, reading.encoding))
        layout = replace(layout, text=usual_text)
    rows = read_collection(path, replace(layout, with_metadata=False, role="test"), reading)
    if rows.vectors is not None:
        with about(rows.name):  # now, so that a bad row leaves no half of an answer behind
            for first, block in blocks_of(rows.vectors):
                check_finite(block, "the queries", first_row=first)
    names = pl.Series(rows.texts or rows.numbers) if rows.ids is None else rows.ids
    return Queries(names, rows.vectors, rows.texts)
