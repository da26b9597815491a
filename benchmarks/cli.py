"""Whole commands, start-up included, beside the script that one would write instead.

    python benchmarks/cli.py [start] [stream] [vectors] [text] [--rows 5000000]

For tables that is pandas and a saved scikit-learn pipeline that votes among as many neighbours; for vectors,
FAISS's exact index; for text, FastEmbed on the same ONNX file, with FAISS.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import duration, print_header, print_row

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"
NEARKIN = [sys.executable, "-m", "nearkin"]
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
PEER_FIT = """
import sys, joblib, pandas as pd
from sklearn import compose, impute, neighbors, pipeline, preprocessing as p
table = pd.read_csv(sys.argv[1])
numbers = pipeline.make_pipeline(impute.SimpleImputer(), p.StandardScaler())
words = p.OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["island", "sex"]
vote = neighbors.KNeighborsClassifier(int(sys.argv[3]), weights="distance", n_jobs=-1)
model = pipeline.make_pipeline(compose.make_column_transformer(words, remainder=numbers), vote)
joblib.dump(model.fit(table.drop(columns="species"), table["species"]), sys.argv[2])
"""
PEER_PREDICT = """
import sys, joblib, pandas as pd
model = joblib.load(sys.argv[1])
with open(sys.argv[3], "w") as out:
    for number, rows in enumerate(pd.read_csv(sys.argv[2], chunksize=50_000)):
        chances = pd.DataFrame(model.predict_proba(rows), rows.index, model.classes_).round(6)
        chances["prediction"] = model.classes_[chances.to_numpy().argmax(axis=1)]
        chances.to_csv(out, header=not number)
"""
PEER_INDEX = """
import sys, faiss, numpy as np
vectors = np.load(sys.argv[1])
index = faiss.IndexFlatL2(vectors.shape[1])
index.add(vectors)
faiss.write_index(index, sys.argv[2])
"""
PEER_SEARCH = """
import sys, faiss, numpy as np, polars as pl
squares, ids = faiss.read_index(sys.argv[1]).search(np.load(sys.argv[2]), 10)
query, rank = np.indices(ids.shape).reshape(2, -1)
columns = {"query": query, "rank": rank + 1, "id": ids.ravel(), "distance": np.sqrt(squares.ravel())}
pl.DataFrame(columns).write_csv(sys.argv[3])
"""
# Batches of 32 texts sorted by length are FastEmbed's best here; its default is 256, unsorted.
PEER_TEXT = """
import sys, faiss, numpy as np, polars as pl
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
name, folder, table, saved, *question = sys.argv[1:]
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
model, texts = TextEmbedding(name, specific_model_path=folder), pl.read_csv(table)["text"]
if question:
    print(texts[faiss.read_index(saved).search(np.array(list(model.embed(question))), 10)[1][0]])
else:
    order = np.argsort(texts.str.len_chars())
    index = faiss.IndexFlatIP(384)
    index.add(np.array(list(model.embed(texts[order].to_list(), batch_size=32)))[np.argsort(order)])
    faiss.write_index(index, saved)
"""
# Linux starts a child's peak memory at its parent's size, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measured(*command, runs=1):
    """The best time in seconds, and the peak memory in MB."""
    results = []
    for _ in range(runs):
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, *map(str, command)], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        seconds, peak = map(float, done.stdout.split())
        results.append((seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)))
    return min(results)


def invented_penguins(count):
    """Real rows with their measurements jittered, so that hardly any two are alike."""
    random = np.random.default_rng(0)
    real = pl.read_csv(PENGUINS).drop_nulls(MEASUREMENTS)
    rows = real[random.integers(len(real), size=count)]
    return rows.with_columns((rows[name] * random.normal(1, 0.01, count)).round(2) for name in MEASUREMENTS)


def check(output, rows, model):
    import nearkin

    answers = pl.read_parquet(output) if output.suffix == ".parquet" else pl.read_csv(output)
    assert np.array_equal(answers["row"], np.arange(len(rows))), "rows are missing or out of order"
    some = np.random.default_rng(0).integers(len(rows), size=2_000)
    expected = nearkin.load(model).assess(rows[some]).probabilities
    assert np.allclose(answers[some].select(pl.col("^p_.*$")), expected, atol=1e-5), "not Python's answers"
    assert (answers["prediction"] == rows["species"]).mean() > 0.95


def penguin_models(folder):
    import nearkin

    model, peer = folder / "penguins.nearkin", folder / "penguins.joblib"
    if not model.exists():
        measured(*NEARKIN, "fit", PENGUINS, "--target", "species", "-o", model)
        measured(sys.executable, "-c", PEER_FIT, PENGUINS, peer, nearkin.load(model).n_neighbors_)
    return model, peer


def compare(name, ours, theirs, runs):
    times = measured(*NEARKIN, *ours, runs=runs)[0], measured(sys.executable, "-c", *theirs, runs=runs)[0]
    print_row(name, *map(duration, times), f"{times[1] / times[0]:.1f}x")


def start(folder, _):
    model, peer = penguin_models(folder)
    small, output = folder / "small.csv", folder / "out.csv"
    (rows := invented_penguins(100)).write_csv(small)
    print_header("Command", "Time", "Target", "pandas and scikit-learn", "Ratio")
    print_row("`--help`", duration(measured(*NEARKIN, "--help", runs=7)[0]), "0.3 s", "", "")
    ours = measured(*NEARKIN, "predict", model, small, "-o", output, runs=4)[0]
    check(output, rows, model)
    theirs = measured(sys.executable, "-c", PEER_PREDICT, peer, small, output, runs=3)[0]
    print_row("`predict`, 100 rows", duration(ours), "2 s", duration(theirs), f"{theirs / ours:.1f}x")
    others = {
        "`explain`, one row": ["explain", model, small, "--row", 0],
        "`fit`, 338 rows": ["fit", PENGUINS, "--target", "species", "-o", folder / "again.nearkin"],
        "`report`": ["report", model, "-o", folder / "report.html"],
    }
    for name, arguments in others.items():
        print_row(name, duration(measured(*NEARKIN, *arguments, runs=2)[0]), "", "", "")


def stream(folder, count):
    model, peer = penguin_models(folder)
    rows = invented_penguins(count)
    rows.write_csv(folder / "large.csv")
    rows.write_parquet(folder / "large.parquet")
    print_header(f"`predict`, {count:,} rows", "Time", "Rows a second", "Peak memory (target: 1,000 MB)")
    for suffix in "csv", "parquet":
        output = folder / f"out.{suffix}"
        seconds, peak = measured(*NEARKIN, "predict", model, folder / f"large.{suffix}", "-o", output)
        check(output, rows, model)
        print_row(f"nearkin, {suffix}", duration(seconds), f"{count / seconds:,.0f}", f"{peak:,.0f} MB")
    seconds, peak = measured(
        sys.executable, "-c", PEER_PREDICT, peer, folder / "large.csv", folder / "out.csv"
    )
    print_row("pandas and scikit-learn, csv", duration(seconds), f"{count / seconds:,.0f}", f"{peak:,.0f} MB")


def vectors(folder, _):
    rows, queries, ours, theirs = (folder / name for name in ("rows.npy", "queries.npy", "ours", "theirs"))
    random = np.random.default_rng(0)
    np.save(rows, random.standard_normal((200_000, 128), np.float32))
    print_header("200,000 x 128, exact, k = 10", "nearkin", "FAISS script", "Ratio")
    compare("`index`", ["index", rows, "-o", ours], [PEER_INDEX, rows, theirs], 2)
    for count in 1, 10_000:
        np.save(queries, random.standard_normal((count, 128), np.float32))
        search = ["search", ours, queries, "-o", folder / "ours.csv"]
        peer = [PEER_SEARCH, theirs, queries, folder / "theirs.csv"]
        compare(f"`search`, {count:,}", search, peer, 2 if count == 1 else 1)
        found = [pl.read_csv(folder / name)["distance"] for name in ("ours.csv", "theirs.csv")]
        assert np.allclose(*found, rtol=1e-4), "the answers differ"


def text(folder, _):
    from pydoc_data.topics import topics

    import faiss
    from huggingface_hub import snapshot_download

    import nearkin
    from nearkin.text import DEFAULT_MODEL

    paragraphs = {part.strip() for topic in topics.values() for part in topic.split("\n\n")}
    texts = sorted(part for part in paragraphs if 150 < len(part) < 700)[:400]
    table, ours, theirs = (folder / name for name in ("passages.csv", "ours", "theirs"))
    pl.DataFrame({"text": texts}).write_csv(table)
    model = snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "onnx/model.onnx"])
    peer = [PEER_TEXT, DEFAULT_MODEL, model, table, theirs]
    print_header(f"{len(texts):,} paragraphs of Python's manual", "nearkin", "FastEmbed script", "Ratio")
    compare("`index --text`", ["index", table, "--text", "text", "-o", ours], peer, 1)
    question = "How do I unpack a list?"
    compare("`search`, a question", ["search", ours, question], [*peer, question], 2)
    pairs = nearkin.load(ours).vectors(range(len(texts))) * faiss.read_index(str(theirs)).reconstruct_n()
    assert np.median(pairs.sum(axis=1)) > 0.9999, "the vectors differ"


def main():
    parts = {"start": start, "stream": stream, "vectors": vectors, "text": text}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rows", type=int, default=5_000_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as name:
        for part in options.parts or parts:
            parts[part](Path(name), options.rows)


if __name__ == "__main__":
    main()
