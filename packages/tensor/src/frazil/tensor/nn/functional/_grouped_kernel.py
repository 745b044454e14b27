"""Grouped products of 16-bit floats on a GPU's tensor cores, which read their operands in place.

There are three forms, and the derivatives of each are the other two. `ends` divides the M rows.

| Form | a | b | Result |
|---|---|---|---|
| kPlain | (M, K) | (G, K, N) | (M, N) |
| kTransposed | (M, K) | (G, N, K) | (M, N) |
| kInner | (M, K) | (M, N) | (G, K, N) |
"""

import functools
from typing import Any

from ... import _native
from ..._array._dtypes import bfloat16, float16, uint16
from ..._native import Tensor
from ..._transforms import Primitive, custom_vjp
from ...cuda import get_device_capability
from ._grouped_source import SOURCE, THREADS, TILE

_FORMATS = {float16: "f16", bfloat16: "bf16"}


def _result_like(form: str, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    outer = (len(ends), a.shape[1]) if form == "kInner" else (len(a),)
    return _native.full((*outer, b.shape[-2 if form == "kTransposed" else -1]), 0, uint16, a.device)


def _launch(form: str, a: Tensor, b: Tensor, ends: Tensor) -> tuple[int, int, tuple[int, ...]]:
    groups, (m, k), n = len(ends), a.shape, _result_like(form, a, b, ends).shape[-1]
    down = groups * -(-k // TILE) if form == "kInner" else m // TILE + groups + 1
    return down * -(-n // TILE), THREADS, (groups, m, k, n)


def _primitive(form: str, name: str) -> Primitive:
    primitive = Primitive("grouped_product", out_like=functools.partial(_result_like, form))
    source = f'#define FORM {form}\n#define FORMAT "{name}"\n{SOURCE}'
    primitive.defcuda(source, launch=functools.partial(_launch, form))
    return primitive


_PRIMITIVES = {
    (form, dtype): _primitive(form, name)
    for form in ("kPlain", "kTransposed", "kInner")
    for dtype, name in _FORMATS.items()
}


def _run(form: str, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    # A primitive would get 16-bit floats as float32.
    bits = (_native.bitcast(x, uint16) for x in (a, b))
    return _native.bitcast(_PRIMITIVES[form, a.dtype](*bits, ends), a.dtype)


def _backward(form: str, operands: Any, g: Tensor) -> tuple[Tensor, Tensor, None]:
    a, b, ends = operands
    if form == "kPlain":
        return _product("kTransposed", g, b, ends), _product("kInner", a, g, ends), None
    if form == "kTransposed":
        return _product("kPlain", g, b, ends), _product("kInner", g, a, ends), None
    return _product("kTransposed", b, g, ends), _product("kPlain", a, g, ends), None


_product = custom_vjp(_run, nondiff_argnums=[0])
_product.defvjp(lambda form, *operands: (_product(form, *operands), operands), _backward)


def _is_transposed(x: Tensor) -> bool:
    """Guesses whether the last two axes are swapped in memory. A wrong guess costs a copy."""
    swapped = False
    while (step := _native.producer(x)) and step[0] in ("transpose", "astype", "identity"):
        swapped ^= step[0] == "transpose"
        x = step[2][0]
    return swapped


def suits_kernel(a: Tensor, b: Tensor) -> bool:
    """For a of shape (M, K), and b of (G, K, N) or (M, N)."""
    return (
        a.device.type == "cuda"
        and a.dtype in _FORMATS
        and all(0 < n < 2**30 for n in a.shape + b.shape)
        and a.shape[1] % 8 == b.shape[-1] % 8 == 0
        and get_device_capability(a.device) >= (8, 0)
    )


def by_kernel(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """The form kPlain, or kInner if b is a matrix."""
    form = "kInner" if b.ndim == 2 else "kTransposed" if _is_transposed(b) else "kPlain"
    y: Tensor = _product(form, a, b.mT if form == "kTransposed" else b, ends)
    return y
