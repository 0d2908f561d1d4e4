"""Turning the `color` argument into a colour for each row, and the key that explains them."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array

from .._arrays.interchange import to_host
from .._arrays.types import Host
from ._layout import shorten

# tab20 alternates strong and pale shades. Its greys would pass for "other" and "missing".
TAB20_GREYS = (14, 15)
TAB20_STRONG_FIRST = [*range(0, 20, 2), *range(1, 20, 2)]
PALETTE = colormaps["tab20"]([index for index in TAB20_STRONG_FIRST if index not in TAB20_GREYS])
OTHER_COLOR, MISSING_COLOR = to_rgba_array(["0.35", "0.7"])

# Floats that vary this much in their first rows are not classes, which spares a loop over all rows.
SAMPLE_ROWS = 999
MIN_DISTINCT_IN_SAMPLE = 100


@dataclass(frozen=True, kw_only=True)
class Coloring:
    colors: Host  # (n_samples, 4), as RGBA.
    groups: Host  # (n_samples,). Each named class is one group, and all other rows are another.
    legend_entries: list[tuple[str, Host]]
    color_scale: ScalarMappable | None = None
    unnamed_group: int | None = None


def color_rows(color: Any, n_samples: int) -> Coloring:
    if color is None:
        colors = to_rgba_array("C0").repeat(n_samples, axis=0)
        return Coloring(colors=colors, groups=np.zeros(n_samples, int), legend_entries=[])

    values = check_color(color, n_samples)
    is_categorical = str(getattr(color, "dtype", "")).lower().startswith(("categor", "enum"))
    if not is_categorical and is_plainly_continuous(values):
        return color_by_value(np.ma.filled(values, np.nan))

    labels = values.tolist()
    classes = [label for label in set(labels) if not is_missing(label)]
    if is_categorical or not are_numbers(classes):
        return color_by_class(labels, in_order(classes, color))
    if len(classes) <= len(PALETTE) and are_whole_numbers(classes):
        return color_by_class(labels, sorted(classes))
    numbers = [np.nan if is_missing(label) else label for label in labels]
    return color_by_value(np.array(numbers, float))


def check_color(color: Any, n_samples: int) -> Host:
    values = np.asarray(to_host(color))
    has_one_per_row = values.size == n_samples and values.ndim > 0
    is_complex_or_time = values.dtype.kind in "cmM"
    if not has_one_per_row or is_complex_or_time:
        raise ValueError(
            f"color has shape {values.shape} and dtype {values.dtype}, and X has {n_samples} rows. "
            "Pass one label or real number for each row."
        )
    if np.ma.isMaskedArray(color):
        values = color  # The conversion dropped the mask, which marks the missing entries.
    return values.ravel()


def is_plainly_continuous(values: Host) -> bool:
    if values.dtype.kind != "f":
        return False
    return len(np.unique(values[:SAMPLE_ROWS])) >= MIN_DISTINCT_IN_SAMPLE


def is_missing(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return not math.isfinite(label)
    # pandas is optional, so its missing values are known by name.
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def are_numbers(labels: list[Any]) -> bool:
    types = {type(label) for label in labels}
    return all(issubclass(label_type, Real) for label_type in types)


def are_whole_numbers(labels: list[Any]) -> bool:
    return are_numbers(labels) and all(label % 1 == 0 for label in labels)


def color_by_value(values: Host) -> Coloring:
    is_known = np.isfinite(values)
    known_values = values[is_known]
    color_scale = ScalarMappable(Normalize(known_values.min(), known_values.max()))
    return Coloring(
        colors=np.where(is_known[:, None], color_scale.to_rgba(values), MISSING_COLOR),
        groups=np.zeros(len(values), int),
        legend_entries=[] if is_known.all() else [("missing", MISSING_COLOR)],
        color_scale=color_scale,
    )


def in_order(classes: list[Any], color: Any) -> list[Any]:
    """Order the classes as a categorical does, or else with the numbers in their names by value."""
    declared: Any = getattr(getattr(color, "dtype", None), "categories", None)
    if hasattr(declared, "to_list"):
        places = {label: place for place, label in enumerate(declared.to_list())}
        # pandas sorts categories as text unless it is told their order.
        is_default = not getattr(color.dtype, "ordered", True) and list(places) == sorted(
            places, key=str
        )
        if not is_default and set(classes) <= places.keys():
            return sorted(classes, key=places.__getitem__)
    return sorted(classes) if are_numbers(classes) else sorted(classes, key=natural_key)


def natural_key(label: Any) -> list[Any]:
    parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", str(label))
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def color_by_class(labels: list[Any], classes: list[Any]) -> Coloring:
    n_classes = len(classes)
    missing_code = n_classes
    code_of_class = {label: code for code, label in enumerate(classes)}
    codes = np.array([code_of_class.get(label, missing_code) for label in labels])
    counts = np.bincount(codes, minlength=n_classes + 1)

    named_codes = np.sort(np.argsort(-counts[:n_classes], kind="stable")[: len(PALETTE)])
    color_of_code = np.tile(OTHER_COLOR, (n_classes + 1, 1))
    color_of_code[named_codes] = PALETTE[: len(named_codes)]
    color_of_code[missing_code] = MISSING_COLOR

    names = class_names(classes)
    entries = [(names[code], color_of_code[code]) for code in named_codes]
    n_unnamed = n_classes - len(named_codes)
    if n_unnamed > 0:
        entries.append((f"{n_unnamed:,} more", OTHER_COLOR))
    if counts[missing_code] > 0:
        entries.append(("missing", MISSING_COLOR))

    groups = np.where(np.isin(codes, named_codes), codes, missing_code)
    return Coloring(
        colors=color_of_code[codes],
        groups=groups,
        legend_entries=entries,
        unnamed_group=missing_code,
    )


def class_names(classes: list[Any]) -> list[str]:
    if are_whole_numbers(classes):
        # Integers beside a missing entry arrive as floats.
        classes = [int(label) if type(label) is float else label for label in classes]
    return [str(label) for label in classes]


def key_title(color: Any) -> str:
    name = getattr(color, "name", None)
    # A Dask array's name identifies its task graph, and means nothing to a reader.
    if not isinstance(name, str) or is_dask_array(color):
        return ""
    return shorten(name)
