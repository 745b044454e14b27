"""Chooses a back end, and makes it ready."""

from functools import cache

import jax
from jax.sharding import AbstractMesh, Mesh

from . import _native
from ._common import loader

BACKENDS = ("auto", "xla", "cufft")


@cache
def _register() -> None:
    for name, handler in _native.cuda_handlers().items():
        jax.ffi.register_ffi_target(name, handler, platform="CUDA")


def resolve(backend: str, mesh: Mesh | AbstractMesh | None) -> str:
    """The name of the back end that will run. Only "auto" ever settles for another."""
    if backend not in BACKENDS:
        raise ValueError(f"Grid: expected a backend among {BACKENDS}, got {backend!r}.")
    if backend == "xla":
        return backend
    device = mesh.devices.flat[0] if isinstance(mesh, Mesh) else jax.devices()[0]
    on_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    if backend == "auto":
        if not on_cuda or loader.gpu_problem(_native) is loader.CPU_BUILD:
            return "xla"
        backend = "cufft"
    loader.require_gpu(_native)
    if not on_cuda:
        raise RuntimeError(
            f"Grid: backend={backend!r} expected CUDA devices, got {device!r}. Install JAX's CUDA "
            "plugin (the extra `cuda13`) and build the mesh from its devices, or use backend='xla'."
        )
    _register()
    return backend
