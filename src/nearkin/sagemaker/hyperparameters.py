"""The hyperparameters of SageMaker's k-NN, and what they mean for our engine."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from nearkin.metrics import Metric, resolve_metric
from nearkin.search import Options
from nearkin.server.options import validated

_METRICS = {"L2": "euclidean", "INNER_PRODUCT": "inner_product", "COSINE": "cosine"}
_ALGORITHMS = {"faiss.Flat": "auto", "faiss.IVFFlat": "ivf", "faiss.IVFPQ": "ivf_pq"}
# The platform and its SDK add settings of their own, such as _tuning_objective_metric.
_PLATFORM_PREFIXES = ("_", "sagemaker_")


class Hyperparameters(BaseModel):
    model_config = ConfigDict(frozen=True)

    feature_dim: PositiveInt
    k: PositiveInt
    sample_size: PositiveInt
    predictor_type: Literal["classifier", "regressor"]
    dimension_reduction_type: Literal["sign", "fjlt"] | None = None
    dimension_reduction_target: PositiveInt | None = None
    index_type: Literal["faiss.Flat", "faiss.IVFFlat", "faiss.IVFPQ"] = "faiss.Flat"
    index_metric: Literal["L2", "INNER_PRODUCT", "COSINE"] = "L2"
    faiss_index_ivf_nlists: PositiveInt | None = None  # None is "auto"
    faiss_index_pq_m: PositiveInt | None = None
    mini_batch_size: PositiveInt = 5000

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Hyperparameters":
        """Values may be strings, with or without quotes inside them."""
        own = {
            name: value.strip(" \"'") if isinstance(value, str) else value
            for name, value in given.items()
            if not name.startswith(_PLATFORM_PREFIXES)
        }
        if own.get("faiss_index_ivf_nlists") == "auto":
            del own["faiss_index_ivf_nlists"]
        settings = validated(cls, own, "hyperparameter")
        settings._check_together()
        return settings

    def _check_together(self) -> None:
        target = self.dimension_reduction_target
        if (self.dimension_reduction_type is None) != (target is None):
            raise ValueError("give both dimension_reduction_type and dimension_reduction_target, or neither.")
        if target is not None and target >= self.feature_dim:
            raise ValueError(f"dimension_reduction_target must be less than feature_dim, {self.feature_dim}.")
        if self.index_type == "faiss.IVFPQ" and self.index_metric != "L2":
            raise ValueError(f"index_type faiss.IVFPQ needs the index_metric L2, not {self.index_metric}.")
        if self.k > self.sample_size:
            raise ValueError(f"k is {self.k}, which is more than sample_size, {self.sample_size}.")

    @property
    def classifies(self) -> bool:
        return self.predictor_type == "classifier"

    @property
    def stored_width(self) -> int:
        return self.dimension_reduction_target or self.feature_dim

    @property
    def metric(self) -> Metric:
        return resolve_metric(_METRICS[self.index_metric])

    @property
    def algorithm(self) -> str:
        return _ALGORITHMS[self.index_type]

    def options(self, rows: int) -> Options:
        """For a sample of this many rows, which may be far fewer than `sample_size`."""
        if self.index_type == "faiss.Flat":
            return Options()
        lists = self.faiss_index_ivf_nlists or math.isqrt(rows)
        parts = self.faiss_index_pq_m if self.index_type == "faiss.IVFPQ" else None
        return Options(lists=lists, subvectors=parts and min(parts, self.stored_width))
