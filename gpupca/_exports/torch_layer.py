"""A model as a PyTorch module."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear

from .._arrays.types import Host
from .._core import projection
from .._core.model import Model

_FULL_PRECISION = (torch.float32, torch.float64)


class PCALayer(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """What `to_torch` returns: `transform` as `forward`, and `inverse_transform` as `inverse`.

    It has buffers and no parameters. float32 and float64 tensors keep their dtype, also under
    autocast. Others are widened, unless the layer was cast to theirs.
    """

    @torch.inference_mode(False)  # type: ignore[untyped-decorator]  # Or no gradient could pass it.
    def __init__(
        self, model: Model, feature_axes: tuple[int, ...], feature_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.feature_axes, self.feature_shape = feature_axes, feature_shape
        self.n_components, self.gives_features = len(model.axes), model.rotation() is not None
        mean, encoders = projection.encoding(model, projection.MANY_VALUES)
        decoders = projection.decoding(model, projection.MANY_VALUES)[1]
        # A shift that float32 holds is unchanged by a cast, so its bias stays right for it.
        with np.errstate(over="ignore"):
            shift = mean.astype("float32").astype(float)
        shift = np.where(np.isfinite(shift), shift, mean)
        buffers: dict[str, Host | None] = {
            "mean": mean,
            "shift": shift,
            "weight": encoders[0].T,
            "bias": -mean @ encoders[0],
            "bias_after_shift": (shift - mean) @ encoders[0],
            "inverse_weight": decoders[-1].T,
            # ZCA with few components takes two thin products.
            "rotation": encoders[1].T if len(encoders) > 1 else None,
        }
        dtype = getattr(torch, projection.safe_precision(model, model.precision))
        for name, values in buffers.items():
            tensor = (
                None if values is None else torch.tensor(np.array(values, order="C"), dtype=dtype)
            )
            self.register_buffer(name, tensor)
        self.register_buffer("has_large_mean", torch.tensor(projection.has_large_mean(model)))
        self._read_has_large_mean()

    def forward(self, x: Any) -> Any:
        """Return the scores of a tensor, with the components where its first feature axis was."""
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(x.device.type):
            with torch.autocast(x.device.type, enabled=False):
                return self.forward(x)
        # Reading buffers as attributes would add half to the time for a few rows.
        buffers: Any = self._buffers
        if x.dtype != buffers["weight"].dtype:
            x, buffers = self._in_one_dtype(x)
        rows = self._flattened(x, self.feature_axes, self.feature_shape)
        if self._shifts_first:  # Or the mean would cost the product its digits.
            result = linear(rows - buffers["shift"], buffers["weight"], buffers["bias_after_shift"])
        else:
            result = linear(rows, buffers["weight"], buffers["bias"])
        if buffers["rotation"] is not None:
            result = linear(result, buffers["rotation"])
        if self.gives_features:
            return self._unflattened(result)
        return result if rows is x else result.movedim(-1, self._first_axis(x.ndim))

    def inverse(self, z: Any) -> Any:
        """Map what `forward` gives back to the original units and shape."""
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(z.device.type):
            with torch.autocast(z.device.type, enabled=False):
                return self.inverse(z)
        buffers: Any = self._buffers
        if z.dtype != buffers["weight"].dtype:
            z, buffers = self._in_one_dtype(z)
        if self.gives_features:
            rows = self._flattened(z, self.feature_axes, self.feature_shape)
        else:
            axis = self._first_axis(z.ndim + len(self.feature_axes) - 1)
            rows = self._flattened(z, (axis,), (self.n_components,))
        if buffers["rotation"] is not None:
            rows = rows @ buffers["rotation"]
        return self._unflattened(linear(rows, buffers["inverse_weight"], buffers["mean"]))

    def extra_repr(self) -> str:
        names = ("feature_shape", "n_components", "feature_axes")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)
        self._read_has_large_mean()

    def _read_has_large_mean(self) -> None:
        """Keep the flag in Python too, since a compiler cannot branch on a tensor."""
        flag = self.get_buffer("has_large_mean")
        self._shifts_first = flag.is_meta or bool(flag)

    def _in_one_dtype(self, x: Any) -> tuple[Any, dict[str, Any]]:
        dtype = x.dtype
        if dtype not in _FULL_PRECISION:
            in_float64 = not dtype.is_floating_point and self.weight.dtype == torch.float64
            dtype = torch.float64 if in_float64 else torch.float32
        buffers = self._buffers.items()
        return x.to(dtype), {name: b if b is None else b.to(dtype) for name, b in buffers}

    def _first_axis(self, n_axes: int) -> int:
        return min([axis % n_axes for axis in self.feature_axes])

    def _flattened(self, x: Any, axes: tuple[int, ...], shape: tuple[int, ...]) -> Any:
        """Return the tensor with these axes last, as one."""
        if axes == (-1,) and x.shape[-1] == shape[0]:
            return x
        last = tuple(range(-len(axes), 0))
        moved = x.movedim(axes, last)
        if tuple(moved.shape[last[0] :]) != shape:
            raise ValueError(f"The input has shape {tuple(x.shape)}, and axes {axes} need {shape}.")
        return moved.flatten(last[0])

    def _unflattened(self, rows: Any) -> Any:
        if self.feature_axes == (-1,):
            return rows
        last = tuple(range(-len(self.feature_axes), 0))
        return rows.unflatten(-1, self.feature_shape).movedim(last, self.feature_axes)


# It holds only tensors and numbers, so `torch.load` may open a whole layer by default.
torch.serialization.add_safe_globals([PCALayer])
