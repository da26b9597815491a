import csv
import io
import json
import zipfile
from datetime import UTC, date, datetime

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.files import formats, reading
from nearkin.files.layout import without_empty_rows
from nearkin.files.options import ReadOptions
from nearkin.files.reading import FileNote, TableReader

CLEAN = """\
id,name,amount,day,paid
003950,"Lee, Ann",1234.5,2024-03-04,true
000012,None,-3,2024-11-25,false
104,Zürich,,2023-01-31,true
"""
HEADER = ["id", "name", "amount", "day", "paid"]
ROWS = [
    ("003950", "Lee, Ann", 1234.5, datetime(2024, 3, 4), "true"),
    ("000012", "None", -3.0, datetime(2024, 11, 25), "false"),
    ("104", "Zürich", None, datetime(2023, 1, 31), "true"),
]
COLUMNS = dict.fromkeys(HEADER) | {"id": "text"}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def rows_of(path, **options):
    return TableReader(path, COLUMNS, ReadOptions(**options)).read().select(HEADER).rows()


def separated(separator, **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def parquet(frame):
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "all quoted": separated(",", quoting=csv.QUOTE_ALL),
    "german": separated(";").replace("1234.5", "1.234,5").replace("2024-03-04", "4.3.2024"),
    "spaces": CLEAN.replace(',"', ', "').replace(",2", " , 2"),
    "title": "Loans, by day\n\n" + CLEAN,
    "padded title": "Loans,,,,\n,,,,\nWho,,What,,\n" + CLEAN,
    "separator line": "sep=;\n" + separated(";"),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "letter case": CLEAN.replace("id,name", "ID , Name").replace("2024-03-04", "4 MAR 2024"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "day first": CLEAN.replace("2024-03-04", "04/03/2024").replace("2024-11-25", "25/11/2024"),
    "month first": CLEAN.replace("2024-03-04", "3/4/24").replace("2024-11-25", "11/25/24"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "json array": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], default=str, indent=1),
    "json lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in ROWS),
    "parquet": parquet(pl.DataFrame(ROWS, schema=HEADER, orient="row")),
    "workbook": workbook(Notes=[["About"]], Data=[["Loans"], [], HEADER, ROWS[0], [], *ROWS[1:]]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, form):
    assert rows_of(saved(AS_SAVED[form])) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,name,amount,day,paid\n", "no rows"),
        (CLEAN.replace("amount", "amuont"), "no column called 'amount'. Is 'amuont' meant"),
        (CLEAN + "7,Cut short", "line 5: .* 2 of the header's 5 cells"),
        (CLEAN.replace('"', ""), "line 2: .* Put quotes"),
        (CLEAN.replace("None", '"None'), "line 3: .*quotation marks"),
        (CLEAN.replace("Lee, ", "Lee,\n\n") + "7,8\n", "line 7"),
        (CLEAN.replace("paid\n", "paid,name\n").replace("e\n0", "e,x\n0"), "2 columns are called 'name'"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.replace("2024-03-04", "03/04/2024"), "line 2: '03/04/2024' in column 'day' .* --dates"),
        (AS_SAVED["json lines"] + "\n[1]", "line 4: this is not one JSON object"),
        (AS_SAVED["parquet"][:-20], "Parquet file is damaged"),
        (AS_SAVED["workbook"][:-200], "not a workbook"),
        (workbook(Jan=[HEADER, *ROWS], Feb=[HEADER, *ROWS]), "'Jan' and 'Feb' .* --sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_gets_a_message_that_names_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=message) as error:
        rows_of(saved(content))
    assert "table [1].csv" in str(error.value)


def test_options_answer_the_messages(saved):
    assert rows_of(saved(CLEAN.encode("utf-16")), encoding="utf-16") == ROWS
    assert rows_of(saved(CLEAN.replace("2024-03-04", "03/04/2024")), dates="mdy") == ROWS
    assert rows_of(saved(workbook(Jan=[HEADER, ROWS[0]], Feb=[HEADER, *ROWS])), sheet="feb") == ROWS


def test_a_row_of_totals_is_skipped_but_a_category_called_total_is_not(saved):
    with pytest.warns(FileNote, match="totals at line 5"):
        assert rows_of(saved(CLEAN + "Total,,1231.5,,\n")) == ROWS
    assert len(TableReader(saved("kind,n\ntotal,1\npart,2\ntotal,3\n"), {"kind": None}).read()) == 3


def test_a_cell_that_repeats_a_column_name_is_not_the_header(saved):
    table = TableReader(saved(",x,default\n0,1,default\n1,2,paid\n"), {"default": None}, others=True).read()
    assert table.to_dict(as_series=False) == {"column 1": [0, 1], "x": [1, 2], "default": ["default", "paid"]}


def test_columns_that_are_not_wanted_cannot_stop_the_reading(saved):
    assert TableReader(saved("x,day,day\n1,03/04/2024,?\n"), {"x": "number"}).read().rows() == [(1.0,)]


def test_typed_numbers_are_never_taken_for_thousands(saved):
    path = saved(workbook(Data=[["x", "y"], [1.234, "2,5"], ["7,5", 12.0]]))
    assert TableReader(path, {"x": None, "y": None}).read().rows() == [(1.234, 2.5), (7.5, 12.0)]


def test_parquet_types_become_the_types_that_text_gives(saved):
    frame = pl.DataFrame(
        {
            "id": [12.0],
            "day": [date(2024, 3, 4)],
            "at": pl.Series([datetime(2024, 3, 4, 12, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
            "kind": pl.Series([" a "], dtype=pl.Categorical),
            "x": [float("nan")],
        }
    )
    table = TableReader(saved(parquet(frame)), {"id": "text"}, others=True).read()
    assert table.rows() == [("12", datetime(2024, 3, 4), datetime(2024, 3, 4, 12), "a", None)]


def test_a_workbook_that_unpacks_to_too_much_is_refused(saved, monkeypatch):
    monkeypatch.setattr(formats, "LARGEST_WORKBOOK", 1000)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 2000)
    with pytest.raises(ValueError, match="unpacks"):
        rows_of(saved(stream.getvalue()))


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl"])
def test_blocks_are_bounded_and_in_order(saved, monkeypatch, form):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    frame = pl.DataFrame({"x": range(1050)})
    content = {"csv": frame.write_csv(), "parquet": parquet(frame), "jsonl": frame.write_ndjson()}[form]
    reader = TableReader(saved(content), {"x": "number"})
    blocks = list(reader.blocks())
    assert max(map(len, blocks)) == 100
    assert pl.concat(blocks)["x"].to_list() == list(range(1050))
    assert reader.progress == 1


def test_a_later_block_cannot_change_how_earlier_ones_were_read(saved, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    path = saved("day\n" + "13/01/2024\n02/01/2024\n" * 100 + "01/14/2024\n")
    with pytest.raises(ValueError, match="written both ways"):
        list(TableReader(path, {"day": "date"}).blocks())


cell = st.text(st.sampled_from("ab ,;\t|\"'\n=é1"), min_size=1).map(str.strip).filter(bool)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(rows=st.lists(st.tuples(cell, cell), min_size=1, max_size=6), separator=st.sampled_from(",;\t|"))
def test_any_text_survives(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("left", "right"), *rows])
    assert TableReader(path, {"left": "text", "right": "text"}).read().rows() == rows


def test_a_cell_merged_down_belongs_to_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], [None, "town", "x"], [None, "Oslo", 1], [None, None, 2], [None, None, 3]]:
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "merged.xlsx")
    table = TableReader(tmp_path / "merged.xlsx", {"town": None, "x": None}).read()
    assert table.rows() == [("Oslo", 1), ("Oslo", 2), (None, 3)]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["a", "", " ", "\r", "#", '"b"', '""', '"', '"c""d"']), min_size=2, max_size=4
        ),
        min_size=1,
        max_size=4,
    )
)
def test_the_quick_way_with_lines_agrees_with_the_thorough_one(rows):
    lines = list(io.StringIO("".join(",".join(row) + "\n" for row in rows), newline=""))
    if (quick := formats._regular(lines, 1, ",", 3)) is not None:
        thorough, _ = formats._irregular(lines, iter(()), 1, ",", 3)
        assert without_empty_rows(quick).equals(without_empty_rows(thorough))


def test_a_long_row_cannot_make_up_for_a_short_one(saved):
    for body in "1,2,3,\n4,5\n", "4,5\n1,2,3,\n", "4,5\n1,2,3,6":
        with pytest.raises(ValueError, match="2 of the header's 3 cells"):
            TableReader(saved("a,b,c\n" + body), {"a": None}).read()


def test_a_cell_may_run_past_the_end_of_a_block(saved, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    monkeypatch.setattr(reading, "_WORTH_READING_AHEAD", 0)
    path = saved("a,b\n" + "1,x\n" * 99 + '2,"y\n\nz"\n' + "3,x\n" * 150 + "oops,x\n")
    with pytest.raises(ValueError, match="line 254: 'oops'"):
        list(TableReader(path, {"a": "number", "b": None}).blocks())


def test_a_row_of_units_is_skipped_but_a_row_of_data_is_not(saved):
    rows = "a,1.5,20\nb,2.5,30\n"
    with pytest.warns(FileNote, match="units at line 2"):
        table = TableReader(saved("id,x,y\n,(m2),-\n" + rows), {"x": None}).read()
    assert table["x"].to_list() == [1.5, 2.5]
    for first in "c,-,-\n", ",NA,NA\n", ",-,3\n":
        assert TableReader(saved("id,x,y\n" + first + rows), {"x": None}).read()["x"].to_list() == [
            None,
            1.5,
            2.5,
        ]


def test_a_sample_is_spread_over_the_file_and_keeps_its_row_numbers(monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CELLS", 800)
    content, notes = ("x,y\n" + "".join(f"{at},a\n" for at in range(3000))).encode(), []
    table, numbers = TableReader(content, {"x": None}, note=notes.append).sample(200, seed=1)
    assert table["x"].to_list() == numbers.tolist() == sorted(set(numbers))
    assert (len(numbers), notes) == (200, ["the table: took a random sample of 200 of its 3,000 rows"])
    assert 1300 < numbers.mean() < 1700
    assert len(TableReader(content, {"x": None}).sample(5000, seed=1)[0]) == 3000
