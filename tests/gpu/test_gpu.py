"""The GPU gives the CPU's answers, to the bit."""

import json
import os
import pickle
import subprocess
import sys

import naive
import numpy as np
import pytest
from search import checking, test_contract
from search.checking import assert_same, scopes

import nearkin
from nearkin.cli import run
from nearkin.metrics import resolve_metric
from nearkin.search import EVERY_ROW, Searcher
from nearkin.search.devices import on_device

METRICS = ["euclidean", "cosine", "inner_product", "manhattan"]
SHAPES = {
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e9,
    "ties": lambda rng, shape: rng.integers(-1, 2, shape) * (rng.random((shape[0], 1)) < 0.9),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e5 * rng.integers(0, 9, (shape[0], 1)),
    "near copies": lambda rng, shape: (
        rng.normal(size=(9, shape[1]))[rng.integers(0, 9, shape[0])] * (1 + 1e-4 * rng.normal(size=shape))
    ),
}


def normal(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


@pytest.fixture
def size(device):
    """A real device gets many times the rows that the interpreter has time for."""
    return 100 if device.type == "cuda" else 1


@pytest.fixture
def on_cpu(monkeypatch):
    """The number of queries in each search that the GPU left to the CPU."""
    counts, search = [], Searcher.nearest

    def counting(self, queries, *rest):
        if self.device == "cuda":
            counts.append(len(queries))
        return search(self, queries, *rest)

    monkeypatch.setattr(Searcher, "nearest", counting)
    return counts


def check(rows, queries, metric, k, scope=EVERY_ROW, weights=None):
    metric = resolve_metric(metric, feature_weights=weights)
    found = on_device(Searcher(rows, metric), "cuda").nearest(queries, k, scope)
    assert_same(found, Searcher(rows, metric).nearest(queries, k, scope))
    return found


@pytest.mark.parametrize("metric", [*METRICS, "sqeuclidean"])
def test_answers_are_the_oracles_and_few_rows_are_measured(metric, on_cpu, monkeypatch):
    from nearkin.search.gpu.slab import Slab

    measured, rank = [], Slab._ranked
    monkeypatch.setattr(Slab, "_ranked", lambda *given: measured.append(len(given[-1])) or rank(*given))
    width = 11 if metric == "manhattan" else 70
    rows, queries = normal(1500, width).astype(np.float32), normal(20, width, 1)
    naive.assert_nearest(
        check(rows, queries, metric, 3), naive.distances(rows, queries, metric), 3, atol=1e-13
    )
    assert sum(measured) < 20 * 8
    assert not on_cpu


@pytest.mark.parametrize("shape", test_contract.SHAPES)
def test_the_contract(shape, device, monkeypatch):
    """The suite that holds the CPU to the oracle. The interpreter has time for one metric and one scope."""
    monkeypatch.setattr(checking, "Searcher", lambda *given: on_device(Searcher(*given), "cuda"))
    height, width, count = (5000, 129, 150) if device.type == "cuda" else (40, 5, 3)
    rows = test_contract.SHAPES[shape](np.random.default_rng(0), (height + count, width))
    cases = METRICS, (1, 10, 1024), scopes(height, count).values()
    metrics, ks, some = cases if device.type == "cuda" else (["euclidean"], [3], [EVERY_ROW])
    for metric in metrics:
        checking.check(rows[:height], rows[height:], metric, ks, some, ["auto"])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", METRICS)
def test_hard_data(metric, shape, size, on_cpu):
    rows = SHAPES[shape](np.random.default_rng(0), (600 * size + 4, 6))
    check(rows[4:], rows[:4], metric, 5, weights=[1, 0, 3, 1e-3, 1, 1] if shape == "heavy tails" else None)
    assert not on_cpu


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_the_margin_covers_the_worst_rounding(metric, torch, device):
    """Each value lies just short of half way between two of float16's, so all the errors add up."""
    from nearkin.search.gpu.bounds import Products

    step = 1 + 0.99 * 2.0**-11
    row = np.append(np.full(255, step / 16), np.sqrt(1 - 255 * (step / 16) ** 2))
    rows = torch.tensor(np.array([row, -row, 0 * row]), device=device)
    screen = Products(rows, torch.ones_like(rows[0]), metric)
    halves = screen.asked(rows[:1]).points.double() @ screen.points[0].double()
    assert 0.85 * screen.margin < 2**20 - float(halves) < screen.margin


@pytest.mark.parametrize("name", ["most", "few", "none", "others", "everything"])
def test_scopes(name, size):
    for metric, count in ("euclidean", 18), ("manhattan", 3):
        check(normal(600 * size, 4), normal(count, 4, 1), metric, 6, scopes(600 * size, count)[name])


def test_a_large_k(size):
    check(normal(1300 * size, 3), normal(1, 3, 1), "euclidean", 1100)
    check(normal(5, 1), normal(2, 1, 1), "cosine", 5)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "u8", "f2"])
def test_dtypes(dtype):
    rows = np.abs(normal(140, 9) * 30).astype(int).astype(dtype)
    check(rows[3:], rows[:3], "euclidean", 2)


@pytest.mark.parametrize("metric", METRICS)
def test_extreme_magnitudes_are_left_to_the_cpu(metric, on_cpu):
    rows, queries = normal(50, 3), normal(4, 3, 1) * [[1], [1e200], [1e25], [1]]
    with np.errstate(all="ignore"):  # the interpreter's NumPy would warn of what a device does silently
        check(rows, queries, metric, 2)
        assert on_cpu == [1]
        check(rows * 1e-200, queries * 1e-200, metric, 2)


def test_rows_that_do_not_fit_are_streamed(monkeypatch):
    from nearkin.search.gpu import residence, slab

    free = iter([0, 1 << 40])
    monkeypatch.setattr(residence, "_memory", lambda: (next(free, 0), 8 * 150 * (3 * 12 + 256)))
    monkeypatch.setattr(slab, "_SCORES_AT_ONCE", 3 * 128)
    monkeypatch.setattr(slab, "_PAIRS_AT_ONCE", 30)
    sent, send = [], slab.Slab.__init__
    monkeypatch.setattr(slab.Slab, "__init__", lambda *given: sent.append(len(given[1])) or send(*given))
    rows, queries, scope = np.round(normal(450, 3)), normal(4, 3, 1), scopes(450, 4)["everything"]
    searcher = on_device(Searcher(rows, resolve_metric("euclidean")), "cuda")
    for _ in range(2):
        assert_same(
            searcher.nearest(queries, 9, scope), Searcher(rows, searcher.metric).nearest(queries, 9, scope)
        )
    assert sent == [150] * 5  # one of three stays


def test_an_index_takes_and_returns_tensors(torch, device, tmp_path):
    rows, queries = normal(300, 5).astype(np.float32), torch.tensor(normal(3, 5, 1), device=device).bfloat16()
    given = {"ids": np.arange(300) * 7, "metadata": {"odd": np.arange(300) % 2}}
    index = nearkin.Index(torch.tensor(rows, device=device, requires_grad=True), device="cuda", **given)
    on_cpu = nearkin.Index(rows, **given)
    for each in index, on_cpu:
        each.add(queries[:2])
        each.remove([0, 7])
    for where in None, {"odd": 1}, {"odd": 2}:
        found = index.search(queries, 4, where=where)
        assert [part.device for part in found] == [device] * 2
        assert_same([part.cpu().numpy() for part in found], on_cpu.search(queries, 4, where=where))
    assert index.search(queries[0], 2)[1].shape == (2,)
    assert_same(index.search_radius(queries[0], 2), on_cpu.search_radius(queries[0], 2))
    with pytest.raises(ValueError, match="NaN, first in row 1"):
        index.search(queries * torch.tensor([[1], [torch.nan], [1]], device=device))

    index.save(tmp_path / "index.nearkin")
    loaded = nearkin.load(tmp_path / "index.nearkin")
    assert (loaded.device, pickle.loads(pickle.dumps(index)).device) == ("cpu", "cuda")
    assert_same([part.cpu().numpy() for part in loaded.to("cuda").search(queries)], on_cpu.search(queries))
    assert "GPU" in index.plan.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 0.9}, "no recall"),
        ({"algorithm": "kd_tree"}, "algorithm"),
        ({"metric": "canberra"}, "canberra"),
    ],
)
def test_what_it_does_not_serve_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        nearkin.Index(normal(5, 2), device="cuda", **options)


def test_the_estimators(torch, device, on_cpu):
    rows, labels = np.round(normal(90, 3) * 2), np.arange(90) % 3
    gpu, cpu = (nearkin.KNeighborsClassifier(ties="share", device=name) for name in ("cuda", "cpu"))
    gpu.fit(torch.tensor(rows, device=device), torch.tensor(labels, device=device))
    assert gpu._stored.searcher.device == "cuda"
    np.testing.assert_array_equal(gpu.predict_proba(None), cpu.fit(rows, labels).predict_proba(None))
    assert not on_cpu


def test_the_command_line(tmp_path, capsys, monkeypatch):
    from nearkin.search.gpu.slab import Slab

    monkeypatch.chdir(tmp_path)
    np.save("queries.npy", normal(2, 4, 1))
    nearkin.Index(normal(50, 4)).save("index.nearkin")
    searches, search = [], Slab.nearest
    monkeypatch.setattr(Slab, "nearest", lambda *given: searches.append(1) or search(*given))
    outputs = []
    for device in "cpu", "cuda":
        assert run(["search", "index.nearkin", "queries.npy", "--device", device]) == 0
        outputs.append(capsys.readouterr().out)
    assert (outputs[0], searches) == (outputs[1], [1])


def test_the_kernels_compile_for_an_h100(request, tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, request.path.with_name("compiling.py")]
    used = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    assert [len(launches) for launches in used.values()] == [3, 3]
    assert any(
        name.startswith("wgmma.mma_async") and name.endswith("f32.f16.f16") for name in used["screen"][0]
    )
    # The scores need tiny numbers kept, and the distances need each step rounded as on the CPU.
    assert not [name for names in used["screen"] for name in names if ".ftz" in name]
    steps = {name for names in used["measure"] for name in names if name.endswith(".f64")}
    exact = ("abs", "cvt", "max", "min", "mov", "neg", "sel", "set")
    rounded = {name for name in steps if not name.startswith(exact)}
    assert rounded == {f"{name}.rn.f64" for name in ("add", "sub", "mul", "div", "sqrt")}


def test_an_absent_gpu_is_named(torch, monkeypatch):
    import triton

    from nearkin.search.gpu import residence

    monkeypatch.setattr(residence, "the_device", residence.the_device.__wrapped__)
    monkeypatch.setattr(triton.knobs.runtime, "interpret", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        nearkin.Index(normal(5, 2), device="cuda")
