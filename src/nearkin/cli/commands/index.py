from pathlib import Path
from typing import Annotated, Any

import typer

from nearkin.cli.cluster import Scheduler, index_on_cluster
from nearkin.cli.index_options import DROPPED, ID_COLUMN, IdsFile, MetadataFile, TextColumn, VectorColumn
from nearkin.cli.options import Algorithm, Recall, ReducedWidth, Reduction, check_output, count, reads_a_table
from nearkin.cli.terminal import progress_bar, say
from nearkin.files.options import ReadOptions


@reads_a_table
def index(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="VECTORS",
            help="A .npy, .fvecs, .fbin or HDF5 file or the like, or a table such as Parquet.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="INDEX", help="Where to save the index.")],
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Such as euclidean (the default), cosine (for text), inner_product."
        ),
    ] = None,
    recall: Recall = None,
    text: TextColumn = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --text: a folder, or a model on the Hugging Face hub."),
    ] = None,
    vectors: VectorColumn = None,
    id_column: Annotated[
        str | None,
        typer.Option("--id", metavar="COLUMN", help="The column that names each row, if not 'id'."),
    ] = None,
    ids: IdsFile = None,
    metadata: MetadataFile = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Do not store this column. Repeatable.")
    ] = None,
    category: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Read this column as text. Repeatable.")
    ] = None,
    algorithm: Algorithm = "auto",
    sample_queries: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Typical queries, on which to measure the recall.")
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="With --recall: the memory to stay within, such as 2GB."),
    ] = None,
    reduction: Reduction = None,
    reduced_width: ReducedWidth = None,
    lists: Annotated[int | None, count("For ivf and ivf_pq: the number of lists.")] = None,
    subvectors: Annotated[int | None, count("For ivf_pq: the codes in each row.")] = None,
    degree: Annotated[int | None, count("For hnsw: the links from each row.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same index.")] = 0,
    scheduler: Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Index vectors, or a table's text, for 'nearkin search'.

    A table's other columns are stored as metadata, to filter on and to show with each match.

    \b
      nearkin index vectors.npy --metric cosine --recall 0.95 -o docs.nearkin
      nearkin index passages.csv --text passage -o docs.nearkin
    """
    from nearkin.cli.index_summaries import describe_index
    from nearkin.cli.queries import read_queries
    from nearkin.files.collection import Layout, read_collection
    from nearkin.files.errors import about
    from nearkin.index import Index
    from nearkin.index.ids import ids_for
    from nearkin.metrics import resolve_metric
    from nearkin.text import DEFAULT_MODEL, Embedder

    if model and not text:
        raise ValueError("--model embeds a column of text. Name the column with --text.")
    resolve_metric(metric or "euclidean")
    layout = Layout(
        text,
        vectors,
        id_column,
        ids_file=ids,
        metadata_file=metadata,
        drop=drop or (),
        category=category or (),
        scratch=output.parent,
    )
    settings: dict[str, Any] = {"algorithm": algorithm, "recall": recall, "memory": memory, "seed": seed}
    settings |= {"reduction": reduction, "reduced_width": reduced_width}
    settings |= {"lists": lists, "subvectors": subvectors, "degree": degree}
    if scheduler:
        if sample_queries:
            settings["sample_queries"] = read_queries(sample_queries, Layout(), None, reading).vectors
        return index_on_cluster(scheduler, source, output, layout, metric, settings)
    check_output(output, source, ids, metadata, sample_queries)
    with progress_bar() as show:
        show("reading", None)
        rows = read_collection(source, layout, reading, lambda share: show("reading", share))
        if rows.id_column and not id_column:
            rows = rows.numbered_if_need_be()
        metric = metric or rows.metric or ("cosine" if text else "euclidean")
        samples = read_queries(sample_queries, Layout(), text, reading) if sample_queries else None
        with about(rows.name):
            names = rows.numbers if rows.ids is None else ids_for(rows.ids, len(rows.numbers))
        stored = rows.vectors
        if samples:
            settings["sample_queries"] = samples.vectors
        if rows.texts:
            show("opening the text model", None)
            embedder = Embedder(model or DEFAULT_MODEL)
            if samples and samples.texts:
                settings["sample_queries"] = embedder.questions(samples.texts)
            # Mistakes in the settings show now, and not after an hour of embedding.
            Index(embedder.passages([]), metric, **settings)
            stored = embedder.passages(rows.texts, lambda share: show("embedding", share))
        show("indexing", None)
        with about(rows.name):
            cells = rows.metadata if rows.metadata.width else None
            built = Index(stored, metric, ids=names, metadata=cells, progress=show, **settings)
        built.notes.update({ID_COLUMN: rows.id_column, DROPPED: drop or []})
        if rows.texts:
            embedder.mark(built, text)
        show("saving", None)
        built.save(output)
    example = '"a question"' if text else "QUERIES"
    say(f"{describe_index(built, output)}\n\nSearch it with: nearkin search {output} {example}")
