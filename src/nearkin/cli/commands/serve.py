import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.serving import needing_the_extra, tell


def serve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A saved model or index.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the token that requests must bear. Or set NEARKIN_TOKEN."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Accept this Host header, as from a proxy. Repeatable."),
    ] = None,
    hide: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Show none of this column's cells. Repeatable.")
    ] = None,
    no_explain: Annotated[bool, typer.Option("--no-explain", help="Leave out /explain.")] = False,
    max_body: Annotated[int, typer.Option(min=1, metavar="MIB", help="The largest request.")] = 32,
    max_rows: Annotated[int, typer.Option(min=1, metavar="N", help="Rows or queries a request.")] = 100_000,
    max_k: Annotated[int, typer.Option(min=1, metavar="N", help="Matches or cases for each.")] = 10_000,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where an index's text model is, if it has moved.")
    ] = None,
) -> None:
    """Serve a model or an index over HTTP.

    A model answers POST /predict and /explain, and an index POST /search, as /openapi.json describes. When
    the file is replaced, the server switches to the new one.
    """
    with needing_the_extra():
        from nearkin.cli.saved import open_saved
        from nearkin.server.access import Access
        from nearkin.server.calls import MEBIBYTE
        from nearkin.server.options import Policy
        from nearkin.server.running import Server
        from nearkin.server.services import open_service

        token = token_file.read_text("utf-8-sig").strip() if token_file else os.getenv("NEARKIN_TOKEN")
        access = Access.of(host, token, allow_host or ())
        policy = Policy(max_rows, max_k, hide or (), not no_explain, model)
        opener = partial(open_service, load=open_saved, policy=policy)
        server = Server(file, opener, access, port, max_body * MEBIBYTE, tell)
    server.run_as_the_process()
