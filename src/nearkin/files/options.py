"""What a user can say about a file, and what is said back."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "date", "text"]
Format = Literal["csv", "tsv", "jsonl", "parquet"]

# Each cell travels with the number of its line, in a column whose name no header can have.
LINE = "\0line"


@dataclass(frozen=True)
class ReadOptions:
    """Settings for the files that cannot speak for themselves."""

    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


class BadFile(ValueError):
    """A table that cannot be read. The message leaves out the file's name, which the reader adds."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")
