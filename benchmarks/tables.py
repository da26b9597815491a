"""Measure AutoClassifier and AutoRegressor, at their defaults, against a random forest and CatBoost.

    python benchmarks/tables.py [PART ...] --data FOLDER [--split N] [--peers FILE] [--tables NAME ...]

FOLDER holds a Parquet file for each table, with the label in `target`. A split shuffles with seed N,
keeps 8,000 rows, and tests on the last quarter. Error is the root Brier score or the RMSE.

The peers take several minutes. With --peers, their results on this split are read from FILE, and those
that it lacks are added to it. Fit times compare fairly only when the peers were fitted in the same run.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from timing import SETTLE_SECONDS, best_seconds, duration, geometric_mean, print_header, print_row

import nearkin
from nearkin.tables import DataWarning


def split(path, seed, noise=0):
    frame = pd.read_parquet(path).sample(frac=1, random_state=seed)[:8000].reset_index(drop=True)
    y = frame.pop("target").to_numpy()
    extra = np.random.default_rng(seed).normal(size=(len(frame), noise))
    frame = pd.concat([frame, pd.DataFrame(extra).add_prefix("noise")], axis=1)
    cut = len(frame) * 3 // 4
    return frame[:cut], y[:cut], frame[cut:], y[cut:]


def error(model, X, y):
    if y.dtype == float:
        return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))
    truth = y[:, None] == model.classes_
    return float(np.sqrt((((model.predict_proba(X) - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)).mean()))


def timed_fit(model, X, y):
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    model.fit(X, y)
    return model, time.perf_counter() - start


def auto_for(y):
    return nearkin.AutoRegressor() if y.dtype == float else nearkin.AutoClassifier()


@cache
def ours(path, seed):
    X, y, _, _ = split(path, seed)
    return timed_fit(auto_for(y), X, y)


def fit_peers(X, y, new, truth):
    import catboost
    from sklearn import ensemble

    amounts = y.dtype == float
    coded = pd.get_dummies(pd.concat([X, new]), dtype=float).to_numpy()
    if amounts:
        forest = ensemble.RandomForestRegressor(300, max_features=0.5, n_jobs=-1, random_state=0)
    else:
        forest = ensemble.RandomForestClassifier(300, n_jobs=-1, random_state=0)
    forest.fit(coded[: len(X)], y)
    words = [name for name in X if X[name].dtype != float]
    X, new = (frame.fillna(dict.fromkeys(words, "blank")) for frame in (X, new))
    booster = catboost.CatBoostRegressor if amounts else catboost.CatBoostClassifier
    booster, seconds = timed_fit(booster(cat_features=words, verbose=0, allow_writing_files=False), X, y)
    return {
        "forest": error(forest, coded[len(X) :], truth),
        "catboost": error(booster, new, truth),
        "catboost_fit_seconds": seconds,
    }


def check_vote(model, X):
    """The prediction must be what the listed cases say."""
    for why, prediction in zip(model.explain(X[:5]), model.predict(X[:5]), strict=True):
        if why.probabilities is None:
            np.testing.assert_allclose(why.weights @ (why.targets + why.adjustments), prediction, atol=1e-6)
        else:
            assert prediction == max(
                why.probabilities, key=lambda label: why.weights @ (why.targets == label)
            )


def accuracy(options):
    recorded = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    source = "recorded" if any(path.stem in recorded for path in options.paths) else "this run"
    print_header("Table", "Error", "To the forest's", "To CatBoost's", "Fit", f"CatBoost's fit ({source})")
    rows = []
    for path in options.paths:
        X, y, new, truth = split(path, options.split)
        if path.stem not in recorded:
            recorded[path.stem] = fit_peers(X, y, new, truth)
            if options.peers:
                options.peers.write_text(json.dumps(recorded, indent=1))
        peers = recorded[path.stem]
        model, seconds = ours(path, options.split)
        check_vote(model, new)
        own = error(model, new, truth)
        rows.append((own / peers["forest"], own / peers["catboost"], seconds, peers["catboost_fit_seconds"]))
        print_row(path.stem, f"{own:.4g}", *(f"{x:.3f}" for x in rows[-1][:2]), *map(duration, rows[-1][2:]))
    to_forest, to_catboost, seconds, theirs = zip(*rows, strict=True)
    print_header("Measure", "Result", "Target")
    print_row("Geometric mean error, to the forest's", f"{geometric_mean(to_forest):.3f}", "0.85 or less")
    print_row("Geometric mean error, to CatBoost's", f"{geometric_mean(to_catboost):.3f}", "0.97 or less")
    print_row("Worst table, to the forest's", f"{max(to_forest):.3f}", "1.05 or less")
    print_row(
        f"Fit time in all, to CatBoost's ({source})", f"{sum(seconds) / sum(theirs):.2f}", "0.5 or less"
    )


def noise(options):
    print_header("Table", "Error with 50 columns of noise, to the error without")
    ratios = []
    for path in options.paths:
        X, y, new, truth = split(path, options.split, noise=50)
        clean = error(ours(path, options.split)[0], new, truth)
        ratios.append(error(auto_for(y).fit(X, y), new, truth) / clean)
        print_row(path.stem, f"{ratios[-1]:.3f}")
    print_row("Mean (target: 1.03 or less)", f"{np.mean(ratios):.3f}")


def coverage(options):
    print_header("Table", "90% coverage", "On the most unusual fifth", "Mean set size", "Marked unusual")
    intervals, sets = [], []
    for path in options.paths:
        _, _, new, truth = split(path, options.split)
        assessment, size = ours(path, options.split)[0].assess(new), None
        if truth.dtype == float:
            low, high = assessment.intervals(0.9).T
            covered = (low <= truth) & (truth <= high)
        else:
            chosen = assessment.sets(0.9)
            assert all(chosen), "a set is empty"
            covered = np.array([label in labels for label, labels in zip(truth, chosen, strict=True)])
            size = np.mean([len(labels) for labels in chosen])
        oddest = covered[np.argsort(-assessment.unusualness, kind="stable")[: len(truth) // 5]].mean()
        (sets if size else intervals).append((covered.mean(), size or oddest))
        shares = f"{covered.mean():.1%}", f"{oddest:.1%}"
        print_row(path.stem, *shares, f"{size:.2f}" if size else "", f"{assessment.unusual.mean():.1%}")
    print_header("Mean over tables", "Result", "Target")
    if intervals:
        overall, oddest = np.mean(intervals, axis=0)
        print_row("Intervals: coverage", f"{overall:.1%}", "88 to 92%")
        print_row("Intervals: coverage on the most unusual fifth", f"{oddest:.1%}", "85% or more")
    if sets:
        overall, size = np.mean(sets, axis=0)
        print_row("Sets: coverage", f"{overall:.1%}", "88% or more")
        print_row("Sets: size", f"{size:.2f}", "")


def synthetic(count, seed):
    """Twenty columns, of which half matter."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 20))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] > 0.5) + X[:, 4:10].sum(axis=1) / 3
    return pd.DataFrame(X).add_prefix("x"), signal + random.normal(0, 0.3, count)


def predict(options):
    print_header("Prediction against 50,000 stored rows of 20 columns", "Time", "Target")
    (X, y), (new, truth) = synthetic(50_000, 0), synthetic(100_000, 1)
    rows = [new[row : row + 1] for row in range(200)]
    for stored, wanted in (y, truth), (y > 0, truth > 0):
        model = auto_for(stored).fit(X, stored)
        check_vote(model, new)
        assert model.score(new[:5000], wanted[:5000]) > 0.85
        seconds = best_seconds(lambda model=model: [model.predict(row) for row in rows])[0]
        print_row(f"{type(model).__name__}, one row", duration(seconds / len(rows)), "2 ms")
        seconds = best_seconds(lambda model=model: model.predict(new))[0]
        print_row(f"{type(model).__name__}, 100,000 rows", duration(seconds), "5 s")


def large(options):
    if not options.alone:
        # In a process of its own, so that the peak of memory is this fit's.
        subprocess.run([sys.executable, __file__, "--alone", "large"], check=True)
        return
    model, seconds = timed_fit(nearkin.AutoRegressor(), *synthetic(1_000_000, 0))
    score = model.score(*synthetic(5000, 1))
    assert score > 0.9
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print_header("Fit on 1,000,000 x 20", "Result", "Target")
    print_row("Time", duration(seconds), "120 s")
    print_row("Peak memory of the process", f"{peak / 1e9:.2f} GB", "3 GB")
    print_row("R² on new rows", f"{score:.3f}", "")


ON_TABLES = {"accuracy": accuracy, "noise": noise, "coverage": coverage}
PARTS = {**ON_TABLES, "predict": predict, "large": large}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", type=int, default=0)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    found = sorted(options.data.glob("*.parquet")) if options.data else []
    options.paths = [path for path in found if path.stem in (options.tables or [path.stem])]
    if not options.paths and set(parts) & set(ON_TABLES):
        parser.error("--data must name a folder of Parquet files")
    warnings.simplefilter("ignore", DataWarning)
    X, y = synthetic(3000, 0)
    for targets in y, y > 0:
        auto_for(targets).fit(X, targets).predict(X)  # so that no timing includes compiling
    for part in parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
