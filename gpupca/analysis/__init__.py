"""Reading a fit: what its components mean, how many to keep, which rows are odd, how sure it is.

Tables are pandas frames with the input's names and index, and components called PC1, PC2 and so on.
"""

from ._bootstrap import Bootstrap, bootstrap
from ._outliers import outliers
from ._parallel import ParallelAnalysis, parallel_analysis
from ._tables import features, summary
from ._varimax import Varimax, varimax

__all__ = [
    "Bootstrap",
    "ParallelAnalysis",
    "Varimax",
    "bootstrap",
    "features",
    "outliers",
    "parallel_analysis",
    "summary",
    "varimax",
]
