"""scikit-learn's neighbour estimators, on nearkin's engine."""

from nearkin.estimators.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from nearkin.estimators.graphs import (
    KNeighborsTransformer,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from nearkin.estimators.imputer import KNNImputer
from nearkin.estimators.neighbors import NearestNeighbors
from nearkin.estimators.outliers import LocalOutlierFactor
from nearkin.estimators.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from nearkin.estimators.trees import BallTree, KDTree
from nearkin.estimators.tuning import KNeighborsClassifierCV, KNeighborsRegressorCV

__all__ = [
    "BallTree",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
