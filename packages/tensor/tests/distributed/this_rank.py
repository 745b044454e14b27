"""Joins the job on the device that the first argument names, and has what the checks share."""

import os
import sys

import numpy as np

import frazil.tensor as ft
from frazil.tensor import distributed as dist

if sys.argv[1] == "cuda":
    # NCCL lets ranks share a GPU only if it takes them for different machines.
    os.environ["NCCL_HOSTID"] = f"rank-{os.getpid()}"
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
DEVICE = dist.init(sys.argv[1], timeout=float(os.environ.get("RANKS_TIMEOUT", 120)))
RANK, N = dist.get_rank(), dist.get_world_size()
LAST = N - 1


def everyones(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((N, *shape))


def mine(stacked, dtype=None):
    return ft.asarray(stacked[RANK], dtype=dtype, device=DEVICE)


def close(got, want, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), tolerance, tolerance, strict=True)


def raises(kind, text, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        if text not in str(error):
            raise
    else:
        raise AssertionError(f"no {kind.__name__} with {text!r}")
