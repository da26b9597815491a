from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.serving import needing_the_extra, tell
from nearkin.explanations.wording import printable


def sagemaker(
    task: Annotated[str, typer.Argument(metavar="train|serve")],
    root: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder that holds input/, model/ and output/.")
    ] = Path("/opt/ml"),
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, metavar="N", envvar="SAGEMAKER_BIND_TO_PORT", help="Where to serve."),
    ] = 8080,
    in_container: Annotated[
        bool,
        typer.Option(
            "--in-container",
            help="Serve on every address with no token, because the platform authenticates callers.",
        ),
    ] = False,
) -> None:
    """Stand in for Amazon SageMaker's built-in k-NN.

    'train' reads input/config/hyperparameters.json and the channels in input/data, and writes model/.
    'serve' answers GET /ping and POST /invocations, on loopback unless --in-container is given.
    """
    if task not in ("train", "serve"):
        raise ValueError(f"say 'nearkin sagemaker train' or 'nearkin sagemaker serve', not {task!r}.")
    if task == "train":
        with needing_the_extra():
            from nearkin.sagemaker.training import train

        train(root, lambda line: print(printable(line), flush=True))
        return
    with needing_the_extra():
        from nearkin.sagemaker.invocations import MOST_BODY_BYTES, open_service
        from nearkin.sagemaker.model import MODEL_FILE
        from nearkin.server.access import Access
        from nearkin.server.running import Server

    if not (root / MODEL_FILE).exists():
        raise ValueError(
            f"there is no {root / MODEL_FILE}. Make it with 'nearkin sagemaker train'; "
            "model files from AWS's own algorithm cannot be read."
        )
    access = Access.behind_a_platform() if in_container else Access.of()
    Server(root / MODEL_FILE, open_service, access, port, MOST_BODY_BYTES, tell).run_as_the_process()
