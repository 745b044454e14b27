"""The devices, streams and memory of `ft.cuda`."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager

from .. import _native
from .._arguments import as_device
from .._common import loader
from .._docs import shared_docs
from .._native import Device
from .._typing import DeviceLike

_gpu_docs = shared_docs("""
    Args:
        device: The GPU. None means the current one.

    Raises:
        ValueError: If `device` is the CPU.
        RuntimeError: If that GPU cannot be used.
""")


def init() -> None:
    """Loads NVIDIA's libraries. The first use of a GPU calls this.

    Raises:
        RuntimeError: If no GPU can be used. The message gives the reason and a remedy.
    """
    loader.require_gpu(_native)


def is_available() -> bool:
    """Tests whether a GPU can be used. If not, `init` says why.

    Returns:
        Whether one can.

    Examples:
        >>> device = "cuda" if ft.cuda.is_available() else "cpu"
        >>> ft.ones(3, device=device).sum().item()
        3.0
    """
    return loader.gpu_problem(_native) is None


def device_count() -> int:
    """Counts the GPUs.

    Returns:
        Their number, or 0 if none can be used.
    """
    return len(_native.probe_driver()[3]) if is_available() else 0


def _gpu(op: str, device: DeviceLike) -> Device:
    device = as_device("cuda" if device is None else device)
    if device.type != "cuda":
        raise ValueError(f"cuda.{op}: the device must be a GPU, such as 'cuda:0', got '{device}'")
    return device


def current_device() -> int:
    """Tells which GPU "cuda" means.

    Returns:
        Its number, which is 0 until `set_device` or `distributed.init` chooses another.
    """
    return _native.current_gpu()


def set_device(device: int | Device | str) -> None:
    """Chooses the GPU that "cuda" means from now on, in all threads. No tensor moves.

    Args:
        device: The GPU, or its number.

    Raises:
        ValueError: If `device` is the CPU or a negative number.
        RuntimeError: If that GPU cannot be used, or a jitted function has already taken "cuda" to
            mean another.
    """
    if device is not None and not isinstance(device, Device | str):
        device = f"cuda:{operator.index(device)}"
    _properties("set_device", device)
    _native.set_current_gpu(_gpu("set_device", device).index)


def _runtime(op: str, device: DeviceLike) -> "_native.GpuRuntime":
    return _native.gpu_runtime(_gpu(op, device).index)


def _properties(op: str, device: DeviceLike) -> tuple[str, int]:
    init()
    index, gpus = _gpu(op, device).index, _native.probe_driver()[3]
    if index >= len(gpus):
        raise RuntimeError(f"cuda.{op}: got cuda:{index}, but the last GPU is cuda:{len(gpus) - 1}")
    return gpus[index]


@_gpu_docs
def get_device_name(device: DeviceLike = None) -> str:
    """Gives the model of a GPU.

    Returns:
        The name that the driver reports.
    """
    return _properties("get_device_name", device)[0]


@_gpu_docs
def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """Gives the compute capability of a GPU.

    Returns:
        The major and minor version, such as (9, 0) for an H100.
    """
    return divmod(_properties("get_device_capability", device)[1], 10)


@_gpu_docs
def synchronize(device: DeviceLike = None) -> None:
    """Waits for the work on all of this library's streams. It does not compute lazy tensors.

    Raises:
        IndexError: If queued work met an index or label that is out of range.
    """
    _native.synchronize(_gpu("synchronize", device))


@_gpu_docs
class Stream:
    """A queue of work that may overlap with that of other streams.

    A tensor may be used on any stream: the waits that this needs are inserted. Streams come from a
    pool of 31 for each GPU, after which they repeat.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = _gpu("Stream", device)
        self._runtime = _native.gpu_runtime(self.device.index)
        self._number = self._runtime.new_stream()

    @classmethod
    def _existing(cls, device: Device, number: int) -> "Stream":
        self = cls.__new__(cls)
        self.device, self._runtime, self._number = device, _native.gpu_runtime(device.index), number
        return self

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`, for other libraries. It is never destroyed."""
        return self._runtime.stream_handle(self._number)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def synchronize(self) -> None:
        """Waits for the work queued on this stream."""
        self._runtime.synchronize_stream(self._number)

    def wait_stream(self, stream: "Stream") -> None:
        """Makes later work on this stream wait for all work so far on another. The host goes on.

        Args:
            stream: The stream to wait for.

        Raises:
            ValueError: If it is on another GPU.
        """
        if stream.device != self.device:
            raise ValueError(f"wait_stream: {stream} is on another GPU than {self}; synchronize it")
        self._runtime.wait_stream(self._number, stream._number)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return (self.device, self._number) == (other.device, other._number)

    def __hash__(self) -> int:
        return hash((self.device.index, self._number))

    def __repr__(self) -> str:
        return f"<Stream {self._number} on {self.device}>"


@_gpu_docs
def default_stream(device: DeviceLike = None) -> Stream:
    """Gives the stream that work goes to outside `ft.cuda.stream`.

    Returns:
        That GPU's default stream.
    """
    return Stream._existing(_gpu("default_stream", device), 0)


@_gpu_docs
def current_stream(device: DeviceLike = None) -> Stream:
    """Gives the stream that this thread's work goes to.

    Returns:
        The one that `ft.cuda.stream` has set, or else the default stream.
    """
    device = _gpu("current_stream", device)
    return Stream._existing(device, _native.gpu_runtime(device.index).current_stream())


@contextmanager
def stream(stream: Stream) -> Iterator[None]:
    """Sends this thread's work to a stream, within a `with` statement.

    Tensors are lazy: what counts is the stream that is current when they are computed.

    Args:
        stream: The stream to use on its GPU.

    Yields:
        Nothing.

    Raises:
        TypeError: If `stream` is another library's.
    """
    if not isinstance(stream, Stream):
        raise TypeError(f"cuda.stream: expected a frazil.tensor.cuda.Stream, got {stream!r}")
    previous = stream._runtime.current_stream()
    stream._runtime.set_current_stream(stream._number)
    try:
        yield
    finally:
        stream._runtime.set_current_stream(previous)


@_gpu_docs
def memory_allocated(device: DeviceLike = None) -> int:
    """Tells how much of a GPU's memory tensors hold.

    Returns:
        The number of bytes.
    """
    return _runtime("memory_allocated", device).memory_statistics().allocated


@_gpu_docs
def max_memory_allocated(device: DeviceLike = None) -> int:
    """Tells the peak of `memory_allocated` since `reset_peak_memory_stats`.

    Returns:
        The number of bytes, which includes the workspaces of libraries.
    """
    return _runtime("max_memory_allocated", device).memory_statistics().peak_allocated


@_gpu_docs
def memory_reserved(device: DeviceLike = None) -> int:
    """Tells how much memory has been taken from the driver.

    Returns:
        The number of bytes that tensors hold, plus those kept for reuse.
    """
    return _runtime("memory_reserved", device).memory_statistics().reserved


@_gpu_docs
def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Starts `max_memory_allocated` again from what is allocated now."""
    _runtime("reset_peak_memory_stats", device).reset_peak_memory()


@_gpu_docs
def empty_cache(device: DeviceLike = None) -> None:
    """Gives unused memory back to the driver, for other libraries and processes."""
    _runtime("empty_cache", device).empty_cache()
