from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.options import ModelFile, Target, check_output, reads_a_table
from nearkin.cli.terminal import progress_bar, say
from nearkin.files.options import ReadOptions


@reads_a_table
def report(
    model_file: ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML page to write.")],
    compare: Annotated[
        bool, typer.Option("--compare", help="Add a linear model, an RBF SVM and a random forest.")
    ] = False,
    test: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Score these rows instead of the held-out ones.")
    ] = None,
    target: Target = None,
    *,
    reading: ReadOptions,
) -> None:
    """Write one HTML page of scores, plots and a diagnosis."""
    from nearkin.cli.saved import open_model, pass_on, target_of
    from nearkin.cli.summaries import paragraph
    from nearkin.explanations.wording import aligned
    from nearkin.files.errors import about
    from nearkin.files.expected import reader_for
    from nearkin.report.report import Report
    from nearkin.report.scores import score_table

    check_output(output, model_file, test)
    model, rows = open_model(model_file), None
    if test:
        target = target_of(model, target)
        rows = reader_for(model, test, reading, target=target).read()
    with progress_bar() as show:
        with about(test or model_file):
            made = Report(model, rows, target, compare=compare, progress=show)
        show("drawing", None)
        made.save(output)
    pass_on(made.evaluation.notices if test else ())
    if made.comparison:
        say(aligned(score_table(made.comparison.scores, made.comparison.baseline)) + "\n")
    for finding in made.findings:
        if finding.worrying:
            say(paragraph(f"! {finding.text}"))
    say(f"Saved {output}")
