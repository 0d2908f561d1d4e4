"""The standard pictures of a fitted PCA. Components are numbered from 1, as on the axes."""

# Tried first and alone, so that no other failed import is blamed on matplotlib.
try:
    import matplotlib.pyplot as _pyplot  # noqa: F401
except ImportError as error:
    raise ImportError(
        "gpupca.plot needs matplotlib. Install the plot extra: pip install 'gpupca[plot]'"
    ) from error

from ._biplot import biplot, correlation_circle
from ._components import components
from ._images import images
from ._outliers import outliers
from ._scores import scores
from ._variance import scree

__all__ = ["biplot", "components", "correlation_circle", "images", "outliers", "scores", "scree"]
