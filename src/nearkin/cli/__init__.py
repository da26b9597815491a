"""The command line: the only layer that prints or exits."""

import csv
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from nearkin.cli.terminal import complain, warn

COMMANDS = [
    "fit",
    "predict",
    "explain",
    "evaluate",
    "report",
    "index",
    "search",
    "add",
    "remove",
    "refit",
    "info",
    "serve",
    "sagemaker",
]
USER_MISTAKE = 2
INTERRUPTED = 130
LONGEST_CELL = 1 << 24  # characters


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("nearkin", version("nearkin"))
        raise typer.Exit


def _nearkin(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Predict from similar past cases, and show the cases behind each prediction.

    \b
      nearkin fit past.csv --target outcome -o model.nearkin
      nearkin predict model.nearkin new.csv
      nearkin explain model.nearkin new.csv --row 0

    Or search vectors and text:

    \b
      nearkin index passages.csv --text passage -o docs.nearkin
      nearkin search docs.nearkin "a question"
    """


def _app() -> typer.Typer:
    app = typer.Typer(
        callback=_nearkin,
        add_completion=False,
        rich_markup_mode=None,  # loading Rich would take longer than all the rest of --help
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"nearkin.cli.commands.{name}"), name))
    return app


def run(arguments: Sequence[str]) -> int:
    """Do one command, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            return _app()(list(arguments) or ["--help"], prog_name="nearkin", standalone_mode=False) or 0
        except typer.TyperException as error:
            context = getattr(error, "ctx", None)
            complain(
                f"{error.format_message()} See '{context.command_path if context else 'nearkin'} --help'."
            )
        except (ValueError, ImportError) as error:
            complain(str(error))
        except OSError as error:
            complain(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
        except MemoryError:
            complain("there is not enough memory for this.")
        except (KeyboardInterrupt, typer.Abort):
            return INTERRUPTED
    return USER_MISTAKE


def main() -> NoReturn:
    # Leave by way of the clean-up code, so that no half-written file stays behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    csv.field_size_limit(LONGEST_CELL)
    # Imports and rows of text make many objects and few cycles, so most collections would find nothing.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
