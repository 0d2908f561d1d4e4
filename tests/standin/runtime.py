"""Devices, streams and events."""

import threading
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Machine:
    """What a test can set, and what it can count."""

    devices: int = 0
    free: int = 1 << 34
    #: Accumulate float16 products as tensor cores do, rounding toward zero. It is slow.
    truncate: bool = False
    #: Multiplies every float16 product, to imitate a faulty card.
    gain: float = 1.0
    syncs: int = 0
    uploaded: int = 0
    launches: int = 0
    pinned: list = field(default_factory=list)

    def reset(self, devices):
        vars(self).update(vars(Machine(devices)))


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
        self.attributes = {"SingleToDoublePrecisionPerfRatio": 2}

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

    def synchronize(self):
        self.advance(len(self.queue))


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
