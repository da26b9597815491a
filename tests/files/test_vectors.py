import struct
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

from nearkin.files import vectors
from nearkin.files.collection import Layout, read_collection
from nearkin.files.conditions import filter_from
from nearkin.files.options import ReadOptions
from nearkin.files.reading import FileNote

ROWS = np.random.default_rng(0).integers(100, size=(40, 5))


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, **layout):
    paths = {key: Path(value) if key.endswith("_file") else value for key, value in layout.items()}
    return read_collection(Path(name), Layout(**paths), ReadOptions())


def put(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def vecs(rows, code):
    return b"".join(struct.pack(f"<i{len(row)}{code}", len(row), *row) for row in rows)


def bins(rows, code):
    return struct.pack(f"<II{rows.size}{code}", *rows.shape, *rows.ravel().tolist())


def hdf5(name, **options):
    with h5py.File(name, "w") as file:
        file.create_dataset("train", data=ROWS.astype("f4"), **options)
        file["test"], file.attrs["distance"] = ROWS[:3].astype("f4"), "angular"


def column(dtype):
    return pl.DataFrame({"v": ROWS.tolist()}, {"v": dtype})


WRITERS = {
    "a.npy": ("f2", lambda name: np.save(name, ROWS.astype("f2"))),
    "columns-first.npy": ("f4", lambda name: np.save(name, np.asfortranarray(ROWS, ">f4"))),
    "a.npz": ("i8", lambda name: np.savez_compressed(name, anything=ROWS)),
    "a.fvecs": ("f4", lambda name: put(name, vecs(ROWS, "f"))),
    "a.ivecs": ("i4", lambda name: put(name, vecs(ROWS, "i"))),
    "a.BVECS": ("u1", lambda name: put(name, vecs(ROWS, "B"))),
    "a.fbin": ("f4", lambda name: put(name, bins(ROWS, "f"))),
    "a.ibin": ("i4", lambda name: put(name, bins(ROWS, "i"))),
    "a.u8bin": ("u1", lambda name: put(name, bins(ROWS, "B"))),
    "a.i8bin": ("i1", lambda name: put(name, bins(ROWS, "b"))),
    "a.hdf5": ("f4", hdf5),
    "packed.h5": ("f4", lambda name: hdf5(name, compression="gzip")),
    "lists.parquet": ("f4", lambda name: column(pl.List(pl.Float32)).write_parquet(name, row_group_size=7)),
    "arrays.parquet": ("u1", lambda name: column(pl.Array(pl.UInt8, 5)).write_parquet(name)),
    "bare.csv": ("f8", lambda name: np.savetxt(name, ROWS, delimiter=",")),
    "bare.txt": ("f8", lambda name: np.savetxt(name, ROWS, "%.1f")),
    "a.jsonl": ("f8", lambda name: column(pl.List(pl.Float32)).write_ndjson(name)),
    "lists.csv": ("f8", lambda name: pl.DataFrame({"v": map(str, ROWS.tolist())}).write_csv(name)),
    "printed.csv": ("f8", lambda name: pl.DataFrame({"v": map(str, ROWS * 1.0)}).write_csv(name)),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_rows_in_their_own_type(name, large, monkeypatch):
    if large:
        monkeypatch.setattr(vectors, "LARGEST_IN_MEMORY", 100)
        monkeypatch.setattr(vectors, "BLOCK_BYTES", 64)
    dtype, write = WRITERS[name]
    write(name)
    found = read(name).vectors
    np.testing.assert_array_equal(found, ROWS.astype(dtype), strict=True)
    assert isinstance(found, np.memmap) or not large or name.startswith(("a.npz", "bare"))


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith((".csv", ".txt"))])
def test_a_file_cut_short_is_refused_by_name(name):
    WRITERS[name][1](name)
    put(name, Path(name).read_bytes()[:-3])
    with pytest.raises(ValueError, match=f"^{name}"):
        read(name)


def test_bare_numbers_as_a_spreadsheet_saves_them():
    put("a.csv", '\ufeff"0.5";"1";\r\n  \r\n2;-3e0;\r\n;;\r\n')
    assert read("a.csv").vectors.tolist() == [[0.5, 1], [2, -3]]


def test_a_benchmark_file_gives_its_queries_and_its_metric():
    hdf5("a.hdf5")
    assert read("a.hdf5").metric == "cosine"
    assert len(read("a.hdf5", role="test").vectors) == len(read("a.hdf5", vectors="test").vectors) == 3


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda name: np.save(name, np.array([[1], [2, 3]], object)), "Python objects"),
        (
            "a.npz",
            lambda name: np.savez(name, np.array([[1], [2, 3]], object)),
            "not an .npz file of numbers",
        ),
        ("a.npz", lambda name: np.savez(name, x=ROWS, y=ROWS), "Choose 'x' or 'y' with --vectors"),
        ("a.npy", lambda name: np.save(name, np.zeros((2, 3, 4))), r"shape is \(2, 3, 4\)"),
        ("a.npy", lambda name: np.save(name, ["one", "two"]), "real numbers"),
        ("a.npy", lambda name: put(name, ""), "empty"),
        ("a.fvecs", lambda name: put(name, vecs([[1, 2], [3], [4, 5, 6]], "f")), "row 1 has 1 values"),
        ("a.csv", lambda name: put(name, 'v\n"[1, 2]"\n"[1, 2, 3]"\n'), "row 1 of column 'v' has 3 values"),
        ("a.csv", lambda name: put(name, "v\n[1 2 3]\n[1 ... 3]\n"), "row 1 of column 'v' has a value"),
        ("a.csv", lambda name: put(name, "v\n[1 2]\n[1 2\n"), "not a whole vector"),
        ("a.csv", lambda name: put(name, "id,v\na,[1 2]\nb,\n"), "row 1 of column 'v' has no vector"),
        ("a.csv", lambda name: put(name, "0.5,1\n2,3,4\n"), "not rows of numbers alone"),
        ("a.csv", lambda name: put(name, "0,1\n0.5,1.5\n"), "no column holds vectors"),
        ("a.csv", lambda name: put(name, "v,w\n[1 2],[3 4]\n"), "Choose one with --vectors"),
        ("a.csv", lambda name: put(name, "id,body\n1,hello\n"), "pass --text"),
    ],
)
def test_what_is_not_vectors_is_refused(name, write, message):
    write(name)
    with pytest.raises(ValueError, match=message):
        read(name)


def test_ids_and_metadata_beside_an_array():
    np.save("a.npy", ROWS[:2])
    put("about.csv", "Our documents\n\nID;year;price\n007;2020;1,5\n008;;2\n")
    found = read("a.npy", metadata_file="about.csv")
    assert found.ids.to_list() == ["007", "008"]
    assert repr(found.metadata.rows()) == "[(2020, 1.5), (None, 2.0)]"
    put("ids.txt", "\ufeffx \r\n\r\ny\r\n")
    assert read("a.npy", ids_file="ids.txt").ids.to_list() == ["x", "y"]
    put("ids.txt", "id\nx\ny\n")
    with pytest.raises(ValueError, match=r"has 3 ids, and a\.npy has 2 rows"):
        read("a.npy", ids_file="ids.txt")


def test_columns_that_cannot_be_metadata_are_named():
    pl.DataFrame({"v": [[1, 2]], "tokens": [[7]], "tags": [["a"]], "page": [3]}).write_parquet("a.parquet")
    with pytest.warns(FileNote, match="left out 'tags' and 'tokens'"):
        assert read("a.parquet", vectors="v").metadata.columns == ["page"]


def test_blank_texts_are_skipped_and_the_others_keep_their_numbers():
    put("a.csv", "Body,page\none,1\n ,2\nthree,3\n")
    with pytest.warns(FileNote, match="skipped 1 of the rows, first row 1"):
        found = read("a.csv", text="body")
    assert (found.texts, found.numbers.tolist()) == (["one", "three"], [0, 2])
    assert found.metadata.rows() == [("one", 1), ("three", 3)]


KINDS = {"language": "text", "year": "numbers", "draft": "Booleans"}


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["Year >= 2020", "year<2024.5"], {"year": {">=": 2020, "<": 2024.5}}),
        (["year=1", "year==2", "draft=Yes"], {"year": [1, 2], "draft": [True]}),
        (["language=a=b<c"], {"language": ["a=b<c"]}),
        (["language=007", "year!="], {"language": ["007"], "year": {"!=": [None]}}),
        ([], None),
    ],
)
def test_typed_conditions(conditions, expected):
    assert filter_from(conditions, KINDS) == expected


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (["year"], "needs quotes around"),
        (["yaer=1"], "'year'"),
        (["year=soon"], "holds numbers"),
        (["year=nan"], "holds numbers"),
        (["year=1", "year>0"], "Keep one"),
    ],
)
def test_doubtful_conditions_are_refused(conditions, message):
    with pytest.raises(ValueError, match=message):
        filter_from(conditions, KINDS)
