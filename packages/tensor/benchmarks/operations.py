"""The single operations that kernels.py times: some of every family, each with PyTorch's twin."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import torch

import frazil.tensor as ft

F, TF = ft.nn.functional, torch.nn.functional
Function = Callable[..., Any]


class Operation(NamedTuple):
    name: str
    ours: Function
    theirs: Function
    inputs: tuple[torch.Tensor, ...]
    gradients: bool = True  # Whether to time those of its floating inputs too.
    traces: bool = True  # False where the result's shape depends on the values.
    random: bool = False  # Then only the results' means and spreads can agree.


class Sizes:
    """Makes inputs. Lengths are odd, or at least no powers of two, except where models' are."""

    def __init__(self, device: str, large: bool) -> None:
        self.device, self.large = device, large
        self.scale = 1 if device == "cpu" or not large else 32
        self.rows, self.columns = (1001 * self.scale, 1503) if large else (7, 33)
        self.count = self.rows * self.columns
        self.batch, self.side = (4 * self.scale, 57) if large else (1, 9)
        self.half = torch.float32 if device == "cpu" else torch.bfloat16

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=self.device)

    def integers(self, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(high, shape, device=self.device)

    def matrix(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return self.normal(self.rows, self.columns, dtype=dtype)

    def images(self, channels: int = 96) -> torch.Tensor:
        return self.normal(self.batch, channels, self.side, self.side, dtype=self.half)


def _same(name: str, function: Function, *inputs: torch.Tensor, **how: bool) -> Operation:
    return Operation(name, function, function, inputs, **how)


def _functional(name: str, *inputs: torch.Tensor, label: str = "", **options: Any) -> Operation:
    ours, theirs = (partial(getattr(module, name), **options) for module in (F, TF))
    return Operation(f"{name} {label}".strip(), ours, theirs, inputs)


def elementwise(s: Sizes) -> Iterator[Operation]:
    x, y = s.matrix(), s.matrix()
    yield _same("add", lambda x, y: x + y, x, y)
    yield _same("add a row", lambda x, y: x + y, x, s.normal(s.columns))
    yield _same("add bfloat16", lambda x, y: x + y, x.bfloat16(), y.bfloat16())
    yield _same("polynomial", lambda x, y: (x * y + 1) * x - y / 3, x, y)
    yield _same("compare", lambda x, y: x < y, x, y, gradients=False)
    yield _same("floor divide", lambda n: n // 7, s.integers(1000, *x.shape))
    for name in ("exp", "tanh", "erf", "sin"):
        yield Operation(name, getattr(ft, name), getattr(torch, name), (x,))
    for name in ("log", "sqrt", "lgamma"):
        yield Operation(name, getattr(ft, name), getattr(torch, name), (x.abs() + 0.1,))
    yield Operation("pow", ft.pow, torch.pow, (x.abs() + 0.1, y))
    yield Operation("where", ft.where, torch.where, (x > 0, x, y))
    yield Operation("cast", lambda x: x.astype(ft.bfloat16), torch.Tensor.bfloat16, (x,))
    for name in ("relu", "gelu", "silu", "softplus"):
        yield _functional(name, x.to(s.half))


def reductions(s: Sizes) -> Iterator[Operation]:
    x = s.matrix()
    for label, axis in (("rows", 1), ("columns", 0), ("all", (0, 1))):
        yield _same(f"sum {label}", methodcaller("sum", axis=axis), x)
    yield _same("mean by channel", methodcaller("mean", axis=(0, 2, 3)), s.images())
    for name, ours, theirs in (
        ("max", ft.max, torch.amax),
        ("var", partial(ft.var, correction=1), torch.var),
        ("logsumexp", ft.logsumexp, torch.logsumexp),
        ("norm", ft.linalg.vector_norm, torch.linalg.vector_norm),
        ("cumulative sum", ft.cumulative_sum, torch.cumsum),
    ):
        yield Operation(name, partial(ours, axis=1), partial(theirs, dim=1), (x,))
    yield _same("argmax", methodcaller("argmax", axis=1), x, gradients=False)
    yield _same("any", methodcaller("any", axis=1), x > 3)


def sorting(s: Sizes) -> Iterator[Operation]:
    x, line, labels = s.matrix(), s.normal(s.count), s.integers(1000, s.count)
    yield Operation("sort rows", ft.sort, lambda x: x.sort(stable=True)[0], (x,))
    yield Operation("argsort", ft.argsort, partial(torch.argsort, stable=True), (line,), False)
    yield Operation("top_k", lambda x: ft.top_k(x, 5)[0], lambda x: x.topk(5)[0], (x,))
    yield Operation("median", partial(ft.median, axis=1), lambda x: x.median(1)[0], (x,))
    edges = s.normal(s.columns).sort()[0]
    yield Operation("searchsorted", ft.searchsorted, torch.searchsorted, (edges, line), False)
    yield Operation("unique", ft.unique_values, torch.unique, (labels,), traces=False)
    yield Operation("bincount", ft.bincount, torch.bincount, (labels,), traces=False)
    yield Operation("isin", ft.isin, torch.isin, (labels, s.integers(1000, 100)))


def indexing(s: Sizes) -> Iterator[Operation]:
    x, rows = s.matrix(), s.integers(s.rows, s.rows)
    yield _same("rows by index", lambda x, rows: x[rows], x, rows)
    yield _same("x[mask]", lambda x, mask: x[mask], x, x > 0.5, gradients=False, traces=False)
    yield Operation(
        "nonzero", lambda m: ft.nonzero(m)[1], lambda m: m.nonzero()[:, 1], (x > 0.5,), traces=False
    )
    columns = s.integers(s.columns, *x.shape)
    yield Operation("gather", ft.take_along_axis, lambda x, i: x.gather(1, i), (x, columns))
    yield Operation(
        "scatter-add",
        lambda x, i, y: x.at[i].add(y),
        lambda x, i, y: x.index_add(0, i, y),
        (x, rows, s.matrix()),
    )
    yield _functional("embedding", s.integers(s.rows, s.rows, 3), s.normal(s.rows, 384))
    yield Operation("concat", lambda *a: ft.concat(a, axis=1), lambda *a: torch.cat(a, 1), (x, x))
    yield Operation("roll", lambda x: ft.roll(x, 3, axis=1), lambda x: x.roll(3, 1), (x,))
    yield Operation("tril", ft.tril, torch.tril, (x,))
    yield _functional("pad", s.images(), label="reflect", pad=(2, 2, 2, 2), mode="reflect")


def products(s: Sizes) -> Iterator[Operation]:
    def product(a: Any, b: Any) -> Any:
        return a @ b

    x, n = s.matrix(), s.columns
    yield _same("matmul", product, x, s.normal(n, n))
    yield _same("matmul bfloat16", product, x.bfloat16(), s.normal(n, n, dtype=torch.bfloat16))
    for dtype, label in ((torch.float32, ""), (torch.bfloat16, " bfloat16")):
        yield _same(f"matrix by vector{label}", product, x.to(dtype), s.normal(n, dtype=dtype))
    yield _same("small matmuls", product, s.normal(s.rows, 9, 9), s.normal(s.rows, 9, 9))
    pair = s.integers(9, s.rows // 4, n // 4), s.integers(9, n // 4, n // 4)
    yield Operation("integer matmul", product, lambda a, b: a.double() @ b.double(), pair)
    yield _functional("linear", x.to(s.half), *(s.normal(n, *k, dtype=s.half) for k in ([n], [])))


def attention(s: Sizes) -> Iterator[Operation]:
    def heads(count: int, length: int, dtype: torch.dtype = s.half) -> torch.Tensor:
        return s.normal(max(s.batch // 4, 1), count, length, 64, dtype=dtype)

    attend, length = partial(_functional, "scaled_dot_product_attention"), 9 * s.side
    qkv = [heads(8, length) for _ in range(3)]
    yield attend(*qkv, label="causal", is_causal=True)
    yield attend(*qkv, s.normal(length, length) > -1, label="masked")
    yield attend(*qkv, label="dropout", dropout_p=0.1)._replace(random=True)
    yield attend(*(x.float() for x in qkv), label="float32")
    cache = heads(8, 8 * length), heads(8, 8 * length)
    yield attend(heads(32, 1), *cache, label="one token", enable_gqa=True)._replace(gradients=False)


def images(s: Sizes) -> Iterator[Operation]:
    x, weight = s.images(), partial(s.normal, dtype=s.half)
    yield _functional("conv2d", x, weight(96, 96, 3, 3), label="3x3", padding=1)
    yield _functional("conv2d", x, weight(192, 96, 1, 1), label="1x1")
    yield _functional("conv2d", x, weight(96, 1, 5, 5), label="depthwise", padding=2, groups=96)
    yield _functional("conv2d", x, weight(96, 12, 3, 3), label="grouped", stride=2, groups=8)
    yield _functional("conv_transpose2d", x, weight(96, 48, 2, 2), stride=2)
    yield _functional("conv1d", x.flatten(2), weight(96, 96, 5))
    yield _functional("max_pool2d", x, kernel_size=3, stride=2, padding=1)
    yield _functional("avg_pool2d", x, kernel_size=2)
    yield _functional("adaptive_avg_pool2d", x, output_size=7)
    for mode in ("nearest", "bilinear", "bicubic"):
        yield _functional("interpolate", s.images(24), label=mode, scale_factor=1.7, mode=mode)
    grid = s.normal(s.batch, s.side, s.side, 2).tanh()
    yield _functional("grid_sample", s.images(24).float(), grid, align_corners=False)


def norms(s: Sizes) -> Iterator[Operation]:
    def both(name: str, call: Function, *inputs: torch.Tensor) -> Operation:
        return Operation(name, partial(call, F), partial(call, TF), inputs)

    x, n = s.matrix(), s.columns
    yield both("layer_norm", lambda m, x, w: m.layer_norm(x, (n,), w), x, s.normal(n))
    yield both("rms_norm", lambda m, x, w: m.rms_norm(x, (n,), w), x, s.normal(n))
    pair = s.images(), s.normal(96, dtype=s.half)
    yield both("group_norm", lambda m, x, w: m.group_norm(x, 32, w), *pair)
    yield both("batch_norm", lambda m, x, w: m.batch_norm(x, None, None, w, training=True), *pair)
    for name in ("softmax", "log_softmax"):
        yield _functional(name, x.to(s.half), dim=-1)
    yield _functional("cross_entropy", x, s.integers(n, s.rows))
    yield _functional("mse_loss", x, s.matrix())
    yield _functional("binary_cross_entropy_with_logits", x, s.matrix().sigmoid())


def random(s: Sizes) -> Iterator[Operation]:
    x = s.matrix()
    for name, theirs in (("normal", torch.randn_like), ("uniform", torch.rand_like)):
        ours = partial(lambda f, x: f(shape=x.shape, device=x.device), getattr(ft.random, name))
        yield Operation(name, ours, theirs, (x,), gradients=False, random=True)
    yield _functional("dropout", x, p=0.1)._replace(random=True)
    yield Operation(
        "permutation",
        lambda x: ft.random.permutation(x.size, device=x.device),
        lambda x: torch.randperm(x.numel(), device=x.device),
        (x,),
        gradients=False,
        random=True,
    )


def linear_algebra(s: Sizes) -> Iterator[Operation]:
    def positive(*shape: int) -> torch.Tensor:
        a, n = s.normal(*shape), shape[-1]
        return a @ a.mT / n + torch.eye(n, device=s.device)

    def named(name: str, *inputs: torch.Tensor, label: str = "") -> Operation:
        ours, theirs = (getattr(module.linalg, name) for module in (ft, torch))
        return Operation(f"{name} {label}".strip(), ours, theirs, inputs)

    n = s.columns // 3
    yield named("solve", positive(n, n), s.normal(n, 5))
    yield named("solve", positive(s.rows, 6, 6), s.normal(s.rows, 6, 1), label="batched")
    for name in ("inv", "cholesky", "eigvalsh", "svdvals"):
        yield named(name, positive(n, n))._replace(gradients=name == "inv")
    signal = s.normal(s.rows, s.columns - 3)
    yield Operation("rfft", ft.fft.rfft, torch.fft.rfft, (signal,), gradients=False)
    yield Operation("fftn", ft.fft.fftn, torch.fft.fftn, (signal[1:] + 0j,), gradients=False)


FAMILIES = {
    family.__name__: family
    for family in (
        *(elementwise, reductions, sorting, indexing, products),
        *(attention, images, norms, random, linear_algebra),
    )
}
