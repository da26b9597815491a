"""Time the scikit-learn estimators against the faster of scikit-learn and scikit-learn-intelex.

    python benchmarks/estimators.py [--data FOLDER] [PART ...]

Each job is written once and run on each library. Our answers are checked against scikit-learn's.
FOLDER holds cities.npz; without it, the places are random.
"""

import argparse
import logging
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.impute
import sklearn.neighbors
import sklearnex.neighbors
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV
from timing import best_seconds, duration, print_header, print_row

import nearkin

THREADS = len(os.sched_getaffinity(0))
SERIAL, THREADED, BRUTE = {}, {"n_jobs": THREADS}, {"algorithm": "brute"}


class Job(NamedTuple):
    name: str
    target: float
    public: str  # the class or function that is timed
    prepare: Callable[[Any], Callable[[], Any]]  # from that to the work to time
    settings: tuple[dict[str, Any], ...] = (THREADED,)  # the peers get the best of these
    answer: Callable[[Any], Any] = np.asarray  # the part of the result that ties leave alone
    calls: int = 1


def whole(run: Callable[[Any], Any]) -> Callable[[Any], Callable[[], Any]]:
    """A job with no untimed preparation."""
    return lambda make: partial(run, make)


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape)


def labelled(count: int, width: int, classes: int = 2) -> tuple[Any, Any]:
    informative = {"n_informative": min(width, 6), "n_redundant": 0, "n_clusters_per_class": 1}
    return make_classification(count, width, n_classes=classes, flip_y=0.1, random_state=0, **informative)


def first(result: Any) -> Any:
    return result[0]


def sums(parts: Any) -> Any:
    return [part.sum() for part in parts]


def graph_sums(graph: Any) -> Any:
    return graph.sum(axis=1)


def tuning(_: Path | None) -> Iterator[Job]:
    X, y = labelled(3750, 8)
    grid = {
        "n_neighbors": [5, 15, 31, 51, 75, 101, 151],
        "weights": ["uniform", "distance"],
        "metric": ["euclidean", "manhattan"],
    }

    def search(scoring: str, make: Any) -> Any:
        plain = make()
        if isinstance(plain, nearkin.KNeighborsClassifier):
            tuned = nearkin.KNeighborsClassifierCV(**grid, cv=5, scoring=scoring)
        else:
            # Whole fits in parallel use the cores better than threads within each.
            tuned = GridSearchCV(plain, grid, cv=5, scoring=scoring, n_jobs=THREADS)
        return tuned.fit(X, y).cv_results_["mean_test_score"]

    name = "3,750 x 8, 28 candidates, 5 folds"
    yield Job(f"{name}, ROC AUC", 30, "KNeighborsClassifier", whole(partial(search, "roc_auc")), (SERIAL,))
    yield Job(
        f"{name}, Matthews correlation",
        1,
        "KNeighborsClassifier",
        whole(partial(search, "matthews_corrcoef")),
        (SERIAL,),
    )


def one_row(_: Path | None) -> Iterator[Job]:
    def each_row(X: Any, y: Any, method: str, make: Any) -> Callable[[], Any]:
        call = getattr(make().fit(X[100:], y[100:]), method)
        rows = [X[row : row + 1] for row in range(100)]
        return lambda: [call(row) for row in rows]

    X, y = labelled(3850, 8)
    frame = pd.DataFrame(X).add_prefix("column ")
    for name, target, public, case in [
        ("`predict`, 3,750 x 8", 10, "KNeighborsClassifier", (X, y, "predict")),
        ("`predict`, 20,000 x 30", 10, "KNeighborsClassifier", (*labelled(20_100, 30), "predict")),
        ("`predict`, 3,750 x 8, regression", 10, "KNeighborsRegressor", (X, X[:, 0], "predict")),
        ("`predict`, 3,750 x 8, a DataFrame", 10, "KNeighborsClassifier", (frame, y, "predict")),
        ("`predict_proba`, 3,750 x 8", 1, "KNeighborsClassifier", (X, y, "predict_proba")),
    ]:
        yield Job(f"One row: {name}", target, public, partial(each_row, *case), (SERIAL,), calls=100)


def radius(_: Path | None) -> Iterator[Job]:
    def search(X: Any, new: Any, reach: float, make: Any) -> Any:
        return make(radius=reach).fit(X).radius_neighbors(new)

    for count, width, queries, reach in (200_000, 3, 50_000, 0.1), (50_000, 32, 2000, 4.8):
        work = whole(partial(search, normal(count, width), normal(queries, width), reach))
        name = f"Radius search, {count:,} x {width}, {queries:,} queries"
        yield Job(name, 3, "NearestNeighbors", work, answer=lambda found: sums(found[0]))


def graphs(_: Path | None) -> Iterator[Job]:
    def linked(X: Any, make: Any) -> Any:
        return make(n_neighbors=15).fit(X).kneighbors_graph(mode="distance")

    for shape in (100_000, 3), (20_000, 32):
        name = "Self-query graph, {:,} x {}, k=15".format(*shape)
        yield Job(name, 3, "NearestNeighbors", whole(partial(linked, normal(*shape))), answer=graph_sums)
    X = normal(100_000, 3)
    work = whole(lambda graph: graph(X, 0.1, mode="distance"))
    yield Job("Self-query radius graph, 100,000 x 3", 3, "radius_neighbors_graph", work, answer=graph_sums)


def haversine(data: Path | None) -> Iterator[Job]:
    if data:
        with np.load(data / "cities.npz") as file:
            places, new = (np.radians(file[part].astype(np.float64)) for part in ("train", "test"))
    else:
        places, new = np.split(normal(200_000, 2) * [0.3, 0.6], [190_000])
    name = f"Haversine, {len(places):,} {'cities' if data else 'random places'}, {len(new):,} queries"
    work = whole(lambda make: make(metric="haversine").fit(places).kneighbors(new, 10))
    yield Job(f"{name}, k=10", 3, "NearestNeighbors", work, answer=first)
    work = whole(lambda make: make(metric="haversine").fit(places).radius_neighbors(new, 20 / 6371))
    yield Job(f"{name}, 20 km", 3, "NearestNeighbors", work, answer=lambda found: sums(found[0]))


def outliers(_: Path | None) -> Iterator[Job]:
    for shape in (100_000, 3), (20_000, 8), (20_000, 32):
        work = whole(partial(lambda X, make: make().fit(X).negative_outlier_factor_, normal(*shape)))
        settings = (THREADED, BRUTE) if shape[1] == 8 else (THREADED,)
        yield Job("Outlier scores, {:,} x {}".format(*shape), 3, "LocalOutlierFactor", work, settings)


def imputing(_: Path | None) -> Iterator[Job]:
    for shape, share in ((8000, 8), 0.25), ((5000, 40), 0.05):
        X = np.where(np.random.default_rng(0).random(shape) < share, np.nan, normal(*shape))
        work = whole(partial(lambda X, make: make().fit_transform(X), X))
        name = "Imputing {:,} x {}, {:.0%} missing".format(*shape, share)
        yield Job(name, 3, "KNNImputer", work, (SERIAL,))


def text(_: Path | None) -> Iterator[Job]:
    """Documents of about 120 words, drawn by Zipf's law from 50,000."""
    rng, count, vocabulary = np.random.default_rng(0), 51_000, 50_000
    frequencies = 1 / np.arange(3, vocabulary + 3)
    documents = np.repeat(np.arange(count), rng.integers(20, 220, count))
    words = rng.choice(vocabulary, len(documents), p=frequencies / frequencies.sum())
    counts = sparse.csr_matrix((np.ones(len(words)), (documents, words)))
    rows = TfidfTransformer().fit_transform(counts)
    X, new = rows[1000:], rows[:1000]
    work = whole(lambda make: make(metric="cosine").fit(X).kneighbors(new, 10))
    yield Job(
        "Sparse cosine, 50,000 documents, 1,000 queries",
        3,
        "NearestNeighbors",
        work,
        (SERIAL, THREADED),
        first,
    )


def voting(_: Path | None) -> Iterator[Job]:
    def predicted(X: Any, y: Any, new: Any, method: str, options: dict[str, Any], make: Any) -> Any:
        return getattr(make(**options).fit(X, y), method)(new)

    X, y = labelled(20_000, 6, classes=10)
    new, words = normal(5000, 6), np.array([f"class {label}" for label in y], object)
    few = X[:30], y[:30], normal(100_000, 6)
    weighted, wide = {"n_neighbors": 50, "weights": "distance"}, {"radius": 1.2, "outlier_label": 0}
    for name, public, case in [
        ("100 rows, 50 queries", "KNeighborsClassifier", (X[:100], y[:100], new[:50], "predict", {})),
        ("30 rows, 100,000 queries", "KNeighborsClassifier", (*few, "predict", {})),
        ("text labels", "KNeighborsClassifier", (X, words, new, "predict_proba", {})),
        ("k=50, distance weights", "KNeighborsClassifier", (X, y, new, "predict_proba", weighted)),
        ("six outputs", "KNeighborsRegressor", (X, X**2, new, "predict", {})),
        ("radius classifier", "RadiusNeighborsClassifier", (X, y, new, "predict", wide)),
        ("radius regressor", "RadiusNeighborsRegressor", (X, X[:, 0], X[:5000], "predict", {"radius": 1.2})),
    ]:
        yield Job(f"Fit and predict: {name}", 1, public, whole(partial(predicted, *case)), (SERIAL, THREADED))


def metrics(_: Path | None) -> Iterator[Job]:
    def distances(X: Any, new: Any, options: dict[str, Any], make: Any) -> Any:
        return make(**options).fit(X).kneighbors(new)[0]

    X, new = normal(10_000, 12), normal(500, 12)
    gaps = [np.where(rows[::-1] > 1.5, np.nan, rows) for rows in (X, new)]
    flags = normal(10_000, 64) > 0.5, normal(500, 64) > 0.5
    matrix = pairwise_distances(X[:3000])
    graph = sklearn.neighbors.KNeighborsTransformer(n_neighbors=30).fit_transform(X)
    thin = [sparse.csr_array(np.where(rows > 2, rows, 0)) for rows in (normal(10_000, 500), normal(500, 500))]
    for name, rows, options in [
        ("Minkowski, p=3", (X, new), {"p": 3}),
        ("weighted Minkowski", (X, new), {"p": 1, "metric_params": {"w": np.arange(1.0, 13)}}),
        ("Mahalanobis", (X, new), {"metric": "mahalanobis", "metric_params": {"VI": np.cov(new.T)}}),
        *((name, (X, new), {"metric": name}) for name in ("chebyshev", "correlation", "canberra")),
        ("braycurtis", (abs(X), abs(new)), {"metric": "braycurtis"}),
        ("jaccard", flags, {"metric": "jaccard"}),
        ("nan_euclidean", gaps, {"metric": "nan_euclidean"}),
        ("a function", (X[:1000], new[:30]), {"metric": lambda a, b: np.abs(a - b).sum()}),
        ("precomputed matrix", (matrix, matrix[:1000]), {"metric": "precomputed"}),
        ("precomputed graph", (graph, graph), {"metric": "precomputed"}),
        *((f"sparse {name}", thin, {"metric": name}) for name in ("euclidean", "manhattan")),
    ]:
        work = whole(partial(distances, *rows, options))
        # The first setting gives the reference, and with threads scikit-learn gets Mahalanobis wrong.
        yield Job(f"Metric: {name}", 1, "NearestNeighbors", work, (BRUTE, THREADED))


def others(_: Path | None) -> Iterator[Job]:
    def queried(X: Any, new: Any, tree: Any) -> Any:
        return tree(X).query(new, 5)[0]

    X, new = normal(100_000, 3), normal(20_000, 3)
    for name in "KDTree", "BallTree":
        yield Job(f"`{name}.query`, 100,000 x 3", 1, name, whole(partial(queried, X, new)), (SERIAL,))
    work = whole(lambda tree: tree(X).query_radius(new, 0.2))
    yield Job("`KDTree.query_radius`", 1, "KDTree", work, (SERIAL,), sums)
    work = whole(lambda tree: tree(X).query_radius(new[:2000], 1.0, count_only=True))
    yield Job("`KDTree.query_radius`, counts of thousands", 1, "KDTree", work, (SERIAL,))
    work = whole(lambda make: make().fit_transform(new))
    yield Job("`KNeighborsTransformer`, 20,000 x 3", 1, "KNeighborsTransformer", work, answer=graph_sums)

    def reloaded(make: Any) -> Callable[[], Any]:
        model = make().fit(X)
        return lambda: pickle.loads(pickle.dumps(model)).kneighbors(new[:10])[0]

    yield Job("Pickle, load and ask, 100,000 x 3", 1, "NearestNeighbors", reloaded, (SERIAL,))


PARTS = {
    part.__name__: part
    for part in (
        tuning,
        one_row,
        radius,
        graphs,
        haversine,
        outliers,
        imputing,
        text,
        voting,
        metrics,
        others,
    )
}
PEERS = {"scikit-learn": (sklearn.neighbors, sklearn.impute), "intelex": (sklearnex.neighbors,)}


def run(job: Job) -> bool:
    """Print the job's row, and say whether our answer was right."""
    work = job.prepare(getattr(nearkin, job.public))
    work()  # compiles
    ours, result = best_seconds(work, budget=0.4)
    timed = [
        (*best_seconds(job.prepare(partial(getattr(module, job.public), **settings)), budget=0.3), peer)
        for peer, modules in PEERS.items()
        for module in modules
        if hasattr(module, job.public)
        for settings in job.settings
    ]
    # scikit-learn's brute force expands the square, which loses about half of the digits.
    right = np.allclose(job.answer(result), job.answer(timed[0][1]), rtol=1e-6, atol=1e-7)
    theirs, _, peer = min(timed, key=first)
    times = duration(ours / job.calls), f"{duration(theirs / job.calls)} ({peer})"
    print_row(job.name, *times, f"{theirs / ours:.1f}x", f"{job.target}x", "same" if right else "DIFFERENT")
    return right


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    warnings.simplefilter("ignore")
    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    print_header("Work", "nearkin", "Fastest peer", "Ratio", "Target", "Answers")
    right = [run(job) for part in options.parts or PARTS for job in PARTS[part](options.data)]
    sys.exit(0 if all(right) else 1)


if __name__ == "__main__":
    main()
