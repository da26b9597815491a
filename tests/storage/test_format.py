import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nearkin
from nearkin import storage
from nearkin.storage import layout, reading

DTYPES = ["?", "i1", "u1", "i2", ">i4", "u8", "f2", "f4", ">f8", "U3", "M8[D]", "m8[us]"]
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
LEAVES = (
    PLAIN
    | arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0, max_side=4))
    | st.lists(PLAIN, max_size=4).map(lambda values: np.array(values, object))
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def comparable(value):
    if isinstance(value, np.ndarray):
        return value.dtype.newbyteorder("<"), value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    return [comparable(item) for item in value] if isinstance(value, list) else repr(value)


def bulk(array):
    return storage.Bulk(array.dtype, array.shape, np.array_split(array, 3))


def rewrite_header(path, change):
    """Alter a header and mend its checksums, as an attacker would."""
    data = path.read_bytes()
    start = layout.Prefix.unpack(data[:64]).header_start
    contents = json.loads(data[start:])
    change(contents)
    header = json.dumps(contents).encode()
    path.write_bytes(
        layout.Prefix(1, zlib.crc32(header), start, len(header)).pack() + data[64:start] + header
    )


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "some.nearkin"
    state = {"a": np.full(5, 255, np.uint8), "b": bulk(np.ones((3, 2))), "c": np.array(["é", None]), "k": 3}
    storage.save(path, "Thing", state)
    return path


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(tree=TREES)
def test_state_comes_back_as_it_was_saved(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree.nearkin"
    storage.save(path, "Thing", {"tree": tree})
    kind, state = storage.read(path)
    assert kind == "Thing"
    assert comparable(state["tree"]) == comparable(tree)


@pytest.mark.parametrize(
    "value", [print, {1: 2}, np.zeros(2, complex), np.array([print]), np.zeros(1, "i4,f4")]
)
def test_what_is_not_data_is_refused_and_the_old_file_kept(path, value):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="cannot save"):
        storage.save(path, "Thing", {"value": value})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_any_changed_byte_is_refused(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(
            whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :]
        )
        with pytest.raises(storage.FileError, match=r"some\.nearkin is (damaged|not a nearkin file)"):
            storage.read(path)


def test_any_other_length_is_refused(path):
    whole = path.read_bytes()
    for data in [*(whole[:length] for length in range(len(whole))), whole + b"\0"]:
        path.write_bytes(data)
        with pytest.raises(storage.FileError, match=r"cut short|longer than|not a nearkin file"):
            storage.read(path)


def test_a_later_format_or_kind_asks_for_an_upgrade(path):
    with pytest.raises(storage.FileError, match=r"'Thing'.*upgrade"):
        nearkin.load(path)
    data = path.read_bytes()
    path.write_bytes(layout.Prefix.unpack(data[:64])._replace(version=2).pack() + data[64:])
    with pytest.raises(storage.FileError, match=r"format 2.*upgrade"):
        storage.read(path)


@pytest.mark.parametrize(
    "lie",
    [
        {"dtype": "|O", "shape": [1], "bytes": 8},
        {"dtype": "|V5", "shape": [1]},
        {"dtype": "|b1"},
        {"dtype": "<U1", "shape": [1], "bytes": 4},
        {"dtype": "json"},
        {"shape": [6]},
        {"shape": [-5, -1]},
        {"shape": [5.0]},
        {"shape": [100], "bytes": 100},
        {"shape": [10**12], "bytes": 10**12},
        {"start": -64},
        {"start": 1},
        {"at": []},
        {"at": ["k", "__class__"]},
    ],
    ids=str,
)
def test_a_header_that_lies_is_refused(path, lie):
    rewrite_header(path, lambda contents: None)
    assert storage.read(path).state["k"] == 3
    rewrite_header(path, lambda contents: contents["arrays"][0].update(lie))
    with pytest.raises(storage.FileError, match="damaged"):
        storage.read(path)


def test_a_large_file_is_mapped_and_verified_as_it_is_used(path, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_FILE_BYTES", 0)
    rows = np.arange(400_000.0).reshape(-1, 8)
    storage.save(path, "Thing", {"odd": np.arange(3, dtype="i1"), "good": bulk(rows), "bad": bulk(rows)})
    with path.open("r+b") as file:
        file.seek(rows.nbytes * 7 // 4)
        file.write(b"\xff")
    state = storage.read(path).state
    good = state["good"].read()
    assert isinstance(good, np.memmap) and not good.flags.writeable and good.ctypes.data % 64 == 0
    np.testing.assert_array_equal(good, rows)
    for _ in range(2):
        with pytest.raises(storage.FileError, match="fails its checksum"):
            state["bad"].read()
