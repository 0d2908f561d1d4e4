"""Saved models: one .npz with a JSON header and no pickle. docs/api.md has the format."""

import json
import os
import uuid
import zipfile
import zlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from .._backends.choice import device_name, parse_device
from .._backends.interchange import download
from .._core.moments import Moments
from .._solvers.fit import Fit
from .._solvers.problem import Request
from .incremental import IncrementalPCA, Seen
from .model import Model
from .pca import PCA

FORMAT = 1
_CLASSES: dict[str, type[Model]] = {"PCA": PCA, "IncrementalPCA": IncrementalPCA}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a fitted model."""
    state = {name: value for name, value in vars(model).items() if name.endswith("_")}
    names = state.pop("feature_names_in_", None)
    parameters = model.get_params(deep=False) | {"device": device_name(model.device)}
    if hasattr(parameters.get("random_state"), "bytes"):  # A generator has no portable form.
        parameters["random_state"] = None
    header: dict[str, Any] = {
        "format": FORMAT,
        "class": next(name for name, kind in _CLASSES.items() if isinstance(model, kind)),
        "parameters": parameters,
        "feature_names": None if names is None else list(names),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
    }
    if isinstance(model, IncrementalPCA):
        seen = model._seen
        header["stream"] = {"request": asdict(seen.request), "dtype": seen.dtype}
        state |= {f"moments.{name}": value for name, value in vars(download(seen.moments)).items()}
        if "fit" in vars(seen):  # Its arrays may have been edited in place.
            state = vars(seen.fit) | state
    arrays: dict[str, Any] = {
        name: value for name, value in state.items() if isinstance(value, np.ndarray | np.floating)
    }
    for name, value in arrays.items():
        if value.dtype.hasobject:
            raise ValueError(f"{name} holds Python objects, and a model file holds only numbers.")
    header["values"] = {name: value for name, value in state.items() if name not in arrays}
    text = json.dumps(header, default=lambda value: value.tolist())

    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, gpupca=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], device: Any = "auto") -> Any:
    """Read a `PCA` or `IncrementalPCA` that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
    device : "auto", "cpu", "cuda", "cuda:N" or torch.device
        The loaded model's `device` parameter, in place of the saved one.

    Examples
    --------
    >>> import gpupca, os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpupca.PCA(1).fit([[0, 0], [3, 4]]).save(os.path.join(folder, "pca.npz"))
    ...     gpupca.load(os.path.join(folder, "pca.npz")).components_.round(6)
    array([[0.6, 0.8]])
    """
    parse_device(device)
    foreign = ValueError(f"{path} is not a gpupca model. Pass a file that save() wrote.")
    with Path(path).open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise foreign
        file.seek(0)
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                if "gpupca" not in archive:
                    raise foreign
                header = json.loads(archive["gpupca"].tobytes())
                if header["format"] <= FORMAT:
                    arrays = {name: archive[name][()] for name in archive if name != "gpupca"}
                    return _restore(header, arrays, device)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            if error is foreign:
                raise
            raise ValueError(
                f"{path} is truncated or damaged ({error}). Copy or save it again."
            ) from error
    raise ValueError(
        f"{path} has format {header['format']}, from a newer gpupca; this one reads formats up to "
        f"{FORMAT}. Upgrade gpupca."
    )


def _restore(header: dict[str, Any], arrays: dict[str, Any], device: Any) -> Model:
    model = _CLASSES[header["class"]](**header["parameters"] | {"device": device})
    state = header["values"] | arrays
    if "stream" in header:
        moments = Moments(**{f.name: state.pop(f"moments.{f.name}") for f in fields(Moments)})
        stream = header["stream"]
        state["_seen"] = Seen(moments, Request(**stream["request"]), stream["dtype"])
    else:
        Fit(**{field.name: state[field.name] for field in fields(Fit)})  # All must be there.
    names = header["feature_names"]
    model._adopt(state, state["n_features_in_"], None if names is None else np.array(names, object))
    model.set_output(transform=header["output"])
    return model
