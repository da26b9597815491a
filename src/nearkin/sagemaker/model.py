"""The sampled rows, searched and voted on as SageMaker's k-NN does: with no scaling and no weights."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin import storage
from nearkin.sagemaker.hyperparameters import Hyperparameters
from nearkin.search import Searcher
from nearkin.search.approximate.reduction import REDUCTIONS, random_projection
from nearkin.server.vectors import Vectors, rows_at_once
from nearkin.voting import weigh

MODEL_FILE = Path("model", "knn.model")

_KIND = "SageMakerKNN"


class Reducer(NamedTuple):
    """Takes features to the columns that are stored and searched."""

    settings: Hyperparameters
    projection: Any  # None without a reduction

    @classmethod
    def of(cls, settings: Hyperparameters) -> "Reducer":
        if (name := settings.dimension_reduction_type) is None:
            return cls(settings, None)
        random = np.random.default_rng(0)
        return cls(settings, random_projection(name, settings.feature_dim, settings.stored_width, random))

    def __call__(self, features: Vectors) -> NDArray[np.floating]:
        if self.projection is None:
            return features
        # Each column is a sum of signed features, so this scale keeps distances on average.
        points = self.projection(np.ascontiguousarray(features)) / np.sqrt(self.settings.stored_width)
        with np.errstate(over="ignore"):  # the searcher refuses what has become infinite
            return np.asarray(points, np.float32)


class Votes(NamedTuple):
    """The fields of a verbose reply, under their names there."""

    predicted_label: NDArray[np.float64]  # (queries,)
    distances: NDArray[np.float64]  # (queries, k), ascending
    labels: NDArray[np.float64]  # (queries, k)


class Model:
    """`points` have been through `reducer`. `layout` is that of a saved searcher."""

    def __init__(
        self, reducer: Reducer, points: Any, labels: NDArray[np.float64], layout: Any = None
    ) -> None:
        self.settings = settings = reducer.settings
        if settings.k > len(labels):
            raise ValueError(f"k is {settings.k}, but there are only {len(labels):,} training rows.")
        self._reducer, self._labels = reducer, labels
        self._classes, self._codes = np.unique(labels if settings.classifies else [], return_inverse=True)
        self.searcher = Searcher(
            points, settings.metric, settings.algorithm, settings.options(len(labels)), layout
        )
        self.searcher.prepare(settings.k)

    @property
    def rows_at_once(self) -> int:
        """How many queries `vote` should get, to bound its memory."""
        return rows_at_once(max(self.settings.feature_dim, self.settings.k))

    def vote(self, features: Vectors) -> Votes:
        found = self.searcher.nearest(self._reducer(features), self.settings.k)
        ballot = weigh(found)
        if self.settings.classifies:
            predicted = self._classes[ballot.winners(self._codes, len(self._classes))]
        else:
            predicted = ballot.means(self._labels)
        return Votes(predicted, found.distances, self._labels[found.rows])

    def save(self, path: Path) -> None:
        points = self.searcher.rows
        state = {
            "hyperparameters": self.settings.model_dump(),
            "projection": self._reducer.projection,
            "points": storage.Bulk(points.dtype, points.shape, [points]),
            "labels": self._labels,
            "layout": self.searcher.layout(),
        }
        storage.save(path, _KIND, state)

    @classmethod
    def load(cls, path: Path) -> "Model":
        kind, state = storage.read(path)
        if kind != _KIND:
            raise ValueError(f"{path} was not made by 'nearkin sagemaker train'. Use 'nearkin serve' for it.")
        with storage.refusing(path):
            settings, projection = Hyperparameters.of(state["hyperparameters"]), None
            if (name := settings.dimension_reduction_type) is not None:
                projection = REDUCTIONS[name](*state["projection"])
                if not projection.is_for(settings.feature_dim):
                    raise ValueError("its projection is malformed")
            labels = storage.checked(state["labels"], "f", (None,))
            points = storage.checked(state["points"], "f", (len(labels), settings.stored_width)).read()
            return cls(Reducer(settings, projection), points, labels, state["layout"])
