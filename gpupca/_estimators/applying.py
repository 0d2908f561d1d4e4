"""Running a fitted model over an input: the steps that all the row methods share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config

from .._arrays.interchange import to_host, viewed
from .._arrays.types import Array
from .._core import completion, projection
from .._core.completion import Completion
from .._core.model import Model
from .._core.projection import Prepare
from .._runners import open_runner
from .._runners.outputs import Target
from .._sources import checks
from .._sources.source import Source
from . import features
from .edits import FOR_SCORES
from .shaping import Form, Reshaping, Shaping
from .stateful import Stateful

_AS_MATRICES = Shaping()


class Applying(Stateful):
    """The part of an estimator that opens X, maps a function over it, and shapes the result."""

    progress: bool | str

    def _shaping(self, scored_by: Model | None = None) -> Shaping:
        """Return how to read one call's X: as features, or as the scores of a model."""
        if self.feature_axes is None:
            return _AS_MATRICES
        state = self._raw_state()
        if scored_by is None:
            return Reshaping(self.feature_axes, state.get("_gpupca_grid"))
        return Reshaping(self.feature_axes, self._fitted_grid(state, scored_by), "scores")

    def _open_to_apply(
        self, X: Any, needed: tuple[str, ...], shaping: Shaping
    ) -> tuple[Model, Source, Completion | None]:
        state = self._state_with_results()
        model, source = self._model(needed, state), shaping.open(X)
        checks.check_not_empty(source.n_rows, source.n_columns)
        features.check_source(self, state, source)
        if source.n_columns != model.axes.shape[1]:
            raise ValueError(
                f"X has {source.n_columns} features, and components_ has {model.axes.shape[1]}."
            )
        return model, source, self._completion(state, model)

    def _scores(self, model: Model, apply: Callable[..., Array], shaping: Shaping) -> Any:
        """Return what `transform` does, given a function like `Runner.map`."""
        scores = apply(partial(projection.scores, model), (model.n_outputs(),))
        is_ready = type(scores) is np.ndarray and self.feature_axes is None
        if is_ready or not self._gives_frames():
            return shaping.restore(scores, output_form(model))
        shaping.check_gives_a_matrix(output_form(model))
        return to_host(scores)  # `set_output` is about to put them in a frame.

    def _for_each_sample(self, prepare: Callable[..., Any], needed: tuple[str, ...], X: Any) -> Any:
        (X, restore), shaping = viewed(X), self._shaping()
        model, source, gaps = self._open_to_apply(X, needed, shaping)
        values = self._map(source, gaps, partial(prepare, model), ())
        return restore(shaping.restore(values, "value"))

    def _imputed(self, X: Any, out: Any = None) -> Any:
        """Return `impute`'s values as a dense array."""
        (X, restore), shaping = viewed(X), self._shaping()
        _, source, gaps = self._open_to_apply(X, FOR_SCORES, shaping)
        assert gaps is not None
        source, width = source.with_gaps(gaps.tolerated), source.n_columns
        apply = partial(self._map, source, None, partial(completion.imputations, gaps), (width,))
        if out is None:
            return restore(shaping.restore(apply(), "features"))
        layout = shaping.layout_of("features", source, width)
        return apply(Target.checked(out, X, layout, any_length=source.n_rows is None))

    def _map(
        self,
        source: Source,
        gaps: Completion | None,
        prepare: Prepare,
        row_shape: tuple[int, ...],
        out: Target | None = None,
    ) -> Any:
        if gaps is not None:
            prepare = partial(completion.after_filling, gaps, prepare)
            source = source.with_gaps(gaps.tolerated)
        # A model that was fitted on the CPU has given its warning.
        warn = self._raw_state().get("device_") != "cpu"
        with open_runner(
            source, None, self.device, self.progress, warn=warn, applying=True
        ) as runner:
            return runner.map(prepare, row_shape, out)

    def _gives_frames(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return bool((chosen or get_config()["transform_output"]) != "default")


def output_form(model: Model) -> Form:
    return "scores" if model.rotation() is None else "features"
