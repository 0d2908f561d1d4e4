"""Devices, streams and events."""

import threading
import weakref
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np


@dataclass
class Machine:
    """What a test can set, and what it can count."""

    devices: int = 0
    name: str = "CPU stand-in"
    capability: int = 90
    multiprocessors: int = 132
    float64_penalty: int = 2
    driver: int = 13000
    #: What memGetInfo reports, and what the pools may really hold.
    free: int = 1 << 34
    capacity: float = np.inf
    #: Accumulate products as GPUs do, float16 ones rounding toward zero. It is slow.
    truncate: bool = False
    #: Take subnormal float32 values for 0, as CuPy does. It is slow.
    flush: bool = False
    #: Multiplies every float16 product, to imitate a faulty card.
    gain: float = 1.0
    #: Times that the host waited for queued work.
    waits: int = 0
    memory_queries: int = 0
    allocations: int = 0
    downloaded: int = 0
    #: The input dtypes of each GEMM that was called directly.
    products: list = field(default_factory=list)
    #: The memory that queued work reads, by address, and how often some was freed meanwhile.
    in_use: set = field(default_factory=set)
    freed_in_use: int = 0
    busy: bool = False
    uploaded: int = 0
    launches: int = 0
    pinned: list = field(default_factory=list)

    pools: ClassVar[list] = []

    def reset(self, devices):
        vars(self).update(vars(Machine(devices)))
        for pool in self.pools:
            pool.free_all_blocks()

    def held(self):
        return sum(pool.total_bytes() for pool in self.pools)

    def launch(self):
        self.launches += 1
        self.busy = True

    def wait(self):
        self.waits += self.busy
        self.busy = False
        self.in_use.clear()

    def watch(self, values):
        """Count it if this memory, whose owner knows nothing of our stream, is freed in use."""
        owner = values if values.base is None else values.base
        weakref.finalize(owner, self._freed, id(owner))

    def read(self, values):
        self.in_use.add(id(values if values.base is None else values.base))

    def _freed(self, key):
        self.freed_in_use += key in self.in_use

    def memory_info(self):
        self.memory_queries += 1
        return self.free, self.free


machine = Machine()
_current = threading.local()
_lock = threading.RLock()


class CUDARuntimeError(RuntimeError):
    pass


def device_count():
    if not machine.devices:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.devices


def current_device():
    device_count()
    return getattr(_current, "stack", [0])[-1]


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else getattr(device, "id", device)

    @property
    def compute_capability(self):
        return str(machine.capability)

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": machine.multiprocessors,
            "SingleToDoublePrecisionPerfRatio": machine.float64_penalty,
        }

    def __enter__(self):
        assert self.id < device_count()
        _current.stack = [*getattr(_current, "stack", [0]), self.id]
        return self

    def __exit__(self, *error):
        _current.stack = _current.stack[:-1]

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def synchronize(self):
        COMPUTE.synchronize()


class Stream:
    """Work is put off for as long as CUDA would allow, so that a missing wait shows."""

    def __init__(self, non_blocking=False):
        self.queue, self.done = [], 0

    def __enter__(self):
        assert self is COMPUTE

    def __exit__(self, *error):
        pass

    def advance(self, position):
        with _lock:
            while self.done < position:
                work, self.queue[self.done] = self.queue[self.done], None
                self.done += 1
                work()

    def record(self):
        return Event(self, len(self.queue))

    def wait_event(self, event):
        self.queue.append(event.synchronize)

    def drain(self):
        self.advance(len(self.queue))

    def synchronize(self):
        self.drain()
        if self is COMPUTE:
            machine.wait()


@dataclass
class Event:
    stream: Stream
    position: int

    def synchronize(self):
        self.stream.advance(self.position)


#: Array operations run on this stream, after whatever it has been told to wait for.
COMPUTE = Stream()


def empty_pinned(shape, dtype=float):
    memory = np.full(shape, 255, dtype)
    machine.pinned.append(memory)
    return memory
