import csv
import io
from pathlib import Path

import polars as pl
import pytest

from nearkin.files.writing import format_of, write_table

RISKY = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
TABLE = pl.DataFrame({"=id": [*RISKY, "-1", "003950", 'a "b",\nc'], "x": [-0.5] * 9})


def written(format):
    write_table(TABLE.iter_slices(4), stream := io.BytesIO(), format)
    return stream.getvalue()


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_text_stays_text_in_a_spreadsheet(format, separator):
    header, *rows = csv.reader(io.StringIO(written(format).decode()), delimiter=separator)
    assert header == ["'=id", "x"]
    assert [row[0] for row in rows] == [*("'" + cell for cell in RISKY), "-1", "003950", 'a "b",\nc']
    assert {row[1] for row in rows} == {"-0.5"}


def test_other_formats_keep_every_cell_as_it_is():
    assert pl.read_parquet(written("parquet")).equals(TABLE)
    assert pl.read_ndjson(written("jsonl")).equals(TABLE)


def test_the_name_gives_the_format():
    assert format_of(Path("out.PARQUET")) == "parquet"
    with pytest.raises(ValueError, match=r"\.csv"):
        format_of(Path("out.xlsx"))
