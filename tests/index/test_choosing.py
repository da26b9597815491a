"""What `recall=` and `memory=` choose, what is reported, and which options are refused."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from index.recalling import HEIGHT, LABELS, LOTS, POOL, QUERIES, assert_promise, built
from scipy import sparse

import nearkin
from nearkin import Index
from nearkin.search import streaming
from nearkin.search.approximate.tuning import is_enough, least_passing
from nearkin.storage import reading

RANDOM = np.random.default_rng(0)


def smooth(count, width, dimensions):
    """Rows that spread over few dimensions, though not along the columns."""
    mixing = np.random.default_rng(1).standard_normal((dimensions, width), np.float32)
    return RANDOM.standard_normal((count, dimensions), np.float32) @ mixing


def test_a_recall_alone_chooses_lists_where_they_pay():
    rows = smooth(60_000, 48, 12)
    stages = []
    index = Index(rows[500:], recall=0.9, progress=lambda stage, fraction: stages.append(fraction))
    assert (index.plan.algorithm, repr(index)) == (
        "ivf",
        "Index(59,500 x 48, metric='euclidean', recall=0.9)",
    )
    edges = Index(rows[500:]).search(rows[:500])[0][:, -1:]
    assert 0.89 <= np.mean(index.search(rows[:500])[0] <= edges) < 1
    assert stages == sorted(stages) and (stages[0], stages[-1]) == (0, 1)


@pytest.mark.parametrize(
    ("rows", "metric", "reason"),
    [
        (POOL[:1000], "euclidean", "so few rows"),
        (POOL[:, :3], "euclidean", "so few rows or columns"),
        (POOL, "manhattan", "not manhattan"),
        (sparse.csr_array(POOL[:100]), "cosine", "dense rows"),
        (RANDOM.standard_normal((5000, 100), np.float32), "euclidean", "exact search is as fast"),
    ],
)
def test_exact_search_is_chosen_where_it_is_as_fast_and_says_why(rows, metric, reason, tmp_path):
    index = Index(rows, metric, recall=0.99)
    index.save(tmp_path / "index")
    for each in index, nearkin.load(tmp_path / "index"), pickle.loads(pickle.dumps(index)):
        assert reason in each.plan.reason and (each.plan.effort, each.recall) == (None, 0.99)
        np.testing.assert_equal(each.search(rows[:100]), Index(rows, metric).search(rows[:100]))


def test_an_index_that_starts_empty_becomes_approximate():
    index = Index(POOL[:0], algorithm="ivf")
    for first in range(0, HEIGHT, 500):
        index.add(POOL[first : first + 500])
    assert index.plan.algorithm == "ivf"
    assert_promise(index)


def test_a_budget_that_the_vectors_exceed_keeps_them_on_disk(monkeypatch):
    monkeypatch.setattr(streaming, "_WORTH_A_FILE_BYTES", 0)
    assert built("auto", recall=0.9, memory="1GB").plan.algorithm != "ivf_pq"
    index = built("auto", recall=0.9, memory="0.5 MB")
    assert index.plan[:2] == ("ivf_pq", "the vectors do not fit the memory budget")
    assert_promise(index)
    for lots in 5, 300:
        assert_promise(index, where={"lot": {"<": lots}}, allowed=lots > LOTS)
    np.testing.assert_equal(index.search_radius(QUERIES, 2.0), built("brute").search_radius(QUERIES, 2.0))

    rows = smooth(10_000, 256, 8)
    tracemalloc.start()
    index = Index(rows, recall=0.9, memory=rows.nbytes // 4)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 0.75 * rows.nbytes  # most of it is rounding to huge pages, which are never touched


def test_vectors_on_disk_are_verified_as_they_are_returned(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_FILE_BYTES", 0)
    rows, path = smooth(4000, 256, 8), tmp_path / "index"
    rows[2000:] += 100
    Index(rows, algorithm="ivf_pq").save(path)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(rows[-900].tobytes()))
        file.write(b"\0\0")
    index = nearkin.load(path)
    assert index.search(rows[5])[1][0] == 5
    for use in (
        lambda: index.search(rows[-900]),
        lambda: index.vectors(3100),
        lambda: index.search_radius(rows[5], 1),
        lambda: index.save(path),
    ):
        with pytest.raises(ValueError, match="is damaged"):
            use()


def test_a_copy_is_edited_apart_and_notes_are_kept(tmp_path):
    index = Index(POOL[:20], metadata={"word": ["a"] * 20})
    index.add(POOL[20], metadata={"word": "b"})
    index.notes["model"] = "small"
    other = copy.copy(index)
    index.add(POOL[21], 50, {"word": "c"}), other.add(POOL[22], 60, {"word": "d"}), other.remove(0)
    assert (index.metadata(50), other.metadata(60)) == ({"word": "c"}, {"word": "d"})
    assert (index.ids[[0, -1]].tolist(), other.ids[[0, -1]].tolist()) == ([0, 50], [1, 60])
    other.save(tmp_path / "index")
    loaded = nearkin.load(tmp_path / "index")
    assert (loaded.notes, loaded.column_kinds, loaded.id_type) == ({"model": "small"}, {"word": "text"}, int)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 95}, "such as 0.95"),
        ({"recall": 0}, "above 0"),
        ({"recall": np.nan}, "above 0"),
        ({"algorithm": "hnsw", "metric": "manhattan"}, "not manhattan"),
        ({"algorithm": "hnsw", "lists": 10}, "lists is for the algorithm 'ivf' or 'ivf_pq'"),
        ({"recall": 0.9, "degree": 16}, "degree is for the algorithm 'hnsw'"),
        ({"memory": "1GB"}, "or a recall below 1"),
        ({"recall": 0.9, "memory": "plenty"}, "such as '2GB'"),
        ({"algorithm": "ivf", "lists": 0}, "1 or more"),
        ({"algorithm": "ivf", "reduction": "umap"}, "choose from pca"),
        ({"algorithm": "ivf", "reduced_width": 4}, "needs a reduction"),
        ({"algorithm": "ivf", "reduction": "pca", "reduced_width": 99}, "only 24 columns"),
        ({"recall": 0.9, "sample_queries": QUERIES[:5]}, "too few"),
        ({"recall": 0.9, "sample_queries": QUERIES[:, :5]}, "have 5 columns"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Index(POOL[:100], **options)


def test_every_estimator_with_an_algorithm_takes_the_approximate_ones():
    kinds = [getattr(nearkin, name) for name in nearkin.__all__ if "Neighbors" in name or "Outlier" in name]
    assert len(kinds) >= 10
    for kind in kinds:
        model = kind(algorithm="ivf", recall=0.9).fit(POOL[:300], LABELS[:300])
        best = getattr(model, "best_estimator_", model)
        assert (best[-1] if hasattr(best, "steps") else best).algorithm_ == "ivf"


def test_shared_ties_stay_probabilities_when_nearer_rows_were_missed():
    rows, labels = POOL[:3000, :10].round(), LOTS[:3000] % 3
    model = nearkin.KNeighborsClassifier(algorithm="ivf", recall=0.3, ties="share").fit(rows, labels)
    shares = model.predict_proba(QUERIES[:, :10].round())
    assert shares.min() >= 0
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@pytest.mark.parametrize("guess", [1, 20, 900])
def test_the_search_for_an_effort_finds_the_least_within_a_few_percent(guess):
    for needed in 1, 2, 7, 64, 999, 1000:
        assert needed <= least_passing(lambda e, n=needed: e >= n, guess, 1, 1000, 1.12) <= needed * 1.06
    assert least_passing(lambda effort: False, guess, 1, 1000, 2) is None


def test_few_samples_must_show_more_than_the_target():
    assert is_enough(np.tile([0.9, 1, 1, 0.92], 256), 0.95)
    assert not is_enough(np.tile([0.9, 1, 1, 0.92], 12), 0.95)
