"""Where a table of results goes: a file, a pipe or a terminal."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from nearkin.cli.options import check_output
from nearkin.cli.terminal import say
from nearkin.files.options import Format
from nearkin.files.writing import format_of, write_table
from nearkin.storage import replacing


class Destination:
    """Checked when it is made, so that a mistake shows before any work is done."""

    def __init__(self, output: Path | None, format: Format | None, *inputs: Path | None) -> None:
        self._file = None if str(output) in ("-", "/dev/stdout") else output
        check_output(self._file, *inputs)
        self._format = format or (format_of(self._file) if self._file else "csv")
        self.is_terminal = self._file is None and sys.stdout.isatty()
        if self.is_terminal and self._format == "parquet":
            raise ValueError("Parquet is not for a terminal. Name a file with -o.")

    def write(self, blocks: Iterable[pl.DataFrame]) -> None:
        if self._file:
            with replacing(self._file) as file:
                write_table(blocks, file, self._format)
        elif self.is_terminal:
            for number, block in enumerate(blocks):
                write_table([block], text := io.BytesIO(), self._format, header=number == 0)
                say(text.getvalue().decode().removesuffix("\n"))
        else:
            write_table(blocks, sys.stdout.buffer, self._format)
