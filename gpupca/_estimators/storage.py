"""An estimator's attributes as a stored state, and back, from any format."""

from typing import Any

import numpy as np
import scipy.sparse

from .._core.backend import diagonal
from .._core.gaps import Gaps
from .._core.moments import Moments
from .._sources.grid import Grid
from . import formats
from .edits import Record
from .formats import State
from .seen import Seen

#: The attributes that are stored besides the parameters and the public results.
PRIVATE = frozenset(
    {"_gpupca_grid", "_gpupca_labels", "_gpupca_record", "_seen", "_sklearn_output_config"}
)


def fitted_part(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that a file holds besides the parameters."""
    return {
        name: value
        for name, value in attributes.items()
        if name in PRIVATE or (name.endswith("_") and not name.startswith("_"))
    }


def to_state(attributes: dict[str, Any]) -> State:
    """Replace the attributes that are private objects by the format's keys."""
    state = dict(attributes)
    if (names := state.get("feature_names_in_")) is not None:
        state["feature_names_in_"] = list(names)
    if (labels := state.pop("_gpupca_labels", None)) is not None:
        state["features.labels"] = labels
    if (grid := state.pop("_gpupca_grid", None)) is not None:
        state |= _grid_state(grid)
    if (output := state.pop("_sklearn_output_config", {}).get("transform")) is not None:
        state["sklearn.output"] = output
    if (record := state.pop("_gpupca_record", None)) is not None:
        state |= {
            "record.variances": record.variances,
            "record.noise": record.noise,
            "record.noise_directions": record.noise_directions,
            "record.marks": record.marks,
            "record.standardized": record.standardized,
        }
    if (seen := state.pop("_seen", None)) is not None:
        state |= _stream_state(seen.on_host())
    return state


def _grid_state(grid: Grid) -> State:
    state: State = {
        "grid.names": list(grid.names),
        "grid.all_names": list(grid.all_names),
        "grid.coordinates": [[name, list(axes)] for name, axes, _ in grid.coordinates],
        "grid.stacked": [[name, list(levels)] for name, levels in grid.stacked],
    }
    for index, (_, _, values) in enumerate(grid.coordinates):
        state[f"grid.coordinates.{index}"] = values
    return state


def _stream_state(seen: Seen) -> State:
    moments = seen.moments
    state = {
        "moments.count": moments.count,
        "moments.weight": moments.weight,
        "moments.weight_squares": moments.weight_squares,
        "moments.anchor": moments.anchor,
        "moments.offset": moments.offset,
        "moments.scatter": moments.squares if seen.rows else moments.scatter,
        "moments.energy": moments.energy,
        "moments.dtype": seen.precision,
    }
    if moments.gaps is not None:
        state |= {"gaps.columns": moments.gaps.columns, "gaps.observed": moments.gaps.observed}
        if not seen.rows:
            state |= {"gaps.cross": moments.gaps.cross, "gaps.pairs": moments.gaps.pairs}
    for index, block in enumerate(seen.rows):
        key = f"rows.{index}"
        if isinstance(block, np.ndarray):
            state[key] = block
        else:
            state |= {
                key: block.data,
                f"{key}.indices": block.indices,
                f"{key}.indptr": block.indptr,
            }
    return state | ({} if seen.weights is None else {"rows.weights": seen.weights})


def from_state(version: int, state: State) -> dict[str, Any]:
    """Undo `to_state`, for a state of this format or an earlier one."""
    attributes = {key: value for key, value in state.items() if "." not in key}
    if "feature_names_in_" in state:
        attributes["feature_names_in_"] = np.array(state["feature_names_in_"], object)
    if "features.labels" in state:
        attributes["_gpupca_labels"] = state["features.labels"]
    if "grid.names" in state:
        attributes["_gpupca_grid"] = _grid(state)
        attributes["feature_shape_"] = tuple(state["feature_shape_"])
    if "sklearn.output" in state:
        attributes["_sklearn_output_config"] = {"transform": state["sklearn.output"]}
    if "record.marks" in state:
        attributes["_gpupca_record"] = Record(
            variances=np.asarray(state["record.variances"]),
            noise=float(state["record.noise"]),
            noise_directions=float(state["record.noise_directions"]),
            marks=np.reshape(state["record.marks"], (-1, 2)),
            standardized=bool(state["record.standardized"]),
        )
    elif version == 1 and formats.RESULTS.keys() <= state.keys():
        attributes["_gpupca_record"] = _format_1_record(state)
    if "_gpupca_record" in attributes:
        attributes.setdefault("steps_", [])  # Format 1 has none.
    if "moments.count" in state:
        attributes["_seen"] = _stream(state)
    return attributes


def _grid(state: State) -> Grid:
    coordinates = tuple(
        (name, tuple(axes), state[f"grid.coordinates.{index}"])
        for index, (name, axes) in enumerate(state["grid.coordinates"])
    )
    shape, names, all_names = (
        tuple(state[key]) for key in ("feature_shape_", "grid.names", "grid.all_names")
    )
    stacked = tuple((name, tuple(levels)) for name, levels in state["grid.stacked"])
    return Grid(shape, names, all_names, coordinates, stacked)


def _format_1_record(state: State) -> Record:
    """Format 1 has no record. Where variances were cut, the singular values still give them."""
    variances, singular = (
        np.asarray(state[key], float) for key in ("explained_variance_", "singular_values_")
    )
    if 0 < len(variances) < len(singular) and singular[0] > 0:
        cut = variances[0] * (singular[len(variances) :] / singular[0]) ** 2
        variances = np.concatenate([variances, cut])
    directions = min(state["n_samples_"], state["n_features_in_"]) - len(variances)
    axes = np.asarray(state["components_"])[: len(variances)]
    return Record.of(
        state | {"components_": axes, "explained_variance_": variances}, max(directions, 0)
    )


def _stream(state: State) -> Seen:
    scatter = np.ascontiguousarray(state["moments.scatter"], float)
    moments = Moments(
        count=int(state["moments.count"]),
        weight=float(state["moments.weight"]),
        weight_squares=float(state["moments.weight_squares"]),
        anchor=np.asarray(state["moments.anchor"], float),
        offset=np.asarray(state["moments.offset"], float),
        squares=diagonal(scatter).copy(),
        scatter=scatter if scatter.ndim == 2 else None,
        energy=np.asarray(state["moments.energy"], float),
        gaps=_gaps(state) if "gaps.columns" in state else None,
    )
    rows = tuple(_block(state, key, len(moments.anchor)) for key in formats.row_keys(state))
    return Seen(moments, state["moments.dtype"], "cpu", rows, state.get("rows.weights"))


def _gaps(state: State) -> Gaps:
    columns, observed = np.asarray(state["gaps.columns"], bool), state["gaps.observed"]
    return Gaps(columns, observed, state.get("gaps.cross"), state.get("gaps.pairs"))


def _block(state: State, key: str, width: int) -> Any:
    if f"{key}.indptr" not in state:
        return np.asarray(state[key])
    parts = state[key], state[f"{key}.indices"], state[f"{key}.indptr"]
    return scipy.sparse.csr_array(parts, shape=(len(parts[2]) - 1, width))
