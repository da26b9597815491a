"""The matches of one question, laid out to be read."""

import shutil
import textwrap

import polars as pl

from nearkin.cli.summaries import WIDTH
from nearkin.explanations.wording import one_line
from nearkin.files.matches import OWN_COLUMNS, heading


def as_passages(matches: pl.DataFrame, text_column: str | None) -> str:
    width = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)
    wrapper = textwrap.TextWrapper(width, "   ", "   ", break_long_words=False, break_on_hyphens=False)
    passages = []
    for row in matches.iter_rows(named=True):
        text = row.pop(heading(text_column or ""), None) or ""
        _, rank, name, distance = (row.pop(column) for column in OWN_COLUMNS)
        facts = [f"id {name}", f"distance {distance:.3f}"]
        facts += [f"{key}={cell}".removesuffix(" 00:00:00") for key, cell in row.items() if cell is not None]
        title = f"{rank}. " + ", ".join(one_line(fact, 200) for fact in facts)
        passages.append("\n".join([title, *map(wrapper.fill, text.splitlines())]))
    return "\n\n".join(passages)
