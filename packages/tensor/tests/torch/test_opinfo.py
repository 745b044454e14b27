"""PyTorch's OpInfo samples check the table of lowerings.

Each sample runs in eager PyTorch, forward and backward, while the operators that it dispatches are
recorded. Each of those calls is then repeated with our lowering, or through PyTorch's decomposition
into lowerings, and its values and its gradients by `ft.vjp` are compared with PyTorch's.

A sample passes if every call is right, and is declined if the table lacks one. None may be wrong.
By default a seeded subset runs. FRAZIL_OPINFO=all runs every sample, and FRAZIL_OPINFO=NAME,NAME
every sample of those operators; with `pytest -s` the shares that pass are printed.
"""

import collections
import itertools
import os
import random
import re
import sys
import unittest

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import (  # noqa: E402
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
)

from frazil.tensor._torch._convert.variants import functional_variant  # noqa: E402
from frazil.tensor._torch._decompositions import decompositions  # noqa: E402
from frazil.tensor._torch._table import LOWERINGS, supports  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
CHOICE = os.environ.get("FRAZIL_OPINFO", "")
DECOMPOSITIONS = decompositions()
WITH_GRADIENTS = (torch.float32, torch.complex64)
# Relative to the largest value of a result.
TOLERANCES = {
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
}


# Autograd's formulas for these are not the derivatives of their values. They read a triangle that
# the operator ignores, or give a gradient to an element that is overwritten.
OTHER_GRADIENTS = (
    *("as_strided_scatter", "cholesky_solve", "cholesky_inverse", "max_unpool2d", "max_unpool3d"),
    "ctc_loss",  # Its formula holds only together with a log-softmax's.
)


@pytest.fixture(scope="module")
def op_db():
    """Importing it takes seconds, and would freeze PyTorch's flags for every other test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        # Only PyTorch's own test classes need this package.
        patch.setitem(sys.modules, "expecttest", unittest)
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


class DeclinedError(Exception):
    pass


def ours(tree):
    return tree_map_only(torch.Tensor, lambda x: ft.asarray(x.detach().clone()), tree)


def theirs(tree):
    return tree_map_only(ft.Tensor, torch.from_dlpack, tree)


def has_tag(op, tag):
    return getattr(torch.Tag, tag) in op.tags


def functional(op, args, kwargs):
    """The call that returns what an in-place or `out=` call writes, as tracing would make it."""
    if op is aten.native_batch_norm.default and args[3] is not None and args[5]:
        return aten._native_batch_norm_legit_functional.default, args, kwargs
    if op is aten.bernoulli_.float:
        return aten.bernoulli.p, (*args, 0.5)[:2], kwargs
    if not op._schema.is_mutable:
        return op, args, kwargs
    variant = functional_variant(op) or op
    names = {argument.name for argument in variant._schema.arguments}
    return variant, args, {name: value for name, value in kwargs.items() if name in names}


def preserved(x):
    """A copy with the same strides and offset."""
    if x.layout is not torch.strided or x.is_meta or x._is_zerotensor():
        return x
    x = x.detach().resolve_conj().resolve_neg()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append(
            functional(op, *tree_map_only(torch.Tensor, preserved, (args, kwargs or {})))
        )
        return op(*args, **(kwargs or {}))


class Shadow(TorchDispatchMode):
    """Runs operators in PyTorch, for their shapes, and beside that on our tensors."""

    def __init__(self, pairs):
        super().__init__()
        self.pairs = {id(x): (x, value) for x, value in pairs}

    def value(self, tree):
        return tree_map_only(
            torch.Tensor, lambda x: self.pairs[id(x)][1] if id(x) in self.pairs else ours(x), tree
        )

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not supports(op, args, kwargs):
            with self:
                result = DECOMPOSITIONS.get(op, op.decompose)(*args, **kwargs)
            if result is NotImplemented:
                raise DeclinedError(str(op))
            return result
        found = LOWERINGS[op](*self.value(args), **self.value(kwargs))
        result = op(*args, **kwargs)
        result = tree_map_only(torch.Tensor, aten.alias, result)
        for x, value in zip(tree_leaves(result), tree_leaves(found), strict=True):
            if isinstance(x, torch.Tensor):
                self.pairs[id(x)] = x, value
        return (
            result
            if tree_leaves(result) and isinstance(tree_leaves(result)[0], torch.Tensor)
            else found
        )


def lowered(op, args, kwargs, pairs=()):
    """Our results for a call. `pairs` gives our tensors for some of its arguments."""
    shadow = Shadow(pairs)
    if supports(op, args, kwargs):
        return LOWERINGS[op](*shadow.value(args), **shadow.value(kwargs))
    if op._schema.is_mutable:
        raise DeclinedError(str(op))
    return shadow.value(shadow.__torch_dispatch__(op, (), args, kwargs))


def determined(op, args, results):
    """Results as far as the operator defines them. This serves both libraries' tensors."""
    name, results = op._opname, tree_leaves(results)
    if name in ("_linalg_eigh", "linalg_qr"):  # A vector's sign is free.
        return [abs(x) for x in results]
    if name == "_linalg_svd" and results[0].ndim > 1:
        u, s, vh = results
        return [abs(u[..., : s.shape[-1]]), s, abs(vh[..., : s.shape[-1], :])]
    if name in ("linalg_eig", "_linalg_eigvals"):  # So is the order.
        return [abs(results[0]).sum(-1), (results[0] ** 3).sum(-1)]
    if name in ("_embedding_bag", "_embedding_bag_forward_only"):
        return results[:1]  # The rest is for the backward operator, and differs between kernels.
    if name in ("topk", "mode", "sort", "kthvalue", "median", "nanmedian") and has_ties(args[0]):
        return results[:1]
    if name.startswith("_scaled_dot_product") and not name.endswith("_backward"):
        return results[:1]  # The rest is private to the backward operator.
    if name.endswith("_backward") and isinstance(args[-1], list) and len(args[-1]) == len(results):
        return [x for x, is_wanted in zip(results, args[-1], strict=True) if is_wanted is not False]
    return results


def has_ties(x):
    return len(x.nan_to_num().unique()) < x.numel()


def assert_close(found, expected, tolerance=0.0, values=True):
    assert len(found) == len(expected)
    for a, b in zip(theirs(found), expected, strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b or (a != a and b != b), f"{a} is not {b}"
            continue
        assert (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
        if values and b.numel():
            limit = max(TOLERANCES[b.dtype], tolerance) if b.dtype in TOLERANCES else 0
            size = max(b.abs().nan_to_num(0, 0).max().item(), 0.1) if limit else 0
            torch.testing.assert_close(a, b, rtol=0, atol=limit * size, equal_nan=True)


def is_inexact(x):
    return isinstance(x, torch.Tensor) and x.dtype in TOLERANCES


def tolerance_for(args):
    return max((TOLERANCES[x.dtype] for x in tree_leaves(args) if is_inexact(x)), default=0.0)


def in_double(tree):
    return tree_map_only(
        torch.Tensor,
        lambda x: x.to(torch.promote_types(x.dtype, torch.float64)) if is_inexact(x) else x,
        tree,
    )


def assert_like_pytorch(found, reference, args, values=True):
    """`reference(args)` runs PyTorch. If its own rounding may be the cause, float64 decides."""
    expected = reference(args)
    try:
        assert_close(found, expected, tolerance_for(args), values)
    except AssertionError as error:
        try:
            pairs = zip(reference(in_double(args)), expected, strict=True)
            exact = [x.to(y.dtype) if isinstance(y, torch.Tensor) else x for x, y in pairs]
            assert_close(found, exact, tolerance_for(args), values)
        except (AssertionError, RuntimeError):
            raise error from None


def check_gradients(op, args, kwargs):
    """Compares `ft.vjp` of the lowering with autograd's gradients of the operator."""
    is_norm = op._opname.lstrip("_").startswith("native_") and "norm" in op._opname

    def variables(args):  # A norm's statistics are constants.
        return [
            x
            for x in tree_leaves(args[: 4 - ("layer" not in op._opname)] if is_norm else args)
            if is_inexact(x)
        ]

    def differentiable(args):
        args = tree_map_only(torch.Tensor, preserved, args)
        inputs = [x.requires_grad_() for x in variables(args)]
        results = determined(op, args, op(*args, **kwargs))[: 1 if is_norm else None]
        return inputs, {i: y for i, y in enumerate(results) if is_inexact(y) and y.requires_grad}

    def reference(args):
        inputs, outputs = differentiable(args)
        given = [g.to(y.dtype) for g, y in zip(cotangents, outputs.values(), strict=True)]
        return torch.autograd.grad([*outputs.values()], inputs, given, materialize_grads=True)

    try:
        outputs = differentiable(args)[1]
        cotangents = [torch.randn_like(y) for y in outputs.values()]
        if not outputs or not all(
            x.isfinite().all() for x in (*outputs.values(), *reference(args))
        ):
            return
    except RuntimeError:  # PyTorch has no such derivative.
        return

    def function(*values):
        pairs = zip(variables(args), values, strict=True)
        found = determined(op, args, lowered(op, args, kwargs, pairs))
        return [found[i] for i in outputs]

    # Our cotangents of complex numbers are the conjugates of PyTorch's.
    found = ft.vjp(function, *ours(variables(args)))[1]([x.conj() for x in ours(cotangents)])
    assert_like_pytorch([x.conj() for x in found], reference, args)


def check_call(op, args, kwargs, with_gradients):
    def reference(args):
        return determined(op, args, op(*tree_map_only(torch.Tensor, preserved, args), **kwargs))

    name = op._opname
    options = dict(zip((a.name for a in op._schema.arguments), args, strict=False))
    is_off = ("attention" in name or "dropout" in options) and not (
        options.get("dropout_p") or options.get("dropout")
    )
    is_random = has_tag(op, "nondeterministic_seeded") and not is_off
    has_values = not (is_random or "empty" in name or name in ("resize", "resize_as"))
    found = determined(op, args, lowered(op, args, kwargs))
    assert_like_pytorch(found, reference, args, has_values)
    if with_gradients and has_values and name not in OTHER_GRADIENTS:
        check_gradients(op, args, kwargs)


def recorded(info, sample):
    """The calls of a sample's forward pass, and of its backward pass."""
    with Recorder() as forward:
        results = info.op(sample.input, *sample.args, **sample.kwargs)
    # Without autograd, composite operators arrive whole, as they do in `from_torch`.
    with torch.inference_mode(), Recorder() as whole:
        info.op(sample.input, *sample.args, **sample.kwargs)
    forward.calls += [
        (op, *tree_map_only(torch.Tensor, torch.clone, call))
        for op, *call in whole.calls
        if op.has_kernel_for_dispatch_key(COMPOSITE) and supports(op, *call)
    ]
    inputs = tree_leaves((sample.input, sample.args, sample.kwargs))
    inputs, outputs = (
        [x for x in leaves if is_inexact(x) and x.requires_grad]
        for leaves in (inputs, tree_leaves(sample.output_process_fn_grad(results)))
    )
    backward = Recorder()
    if inputs and outputs:
        cotangents = [torch.randn_like(y) for y in outputs]
        with backward:
            torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)
    return forward.calls, backward.calls


def verdict(info, sample, with_gradients):
    """ "passed", "declined" or "wrong", with the cause. Or "invalid", if PyTorch itself raises."""
    try:
        forward, backward = recorded(info, sample)
    except (AssertionError, RuntimeError, TypeError, ValueError, IndexError) as error:
        return "invalid", str(error)
    declined = ""
    for i, (op, args, kwargs) in enumerate(forward + backward):
        try:
            check_call(op, args, kwargs, with_gradients and i < len(forward))
        except DeclinedError as error:
            declined = str(error)
        except Exception as error:
            shown = tree_map_only(
                torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (args, kwargs)
            )
            return "wrong", f"{op} {shown}: {type(error).__name__} {' '.join(str(error).split())}"
    return ("declined", declined) if declined else ("passed", "")


def chosen(infos, count):
    """The operators that FRAZIL_OPINFO names, or else a seeded choice."""
    if CHOICE:
        return [info for info in infos if CHOICE == "all" or info.name in CHOICE.split(",")]
    return random.Random(0).sample(infos, min(count, len(infos)))


def chosen_samples(infos, device, dtype, each):
    """Pairs of an OpInfo and a sample: `each` for an operator, or all of them if that is None."""
    rng = random.Random(0)
    for info in infos:
        if dtype in info.supported_dtypes(torch.device(device).type):
            torch.manual_seed(0)
            has_gradient = info.supports_autograd and dtype in WITH_GRADIENTS
            samples = info.sample_inputs(device, dtype, requires_grad=has_gradient)
            if each:
                samples = list(itertools.islice(samples, 30))
                samples = rng.sample(samples, min(each, len(samples)))
            for sample in samples:
                yield info, sample


def share_that_passes(infos, device, dtype, each):
    """Fails if any sample is wrong."""
    counts, by_operator = collections.Counter(), collections.defaultdict(set)
    lacking, wrong = collections.Counter(), {}
    for info, sample in chosen_samples(infos, device, dtype, each):
        kind, cause = verdict(info, sample, dtype in WITH_GRADIENTS)
        if kind != "invalid":
            counts[kind] += 1
            by_operator[info.full_name].add(kind)
        if kind == "declined":
            lacking[cause] += 1
        elif kind == "wrong":
            wrong.setdefault(cause.split(" ")[0], f"{info.full_name}: {cause}")
    whole = sum(kinds == {"passed"} for kinds in by_operator.values())
    print(f"\n{dtype}: samples {dict(counts)}; {whole} of {len(by_operator)} operators pass whole")
    print("declined:", ", ".join(f"{op} {count}" for op, count in lacking.most_common()))
    assert not wrong, "\n".join(wrong.values())
    return counts["passed"] / counts.total() if counts else 1.0


@pytest.mark.parametrize(
    ("dtype", "operators", "least"),
    [
        ("float32", 1000, 0.88),
        ("bfloat16", 150, 0.85),
        ("int64", 150, 0.8),
        ("bool", 100, 0.8),
        ("complex64", 60, 0.75),
    ],
)
def test_every_sample_is_right_or_declined(op_db, dtype, operators, least):
    dtype = getattr(torch, dtype)
    infos = [info for info in op_db if dtype in info.supported_dtypes("cpu")]
    share = share_that_passes(chosen(infos, operators), "cpu", dtype, None if CHOICE else 2)
    assert CHOICE or share >= least


class Call(torch.nn.Module):
    """A sample as a model, whose inputs are the sample's tensors."""

    def __init__(self, info, sample):
        super().__init__()
        self.op = info.op
        leaves, self.structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
        self.constants = [None if i in self.places else x for i, x in enumerate(leaves)]

    def forward(self, *tensors):
        leaves = list(self.constants)
        for i, x in zip(self.places, tensors, strict=True):
            leaves[i] = x
        args, kwargs = tree_unflatten(leaves, self.structure)
        return [y for y in tree_leaves(self.op(*args, **kwargs)) if isinstance(y, torch.Tensor)]


def weighted_sum(results, library):
    """A loss that gives each element another cotangent."""
    terms = [y.flatten() for y in results if y.dtype == library.float32]
    return sum((y * library.cos(library.arange(len(y)) * 1.0)).sum() for y in terms)


def by_autograd(model, tensors):
    tensors = [preserved(x).requires_grad_(x.requires_grad) for x in tensors]
    results, variables = model(*tensors), [x for x in tensors if x.requires_grad]
    loss = weighted_sum(results, torch)
    if not getattr(loss, "requires_grad", False):
        return [y.detach() for y in results], []
    gradients = torch.autograd.grad(loss, variables, materialize_grads=True)
    return [y.detach() for y in results], list(gradients)


def compiled(model, tensors, with_gradients):
    torch._dynamo.reset()
    return by_autograd(torch.compile(model, backend="frazil", dynamic=False), tensors)


def converted(model, tensors, with_gradients):
    module = ft.from_torch(model)

    def loss(variables):
        given = iter(variables)
        return weighted_sum(
            module(*(next(given) if x.requires_grad else ours(x) for x in tensors)), ft
        )

    gradients = (
        ft.grad(loss)(ours([x for x in tensors if x.requires_grad])) if with_gradients else []
    )
    return theirs((module(*ours(tensors)), gradients))


# Their results are random, uninitialised, or free in sign or order, or they read memory that is
# not their argument's. The calls that they make are checked one by one above.
NOT_COMPARABLE = re.compile(r"empty|svd|eig|qr|pca|resize|as_strided|cholesky_(solve|inverse)|ctc")


@pytest.mark.parametrize("door", [compiled, converted])
def test_samples_as_models(op_db, door):
    """Whole samples, with the tracing, strides and aliasing that the table alone does not see."""
    infos = [info for info in op_db if not NOT_COMPARABLE.search(info.name)]
    counts, wrong = collections.Counter(), []
    for info, sample in chosen_samples(chosen(infos, 30), "cpu", torch.float32, 1):
        model = Call(info, sample)
        tensors = tree_leaves(((sample.input, *sample.args), sample.kwargs))
        tensors = [tensors[i] for i in model.places]
        try:
            with Recorder() as recorder:
                expected = by_autograd(model, tensors)
        except (AssertionError, RuntimeError, TypeError):  # PyTorch itself refuses the sample.
            continue
        if any(has_tag(op, "nondeterministic_seeded") for op, *_ in recorder.calls) or any(
            x.layout is not torch.strided for x in (*tensors, *expected[0])
        ):
            continue
        try:
            found = door(model, tensors, bool(expected[1]))
            assert_close(tree_leaves(found), tree_leaves(expected), 1e-3)
            counts["passed"] += 1
        except NotImplementedError:
            counts["declined"] += 1
        except Exception as error:
            wrong.append(
                f"{info.full_name}: {type(error).__name__} {' '.join(str(error).split())[:300]}"
            )
    print(f"\n{door.__name__}: samples {dict(counts)}")
    assert not wrong, "\n".join(wrong)
    assert CHOICE or counts["passed"] >= 20


# A GPU compiles kernels for each sample, so it gets those for which PyTorch dispatches other
# operators than on the CPU, or for which we have other kernels. xdist can share the families out.
GPU_FAMILIES = [
    "conv1d conv2d conv3d",
    "conv_transpose1d conv_transpose2d conv_transpose3d",
    "batch_norm instance_norm",
    "layer_norm rms_norm group_norm",
    "max_pool2d max_pool3d avg_pool2d adaptive_avg_pool2d",
    "cross_entropy nll_loss softmax log_softmax",
    "linear addmm bmm dropout",
    "embedding embedding_bag",
    "grid_sample ctc_loss",
    "index_put scatter_add gather index_select masked_scatter",
    "sort topk unique cumsum mode",
    "gelu silu var_mean upsample_bilinear",
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", GPU_FAMILIES, ids=lambda family: family.split()[0])
def test_samples_on_a_gpu(cuda, op_db, family, dtype):
    infos = [i for i in op_db if i.name.removeprefix("nn.functional.") in family.split()]
    assert len(infos) >= len(family.split())
    share_that_passes(infos, cuda, getattr(torch, dtype), None if CHOICE == "all" else 2)
