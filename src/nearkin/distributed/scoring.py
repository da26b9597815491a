"""One fitted model, which fits on one machine, applied to a table that does not."""

from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from nearkin.distributed.cluster import current_client, fresh_name, on_one_thread, sending_data, submit
from nearkin.distributed.querying import is_lazy
from nearkin.distributed.sources import blocks_of, in_whole_rows


def predict(model: Any, table: Any, method: str = "predict", **options: Any) -> Any:
    """Score a Dask table block by block. Each worker gets the model once.

    Parameters
    ----------
    model : fitted estimator
        Such as `nearkin.AutoClassifier` or `nearkin.KNeighborsRegressor`.
    table : Dask frame or array of shape (n_rows, n_columns)
    method : str, default="predict"
        Any that returns an entry for each row, such as "predict_proba", "predict_set" or "predict_interval".
    **options
        Passed to the method.

    Returns
    -------
    Dask array, series or frame
        Lazy. For a frame, it has the same index, and the columns of "predict_proba" are the classes.
    """
    if not is_lazy(table):
        raise TypeError(f"table must be a Dask frame or array; for a {type(table).__name__}, call the model")
    getattr(model, method)
    client, score = current_client(), partial(_scored, method, options)
    with sending_data():
        sent = submit(client, "model", _unpacked, cloudpickle.dumps(model))
    # One row shows the type and shape of the answers, and any mistake, before the real work starts.
    trials = (
        submit(client, "trial", partial(_tried, score), client.compute(b), sent) for b in blocks_of(table)
    )
    example = next((found for trial in trials if (found := trial.result()) is not None), None)
    if example is None:
        raise ValueError("the table has no rows")
    if isinstance(table, da.Array):
        rows, name = in_whole_rows(table), fresh_name("scores")
        chunks = rows.chunks[0], *((size,) for size in example.shape[1:])
        work = partial(on_one_thread, _block, score, example)
        graph: dict[Any, Any] = {
            (name, at, *[0] * (example.ndim - 1)): (work, (rows.name, at, 0), sent)
            for at in range(rows.numblocks[0])
        }
        return da.Array(HighLevelGraph.from_collections(name, graph, [rows]), name, chunks, meta=example)
    columns = model.classes_ if method == "predict_proba" else None
    work = partial(on_one_thread, _partition, score, example, columns)
    return table.map_partitions(work, dask.delayed(sent), meta=_labelled(example, table._meta.index, columns))


def _unpacked(packed: bytes) -> Any:
    model = cloudpickle.loads(packed)
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1
    return model


def _scored(method: str, options: dict[str, Any], rows: Any, model: Any) -> NDArray[Any]:
    scores = getattr(model, method)(rows, **options)
    if len(scores) != len(rows):
        raise TypeError(f"{method} must return one array or list, with an entry for each row")
    return np.asarray(scores) if hasattr(scores, "__array__") else np.fromiter(scores, object, len(scores))


def _tried(score: Any, rows: Any, model: Any) -> NDArray[Any] | None:
    return score(getattr(rows, "iloc", rows)[:1], model)[:0] if len(rows) else None


def _block(score: Any, example: NDArray[Any], rows: Any, model: Any) -> NDArray[Any]:
    return score(rows, model) if len(rows) else example


def _partition(score: Any, example: NDArray[Any], columns: Any, rows: Any, model: Any) -> Any:
    return _labelled(_block(score, example, rows, model), rows.index, columns)


def _labelled(scores: NDArray[Any], index: Any, columns: Any) -> Any:
    import pandas as pd

    return (
        pd.Series(scores, index, name="prediction")
        if scores.ndim == 1
        else pd.DataFrame(scores, index, columns)
    )
