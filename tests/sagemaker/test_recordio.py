"""The framing is ours, so it is held against the SDK's, and fuzzed."""

import io
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.sagemaker.recordio import MAGIC, Record, framed, payloads, record_blocks

PAYLOADS = st.lists(st.binary(max_size=12) | st.just(MAGIC * 2), max_size=4)
fuzzed = settings(derandomize=True, max_examples=150, deadline=None)


def record(values, keys=(), label=(1,)):
    made = Record()
    made.features["values"].float32.MergeFrom(type(made.features["values"].float32)(values=values, keys=keys))
    made.label["values"].float64.values.extend(label)
    return framed(made.SerializeToString())


def rows_in(data):
    return [row for block in record_blocks(io.BytesIO(data), 3, 2, labelled=True) for row in block.tolist()]


SOUND = record([1, 2, 3]) + record([5], keys=[2]) + record([4, 5, 6])


@fuzzed
@given(PAYLOADS)
def test_frames_are_the_sdks(sdk, parts):
    theirs = io.BytesIO()
    for part in parts:
        sdk._write_recordio(theirs, part)
    assert b"".join(map(framed, parts)) == theirs.getvalue()
    assert list(payloads(io.BytesIO(theirs.getvalue()))) == parts


@settings(fuzzed, max_examples=40)
@given(PAYLOADS)
def test_a_cut_inside_a_frame_is_always_noticed(parts):
    frames = list(map(framed, parts))
    data, ends = b"".join(frames), [0, *accumulate(map(len, frames))]
    for cut in range(len(data)):
        if cut in ends:
            assert list(payloads(io.BytesIO(data[:cut]))) == parts[: ends.index(cut)]
        else:
            with pytest.raises(ValueError, match=f"record {np.searchsorted(ends, cut) - 1} is cut short"):
                list(payloads(io.BytesIO(data[:cut])))


@settings(fuzzed, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(SOUND)), st.integers(0, 4), st.binary(max_size=4)), max_size=3))
def test_mangled_records_give_finite_rows_or_an_error_that_names_one(edits):
    data = bytearray(SOUND)
    for start, length, new in edits:
        data[start : start + length] = new
    try:
        rows = rows_in(data)
    except ValueError as error:
        assert "record " in str(error)
    else:
        assert np.isfinite(rows).all() and {len(row) for row in rows} <= {4}


def test_sound_records():
    assert rows_in(SOUND) == [[1, 1, 2, 3], [1, 0, 0, 5], [1, 4, 5, 6]]


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (MAGIC + b"\xff" * 4, "record 3 claims to be 4,294,967,295 bytes"),
        (record([1, np.nan, 3]), "record 3 holds NaN"),
        (record([1, 2, 3], label=[1, 2]), "record 3 has 2 labels"),
        (record([1], keys=[2**64 - 1]), "the keys of record 3"),
    ],
)
def test_faults_name_the_record(data, named):
    with pytest.raises(ValueError, match=named):
        rows_in(SOUND + data)
