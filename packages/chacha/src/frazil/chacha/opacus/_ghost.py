"""Opacus' ghost clipping, with a bound that also holds for an example that is not finite.

Ghost clipping finds each example's norm in one backward pass, and sums the clipped gradients in a
second. Giving a bad example the weight 0 there is not enough, since 0 times NaN is NaN. So a batch
that has one is summed from per-example gradients, a layer at a time.
"""

# mypy: disable-error-code="import-untyped, import-not-found"

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import wraps
from typing import Any

import torch
from opacus.grad_sample.functorch import ft_compute_per_sample_gradient
from opacus.utils import fast_gradient_clipping_utils as ghost

_MOST_VALUES = 2**24  # In the per-example gradients of a layer that Opacus never makes them for.


def norm_marks(optimizer: Any) -> list[Any]:
    """Objects that every backward pass through Opacus' hooks replaces."""
    return [getattr(parameter, "_norm_sample", None) for parameter in optimizer.params]


@contextmanager
def _summed(hooks: Any, visit: Callable[..., None] | None = None) -> Iterator[None]:
    """Has the hooks take the loss as a sum, and show `visit` each layer, its inputs and slopes."""
    original = hooks.rearrange_grad_samples

    def rearrange(*, module: torch.nn.Module, **options: Any) -> Any:
        inputs, slopes = original(module=module, **options | {"loss_reduction": "sum"})
        if visit:
            visit(module, inputs, slopes)
        return inputs, slopes

    hooks.rearrange_grad_samples = rearrange
    try:
        yield
    finally:
        del hooks.rearrange_grad_samples


def _recorded(hooks: Any) -> list[tuple[Any, str, Any]]:
    """What the forward pass left for the hooks, and a backward pass uses up."""
    return [
        (holder, name, copy(vars(holder)[name]))
        for holder in (*hooks._module.modules(), *hooks.trainable_parameters)
        for name in ("activations", "max_batch_len", "_forward_counter")
        if name in vars(holder)
    ]


def _example_gradients(hooks: Any, layer: Any, inputs: Any, slopes: Any) -> Iterator[Any]:
    """Gives a parameter, the number of an example, and the gradients of some from that one on."""
    sampler = ft_compute_per_sample_gradient
    if not hooks.force_functorch:
        sampler = hooks.GRAD_SAMPLERS.get(type(layer), sampler)
    parts = [(0, inputs, slopes)]
    if type(layer) in hooks.NORM_SAMPLERS:
        step = max(1, _MOST_VALUES // sum(p.numel() for p in layer.parameters()))
        parts = [
            (i, [x[i : i + step] for x in inputs], slopes[i : i + step])
            for i in range(0, len(slopes), step)
        ]
    for first, *part in parts:
        for parameter, gradients in sampler(layer, *part).items():
            yield parameter, first, gradients


def _as_loss(operator: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(operator)(lambda *args, **named: Loss(**vars(operator(*args, **named))))


class Loss(ghost.DPTensorFastGradientClipping):
    """The loss of each example. Its `backward` leaves out those whose norm is not finite."""

    def backward(self) -> None:
        hooks, optimizer, losses = self.module, self.optimizer, self.loss_per_sample
        recorded = _recorded(hooks)
        # The sum and not the mean, so that nothing can overflow in the second pass alone.
        with _summed(hooks):
            losses.sum().backward(retain_graph=True)
        optimizer.zero_grad()
        norms = hooks.get_norm_sample().to(losses.device)
        if losses.shape not in (norms.shape, (*norms.shape, 1)):
            raise ValueError(
                f"chacha.opacus: ghost clipping needs one loss for each example, and the criterion "
                f"gave shape {tuple(losses.shape)} for {len(norms)}"
            )
        # The optimizer's bound is the one that the noise follows, and that schedulers change.
        finite = norms.isfinite()
        weights = (optimizer.max_grad_norm / (norms + 1e-6)).clamp(max=1).where(finite, 0)
        clipped = (weights * losses.flatten()).sum()
        if finite.all():
            hooks.disable_hooks()
            try:
                clipped.backward()
            finally:
                hooks.enable_hooks()
        else:
            for holder, name, value in recorded:
                setattr(holder, name, value)
            self._backward_by_example(clipped, finite)
        optimizer.clipped_marks = norm_marks(optimizer)

    def _backward_by_example(self, loss: torch.Tensor, kept: torch.Tensor) -> None:
        hooks = self.module
        sums: dict[Any, Any] = {}

        def visit(*layer: Any) -> None:
            for parameter, first, gradients in _example_gradients(hooks, *layer):
                rows = kept[first : first + len(gradients)].to(gradients.device)
                total = gradients.detach()[rows].sum(0, dtype=parameter.dtype)
                sums[parameter] = sums.get(parameter, 0) + total

        with _summed(hooks, visit):
            loss.backward()
        self.optimizer.zero_grad()
        for parameter, total in sums.items():
            parameter.grad = total.view_as(parameter)


# Opacus' arithmetic on a loss would give its own class back.
for _name in ("__add__", "__sub__", "__rsub__", "__mul__", "__truediv__", "__neg__"):
    if hasattr(Loss, _name):
        setattr(Loss, _name, _as_loss(getattr(Loss, _name)))


class Criterion(ghost.DPLossFastGradientClipping):
    __call__ = _as_loss(ghost.DPLossFastGradientClipping.__call__)
