"""Model files: a state as one .npz, with a JSON header and no pickle. It knows no estimator."""

import json
import math
import os
import stat
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import formats
from .formats import FORMAT, InvalidStateError, State

HEADER = "gpupca"
#: The most that DEFLATE can expand, for a file that was packed again with compression.
DEFLATE_RATIO = 1032


class NewerFileError(ValueError):
    """The file is whole, and holds something that this release does not know."""


class _ForeignFileError(ValueError):
    pass


def write(path: str | os.PathLike[str], kind: str, parameters: State, fitted: State) -> None:
    """Write a model, replacing any old file only once the new one is whole."""
    fitted = dict(fitted)
    header = {
        "format": FORMAT,
        "class": kind,
        "parameters": parameters,
        "feature_names": fitted.get("feature_names_in_"),
        "output": fitted.pop("sklearn.output", None),
    }
    try:
        formats.check(kind, fitted)
        fitted.pop("feature_names_in_", None)
        arrays: State = {k: v for k, v in fitted.items() if isinstance(v, np.ndarray | np.floating)}
        for name, array in arrays.items():
            if array.dtype.hasobject:
                raise InvalidStateError(f"{name} holds Python objects")
        values = {name: value for name, value in fitted.items() if name not in arrays}
        shapes = {name: array.shape for name, array in arrays.items()}
        text = json.dumps(header | {"values": values, "arrays": shapes}, default=_plain)
    except InvalidStateError as error:
        raise ValueError(f"The model cannot be saved: {error}. Mend that attribute.") from None

    target = Path(path).resolve()
    mode = _mode_to_keep(target)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(0o666 if mode is None else mode, exist_ok=False)
        with draft.open("wb") as file:
            np.savez(file, gpupca=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)  # The umask may have narrowed it.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise InvalidStateError(f"it holds a {type(value).__name__}, which only a pickle can store")
    return value.tolist()


def _mode_to_keep(target: Path) -> int | None:
    """Return the permissions of the file to be replaced, or refuse to replace it."""
    if not target.exists():
        return None
    if not target.is_file():
        raise ValueError(f"{target} exists and is not a regular file. Pass the path of a file.")
    if not os.access(target, os.W_OK):
        raise PermissionError(f"{target} is read-only. Pass another path, or make it writable.")
    return stat.S_IMODE(target.stat().st_mode)


def read(path: str | os.PathLike[str]) -> tuple[int, str, State, State]:
    """Return a file's format, its class's name, the parameters and the fitted state."""
    with Path(path).open("rb") as file:
        try:
            return _read(file)
        except _ForeignFileError:
            raise ValueError(
                f"{path} is not a gpupca model. Pass a file that save() wrote."
            ) from None
        except NewerFileError as error:
            raise newer(path, str(error)) from None
        except MemoryError:  # The sizes were checked, so the model really is that large.
            raise
        except Exception as error:  # Damage surfaces as any of a dozen errors in these parsers.
            raise ValueError(
                f"{path} is truncated or damaged ({error}). Copy or save it again."
            ) from error


def newer(what: object, feature: str) -> ValueError:
    """Return the error for a stored model with a feature that this release lacks."""
    return ValueError(f"{what} has {feature}, from a newer gpupca. Upgrade gpupca.")


def _read(file: IO[bytes]) -> tuple[int, str, State, State]:
    if not b"PK\x03\x04".startswith(file.read(4)):
        raise _ForeignFileError
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        if HEADER not in entries:
            raise _ForeignFileError
        if sum(entry.compress_size for entry in entries.values()) > size:
            raise InvalidStateError("it declares more data than it holds")
        header = json.loads(_read_array(archive, entries.pop(HEADER)).tobytes())
        _check_header(header)
        arrays = {name: _read_array(archive, entry)[()] for name, entry in entries.items()}
    # The zip directory has no checksum, so damage to it could hide an entry.
    shapes = {name: list(np.shape(array)) for name, array in arrays.items()}
    if header["format"] > 1 and header["arrays"] != shapes:
        raise InvalidStateError("its arrays are not those that it lists")
    fitted = header["values"] | arrays
    if header["format"] == 1 and "stream" in header:
        fitted["moments.dtype"] = header["stream"]["dtype"]
    if header["feature_names"] is not None:
        fitted["feature_names_in_"] = header["feature_names"]
    formats.check(header["class"], fitted)
    fitted |= {} if header["output"] is None else {"sklearn.output": str(header["output"])}
    return header["format"], header["class"], header["parameters"], fitted


def _check_header(header: State) -> None:
    version = header["format"]
    if type(version) is not int or version < 1:
        raise InvalidStateError(f"its format is {version!r}")
    if version > FORMAT:
        raise NewerFileError(f"format {version}")
    if not isinstance(header["class"], str):
        raise InvalidStateError("it names no class")
    if header["class"] not in formats.PARAMETERS:
        raise NewerFileError(f"the class {header['class']}")
    for name in header["parameters"].keys() - set(formats.PARAMETERS[header["class"]]):
        raise NewerFileError(f"the parameter {name}")
    formats.check_parameters(header["parameters"])


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Any:
    """Read an entry, checking its size before the array is allocated, and its checksum after."""
    ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: DEFLATE_RATIO}[entry.compress_type]
    with archive.open(entry) as stream:
        read_header = {
            (1, 0): np.lib.format.read_array_header_1_0,
            (2, 0): np.lib.format.read_array_header_2_0,
        }[np.lib.format.read_magic(stream)]
        shape, _, dtype = read_header(stream)
        declared = stream.tell() + math.prod(shape) * dtype.itemsize
        if not dtype.itemsize or not declared == entry.file_size <= ratio * entry.compress_size:
            raise InvalidStateError(f"{entry.filename} is not the size that it declares")
        stream.seek(0)
        # It ends where the entry does, and there zipfile compares the checksum.
        return np.lib.format.read_array(stream, allow_pickle=False)
