"""From an estimator's parameters, and the arguments of a fit, to validated options and rows."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)

from .._arrays.types import Host
from .._backends.choice import parse_device
from .._plan.options import Options
from .._sources import checks, is_one_shot
from .._sources.source import Source
from .._sources.weights import with_weights
from . import features
from .feature_weights import flat_feature_weights
from .shaping import Shaping, parse_feature_axes
from .stateful import Stateful


class Parameterized(Stateful):
    """The parameters that `PCA` and `IncrementalPCA` share."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            StrOptions({"mle"}),
            None,
        ],
        "device": "no_validation",
        "standardize": ["boolean", StrOptions({"correlation"})],
        "missing": [StrOptions({"error", "mean", "iterative"})],
        "feature_weight": "no_validation",
        "center": ["boolean"],
        "whiten": ["boolean", StrOptions({"zca"})],
        "whiten_eps": [Interval(Real, 0, None, closed="left")],
        "feature_axes": "no_validation",
        "ddof": [Interval(Real, 0, None, closed="left")],
        "progress": ["boolean", StrOptions({"auto"})],
        "copy": ["boolean"],
    }

    n_components: int | float | str | None
    center: bool
    ddof: float
    progress: bool | str

    def _options(self) -> Options:
        # Checking the defaults too would be a quarter of a small fit.
        defaults, state = type(self).__init__.__kwdefaults__ or {}, self._raw_state().copy()
        given = {name: x for name, x in state.items() if x is not defaults.get(name, self)}
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        parse_device(self.device)
        if self.feature_axes is not None:
            parse_feature_axes(self.feature_axes)
        return Options(
            n_components=self.n_components,
            center=bool(self.center),
            # A subclass that keeps its own scale has done its own standardizing.
            standardize=self._owns_scale(state) and self.standardize,
            missing=self.missing,
            ddof=self.ddof,
            device=self.device,
            progress=self.progress,
        )

    def _open_to_fit(
        self,
        X: Any,
        sample_weight: Any,
        shaping: Shaping,
        options: Options,
        *,
        may_be_empty: bool = False,
    ) -> tuple[Source, Host | None, Options]:
        """Return the rows, their weights, and the options with a weight for each column."""
        source = shaping.open(X)
        checks.check_not_empty(None if may_be_empty else source.n_rows, source.n_columns)
        if self.feature_weight is not None:
            options = self._with_feature_weights(options, features.described(source))
        source = source.with_gaps(options.tolerated_gaps(source.n_columns))
        return *with_weights(source, shaping.flat_weights(sample_weight)), options

    def _with_feature_weights(self, options: Options, columns: dict[str, Any]) -> Options:
        if self.feature_weight is None:
            return options
        return replace(options, feature_weight=flat_feature_weights(self.feature_weight, columns))

    def _refuse_one_shot(self, X: Any) -> None:
        if is_one_shot(X):
            raise ValueError(
                f"fit_transform reads X twice, and a {type(X).__name__} is read only once. Call "
                "fit and then transform, each with a new one, or pass a list of the blocks."
            )
