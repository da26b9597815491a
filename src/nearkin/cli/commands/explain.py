import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli.options import AsJson, Level, ModelFile, TableFile, check_output, count, reads_a_table
from nearkin.cli.terminal import say, say_json
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    from nearkin.explanations.record import Explanation
    from nearkin.files.reading import TableReader

MOST_ON_A_PAGE = 100
AT_A_TIME = 100


@reads_a_table
def explain(
    model_file: ModelFile,
    table: TableFile,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Explain the row with this id. Repeatable.")
    ] = None,
    rows: Annotated[
        list[int] | None,
        typer.Option("--row", min=0, metavar="N", help="Explain this row; the first is 0. Repeatable."),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with a picture.")] = None,
    as_json: AsJson = False,
    top: Annotated[int | None, count("How many cases to list. By default 5; in JSON, all.")] = None,
    hide: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Show none of this column's cells. Repeatable.")
    ] = None,
    level: Level = 0.9,
    *,
    reading: ReadOptions,
) -> None:
    """Show the past cases behind a prediction.

    Without --id or --row, every row is explained.
    """
    from nearkin.cli.saved import open_model
    from nearkin.explanations.record import TOP
    from nearkin.explanations.story import Story
    from nearkin.files.errors import about
    from nearkin.files.expected import reader_for
    from nearkin.storage import replacing

    check_output(html, model_file, table)
    model = open_model(model_file)
    id_column = model.schema_.id_column
    if ids and id_column is None:
        raise ValueError(
            f"{model_file} was fitted without --id, so choose the row by its number, with --row."
        )
    with_id = [id_column] if ids else []
    reader = reader_for(model, table, reading, also=with_id, left_out=True)

    def explanations() -> Iterator["Explanation"]:
        for numbers, chosen in _chosen(reader, id_column, ids or [], rows or []):
            with about(reader.name):
                found = model.explain(chosen, hide=hide or (), level=level)
            for number, why in zip(numbers, found, strict=True):
                numbered = why.id is not None and id_column not in chosen.columns
                yield replace(why, id=number) if numbered else why

    whys: Any = explanations()
    if html:
        from nearkin.explanations.page import as_html

        if len(whys := list(islice(whys, MOST_ON_A_PAGE + 1))) > MOST_ON_A_PAGE:
            raise ValueError(f"a page holds at most {MOST_ON_A_PAGE} rows. Choose some with --id or --row.")
        with replacing(html) as file:
            file.write(as_html([Story(why, top or TOP) for why in whys]).encode())
    width = shutil.get_terminal_size((120, 0)).columns
    for number, why in enumerate(whys):
        if as_json:
            say_json(why.to_dict(top))
        else:
            say(f"\n{'-' * min(width, 80)}\n\n" * bool(number) + why.to_text(top or TOP, width))
    if html:
        print(f"\nSaved {html}", file=sys.stderr)


def _chosen(
    reader: "TableReader", id_column: str, ids: list[str], rows: list[int]
) -> Iterator[tuple[list[int], Any]]:
    """The rows that were asked for, a few at a time, with their numbers."""
    import numpy as np

    from nearkin.tables.notices import suggestion

    start, unseen, hint = 0, dict.fromkeys(each.strip() for each in ids), ""
    for block in reader.blocks():
        numbers = np.arange(start, start := start + len(block))
        wanted = np.isin(numbers, rows) | (not ids and not rows)
        if ids:
            wanted |= block[id_column].is_in([each.strip() for each in ids]).fill_null(False).to_numpy()
            for found in block[id_column].filter(wanted):
                unseen.pop(found, None)
            if unseen and numbers[0] == 0:
                hint = suggestion(next(iter(unseen)), block[id_column].drop_nulls().head(5_000))
        positions = np.flatnonzero(wanted)
        for first in range(0, len(positions), AT_A_TIME):
            some = positions[first : first + AT_A_TIME]
            yield numbers[some].tolist(), block[some]
        if rows and not ids and start > max(rows):
            return
    if unseen:
        raise ValueError(f"{reader.name}: no row has the {id_column} {next(iter(unseen))!r}{hint}")
    if rows and max(rows) >= start:
        raise ValueError(
            f"{reader.name}: there is no row {max(rows)}. Its rows are numbered 0 to {start - 1}."
        )
