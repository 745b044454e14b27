"""The DLPack protocol: memory shared with other array libraries, in stream order."""

from typing import Any

from .. import _native
from .._arguments import CPU, as_device
from .._native import Device, Tensor
from .._typing import DeviceLike
from ._foreign import resolved
from ._reading import constant

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13  # DLDeviceType
_LEGACY_STREAM, _NO_WAIT = 1, -1


def dlpack_device(x: Tensor) -> tuple[int, int]:
    """Tells another library where the tensor is.

    Returns:
        DLPack's code for the type of device, and the device's index.
    """
    return (_CUDA if x.device.type == "cuda" else _CPU), x.device.index


def _consumer_stream(device: Device, stream: Any) -> int:
    """The stream that must wait, or 0 for none."""
    if stream is None:
        return _LEGACY_STREAM if device.type == "cuda" else 0
    if stream == _NO_WAIT:
        return 0
    if device.type == "cpu":
        raise ValueError(f"__dlpack__: stream must be None for a tensor on the CPU, got {stream!r}")
    if not isinstance(stream, int) or stream < 0:
        raise ValueError(f"__dlpack__: stream must be a cudaStream_t, -1 or None, got {stream!r}")
    # The standard forbids 0, but JAX and older CuPy pass it for the legacy default stream.
    return stream or _LEGACY_STREAM


def to_dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Exports the tensor's memory through DLPack. Another library's `from_dlpack` calls this.

    A write by the consumer changes this tensor, and none that was made from it before.

    Args:
        stream: The consumer's `cudaStream_t`, which is made to wait for the values. None means the
            legacy default stream, and -1 no waiting.
        max_version: The newest version of DLPack that the consumer knows.
        dl_device: The device that the consumer wants, as `__dlpack_device__` gives it.
        copy: True always copies, False never does, and None copies only if necessary.

    Returns:
        A DLPack capsule.

    Raises:
        BufferError: If `dl_device` is neither the CPU nor CUDA, or needs a copy although
            `copy=False`.
        TypeError: If the tensor is being traced or differentiated.
        ValueError: If `stream` does not suit the device.
    """
    constant(x, "another library's array", "stop_gradient")
    if dl_device is not None and tuple(dl_device) != dlpack_device(x):
        kind, index = dl_device
        if kind not in (_CPU, _CUDA):
            raise BufferError(f"__dlpack__: dl_device must be the CPU or CUDA, got {dl_device}")
        if copy is False:
            raise BufferError(f"__dlpack__: leaving {x.device} needs a copy, but copy=False")
        x = _native.to_device(x, CPU if kind == _CPU else Device(f"cuda:{index}"))
        copy = True
    versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(x, _consumer_stream(x.device, stream), versioned, copy)


def _capsule_of(x: Any) -> Any:
    kind, index = x.__dlpack_device__()
    stream = None
    if kind in (_CUDA, _CUDA_MANAGED):
        runtime = _native.gpu_runtime(index)
        stream = runtime.stream_handle(runtime.current_stream())
    try:
        return x.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # How the standard says to recognise a producer from before DLPack 1.0.
        return x.__dlpack__(stream=stream)


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Makes a tensor that shares the memory of another library's array.

    Args:
        x: An array with a `__dlpack__` method. A later write to it changes the tensor too.
        device: The device of the result. Any other than the array's makes a copy.
        copy: True gives the tensor memory of its own, False forbids a copy, and None copies only if
            necessary.

    Returns:
        A tensor with the array's shape and dtype.

    Raises:
        AttributeError: If `x` has no `__dlpack__` method.
        ValueError: If a copy is needed although `copy=False`, or the array has masked elements.

    Examples:
        >>> import numpy as np
        >>> ft.from_dlpack(np.arange(3.0))
        Tensor([0., 1., 2.], dtype=float64)
    """
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(
            f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; asarray copies it"
        )
    given, x = x, resolved("from_dlpack", x)
    if x is not given and copy is False:
        raise ValueError(
            "from_dlpack: the array's memory does not hold its values, as after PyTorch's lazy "
            "conj, so it needs a copy, but copy=False"
        )
    # Our own tensors skip the capsule, so that gradients and tracing pass through.
    shared = x if isinstance(x, Tensor) else _native.from_dlpack(_capsule_of(x))
    target = as_device(device, shared.device)
    if target != shared.device:
        if copy is False:
            raise ValueError(
                f"from_dlpack: {shared.device} to {target} needs a copy, but copy=False"
            )
        shared = _native.to_device(shared, target)
        _native.evaluate([shared])
    elif copy and not (shared is x and _native.is_tracing()):
        stream = 0  # Our own streams need no telling.
        return _native.from_dlpack(_native.to_dlpack(shared, stream, True, True))
    return _native.view_of(x, x, False) if shared is x and not copy else Tensor(shared)
