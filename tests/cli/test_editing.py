from pathlib import Path

import pytest

import nearkin

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


def stored(name):
    model = nearkin.load(name)
    columns = {**model.stored_table(), "target": model.targets_}
    return {
        key: {name: cells[at] for name, cells in columns.items()}
        for at, key in enumerate(model.ids_.tolist())
    }


def test_add_stores_new_rows_and_replaces_old_ones(cli):
    assert "Added 60 rows and corrected 0" in cli("add loans new.csv").out
    before = stored("loans")
    assert "Added 0 rows and corrected 60" in cli("add loans new.csv").out
    assert stored("loans") == before
    assert len(before) == 260


def test_a_correction_needs_only_the_id_and_what_changes(cli):
    expected = stored("loans")
    other = {"good": "bad", "bad": "good"}[expected["000037"]["target"]]
    Path("fix.csv").write_text(
        f"Customer,Outcome,income,why\n000037,{other.upper()},,typo\n000074,,12.5,raise\n"
    )
    assert "corrected 2" in cli("add loans fix.csv").out
    expected["000037"]["target"], expected["000074"]["income"] = other, 12.5
    assert stored("loans") == expected


def test_rows_without_ids_are_corrected_by_number(cli):
    expected = stored("limits")
    Path("fix.csv").write_text("row,limit\n3,1234\n")
    assert "from 200" in cli("add limits fix.csv --id row").out
    expected[200] = expected.pop(3) | {"target": 1234}
    assert stored("limits") == expected


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        ("add loans fix.csv", "customer,outcome\n000037,bad\n37,bad\n", "no stored row has the id '37'"),
        ("add loans fix.csv", "customer,incom,outcome\n000037,5,bad\n", "Rename it to 'income'"),
        ("add loans fix.csv", "customer,outcome\n000037,bad\n000037,good\n", "twice"),
        ("add loans fix.csv", "customer,x\n000037,bad\n", "none of the model's columns"),
        ("add limits fix.csv", "row,limit\n3,1\n", "no column called"),
        ("add limits fix.csv --id row", "row,limit\n3,1\n3,2\n", "twice"),
        ("add limits fix.csv --id row", "row,limit\n900,1\n", "no stored row"),
    ],
)
def test_a_doubtful_correction_changes_nothing(cli, line, content, message):
    Path("fix.csv").write_text(content)
    model = Path(line.split()[1])
    before = model.read_bytes()
    assert message in cli(line, status=2).err
    assert model.read_bytes() == before


def test_a_removed_row_is_gone_from_the_file(cli, folder):
    traces = [b"000111", b"number 3x", stored("loans")["000111"]["income"].tobytes()]
    assert all(trace in Path("loans").read_bytes() for trace in traces)
    assert "Erased 1 row" in cli("remove loans 000111").out
    assert not any(trace in Path("loans").read_bytes() for trace in traces[:2])
    cli("refit loans")
    assert not any(trace in Path("loans").read_bytes() for trace in traces)
    assert len(stored("loans")) == 199
    assert not list(folder.glob(".*"))


def test_refit_learns_from_the_rows_now_stored(cli):
    cli("add loans new.csv")
    before = set(nearkin.load("loans").held_out_.ids)
    assert "260 stored rows" in cli("refit loans").out
    assert max(before) < "007400" <= max(nearkin.load("loans").held_out_.ids)
