"""Opening a model file."""

import os
from typing import Any

from sklearn.utils._param_validation import InvalidParameterError

from .._backends.choice import parse_device
from . import archive, storage
from .incremental import IncrementalPCA
from .pca import PCA


def load(path: str | os.PathLike[str], device: Any = "auto") -> Any:
    """Read a `PCA` or `IncrementalPCA` that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
    device : "auto", "cpu", "cuda", "cuda:N", torch.device, cupy.cuda.Device or Backend
        The loaded model's `device` parameter, in place of the saved one.

    Returns
    -------
    PCA or IncrementalPCA

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or is from a newer gpupca.

    Examples
    --------
    >>> import gpupca, os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpupca.PCA(1).fit([[0, 0], [3, 4]]).save(os.path.join(folder, "pca.npz"))
    ...     gpupca.load(os.path.join(folder, "pca.npz")).components_.round(6)
    array([[0.6, 0.8]])
    """
    parse_device(device)
    version, kind, parameters, fitted = archive.read(path)
    if isinstance(parameters.get("feature_axes"), list):  # JSON has no tuple.
        parameters["feature_axes"] = tuple(parameters["feature_axes"])
    parameters["feature_weight"] = fitted.get("parameters.feature_weight")
    model = {"PCA": PCA, "IncrementalPCA": IncrementalPCA}[kind](**parameters | {"device": device})
    if version > 1:  # `save` refuses a value that its own release does not take.
        try:
            model._options()
        except InvalidParameterError as error:
            raise archive.newer(path, f"a setting that this release lacks ({error})") from None
    model._replace_state(storage.fitted_part(storage.from_state(version, fitted)))
    return model
