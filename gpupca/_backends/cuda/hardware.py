"""What a GPU says of itself, and the speeds that follow from that."""

import re
from dataclasses import dataclass
from functools import cache

from ..._core.tuning import Rates

#: The assumed clock, less what a large product loses to its peak.
CYCLES_A_SECOND = 1.3e9
#: The cut-down Turing chips, which report compute capability 7.5 like the others.
_NO_TENSOR_CORES = re.compile(r"GTX 16|\bMX[45]\d0|\bT([456]\d0|1000|1200|2000)\b")


@dataclass(frozen=True)
class Card:
    """One GPU."""

    name: str
    #: The compute capability, as 75 for 7.5.
    capability: int
    multiprocessors: int
    #: How many times slower float64 is than float32: 2 in a data centre, 32 or 64 elsewhere.
    float64_penalty: int

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= 70 and not _NO_TENSOR_CORES.search(self.name)

    def rates(self) -> Rates:
        """Estimate the card's speeds from its size and kind. None has been measured."""
        lanes = 64 if self.capability in (60, 70, 72, 75, 80) else 128
        float32 = 2 * lanes * self.multiprocessors * CYCLES_A_SECOND
        float64 = float32 / self.float64_penalty
        # The cards with fast float64 are those with stacked memory.
        bandwidth = self.multiprocessors * (18e9 if self.float64_penalty <= 4 else 7e9)
        return Rates(
            float32=float32,
            float64=float64,
            scatter=3 * float32 if self.has_tensor_cores else float32 / 2,
            sparse=0.4 * bandwidth,
            bandwidth=bandwidth,
            eigh_cubic=2 / bandwidth + 4 / float64,
            eigh_linear=1.8e-5,
            eigh_subset=1.0,
            latency=6e-4,
        )


#: A job that would not repay the trip to this card is not worth starting CUDA for.
FASTEST = Card("H100", capability=90, multiprocessors=132, float64_penalty=2)


@cache
def describe(index: int) -> Card:
    """Ask CUDA about a GPU."""
    import cupy

    device = cupy.cuda.Device(index)
    attributes = device.attributes
    return Card(
        name=cupy.cuda.runtime.getDeviceProperties(index)["name"].decode(),
        capability=int(device.compute_capability),
        multiprocessors=attributes["MultiProcessorCount"],
        float64_penalty=attributes["SingleToDoublePrecisionPerfRatio"],
    )
