from nearkin.cli.options import ModelFile
from nearkin.cli.terminal import progress_bar, say


def refit(model_file: ModelFile) -> None:
    """Learn the distance again from the cases that are stored now."""
    from nearkin.cli.saved import editing, open_model
    from nearkin.cli.summaries import describe_fit
    from nearkin.files.errors import about

    with editing(model_file, open_model) as model, about(model_file), progress_bar() as show:
        model.progress = show
        model.refit()
    say(f"{describe_fit(model)}\n\nSaved {model_file}")
