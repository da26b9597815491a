"""A pytest plugin that runs scikit-learn's neighbour tests on nearkin's classes.

    pytest -p swap --pyargs sklearn.neighbors.tests.test_neighbors --outcomes outcomes.json

It records each case's outcome, and whether the case reached nearkin. A case that fails only because a
message has other words has the outcome "wording": the type of the error or warning, and the rest of the
case, are still checked.
"""

import functools
import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

# Loaded before the swap, so that they keep scikit-learn's own search and can serve as references.
import sklearn.cluster
import sklearn.manifold
import sklearn.neighbors
from sklearn.neighbors import _ball_tree, _base, _kd_tree

from nearkin import estimators
from nearkin.estimators.base import KNeighborsMixin, NeighborsBase
from nearkin.estimators.trees import Tree

cases = {}
current = {}


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


def _noticed(method):
    @functools.wraps(method)
    def noticing(*args, **kwargs):
        current["reached"] = True
        return method(*args, **kwargs)

    return noticing


def _about_any_words(expecting, messages_of):
    @contextmanager
    def lenient(kind=Warning, *, match=None):
        with expecting(kind) as caught:
            yield caught
        if match and not any(re.search(match, message) for message in messages_of(caught)):
            current["other_words"] = True

    return lenient


def pytest_configure():
    for name in set(estimators.__all__) & set(sklearn.neighbors.__all__):
        setattr(sklearn.neighbors, name, getattr(estimators, name))
    _kd_tree.KDTree, _ball_tree.BallTree = estimators.KDTree, estimators.BallTree
    _base.KNeighborsMixin = KNeighborsMixin
    for owner, name in (NeighborsBase, "_rows_to_store"), (NeighborsBase, "_queries"), (Tree, "__init__"):
        setattr(owner, name, _noticed(getattr(owner, name)))
    pytest.raises = _about_any_words(pytest.raises, lambda caught: [str(caught.value)])
    pytest.warns = _about_any_words(pytest.warns, lambda caught: [str(each.message) for each in caught])


def pytest_runtest_logstart():
    current.clear()


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        outcome = "wording" if report.passed and current.get("other_words") else report.outcome
        cases[f"{report.location[0]}::{report.head_line}"] = {
            "outcome": outcome,
            "reached": current.get("reached", False),
            "error": report.longreprtext,
        }


def pytest_sessionfinish(session):
    if path := session.config.getoption("--outcomes"):
        path.write_text(json.dumps(cases))
