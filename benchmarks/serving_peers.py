"""The servers that one would write instead: FastAPI around scikit-learn, or around FAISS.

They get the same HTTP stack as `nearkin serve`, skip validation, and encode their replies with one call.

    python benchmarks/serving_peers.py table|vectors FILE
"""

import socket
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pydantic_core
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

Answer = Callable[[Any], Any]


def fit_table(table: Any, target: str, k: int, path: Any) -> None:
    import joblib
    from sklearn import compose, impute, neighbors, pipeline, preprocessing

    words = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, compose.make_column_selector(dtype_include="number")), remainder=words
    )
    model = pipeline.make_pipeline(columns, neighbors.KNeighborsClassifier(k, weights="distance"))
    table = table.fillna(dict.fromkeys(table.select_dtypes(exclude="number"), ""))
    joblib.dump(model.fit(table.drop(columns=target), table[target]), path)


def _table(path: str) -> Answer:
    import joblib
    import pandas as pd

    model = joblib.load(path)
    classes, numbers = model.classes_.tolist(), model[0].transformers_[0][2]
    words = [name for name in model.feature_names_in_ if name not in numbers]

    def predict(body: Any) -> Any:
        rows = [row | {name: "" for name in words if row[name] is None} for row in body["rows"]]
        shares = model.predict_proba(pd.DataFrame(rows))
        return [
            {"prediction": classes[best], "probabilities": dict(zip(classes, row, strict=True))}
            for best, row in zip(shares.argmax(axis=1).tolist(), shares.tolist(), strict=True)
        ]

    return predict


def _vectors(path: str) -> Answer:
    import faiss

    index = faiss.read_index(path)

    def search(body: Any) -> Any:
        squares, ids = index.search(np.array(body["queries"], np.float32), 10)
        return [
            [{"id": id, "distance": distance} for id, distance in zip(*row, strict=True)]
            for row in zip(ids.tolist(), np.sqrt(squares).tolist(), strict=True)
        ]

    return search


def main(kind: str, path: str) -> None:
    answer = _table(path) if kind == "table" else _vectors(path)
    app = FastAPI()

    def reply(body: bytes) -> Response:
        return Response(pydantic_core.to_json(answer(pydantic_core.from_json(body))))

    @app.post("/{action}")
    async def act(request: Request) -> Response:
        return await run_in_threadpool(reply, await request.body())

    @app.get("/health")
    async def health() -> Response:
        return Response()

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False)).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
