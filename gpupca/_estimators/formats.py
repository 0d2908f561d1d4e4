"""What a stored model holds, key by key. No class defines it, so no refactoring can change it.

A state is a flat dict of numbers, strings, lists and NumPy arrays, which files and pickles both
carry. docs/api.md describes it. A change raises `FORMAT` and adds a step to `storage.from_state`.
"""

import math
from numbers import Real
from typing import Any

import numpy as np

type State = dict[str, Any]

FORMAT = 2

#: The parameters that format 1 lacks, with the values that its models have.
LATER_PARAMETERS = {
    "feature_axes": None,
    "feature_weight": None,
    "missing": "error",
    "max_rounds": 300,
    "whiten_eps": 0.0,
}
_SHARED = (
    "n_components",
    "device",
    "standardize",
    "center",
    "whiten",
    "ddof",
    "progress",
    "copy",
    "feature_axes",
    "feature_weight",
    "missing",
    "whiten_eps",
)
PARAMETERS = {
    "PCA": (
        *_SHARED,
        "svd_solver",
        "tol",
        "random_state",
        "max_rounds",
        "iterated_power",
        "n_oversamples",
        "power_iteration_normalizer",
    ),
    "IncrementalPCA": (*_SHARED, "batch_size"),
}

#: What a stored parameter may be, unless that is any number, string or None.
_KINDS: dict[str, Any] = dict.fromkeys(("center", "ddof", "whiten", "whiten_eps"), Real) | {
    "feature_axes": (Real, str, list, type(None)),
}

#: Each key's kind and shape. A size is the number of features "p", a number, or None for any.
RESULTS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "components_": ("real", (None, "p")),
    "explained_variance_": ("variance", (None,)),
    "explained_variance_ratio_": ("variance", (None,)),
    "singular_values_": ("variance", (None,)),
    "noise_variance_": ("variance", ()),
    "mean_": ("real", ("p",)),
    "scale_": ("divisor", ("p",)),
    "n_components_": ("count", ()),
    "n_samples_": ("count", ()),
    "solver_": ("text", ()),
}
#: The results that only some options give, or that format 1 lacks.
OPTIONAL: dict[str, tuple[str, tuple[Any, ...]]] = {
    "feature_variance_": ("variance", ("p",)),
    "feature_weight_": ("variance", ("p",)),
    "fill_values_": ("real", ("p",)),
    "gap_share_": ("variance", ("p",)),
    "imputation_noise_": ("variance", ()),
    "n_rounds_": ("count", ()),
}
RECORD = {
    "record.variances": ("variance", (None,)),
    "record.noise": ("variance", ()),
    "record.noise_directions": ("variance", ()),
    "record.marks": ("variance", (None, 2)),
    "record.standardized": ("count", ()),
}
STREAM: dict[str, tuple[str, tuple[Any, ...]]] = {
    "var_": ("variance", ("p",)),
    "n_samples_seen_": ("count", ()),
    "batch_size_": ("count", ()),
}
MOMENTS = {
    "moments.count": ("count", ()),
    "moments.weight": ("divisor", ()),
    "moments.weight_squares": ("divisor", ()),
    "moments.anchor": ("real", ("p",)),
    "moments.offset": ("real", ("p",)),
    "moments.energy": ("variance", ("p",)),
    "moments.dtype": ("text", ()),
}
GAPS = {"gaps.columns": ("count", ("p",)), "gaps.observed": ("variance", ("p",))}
GAP_MATRICES = {"gaps.cross": ("real", ("p", "p")), "gaps.pairs": ("variance", ("p", "p"))}


class InvalidStateError(ValueError):
    """A state lacks a key, or has one of the wrong kind or shape."""


def check(kind: str, state: State) -> None:
    """Check the fitted part of a state of any format."""
    _check_value(state, "n_features_in_", "count", ())
    width, streaming = state["n_features_in_"], "moments.count" in state
    wanted = {"device_": ("text", ()), **RESULTS}
    if streaming:  # Its results can be solved for, so only those that are there must be right.
        wanted = {key: rule for key, rule in wanted.items() if key in state}
        wanted |= MOMENTS | {"moments.scatter": ("real", ("p",) * (1 if "rows.0" in state else 2))}
    wanted |= {key: rule for key, rule in OPTIONAL.items() if key in state}
    wanted |= {"var_": STREAM["var_"]} if "var_" in state else {}
    if "gaps.columns" in state:
        wanted |= GAPS | ({} if "rows.0" in state else GAP_MATRICES)
    if "gaps.columns" in state or "feature_weight_" in state:
        state = _without_gaps(state)
    wanted |= STREAM if kind == "IncrementalPCA" else {}
    wanted |= RECORD if any(key.startswith("record.") for key in state) else {}
    for key, (rule, shape) in wanted.items():
        # A number may stand for every column's mean or scale, and a model may have no scale.
        if key in ("mean_", "scale_") and np.ndim(state.get(key, [])) == 0:
            shape = ()
        if key != "scale_" or state.get(key, 1) is not None:
            _check_value(state, key, rule, tuple(width if size == "p" else size for size in shape))
    _check_lengths(state)
    for key in ("feature_names_in_", "features.labels"):
        if key in state and np.shape(state[key]) != (width,):
            raise InvalidStateError(f"{key} does not have {width} entries")
    if not all(isinstance(name, str) for name in state.get("feature_names_in_", ())):
        raise InvalidStateError("feature_names_in_ is not text")
    steps = state.get("steps_", [])
    if not (isinstance(steps, list) and all(isinstance(step, dict) for step in steps)):
        raise InvalidStateError("steps_ is not a list of dicts")
    if streaming:
        _check_stream(kind, state, width)
    if "feature_shape_" in state:
        _check_grid(state, width)


def _without_gaps(state: State) -> State:
    """Put 0 for NaN where a column had no value, or where a row that was kept has a gap."""
    keys = {"mean_", "var_", "fill_values_", *row_keys(state)} & state.keys()
    return state | {key: np.where(state[key] != state[key], 0, state[key]) for key in keys}


def _check_value(state: State, key: str, rule: str, shape: tuple[Any, ...]) -> None:
    if key not in state:
        raise InvalidStateError(f"{key} is missing")
    value = np.asarray(state[key])
    sizes = zip(shape, value.shape, strict=False)
    if value.ndim != len(shape) or any(want not in (None, size) for want, size in sizes):
        raise InvalidStateError(f"{key} has shape {value.shape}")
    if value.dtype.kind not in {"text": "U", "count": "iub"}.get(rule, "fiub"):
        raise InvalidStateError(f"{key} holds {value.dtype} values")
    if rule == "text" or not value.size:
        return
    low, high = value.min(), value.max()
    if not np.isfinite([low, high]).all():
        raise InvalidStateError(f"{key} holds NaN or infinity")
    if (low < 0 and rule in ("variance", "count")) or (rule == "divisor" and not value.all()):
        raise InvalidStateError(f"{key} holds {low if rule != 'divisor' else 0}")


def _check_lengths(state: State) -> None:
    """An edit may cut any list of variances, or lengthen it along with the components."""
    most = max(len(state.get("components_", ())), state.get("n_components_", np.inf))
    for key in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        if len(state.get(key, ())) > most:
            raise InvalidStateError(f"{key} has {len(state[key])} entries")
    if len(state.get("record.marks", ())) > len(state.get("record.variances", ())):
        raise InvalidStateError("record.marks is too long")


def _check_grid(state: State, width: int) -> None:
    _check_value(state, "feature_shape_", "count", (None,))
    shape, names = state["feature_shape_"], state.get("grid.names", [])
    if math.prod(shape) != width or len(names) not in (0, len(shape)):
        raise InvalidStateError(f"feature_shape_ is {shape}")
    if not set(names) <= set(state.get("grid.all_names", [])):
        raise InvalidStateError("grid.names are not among grid.all_names")
    for index, (_, axes) in enumerate(state.get("grid.coordinates", [])):
        key = f"grid.coordinates.{index}"
        if np.shape(state[key]) != tuple(shape[names.index(axis)] for axis in axes):
            raise InvalidStateError(f"{key} has shape {np.shape(state[key])}")


def _check_stream(kind: str, state: State, width: int) -> None:
    if kind != "IncrementalPCA" or state["moments.dtype"] not in ("float32", "float64"):
        raise InvalidStateError("the moments are not an IncrementalPCA's")
    if (
        not min(state["moments.count"], state["moments.weight"], state["moments.weight_squares"])
        > 0
    ):
        raise InvalidStateError("the moments hold no rows")
    rows = 0
    for name in row_keys(state):
        if f"{name}.indptr" not in state:
            _check_value(state, name, "real", (None, width))
            rows += len(state[name])
            continue
        _check_value(state, name, "real", (None,))
        _check_value(state, f"{name}.indices", "count", np.shape(state[name]))
        _check_value(state, f"{name}.indptr", "count", (None,))
        starts, indices = state[f"{name}.indptr"], state[f"{name}.indices"]
        ordered = (
            starts[0] == 0 and starts[-1] == len(indices) and (starts[1:] >= starts[:-1]).all()
        )
        if not (ordered and indices.max(initial=0) < width):
            raise InvalidStateError(f"{name} is not a CSR matrix")
        rows += len(starts) - 1
    if "rows.0" in state and rows != state["moments.count"]:
        raise InvalidStateError(f"{rows} rows are kept, of {state['moments.count']}")
    if "rows.weights" in state:
        _check_value(state, "rows.weights", "variance", (rows,))


def row_keys(state: State) -> list[str]:
    """Return the keys of the blocks of rows that a wide stream keeps, in order."""
    keys: list[str] = []
    while (key := f"rows.{len(keys)}") in state:
        keys.append(key)
    return keys


def check_parameters(parameters: State) -> None:
    """Check that parameters are of kinds that some release could have written."""
    for name, value in parameters.items():
        kinds = _KINDS.get(name, (Real, str, type(None)))
        if not isinstance(value, kinds) and (name, value) != ("whiten", "zca"):
            raise InvalidStateError(f"the parameter {name} is {value!r}")
