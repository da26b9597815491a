"""Sparse graphs of neighbours, as functions and as pipeline steps."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin
from nearkin.estimators.neighbors import NearestNeighbors, Unsupervised
from nearkin.estimators.parameters import check_parameters, documented, keep_arguments


def _among_themselves(
    X: Any, mode: str, include_self: bool | str, n_jobs: int | None, **geometry: Any
) -> tuple[Any, Any]:
    """An estimator that holds the rows of X, and the queries that link those rows to one another."""
    check_parameters({"mode": mode, "include_self": include_self})
    if isinstance(X, NeighborsBase):
        check_is_fitted(X)
        for name, value in geometry.items():
            if getattr(X, name) is not value and getattr(X, name) != value:
                raise ValueError(
                    f"{name} is {value!r}, but the estimator was fitted with {getattr(X, name)!r}"
                )
    else:
        X = NearestNeighbors(n_jobs=n_jobs, **geometry).fit(X)
    includes = mode == "connectivity" if include_self == "auto" else include_self
    return X, X if includes else None


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to its nearest rows.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or a fitted NearestNeighbors
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether a link holds 1 or the distance.
    metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row counts as its own neighbour. With "auto" it does in "connectivity" mode.

    Returns
    -------
    graph : CSR of shape (n_samples, n_samples)
        Each row is ordered by distance, and distances of zero are stored.
    """
    check_parameters({"n_neighbors": n_neighbors})
    fitted, queries = _among_themselves(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return fitted.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Link each row to the rows within a radius of it.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or a fitted NearestNeighbors
    radius : float
    mode, metric, p, metric_params, include_self, n_jobs
        As for `kneighbors_graph`.

    Returns
    -------
    graph : CSR of shape (n_samples, n_samples)
        Each row is ordered by distance, and distances of zero are stored.
    """
    check_parameters({"radius": radius})
    fitted, queries = _among_themselves(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return fitted.radius_neighbors_graph(queries, radius, mode)


class GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Unsupervised):
    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


@documented
class KNeighborsTransformer(KNeighborsMixin, GraphTransformer):
    """Turn rows into a graph of their nearest stored rows, for steps that take `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether a link holds the distance or 1.
    n_neighbors : int, default=5
        In "distance" mode one more is linked, because a stored row finds itself.
    {search}

    Attributes
    ----------
    {fitted}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def transform(self, X: Any) -> Any:
        """From X of shape (n_queries, n_features) to a CSR graph of shape (n_queries, n_samples_fit_)."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


@documented
class RadiusNeighborsTransformer(RadiusNeighborsMixin, GraphTransformer):
    """Turn rows into a graph of the stored rows within a radius, for steps that take `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether a link holds the distance or 1.
    radius : float, default=1.0
    {search}

    Attributes
    ----------
    {fitted}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        feature_weights: Any = None,
        recall: float | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def transform(self, X: Any) -> Any:
        """From X of shape (n_queries, n_features) to a CSR graph of shape (n_queries, n_samples_fit_)."""
        return self.radius_neighbors_graph(X, mode=self.mode)
