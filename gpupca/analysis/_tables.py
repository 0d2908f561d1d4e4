"""The two tables of a fit: by component, and by feature."""

from typing import Any

import numpy as np

from . import _model
from ._labels import by_component, feature_index, pandas


def summary(model: Any) -> Any:
    """Tabulate how much of the variance each component holds.

    Parameters
    ----------
    model : PCA or IncrementalPCA

    Returns
    -------
    pandas.DataFrame
        A row for each component, with its "deviation", "variance", "share" and "cumulative" share.

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> analysis.summary(PCA(ddof=0).fit([[3, 1], [3, -1], [-3, 1], [-3, -1]]))
         deviation  variance  share  cumulative
    PC1        3.0       9.0    0.9         0.9
    PC2        1.0       1.0    0.1         1.0
    """
    columns = _model.variance_columns(model)
    return pandas().DataFrame(columns, _model.component_names(len(columns["share"])))


def features(model: Any) -> Any:
    """Tabulate how each feature relates to each component.

    Parameters
    ----------
    model : PCA or IncrementalPCA

    Returns
    -------
    pandas.DataFrame
        A row for each feature. Each of these top-level columns has one for each component:

        - "loading": the covariance of the feature, as it was decomposed, with the whitened score.
        - "correlation": that as a correlation, or with ``center=False`` a cosine about the origin.
        - "contribution": the percentage of the component that the feature makes up.
        - "cos2": the share of the feature's variance that the component holds.

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> table = analysis.features(PCA(1).fit([[0, 0], [3, 4], [6, 8]]))
    >>> table["contribution"].round(1)
         PC1
    x0  36.0
    x1  64.0
    """
    correlations, index = _model.correlations(model), feature_index(model)
    parts = {
        "loading": _model.loadings(model),
        "correlation": correlations,
        "contribution": 100 * np.square(model.components_.T, dtype=float),
        "cos2": correlations**2,
    }
    return pandas().concat({name: by_component(x, index) for name, x in parts.items()}, axis=1)
