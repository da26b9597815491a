import numpy as np
import pandas as pd
import pytest

from nearkin import AutoClassifier, AutoRegressor


def _loans(count=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer": [f"{seed}{number:05d}" for number in range(count)],
            "income": random.lognormal(10, 0.5, count).round(2),
            "debt": random.uniform(0, 1, count).round(3),
            "home": random.choice(["owner", "rent", "None"], count),
            "insured": random.random(count) < 0.5,
            "opened": np.datetime64("2020-01-01") + random.integers(0, 1000, count),
            "noise": random.normal(size=count),
        }
    )
    risk = 4 * frame.debt - 2 * np.log(frame.income / 22_000) + (frame.home == "rent") - 2.3
    labels = np.where(risk + random.normal(0, 0.5, count) > 0, "bad", "good")
    return frame, labels, (100 + 10 * risk + random.normal(size=count)).to_numpy()


@pytest.fixture(scope="session")
def loans():
    """Makes a table, a class for each row, and an amount for each row."""
    return _loans


@pytest.fixture(scope="session")
def classifier():
    """Shared: copy it before editing it."""
    frame, labels, _ = _loans()
    return AutoClassifier(id_column="customer").fit(frame, labels)


@pytest.fixture(scope="session")
def regressor():
    frame, _, amounts = _loans()
    return AutoRegressor(id_column="customer").fit(frame, amounts)
