from nearkin.cli.options import AsJson, ModelFile, TableFile, Target, reads_a_table
from nearkin.cli.terminal import progress_bar, say, say_json
from nearkin.files.options import ReadOptions


@reads_a_table
def evaluate(
    model_file: ModelFile,
    table: TableFile,
    target: Target = None,
    as_json: AsJson = False,
    *,
    reading: ReadOptions,
) -> None:
    """Score the model on rows whose outcome is known."""
    from nearkin.cli.saved import open_model, pass_on, target_of
    from nearkin.cli.summaries import describe_scores, scores_as_data
    from nearkin.files.errors import about
    from nearkin.files.expected import reader_for

    model = open_model(model_file)
    target = target_of(model, target)
    with progress_bar() as show:
        show("scoring", None)
        reader = reader_for(model, table, reading, target=target)
        rows = reader.read()
        with about(reader.name):
            evaluation = model.evaluate(rows, target)
    pass_on(evaluation.notices)
    if as_json:
        say_json(scores_as_data(evaluation))
    else:
        say(describe_scores(evaluation, held_out=False))
