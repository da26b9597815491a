import csv
import io
import shutil
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from nearkin.cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    folder, random, count = tmp_path_factory.mktemp("cli"), np.random.default_rng(0), 260
    income, home = random.normal(3000, 900, count).round(2), random.choice(["owner", "None", "rent"], count)
    table = pl.DataFrame(
        {
            "customer": [f"{number * 37:06d}" for number in range(count)],
            "income": income,
            "home": home,
            "since": np.datetime64("2020-01-01") + random.integers(1000, size=count),
            "remark": [f"rang us on line number {number}x" for number in range(count)],
            "outcome": np.where(income + 900 * (home == "owner") > 3100, "good", "bad"),
            "limit": (2 * income + 2000 * (home == "owner") + random.normal(0, 200, count)).round(),
        }
    )
    table[:200].write_csv(folder / "past.csv")
    table[200:].write_csv(folder / "new.csv")
    fit = ["fit", str(folder / "past.csv"), "--target"]
    assert run([*fit, "outcome", "--id", "customer", "--drop", "limit", "-o", str(folder / "loans")]) == 0
    assert run([*fit, "limit", "--same", "home", "--drop", "outcome", "-o", str(folder / "limits")]) == 0
    return folder


@pytest.fixture(autouse=True)
def folder(_originals, tmp_path, monkeypatch):
    """A scratch folder with past.csv, new.csv, the classifier `loans` and the regressor `limits`."""
    shutil.copytree(_originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(capsys):
    def call(line, *more, status=0):
        capsys.readouterr()
        outcome = Outcome(run([*line.split(), *more]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def refused(cli, folder):
    """Run a command that must fail with one line and change no file, and return that line."""

    def call(line):
        before = {path: path.read_bytes() for path in folder.iterdir()}
        done = cli(line, status=2)
        assert (done.out, len(done.err.splitlines())) == ("", 1), done.err
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
        return done.err

    return call
