import io
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist

import nearkin
from nearkin.sagemaker.model import Model
from nearkin.sagemaker.recordio import RECORDIO

RANDOM = np.random.default_rng(0)
ROWS, QUERIES = RANDOM.normal(size=(400, 6)), RANDOM.normal(size=(50, 6))
LABELS, TRUTHS = (np.digitize(rows[:, 0] + rows[:, 1], [-1, 1]) * 2.0 - 1 for rows in (ROWS, QUERIES))
DISTANCES = {
    "L2": cdist,
    "COSINE": lambda queries, rows: cdist(queries, rows, "cosine"),
    "INNER_PRODUCT": lambda queries, rows: -queries @ rows.T,
}


def commonest(labels):
    values, counts = np.unique(labels, return_counts=True)
    return values[counts.argmax()]


def score_in(capsys):
    ((name, value),) = re.findall(
        r"(?m)^#test_score \(algo-1\) : \('(\w+)', ([\d.]+)\)$", capsys.readouterr().out
    )
    return name, float(value)


def clusters(count, width):
    random = np.random.default_rng(1)
    labels = random.integers(20, size=count)
    rows = 3 * random.normal(size=(20, width))[labels] + random.normal(size=(count, width))
    return rows.astype(np.float32).astype(np.float64), labels


@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.parametrize("predictor", ["classifier", "regressor"])
def test_votes_and_the_score_are_the_textbooks(job, metric, predictor, capsys):
    job.write_csv("train/part-0", ROWS[:100], LABELS[:100])
    job.write_csv("train/year=2024/part-1.csv", ROWS[100:], LABELS[100:])
    job.write("data/train/_SUCCESS", "")
    job.write("data/train/.DS_Store", b"\xff\0")
    job.write_csv("test/rows", QUERIES, TRUTHS)
    assert (
        job.train(feature_dim=6, k=4, index_metric=metric, predictor_type=predictor, mini_batch_size=7) == 0
    )

    distances = DISTANCES[metric](QUERIES, ROWS)
    labels = LABELS[distances.argsort()[:, :4]]
    votes = Model.load(job.model_file).vote(QUERIES)
    np.testing.assert_allclose(votes.distances, np.sort(distances)[:, :4], atol=1e-12)
    assert votes.labels.tolist() == labels.tolist()
    if predictor == "classifier":
        assert votes.predicted_label.tolist() == (expected := list(map(commonest, labels)))
        assert score_in(capsys) == ("accuracy", np.mean(expected == TRUTHS))
    else:
        assert votes.predicted_label.tolist() == labels.mean(axis=1).tolist()
        assert score_in(capsys) == ("mse", pytest.approx(np.mean((labels.mean(axis=1) - TRUTHS) ** 2)))


@pytest.mark.parametrize("content_type", [None, RECORDIO])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_the_sdks_records_train_as_csv_does(new_job, sdk, dtype, is_sparse, content_type):
    rows, labels = np.where(ROWS[:60] > 0.7, 3 * ROWS[:60], 0).astype(dtype), LABELS[:60].astype(dtype)
    assert not rows.any(axis=1).all()  # a sparse row may have no keys at all
    write = sdk.write_spmatrix_to_sparse_tensor if is_sparse else sdk.write_numpy_to_dense_tensor
    write(records := io.BytesIO(), csr_matrix(rows) if is_sparse else rows, labels)
    binary, text = new_job(), new_job()
    binary.write("data/train/matrix_0.pbr", records.getvalue())
    binary.configure("inputdataconfig", train={"ContentType": content_type, "TrainingInputMode": "File"})
    text.write_csv("train/rows", rows, labels)
    text.configure("inputdataconfig", train={"ContentType": "text/csv; label_size=1"})
    assert binary.train(feature_dim=6, sample_size=40) == text.train(feature_dim=6, sample_size=40) == 0
    assert binary.model_file.read_bytes() == text.model_file.read_bytes()


def test_the_sample_is_spread_over_the_stream_and_keeps_its_labels(job):
    numbers = np.arange(3000.0)
    job.write_csv("train/rows", 1e9 + numbers[:, None], numbers)  # float32 would merge these rows
    saved = []
    for batch in 17, 5000:
        assert job.train(feature_dim=1, k=200, sample_size=200, mini_batch_size=batch) == 0
        saved.append(Model.load(job.model_file).vote(np.array([[1e9]])))
    (distances,), (labels,) = saved[0].distances, saved[0].labels
    assert distances.tolist() == labels.tolist() == saved[1].labels[0].tolist()
    assert len(set(labels)) == 200 and np.histogram(labels, 4, (0, 3000))[0].min() > 30


@pytest.mark.parametrize("reduction", ["sign", "fjlt"])
def test_a_reduction_shrinks_the_model_and_keeps_distances(job, reduction, capsys):
    rows, labels = clusters(330, 200)
    job.write_csv("train/rows", rows[:300], labels[:300])
    job.write_csv("test/rows", rows[300:], labels[300:])
    settings = {"dimension_reduction_type": reduction, "dimension_reduction_target": 40}
    assert job.train(feature_dim=200, k=3, **settings) == 0
    assert score_in(capsys) == ("accuracy", 1)
    model = Model.load(job.model_file)
    assert model.searcher.rows.shape == (300, 40)
    assert model.vote(rows[:9]).distances[:, 0].max() < 1e-4
    ratios = cdist(model.searcher.rows[:1], model.searcher.rows[1:]) / cdist(rows[:1], rows[1:300])
    assert 0.8 < ratios.mean() < 1.2


@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({"index_type": "faiss.IVFFlat", "faiss_index_ivf_nlists": "auto"}, "ivf"),
        ({"index_type": "faiss.IVFFlat", "faiss_index_ivf_nlists": 30, "index_metric": "COSINE"}, "ivf"),
        ({"index_type": "faiss.IVFFlat", "index_metric": "INNER_PRODUCT", "faiss_index_pq_m": 4}, "ivf"),
        ({"index_type": "faiss.IVFPQ", "faiss_index_pq_m": 7}, "ivf_pq"),
    ],
)
def test_approximate_indexes_find_nearly_all_the_neighbours(job, settings, algorithm):
    rows, _ = clusters(2200, 18)
    job.write_csv("train/rows", rows[:2000], np.arange(2000))
    assert job.train(feature_dim=18, predictor_type="regressor", **settings) == 0
    model = Model.load(job.model_file)
    assert model.searcher.plan.algorithm == algorithm
    assert model.searcher.options.lists == (30 if settings.get("index_metric") == "COSINE" else 44)
    true = DISTANCES[settings.get("index_metric", "L2")](rows[2000:], rows[:2000]).argsort()[:, :5]
    assert (model.vote(rows[2000:]).labels[:, :, None] == true[:, None]).sum() / true.size > 0.92


def test_an_approximate_index_of_a_few_rows_is_exact(job):
    job.write_csv("train/rows", ROWS[:9], LABELS[:9])
    settings = {"index_type": "faiss.IVFPQ", "faiss_index_ivf_nlists": 100, "faiss_index_pq_m": 64}
    assert job.train(feature_dim=6, k=1, **settings) == 0
    assert Model.load(job.model_file).vote(ROWS[:9]).predicted_label.tolist() == LABELS[:9].tolist()


def test_quoted_values_and_the_platforms_own_settings(job):
    job.write("data/train/rows", '\ufeff1,"2.5"\r\n\r\n0, 7e0\r\n')
    own = {"_tuning_objective_metric": "test:accuracy", "sagemaker_job_name": '"knn"'}
    assert job.train(feature_dim='"1"', k="1", predictor_type='"regressor"', **own) == 0
    assert Model.load(job.model_file).vote(np.array([[3.0]])).distances.tolist() == [[0.5]]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_mode(job, capsys):
    job.configure("inputdataconfig", train={"ContentType": "text/csv", "TrainingInputMode": "Pipe"})
    (job.root / "input" / "data").mkdir()
    os.mkfifo(pipe := job.root / "input" / "data" / "train_0")
    threading.Thread(target=pipe.write_text, args=["1,2\n" * 50_000], daemon=True).start()
    assert job.train(feature_dim=1, sample_size=10) == 0
    assert "Kept 10 of 50,000" in capsys.readouterr().out


def test_of_several_instances_one_trains(job):
    job.write_csv("train/rows", ROWS, LABELS)
    for host, trains in ("algo-2", False), ("algo-1", True):
        job.configure("resourceconfig", current_host=host, hosts=["algo-1", "algo-2"])
        assert job.train(feature_dim=6) == 0 and job.model_file.exists() == trains
    job.configure("inputdataconfig", train={"S3DistributionType": "ShardedByS3Key"})
    assert job.train(feature_dim=6) == 2 and "FullyReplicated" in job.failure


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"k": None}, "hyperparameter 'k' is required"),
        ({"k": 0}, "'k' should be greater than 0"),
        ({"k": "five"}, "'k' should be a valid integer"),
        ({"k": 401}, "only 400 training rows"),
        ({"sample_size": 4}, "more than sample_size"),
        ({"index_typ": "faiss.Flat"}, "did you mean 'index_type'"),
        ({"predictor_type": "ranker"}, "'classifier' or 'regressor'"),
        ({"index_type": "faiss.IVFPQ", "index_metric": "COSINE"}, "needs the index_metric L2"),
        ({"dimension_reduction_type": "sign"}, "dimension_reduction_target"),
        ({"dimension_reduction_type": "sign", "dimension_reduction_target": 6}, "less than feature_dim"),
        (
            {"feature_dim": 7},
            "rows: line 1 has 7 comma-separated values, but the label and feature_dim make 8",
        ),
    ],
)
def test_bad_hyperparameters_are_in_the_failure_file(job, settings, reason, capsys):
    job.write_csv("train/rows", ROWS, LABELS)
    assert job.train(**{"feature_dim": 6} | settings) == 2
    assert reason in job.failure and reason in capsys.readouterr().err
    assert not job.model_file.exists()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("data/train/more", "label,x\n1,2\n", "more: line 1, column 1"),
        ("data/train/more", "1,2\n" * 6000 + "1,nan\n", "more: line 6001, column 2"),
        ("data/train/more", b"\x1f\x8b\x08", "more: this is not UTF-8 text"),
        ("data/test/rows", "1,2,3\n", "line 1 has 3"),
        ("data/test/rows", "\n", "the channel 'test' has no rows"),
        ("config/inputdataconfig.json", "[", "inputdataconfig.json: "),
        ("config/inputdataconfig.json", '{"test": {}}', "No such file"),
        ("config/inputdataconfig.json", '{"train": {"ContentType": "text/libsvm"}}', "ContentType"),
        (
            "config/inputdataconfig.json",
            '{"train": {"ContentType": "text/csv;label_size=0"}}',
            "label_size=1",
        ),
        ("config/inputdataconfig.json", f'{{"train": {{"ContentType": "{RECORDIO}"}}}}', "content type"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_data_is_in_the_failure_file_and_the_old_model_stays(job, name, content, reason):
    job.write("data/train/rows", "1,2\n3,4\n")
    assert job.train(feature_dim=1, k=1) == 0
    saved = job.model_file.read_bytes()
    job.write(name, content)
    assert job.train(feature_dim=1, k=2) == 2
    assert reason in job.failure and job.model_file.read_bytes() == saved


def test_success_clears_an_earlier_failure(job):
    assert job.train(feature_dim=1, k=1) == 2 and "train" in job.failure
    job.write("data/train/rows", "1,2\n")
    assert job.train(feature_dim=1, k=1) == 0
    assert not (job.root / "output" / "failure").exists()


def test_a_saved_model_still_opens():
    votes = Model.load(Path(__file__).with_name("format-1.model")).vote(
        np.array([[0.0, 0, 0, 0], [9, 9, 0, 0]])
    )
    assert votes.predicted_label.tolist() == [3, 7] and not votes.distances.any()


def test_other_files_are_not_taken_for_a_model(tmp_path):
    nearkin.Index(ROWS).save(tmp_path / "index")
    with pytest.raises(ValueError, match="nearkin serve"):
        Model.load(tmp_path / "index")
