from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from serving import serving

import nearkin
from nearkin.server.options import Policy
from nearkin.server.services import open_service


def _serving(path, access=None, load=nearkin.load, **policy):
    policy = Policy(**{"most_rows": 5000, "most_k": 400} | policy)
    return serving(path, partial(open_service, load=load, policy=policy), access)


@pytest.fixture
def serve():
    """Starts servers that stop when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(_serving(*arguments, **options))


@pytest.fixture(scope="session")
def customers():
    random = np.random.default_rng(0)
    return [
        {
            "customer": f"{number * 37:06d}",
            "income": round(random.normal(3000, 900), 2),
            "home": str(random.choice(["owner", "None", "rent"])),
            "since": str(np.datetime64("2020-01-01") + random.integers(1000)),
            "remark": f"rang us on line number {number}x",
        }
        for number in range(230)
    ]


@pytest.fixture(scope="session")
def files(customers, tmp_path_factory):
    """The classifier `loans`, the regressor `limits` and the index `documents`."""
    folder, past, random = tmp_path_factory.mktemp("served"), customers[:200], np.random.default_rng(1)
    worth = np.array([row["income"] + 900 * (row["home"] == "owner") for row in past])
    with pytest.warns(UserWarning, match="remark"):
        outcomes = np.where(worth + random.normal(0, 300, 200) > 3100, "good", "bad")
        nearkin.AutoClassifier(id_column="customer").fit(past, outcomes).save(folder / "loans")
        limits = nearkin.AutoRegressor(id_column="customer", same="home", time="since")
        limits.fit(past, worth + random.normal(0, 300, 200)).save(folder / "limits")
    metadata = {
        "language": random.choice(["en", "fr", None], 300).tolist(),
        "year": random.integers(2000, 2026, 300),
        "added": np.datetime64("2024-01-01") + np.arange(300),
    }
    ids = [f"doc-{number}" for number in range(300)]
    nearkin.Index(random.normal(size=(300, 4)), ids=ids, metadata=metadata).save(folder / "documents")
    return folder


@pytest.fixture(scope="session")
def loans(files):
    with _serving(files / "loans") as client:
        yield client


@pytest.fixture(scope="session")
def limits(files):
    with _serving(files / "limits") as client:
        yield client


@pytest.fixture(scope="session")
def documents(files):
    with _serving(files / "documents") as client:
        yield client
