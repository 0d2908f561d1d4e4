"""The results of a fit with fewer components, from those of a fit with more."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._arrays.types import EPS
from .._core import rank, selection
from .._core.model import Model
from .edits import Record

_FOR_EACH_COMPONENT = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)


def truncated_results(state: Mapping[str, Any], model: Model, n_components: Any) -> dict[str, Any]:
    """Return the attributes that change. `model` is the one that `state` describes."""
    record = _unedited_record(state, model)
    count = _count(state, record, n_components)
    directions = record.noise_directions + len(record.variances) - count
    left = record.noise * record.noise_directions + record.variances[count:].sum()
    noise = left / directions if directions and not _is_null(model, record, count, left) else 0.0
    results = {name: np.array(state[name][:count]) for name in _FOR_EACH_COMPONENT}
    stored_noise = results["explained_variance_"].dtype.type(noise)
    return results | {
        "noise_variance_": stored_noise,
        "n_components_": count,
        "_gpupca_record": replace(
            record,
            variances=record.variances[:count],
            marks=record.marks[:count],
            noise=float(stored_noise),
            noise_directions=directions,
        ),
    }


def _unedited_record(state: Mapping[str, Any], model: Model) -> Record:
    """Return the fit's record, if nothing but signs has changed since."""
    record: Record | None = state.get("_gpupca_record")
    if (
        record is not None
        and all(len(state.get(name, ())) == len(record.variances) for name in _FOR_EACH_COMPONENT)
        and (record.origins(model.axes) == np.arange(len(model.axes))).all()
        and np.array_equal(model.variances, record.variances)
        and model.noise == record.noise
    ):
        return record
    raise ValueError(
        "This model's components or variances were sliced, reordered or assigned, so no fit would "
        "give its truncation. Truncate the model as it was fitted, and edit the result."
    )


def _count(state: Mapping[str, Any], record: Record, wanted: Any) -> int:
    held = len(record.variances)
    if isinstance(wanted, Integral) and not isinstance(wanted, bool) and int(wanted) >= 0:
        if int(wanted) > held:
            raise ValueError(
                f"n_components={wanted} exceeds the model's {held} components. Pass {held} or "
                "fewer, or fit again with more."
            )
        return int(wanted)
    if not (isinstance(wanted, Real) and 0 < float(wanted) < 1):
        raise ValueError(
            f"n_components={wanted!r} is neither a count nor a share of the variance. Pass an "
            "integer, or a number between 0 and 1."
        )
    total = record.variances.sum() + record.noise * record.noise_directions
    count = selection.count_for_fraction(record.variances, total, float(wanted))
    if count > held and (record.noise > 0 or not held):
        share = np.sum(state["explained_variance_ratio_"], dtype=float)
        raise ValueError(
            f"n_components={wanted} is more of the variance than the model's {held} components "
            f"hold, which is {share:.6g}. Pass a smaller share, or fit again with more."
        )
    return min(count, max(int(np.count_nonzero(record.variances)), 1))


def _is_null(model: Model, record: Record, count: int, left: float) -> bool:
    """Tell whether all that the first components leave is rounding, as a fit would find."""
    if record.noise > 0:
        return False
    axes, rounding = model.axes.astype(float), model.rounding(np)
    columns = record.variances @ (axes * axes)
    kept = axes[:count], record.variances[:count]
    return bool(rank.is_null_residual(np, *kept, left, columns, rounding, EPS[model.precision]))
