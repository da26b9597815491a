from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nearkin.cli.cluster import Scheduler, searchable
from nearkin.cli.index_options import MovedModel, VectorColumn, Where
from nearkin.cli.options import ResultFormat, Results, count, reads_a_table
from nearkin.cli.terminal import Progress, progress_bar, say, warn
from nearkin.files.options import ReadOptions

USUAL_K = 10
MATCHES_AT_ONCE = 200_000
MATCHES_IN_A_RADIUS = 1_000  # a guess, to size the blocks of queries


@reads_a_table
def search(
    index_file: Annotated[Path, typer.Argument(metavar="INDEX", help="An index saved by 'nearkin index'.")],
    queries: Annotated[
        str,
        typer.Argument(
            metavar="QUERIES",
            help="A file of vectors. For an index of text: a question, a .txt with one a line, or a table.",
        ),
    ],
    k: Annotated[int | None, count(f"Matches for each query. By default, {USUAL_K}.", "-k")] = None,
    radius: Annotated[
        float | None,
        typer.Option(metavar="DISTANCE", help="Only matches this near; without -k, all of them."),
    ] = None,
    where: Where = None,
    shown: Annotated[
        list[str] | None,
        typer.Option(
            "--show", metavar="COLUMN", help="Show only this metadata; 'id' shows none. Repeatable."
        ),
    ] = None,
    output: Results = None,
    format: ResultFormat = None,
    effort: Annotated[int | None, count("Trade speed for recall; see 'nearkin info'.")] = None,
    text: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of questions.")] = None,
    vectors: VectorColumn = None,
    id_column: Annotated[
        str | None,
        typer.Option("--id", metavar="COLUMN", help="The column that names each query, if not 'id'."),
    ] = None,
    model: MovedModel = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to search an exact index.")] = "cpu",
    scheduler: Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Find the nearest rows of an index, nearest first.

    The result has a row for each match: query, rank, id, distance and the metadata. A typed question gets
    passages to read, unless --format or -o is given.

    \b
      nearkin search docs.nearkin queries.npy -k 10 --where language=en
      nearkin search docs.nearkin "How do I reset my password?"
    """
    from nearkin.cli.destination import Destination
    from nearkin.cli.passages import as_passages
    from nearkin.cli.queries import is_question, questions, read_queries
    from nearkin.files.collection import Layout
    from nearkin.files.conditions import column_named, filter_from
    from nearkin.files.errors import about
    from nearkin.files.matches import Matches
    from nearkin.text import Embedder, has_text, text_column

    if not queries.strip():
        raise ValueError("the question is empty.")
    with searchable(index_file, scheduler, device) as index:
        is_typed = is_question(queries) and (has_text(index) or " " in queries)
        destination = Destination(output, format, index_file, None if is_typed else Path(queries))
        conditions = filter_from(where or (), index.column_kinds)
        named = [column_named(name, index.columns, "--show") for name in shown or () if name != "id"]
        matches = Matches(index, named if shown else index.columns)
        if conditions:
            with about("--where"):
                if not len(index.select(conditions)):
                    warn(f"no row of {index_file} passes --where.")
        with progress_bar(wanted=not is_typed) as show:
            show("reading", None)
            if is_typed:
                names, points, texts = questions([queries])
            else:
                layout = Layout(text, vectors, id_column)
                names, points, texts = read_queries(Path(queries), layout, text_column(index), reading)
            if texts:
                points = Embedder.of(index, model).questions(texts, lambda share: show("embedding", share))

        def tables(show: Progress) -> Iterator[Any]:
            step = max(1, MATCHES_AT_ONCE // (k or (USUAL_K if radius is None else MATCHES_IN_A_RADIUS)))
            for first in range(0, len(points), step):
                show("searching", first / len(points))
                with about(index_file if is_typed else queries):
                    found = _found(index, points[first : first + step], k, radius, conditions, effort)
                table = matches.table(names[first : first + step], *found)
                yield table if radius is None else table.filter(table["distance"] <= radius)

        if is_typed and not output and not format:
            if passages := as_passages(next(tables(lambda stage, share: None)), text_column(index)):
                say(passages)
            return
        with progress_bar(wanted=not destination.is_terminal) as show:
            destination.write(tables(show))


def _found(
    index: Any, points: Any, k: int | None, radius: float | None, where: Any, effort: int | None
) -> tuple[Any, Any]:
    if radius is not None and k is None:
        return index.search_radius(points, radius, where=where)
    return index.search(points, k or USUAL_K, where=where, effort=effort)
