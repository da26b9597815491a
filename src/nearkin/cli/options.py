"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nearkin.files.options import Format, ReadOptions

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by 'nearkin fit'.")]
SavedFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A model from 'nearkin fit', or an index from 'nearkin index'.")
]
TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="A CSV, TSV, xlsx, Parquet or JSON Lines file, or - for standard input."
    ),
]
Target = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of outcomes, if its name is not the one in training."),
]
Results = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file to write."),
]
ResultFormat = Annotated[Format | None, typer.Option(help="By default, from the output's name, or CSV.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def _checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise typer.BadParameter("give a share between 0 and 1, such as 0.9.")
    return level


Level = Annotated[
    float,
    typer.Option(
        metavar="SHARE",
        callback=_checked_level,
        help="How often a range, or a shortlist of classes, should be right.",
    ),
]


def count(description: str, *names: str) -> object:
    return typer.Option(*names, min=1, metavar="N", help=description)


def _checked_recall(recall: float | None) -> float | None:
    if recall is not None and not 0 < recall <= 1:
        raise typer.BadParameter("give a share above 0 and at most 1, such as 0.95.")
    return recall


Recall = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        callback=_checked_recall,
        help="The share of the true neighbours to find, such as 0.95. By default, search is exact.",
    ),
]
Algorithm = Annotated[
    Literal["auto", "brute", "kd_tree", "ball_tree", "hnsw", "ivf", "ivf_pq"],
    typer.Option(help="How to search. The last three are approximate."),
]
Reduction = Annotated[
    Literal["pca", "sign", "fjlt"] | None, typer.Option(help="Find candidates in fewer dimensions.")
]
ReducedWidth = Annotated[int | None, count("The dimensions after --reduction.")]

_READING = {
    "decimal": Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if the file leaves doubt.")
    ],
    "dates": Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Day or month first, if the file leaves doubt.")
    ],
    "encoding": Annotated[str, typer.Option(metavar="NAME", help="The encoding of a text file.")],
    "sheet": Annotated[str | None, typer.Option(metavar="NAME", help="Which sheet of a workbook to read.")],
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options on how to read a file, which it receives together as `reading`."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        command(reading=ReadOptions(**{name: given.pop(name) for name in _READING}), **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=getattr(ReadOptions, name), annotation=kind
        )
        for name, kind in _READING.items()
    ]
    with_options.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in own + shared}
    return with_options


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that could not be written or would destroy an input."""
    if output is None:
        return
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file in it.")
    if not output.parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} to write {output.name} in.")
    if output.exists() and any(each and each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(f"writing to {output} would replace an input. Choose another name.")
