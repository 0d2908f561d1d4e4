"""The columns that take part in a fit: those with weight, and with at least one value."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._arrays.interchange import to_host
from .._arrays.types import Host
from .._core.gaps import Gaps
from .._core.moments import Moments
from .options import Options


@dataclass(frozen=True)
class LiveColumns:
    """A fit is made of these alone, and its attributes are then widened to all the columns."""

    #: Of all the columns, without a scatter.
    moments: Moments
    #: For all the columns, and for the live ones.
    asked: Options
    options: Options
    #: Each column's weight, which is 0 unless it is live. None if none was given and all are live.
    weights: Host | None

    @classmethod
    def of(cls, moments: Moments, options: Options) -> Self:
        weights, gaps = options.feature_weight, moments.gaps
        if gaps is not None:
            tolerated = options.tolerated_gaps(len(gaps.columns))
            for column in np.flatnonzero(gaps.columns & ~np.asarray(tolerated, bool))[:1]:
                raise ValueError(
                    f"The rows so far have gaps in column {column}. Set missing='mean'."
                )
            if not gaps.observed.all():
                weights = (gaps.observed > 0) * (1.0 if weights is None else weights)
        own = None if options.feature_weight is None or weights is None else weights[weights > 0]
        uniform = own is None or (own == 1).all()
        live_options = replace(options, feature_weight=None if uniform else own)
        return cls(moments.without_scatter(), options, live_options, weights)

    @property
    def indices(self) -> Host | None:
        """The live columns, or None if that is all of them."""
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    def narrowed(self, moments: Moments) -> Moments:
        """Return the moments of the live columns, with their gaps filled for good."""
        live = self.indices
        if live is None:
            return moments if moments.gaps is None else replace(moments, gaps=None)
        names = ("anchor", "offset", "squares", "energy")
        parts = {name: getattr(moments, name)[live] for name in names}
        scatter = None if moments.scatter is None else to_host(moments.scatter)[np.ix_(live, live)]
        return replace(moments, **parts, scatter=scatter, gaps=None)

    def widened(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Give each other column no part in the components, and its own mean and variance."""
        means, variances = self.moments.observed_means(), self.moments.variances()
        added = {} if self.weights is None else {"feature_weight_": self.weights}
        if self.asked.missing != "error":
            gaps = Gaps.of(self.moments)
            shares = np.maximum(1 - gaps.observed / self.moments.weight, 0) * gaps.columns
            added |= {"fill_values_": means, "gap_share_": shares}
        if (live := self.indices) is None:
            return attributes | added
        axes = attributes["components_"]
        wide = {
            "components_": np.zeros((len(axes), len(means)), axes.dtype),
            "mean_": means * self.asked.center,
            "var_": variances,
            "feature_variance_": np.zeros_like(means),
        }
        wide |= {} if attributes["scale_"] is None else {"scale_": np.ones_like(means)}
        for name, values in wide.items():
            values[..., live] = attributes[name]
        return attributes | added | wide | {"n_features_in_": len(means)}
