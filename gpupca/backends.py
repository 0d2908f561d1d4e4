"""Back ends of your own: subclass `Backend`, check it, and pass it as `device`.

The interface is provisional until it has run on a GPU. docs/backends.md has an example.
"""

from ._backends.check import check_backend
from ._core.backend import Backend
from ._core.tuning import Rates, Tuning

__all__ = ["Backend", "Rates", "Tuning", "check_backend"]
