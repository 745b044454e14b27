"""Runs each test of this folder with every instruction set."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import _native


@pytest.fixture(params=_native.available_simd(), autouse=True)
def instruction_set(request):
    level, threads = _native.simd(), ft.get_num_threads()
    _native.set_simd(request.param)
    yield
    _native.set_simd(level)
    ft.set_num_threads(threads)


@pytest.fixture
def in_any_order(rng):
    """Makes a tensor of an array's values, in a random memory order."""

    def make(a):
        order = rng.permutation(a.ndim)
        return ft.asarray(a.transpose(order).copy()).transpose(*np.argsort(order).tolist())

    return make
