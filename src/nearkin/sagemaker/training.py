"""`train`: sample, project, index, score and save."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.files.sampling import Reservoir
from nearkin.sagemaker.channels import Channel, read_config
from nearkin.sagemaker.hyperparameters import Hyperparameters
from nearkin.sagemaker.model import MODEL_FILE, Model, Reducer

Log = Callable[[str], None]


def train(root: Path, log: Log) -> None:
    """Do the job under `root`. If it fails, the reason is also written where the platform looks for it."""
    failure = root / "output" / "failure"
    failure.unlink(missing_ok=True)
    try:
        _train(root, log)
    except Exception as error:
        with suppress(OSError):
            failure.parent.mkdir(exist_ok=True)
            reason = str(error) if isinstance(error, ValueError | OSError) else repr(error)
            failure.write_text(f"{reason}\n", "utf-8", "backslashreplace")
        raise


def _train(root: Path, log: Log) -> None:
    settings = Hyperparameters.of(read_config(root, "hyperparameters.json", required=True))
    training, test = Channel(root, "train"), Channel(root, "test")
    resources = read_config(root, "resourceconfig.json")
    host = resources.get("current_host", "algo-1")
    if len(hosts := resources.get("hosts", [])) > 1:
        if training.is_sharded or test.is_sharded:
            raise ValueError("each instance would see only its shard. Train on one, or use FullyReplicated.")
        if host != min(hosts):
            log(f"{min(hosts)} trains on all the rows, so {host} has nothing to do.")
            return
    (root / MODEL_FILE).parent.mkdir(exist_ok=True)
    reducer = Reducer.of(settings)
    model = Model(reducer, *_sample(training, reducer, log))
    if (plan := model.searcher.plan).recall is not None:
        log(f"Built {plan.algorithm}, tuned to a recall of {model.searcher.options.recall}.")
    elif settings.index_type != "faiss.Flat":
        log(f"Search is exact: {plan.reason}.")
    if test.exists:
        log(f"#test_score ({host}) : {_score(model, test)}")
    model.save(root / MODEL_FILE)
    log(f"Saved {root / MODEL_FILE}")


def _sample(channel: Channel, reducer: Reducer, log: Log) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Points and labels. Only the sample is held, already projected, in float32 while that loses nothing."""
    settings = reducer.settings
    reservoir = Reservoir(min(settings.sample_size, np.iinfo(np.int64).max))
    points: NDArray[Any] = np.empty((0, settings.stored_width), np.float32)
    labels = np.empty(0)
    for block in channel.blocks(settings):
        rows, slots = reservoir.admit(len(block))
        if len(labels) < min(reservoir.seen, reservoir.size):
            room = min(reservoir.seen * 5 // 4, reservoir.size)
            points.resize((room, settings.stored_width), refcheck=False)
            labels.resize(room, refcheck=False)
        kept = reducer(block[rows, 1:])
        with np.errstate(over="ignore"):
            if points.dtype != kept.dtype and (kept.astype(np.float32) != kept).any():
                points = points.astype(np.float64)
        points[slots], labels[slots] = kept, block[rows, 0]
    count = min(reservoir.seen, reservoir.size)
    log(f"Kept {count:,} of {reservoir.seen:,} training rows, in {settings.stored_width:,} dimensions.")
    return points[:count], labels[:count]


def _score(model: Model, channel: Channel) -> tuple[str, float]:
    total, count, classifies = 0.0, 0, model.settings.classifies
    for block in channel.blocks(model.settings):
        for first in range(0, len(block), model.rows_at_once):
            rows = block[first : first + model.rows_at_once]
            errors = model.vote(rows[:, 1:]).predicted_label - rows[:, 0]
            total += float((errors == 0).sum() if classifies else errors @ errors)
        count += len(block)
    return "accuracy" if classifies else "mse", total / count
