# Written from csrc/bindings by `make api`. Do not edit.
"""
The C++ core, which the package wraps. `make api` writes its stub from the bindings.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TYPE_CHECKING, TypeVar


if TYPE_CHECKING:
    from ._array._methods import TensorMethods

_T = TypeVar("_T")
_Pattern = TypeVar("_Pattern", bound=Pattern)

build_info: str = ...

def probe_driver() -> tuple[int, str, int, list[tuple[str, int]]]: ...

def simd() -> str: ...

def available_simd() -> list[str]: ...

def set_simd(name: str) -> None: ...

class DType:
    """The type of a tensor's elements, such as `ft.float32`."""

    @property
    def name(self) -> str:
        """Such as 'float32'."""

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""

    @property
    def kind(self) -> Literal['b', 'i', 'u', 'f', 'c']:
        """
        'b', 'i', 'u', 'f' or 'c': boolean, signed, unsigned, floating-point or complex.
        """

    @property
    def _is_narrow(self) -> bool: ...

    @property
    def _real(self) -> DType: ...

    @property
    def _safetensors_name(self) -> str: ...

    def _float_limits(self) -> tuple[float, float, float]: ...

    def __repr__(self) -> str: ...

    def __reduce__(self) -> str: ...

dtypes: dict[str, DType]

def current_gpu() -> int: ...

def set_current_gpu(index: int) -> None: ...

class Device:
    """
    Where a tensor is. Made from "cpu", "cuda" or "cuda:N", which serve in its place.
    """

    def __init__(self, arg: str, /) -> None: ...

    @property
    def type(self) -> Literal['cpu', 'cuda']:
        """'cpu' or 'cuda'."""

    @property
    def index(self) -> int:
        """The number of the GPU; 0 for the CPU."""

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __reduce__(self) -> tuple: ...

class Tensor(TensorMethods):
    """
    An array with NumPy's operators and indexing, computed when its value is needed. `ft.asarray` makes one.
    """

    def __init__(self, arg: Tensor, /) -> None: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def ndim(self) -> int:
        """The number of axes."""

    @property
    def size(self) -> int:
        """The number of elements."""

    @property
    def dtype(self) -> DType:
        """The type of the elements."""

    @property
    def device(self) -> Device:
        """Where the elements are."""

    @property
    def _abstract(self) -> bool:
        """Whether it has no value, because jit or vmap is tracing it."""

    @property
    def _absent(self) -> bool:
        """
        Whether it stands for a missing gradient, as zeros: see csrc/ops/absent.h.
        """

    @property
    def _is_weight(self) -> bool:
        """
        Whether a model or an optimiser owns it, so that it cannot be a gradient.
        """

    @property
    def _birth(self) -> int:
        """
        Handles are numbered as they are made. The library's own state has zero.
        """

    @property
    def _is_another_threads(self) -> bool:
        """
        Whether another thread made it, other than from values that are being traced.
        """

    @property
    def _has_unread_write(self) -> bool: ...

    def _assign(self, arg: Tensor, /) -> None:
        """Points this handle at another value, of any shape, dtype and device."""

    def _write(self, arg: Tensor, /) -> None:
        """
        `_assign` for a user's write, which is lost to the tensor that this one was sliced from.
        """

    def _make_global(self) -> None:
        """
        Makes a tensor that has a value count as older than the transforms under way.
        """

def as_step(work: Callable[[], _T], tensors_in: Callable[[_T], Sequence[Tensor]], /) -> _T:
    """
    Calls `work`, which runs a transform. If the tensors in its result meet a bad index, the outside tensors that it assigned keep their old values.
    """

def from_host(data: Any, dtype: DType, device: Device) -> Tensor:
    """
    Copies a C-contiguous buffer, whose items have `dtype`'s size, keeping its shape.
    """

def to_host(x: Tensor, out: Any) -> None:
    """Fills a writable C-contiguous buffer of the same number of bytes."""

def item(x: Tensor, /) -> Any:
    """The Python scalar in a tensor of one element."""

def set_weight(x: Tensor, is_weight: bool) -> None: ...

def absent_like(arg: Tensor, /) -> Tensor: ...

def view_of(source: Tensor, value: Tensor, is_snapshot: bool) -> Tensor:
    """
    A handle on `value` that counts as taken from `source`: see csrc/bindings/lineage.h.
    """

def assign_all(tensors: Sequence[Tensor], values: Sequence[Tensor], /) -> None:
    """
    Assigns to all the tensors or to none: no other thread, error or Ctrl-C comes between.
    """

def exclusively(tensors: Sequence[Tensor], work: Callable[[], _T], /) -> _T:
    """Calls `work` while no other thread can assign to these."""

def reset_cpu_peak_memory() -> None: ...

def synchronize(arg: Device, /) -> None: ...

def evaluate(arg: Sequence[Tensor], /) -> None:
    """
    Computes these together, without waiting for a GPU. Skips those that are `_abstract`.
    """

def evaluate_flat(trees: tuple[object, ...], /) -> bool:
    """
    `evaluate` for plain tensors, and tuples and lists of them. False if there is anything else.
    """

def are_converted(places: dict[int | str, bool], args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bool:
    """
    Whether each of these places has None, or the tensor or list of tensors that it takes.
    """

def all_tensors(items: tuple[object, ...], /) -> bool:
    """Whether all are of the class Tensor itself."""

def negative(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def abs(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def sign(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def floor(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def ceil(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def trunc(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def round(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def signbit(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def sqrt(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def rsqrt(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def cbrt(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def exp(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def expm1(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def log(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def log1p(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def log2(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def log10(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def sin(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def cos(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def tan(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def asin(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def acos(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def atan(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def sinh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def cosh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def tanh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def asinh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def acosh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def atanh(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def erf(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def erfc(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def erfinv(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def lgamma(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def digamma(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def sigmoid(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_invert(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def real(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def imag(arg: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def make_complex(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def add(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def subtract(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def multiply(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def divide(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def floor_divide(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def remainder(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def pow(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def maximum(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def minimum(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def atan2(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def hypot(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def copysign(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def nextafter(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def polygamma(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_and(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_or(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_xor(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_left_shift(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def bitwise_right_shift(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def equal(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def not_equal(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def less(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def less_equal(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def where(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, arg2: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def philox(arg0: Tensor | bool | int | float | complex | None, arg1: Tensor | bool | int | float | complex | None, arg2: Tensor | bool | int | float | complex | None, /) -> Tensor: ...

def conj(arg: Tensor, /) -> Tensor: ...

def promote_types(arg0: DType, arg1: DType, /) -> DType: ...

def full(shape: Sequence[int], value: bool | int | float | complex, dtype: DType, device: Device) -> Tensor: ...

def iota(shape: Sequence[int], device: Device) -> Tensor:
    """0, 1, 2... as int64, in row-major order. Takes no memory when fused."""

def astype(arg0: Tensor, arg1: DType, /) -> Tensor: ...

def bitcast(arg0: Tensor, arg1: DType, /) -> Tensor:
    """Between dtypes of one size, bool aside."""

def copy(arg: Tensor, /) -> Tensor:
    """A new handle, on new memory if another library can write the tensor's."""

def to_device(arg0: Tensor, arg1: Device, /) -> Tensor: ...

def stop_gradient(arg: Tensor, /) -> Tensor: ...

def reshape(arg0: Tensor, arg1: Sequence[int], /) -> Tensor:
    """One extent may be -1."""

def transpose(arg0: Tensor, arg1: Sequence[int], /) -> Tensor: ...

def slice(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    """
    Along each axis, shape[i] elements from starts[i] >= 0. Steps may be negative.
    """

def broadcast_to(arg0: Tensor, arg1: Sequence[int], /) -> Tensor: ...

def windows(x: Tensor, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """
    Sliding windows over the last len(size) axes: (..., H, W) to (..., P, Q, R, S).
    """

def overlap_add(x: Tensor, extents: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """The transpose of `windows`: (..., P, Q, R, S) to (..., *extents)."""

def slice_update(x: Tensor, update: Tensor, starts: Sequence[int], steps: Sequence[int]) -> Tensor:
    """
    x with slice(x, starts, steps, update.shape) replaced. Ranks and dtypes are equal.
    """

def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor: ...

def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: bool | int | float | complex) -> Tensor:
    """One amount for each axis, none negative."""

def reduce(op: Literal['sum', 'prod', 'max', 'min', 'argmax', 'argmin'], x: Tensor, axes: Sequence[int], keepdims: bool, /) -> Tensor:
    """
    Keeps the dtype, except that sum and prod of bool give int64. max and min of bool are any and all, also when empty. argmax and argmin count row-major over `axes`.
    """

def cumulative(op: Literal['sum', 'prod'], x: Tensor, axis: int, /) -> Tensor: ...

def argsort(x: Tensor, axis: int, descending: bool, most: int = 9223372036854775807) -> Tensor:
    """
    Stable, and cut to `most` positions. `gather` then gives the sorted values.
    """

def searchsorted(sorted: Tensor, values: Tensor, right: bool) -> Tensor: ...

def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """
    take_along_axis. Ranks are equal, and the other axes broadcast both ways at no cost. Negative indices wrap; others out of range raise IndexError when the result is computed.
    """

def resample(x: Tensor, places: Tensor, weights: Tensor, axis: int) -> Tensor:
    """
    Weighted sums of elements along an axis. `places` and `weights` have the shape (1 or len(x), terms, results), and a place out of range reads a zero.
    """

def wrap_index(indices: Tensor, extent: int) -> Tensor:
    """
    The indices as int64 in [0, extent), checked like `gather`'s. To index several axes at once, merge them with `reshape` and combine their `wrap_index`.
    """

def scatter(op: Literal['set', 'add', 'multiply', 'max', 'min'], x: Tensor, indices: Tensor, updates: Tensor, axis: int, /) -> Tensor:
    """
    `indices` (of x's rank) and `updates` (of x's dtype) broadcast to x's shape off `axis`.
    """

def scatter_through(op: Literal['set', 'add', 'multiply', 'max', 'min'], x: Tensor, part: Tensor, indices: Tensor, updates: Tensor, axis: int, /) -> Tensor | None:
    """
    x after a `scatter` into `part`, a view of it, at the cost of the updates alone. None if it is as cheap to scatter into `part` and write that back.
    """

def check_write(arg: Tensor, /) -> None:
    """
    Raises if an indexed update that was just built has a bad index. On a GPU it waits. A small write into a large tensor stays pending, and is later done in place.
    """

def matmul(a: Tensor, b: Tensor, tf32: bool = False) -> Tensor:
    """As the standard's, vectors and broadcasting included."""

def convolution(x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int, tf32: bool = False) -> Tensor:
    """
    As PyTorch's, with a batch axis and any number of spatial axes. Sequences have one entry for each of those.
    """

def convolution_transpose(x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], output_padding: Sequence[int], dilation: Sequence[int], groups: int, tf32: bool = False) -> Tensor: ...

def max_pool(x: Tensor, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], ceil_mode: bool) -> Tensor:
    """
    As PyTorch's, with a batch axis and any number of spatial axes. So is `avg_pool`.
    """

def avg_pool(x: Tensor, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], ceil_mode: bool, count_include_pad: bool) -> Tensor: ...

def relu(arg: Tensor, /) -> Tensor: ...

def gelu_tanh(arg: Tensor, /) -> Tensor: ...

def softmax(x: Tensor, axis: int) -> Tensor: ...

def log_softmax(x: Tensor, axis: int) -> Tensor: ...

def embedding(weight: Tensor, indices: Tensor) -> Tensor:
    """A negative index is an error."""

def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """
    (..., C) and (...) to a loss for each label, in at least float32; 0 where ignored.
    """

def dequantize(levels: Tensor, scales: Tensor, offsets: Tensor) -> Tensor: ...

def linear(x: Tensor, weight: Tensor, bias: Tensor | None, tf32: bool = False) -> Tensor: ...

def normalize(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: Sequence[int], eps: float, center: bool, /) -> tuple[Tensor, Tensor, Tensor]:
    """
    Batch, layer, group and (not centred) RMS norm over `axes`; weight and bias broadcast to x. Returns y in x's dtype, then the mean and biased variance, which keep their axes.
    """

def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, keep: Tensor | None) -> Tensor:
    """
    (B, H, L, D), (B, G, S, D) and (B, G, S, E) to (B, H, L, E), where G divides H. `mask` (bool, or added to the scores) and `keep` (dropout's factor on the probabilities) broadcast to (B, H, L, S). Only a bool `keep` can go to a fused kernel.
    """

def attention_with_seed(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, seed: Tensor, rate: float) -> Tensor:
    """
    With dropout whose mask the back end draws from a uint64, and never stores. It has only first derivatives, by q, k and v.
    """

def recurrence(kind: str, x: Tensor, initial: Sequence[Tensor], weights: Sequence[Tensor], lengths: Tensor | None = None, reverse: bool = False, gate: str = 'sigmoid', candidate: str = 'tanh', output: str = 'tanh', clip: float | None = None, tf32: bool = False) -> list[Tensor]:
    """
    One recurrent layer, as ops/recurrence.h describes it. Returns y and the last states.
    """

class Session:
    """One call of a transform's function. Must not outlive `in_session`."""

    def watch(self, arg: Tensor, /) -> Tensor:
        """A variable to differentiate by, with the value of the argument."""

    def read_nodes(self) -> None:
        """
        The function's graph will be searched, so each operation must be a node of its own.
        """

    def note_original(self, arg: object, /) -> None:
        """The function is to use a stand-in for x."""

    def redirect(self, x: object, variable: Tensor) -> None:
        """Where the function uses x, it gets the variable."""

    def original_reached(self, outputs: Sequence[Tensor], /) -> Tensor | None:
        """
        A noted original by which the outputs have a derivative all the same, or None.
        """

    def worker_reached(self, arg: Sequence[Tensor], /) -> bool:
        """
        Whether the outputs use what another thread has computed without its derivative.
        """

    def element(self, arg: Tensor, /) -> Tensor:
        """A variable that stands for one element along the first axis."""

    def assigned(self) -> list[Tensor]:
        """The tensors from before the session that were assigned in it."""

def in_session(function: Callable[[Session], _T], /) -> _T: ...

def next_birth() -> int:
    """
    A number above the `_birth` of all tensors so far, and below that of later ones.
    """

def is_tracing() -> bool:
    """Whether this thread is inside any transform."""

def is_derivative_elsewhere() -> bool:
    """Whether another thread is tracing a derivative."""

def pass_on_views(inner: Sequence[Tensor], outer: Sequence[Tensor], handles: Sequence[Tensor], originals: Sequence[Tensor]) -> None:
    """
    Makes each of `outer` a view of all that its `inner` is one of, and of the original of any such handle.
    """

def is_replayed() -> bool:
    """
    Whether the running Python code is traced once for many runs: under jit or vmap, or in a loop or cond.
    """

def same_value(arg0: Tensor, arg1: Tensor, /) -> bool: ...

def check_writes(tensors: Sequence[Tensor], /) -> None:
    """Raises if one has missed a write to a copy, as any use of it would."""

def carries_derivative(arg: Tensor, /) -> bool:
    """
    Whether a derivative that is being traced would pass through the tensor.
    """

def mark() -> int:
    """
    The id of the next node. Pass it as `since` to mean all that is built from now on.
    """

def pull_back(variables: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Tensor]: ...

def push_forward(variables: Sequence[Tensor], outputs: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]: ...

def vectorize(variables: Sequence[Tensor], outputs: Sequence[Tensor], batches: Sequence[Tensor], /) -> list[Tensor | None]:
    """None for an output that is the same for all elements."""

def merge_equal(outputs: Sequence[Tensor], since: int) -> list[Tensor]:
    """The same values, with equal operations since `since` done once."""

def checkpoint(outputs: Sequence[Tensor], since: int) -> list[Tensor]: ...

def custom_vjp(variables: Sequence[Tensor], outputs: Sequence[Tensor], residuals: Sequence[Tensor], rule: Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]], since: int, /) -> list[Tensor]: ...

class Pullback:
    def __init__(self, variables: Sequence[Tensor], outputs: Sequence[Tensor]) -> None: ...

    def accepts(self, cotangents: list[Any], /) -> bool:
        """Whether these need no converting."""

    def zeros(self) -> list[Tensor]:
        """Cotangents of zero."""

    def __call__(self, arg: Sequence[Tensor], /) -> list[Tensor]: ...

class Compiled:
    """
    Traces `function`, and appends to `operands` the outside tensors that it used.
    """

    def __init__(self, function: Callable[[], Sequence[Tensor]], operands: list[Tensor], disabled: list[int], /) -> None: ...

    def written(self) -> list[int]:
        """The numbers of the operands that it assigns."""

    def __call__(self, values: list[Any], /) -> bool:
        """
        Runs on the operands that `values` starts with, and appends the results. False if they do not fit the trace.
        """

    def plan(self) -> Plan: ...

    def profile(self, values: list[Any], /) -> list[tuple[str, tuple[str, ...], tuple[str, ...], float, int]]: ...

def pass_names() -> list[str]: ...

class Pattern:
    """Steps that check Python objects: see csrc/bindings/pattern.cpp."""

    def __init__(self, steps: list[tuple[str, int, Any]], wanted: list[int], missing: object, /) -> None: ...

    @property
    def last_failure(self) -> int: ...

    @property
    def last_match(self) -> int: ...

def first_match(patterns: tuple[_Pattern, ...], args: object, kwargs: object, context: object, /) -> tuple[_Pattern, list[Any]] | None:
    """
    The first pattern that matches, with the registers that it wanted. The other arguments are the first three registers.
    """

def call_cached(function: Callable[..., _T], args: tuple[Any, ...], kwargs: dict[str, Any], context: tuple[Any, ...], /) -> _T:
    """
    `function(*args, **kwargs)`, which depends on nothing else but `context`.
    """

def to_dlpack(x: Tensor, stream: int, versioned: bool, copy: bool | None) -> Any:
    """
    A capsule. The consumer's CUDA `stream` is made to wait for x, unless it is 0.
    """

def from_dlpack(capsule: Any, /) -> Tensor:
    """Memory on a GPU must be ready on the current stream."""

class HostedTrace:
    """Declares a HostedProgram. A spec is a shape, a dtype and a device."""

    def input(self, spec: tuple[Sequence[int], DType, Device]) -> Tensor:
        """The next operand of the current half."""

    def call(self, name: str, function: Callable[[list[Any]], Sequence[Any]], operands: Sequence[Tensor], results: Sequence[tuple[Sequence[int], DType, Device]], has_effects: bool, /) -> list[Tensor]:
        """
        What `function` gives for the operands, all as tensors of the host's, in each call.
        """

    def write(self, values: Sequence[Tensor], destinations: Sequence[Tensor], orders: Sequence[Sequence[int] | None]) -> None:
        """
        Ends a half by writing each value to an input. An order is the destination's axes from slowest to fastest if it is newly allocated, and else None.
        """

    def start_backward(self, specs: Sequence[tuple[Sequence[int], DType, Device]]) -> list[Tensor]:
        """The cotangents, which are the first operands of the backward half."""

class HostedProgram:
    """Runs on tensors of a type that has DLPack's table of C functions."""

    def __init__(self, tensor_type: type, trace: Callable[[HostedTrace], None], /) -> None: ...

    def forward(self, operands: list[Any], tag: int, profile: list[Any] | None, /) -> list[Any]:
        """
        Returns the tensors to save, of which the first starts with `tag`. With `profile`, it runs several times, and appends a row for each kernel.
        """

    def backward(self, saved: list[Any], operands: list[Any], allocate: Sequence[Callable[[], Any]], profile: list[Any] | None, /) -> list[Any]:
        """
        Empties `saved`. The last operands are made by `allocate` when they are due, and are returned.
        """

    def describe(self) -> str:
        """The kernels, one a line, with an empty line between the halves."""

def barrier(arg: Tensor, /) -> Tensor:
    """
    The same values, but work on them is not merged with equal work on the argument.
    """

class MemoryStatistics:
    @property
    def allocated(self) -> int: ...

    @property
    def peak_allocated(self) -> int: ...

    @property
    def reserved(self) -> int: ...

def cpu_memory_statistics() -> MemoryStatistics: ...

def get_num_threads() -> int: ...

def set_num_threads(arg: int, /) -> None: ...

class GpuRuntime:
    """One GPU. Streams are numbered from 0, the default."""

    def new_stream(self) -> int: ...

    def current_stream(self) -> int: ...

    def set_current_stream(self, arg: int, /) -> None: ...

    def stream_handle(self, arg: int, /) -> int: ...

    def synchronize_stream(self, arg: int, /) -> None: ...

    def wait_stream(self, waiter: int, other: int) -> None: ...

    def memory_statistics(self) -> MemoryStatistics: ...

    def reset_peak_memory(self) -> None: ...

    def empty_cache(self) -> None: ...

def gpu_runtime(arg: int, /) -> GpuRuntime: ...

def compute_step(old: Sequence[Tensor], updated: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """
    Evaluates `updated` and `others` together, and returns what to assign in place of `old`. That is `updated`, or the old values if their GPU has met a bad index that is yet to be raised.
    """

def example_kernels(arg: DType, /) -> list[str]:
    """
    The CUDA source of every form of kernel, and of every elementwise op, for one dtype.
    """

def compile_kernel(source: str, architecture: int) -> bytes:
    """A cubin from NVRTC, which must have been loaded. Needs no driver."""

class Ranks:
    """A group of the processes of a distributed job."""

    def __init__(self, number: int, rank: int, size: int) -> None: ...

    @staticmethod
    def new_link_id() -> bytes: ...

    def link_gpus(self, link_id: bytes, gpu: int, timeout: float) -> None: ...

    def close(self) -> None: ...

    def collective(self, exchange: str, transpose: str, root: int, call: str, x: Tensor, chain: object) -> Tensor: ...

    def gather_slices(self, call: str, slices: Sequence[Tensor], chain: object) -> list[Tensor]:
        """
        Stacks all ranks' values of each vector, in one message. Gradients are averaged.
        """

class Plan:
    def listing(self) -> Any: ...

def list_pending(tensors: Sequence[Tensor], planned: bool, /) -> Any: ...

def list_traced(function: Callable[[], Sequence[Tensor]], /) -> Any:
    """A listing for `Graph`: (values, inputs, operations, outputs)."""

class Body:
    """
    A traced function of its arguments and then of its outside values. It holds no tensor.
    """

    def __call__(self, arg: Sequence[Tensor], /) -> list[Tensor]: ...

class Traced:
    """
    A body of control flow, traced on placeholders like `likes`. Its assignments to outside tensors are recorded, not made.
    """

    def __init__(self, function: Callable[[list[Tensor]], Sequence[Tensor]], likes: Sequence[Tensor], /) -> None: ...

    @property
    def writes(self) -> bool: ...

    def outside(self) -> list[Tensor]:
        """The values that the function used besides its arguments."""

    def body(self) -> Body: ...

def scan(op: str, body: Traced, init: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool, unroll: int) -> list[Tensor]:
    """
    `body` takes the carries and the slices. It returns the carries and then its other results, and so does this.
    """

def while_loop(op: str, body: Traced, init: Sequence[Tensor]) -> list[Tensor]:
    """The first carry says whether to go on."""

def cond(predicate: Tensor, if_true: Traced, if_false: Traced) -> list[Tensor]: ...

def odeint(rules: object, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`rules.solve(inputs)`, differentiated by `rules.jvp` and `rules.vjp`."""

def apply_on_host(name: str, identity: int, rules: object, inputs: Sequence[Tensor], likes: Sequence[Tensor]) -> list[Tensor]: ...

def apply_on_gpu(name: str, identity: int, rules: object, inputs: Sequence[Tensor], likes: Sequence[Tensor], source: str, grid: Sequence[int], block: Sequence[int], scalars: Sequence[int]) -> list[Tensor]: ...

def rewrite(outputs: Sequence[Tensor], since: int, rewrites: Sequence[tuple[Callable[..., Tensor | None], Callable[..., Tensor | None], Sequence[Tensor]]], /) -> list[Tensor]:
    """
    Each rewrite is a pattern, its replacement, and arguments that the pattern accepts.
    """

def trace_nodes(function: Callable[[], Sequence[Tensor]], /) -> tuple[list[Tensor], list[tuple[Tensor, Tensor, bool]]]:
    """
    The results; and each outside tensor read, its placeholder and whether it was assigned.
    """

def value_id(x: Tensor, /) -> tuple[int, int]: ...

def producer(x: Tensor, /) -> tuple[str, dict[str, Any], list[Tensor]] | None:
    """The name, attributes and inputs of the primitive that made the tensor."""

def decomposed(arg: Tensor, /) -> list[Tensor]: ...

def factor(op: str, method: int, a: Tensor, vectors: int) -> list[Tensor]: ...

def solve(arg0: Tensor, arg1: Tensor, /) -> Tensor: ...

def solve_triangular(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor: ...

def inv(arg: Tensor, /) -> Tensor: ...

def det(arg: Tensor, /) -> Tensor: ...

def slogdet(arg: Tensor, /) -> list[Tensor]: ...

def repeated_square(a: Tensor, counts: Tensor) -> Tensor: ...

def fourier(direction: int, x: Tensor, lengths: Sequence[int]) -> Tensor: ...
