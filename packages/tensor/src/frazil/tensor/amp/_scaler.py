"""Loss scaling for float16."""

import functools
from collections.abc import Mapping
from typing import Any

from .. import _native
from .._array import _elementwise as E
from .._array._creation import asarray, ones_like
from .._array._dtypes import float16, float32, int32, widen
from .._array._manipulation import stack
from .._native import Tensor
from .._state import Stateful, _shards, settle
from .._state._gradients import gradient_leaves
from .._typing import DeviceLike
from ..optim import Optimizer
from ._unscaling import Ledger


def _leaves(op: str, grads: Any) -> list[Tensor]:
    if leaves := gradient_leaves(op, grads):
        return leaves
    raise ValueError(
        f"{op}: found no floating-point tensors; pass the gradients that ft.grad returned"
    )


class GradScaler(Stateful):
    """Scales the loss so that small float16 gradients survive, and skips steps that overflow.

    Every decision is taken on the device, so a step never waits and can be jitted whole.

    Args:
        device: The device of the loss and the gradients.
        init_scale: The first factor on the loss.
        growth_factor: The factor on the scale after `growth_interval` good steps in a row.
        backoff_factor: The factor on the scale after a step that overflowed.
        growth_interval: How many good steps raise the scale.
        enabled: If False, nothing is scaled or skipped.

    Raises:
        ValueError: If a number is out of range.

    Examples:
        >>> weights = [ft.asarray(1.0)]
        >>> optimizer, scaler = ft.optim.SGD(weights, lr=0.25), ft.amp.GradScaler("cpu")
        >>> grads = ft.grad(lambda weights: scaler.scale(weights[0] ** 2))(weights)
        >>> scaler.step(optimizer, weights, grads)
        >>> scaler.update()
        >>> weights[0].item()
        0.5
    """

    def __init__(
        self,
        device: DeviceLike = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (
            init_scale > 0 and growth_factor > 1 and 0 < backoff_factor < 1 and growth_interval > 0
        ):
            raise ValueError(
                "GradScaler: needs init_scale > 0, growth_factor > 1, "
                "0 < backoff_factor < 1 and growth_interval > 0, "
                f"got {init_scale}, {growth_factor}, {backoff_factor} and {growth_interval}"
            )
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._enabled = growth_interval, enabled
        device = device if enabled else None
        self._scale = asarray(init_scale, dtype=float32, device=device)
        self._growth_tracker = asarray(0, dtype=int32, device=device)
        self._finite = asarray(True, device=device)
        self._ledger = Ledger()  # No part of the pytree, so copies under a transform share it.

    def scale(self, loss: Tensor) -> Tensor:
        """Multiplies a loss by the scale.

        Args:
            loss: The loss.

        Returns:
            The loss to differentiate.
        """
        return widen(loss) * self._scale if self._enabled else loss

    def unscale_(self, grads: Any) -> None:
        """Divides gradients by the scale, in place. Needed only to clip or read them.

        float16 gradients become float32, so that small values survive. With sharded layers every
        rank must call it, with the model's whole gradient.

        Args:
            grads: The gradients of the scaled loss. Pass the same tensors to `step`.

        Raises:
            RuntimeError: If they have already been unscaled.
            ValueError: If there is no floating-point tensor among them.
        """
        if not self._enabled:
            return
        op = "GradScaler.unscale_"
        leaves, ledger = _leaves(op, grads), self._ledger.current(op)
        if ledger.find(leaves):
            raise RuntimeError(
                "GradScaler.unscale_: these gradients are already unscaled; "
                "call it once before each step"
            )
        inverse = 1 / self._scale
        # In float16, the small values that scaling has saved would be lost again.
        unscaled = [
            (x * inverse).astype(float32 if x.dtype is float16 else x.dtype) for x in leaves
        ]
        # Judged now, since clipping by value would hide an overflow.
        finite = stack([E.isfinite(grad).all() for grad in unscaled]).all()
        if sliced := _shards.sharding.slices_in(op, grads):
            groups = tuple(dict.fromkeys(group for own in sliced.values() for group in own))
            finite = _shards.sharding.gather(op, finite, groups).all()
        _native.assign_all([*leaves, self._finite], [*unscaled, self._finite & finite])
        ledger.record(leaves, finite)

    def step(self, optimizer: Optimizer, model: Any, grads: Any) -> None:
        """Unscales gradients and steps an optimiser by them, unless one is not finite.

        With sharded layers every rank must call it, and all skip the step together.

        Args:
            optimizer: The optimiser.
            model: The module or other pytree that holds its parameters.
            grads: The gradients of the scaled loss, which may have been through `unscale_`.

        Raises:
            RuntimeError: If `unscale_` was given other tensors, or the optimiser has stepped by
                these since the last `update`.
        """
        if not self._enabled:
            optimizer.step(model, grads)
            return
        op = "GradScaler.step"
        leaves, ledger = _leaves(op, grads), self._ledger.current(op)
        if not ledger.find(leaves) and not ledger.is_waiting:
            self.unscale_(grads)
        found = ledger.find(leaves)
        if len(found) != len(leaves):
            raise RuntimeError(
                f"{op}: these are not the tensors that unscale_ was given, so they might be "
                "unscaled twice; between the two calls, change gradients only in place. If they "
                "are another optimiser's, call unscale_ on them too"
            )
        verdicts = list(dict.fromkeys(found))
        if any(id(optimizer) in verdict.optimizers for verdict in verdicts):
            raise RuntimeError(
                f"{op}: this optimiser has already stepped by these tensors, and new values in "
                "them would stay scaled; call update() after each step, outside jit if the step is"
            )
        finite = functools.reduce(E.bitwise_and, (v.finite for v in verdicts))
        optimizer._step_if(finite, model, grads)
        for verdict in verdicts:
            verdict.optimizers.add(id(optimizer))

    def update(self) -> None:
        """Lowers the scale after an overflow, and raises it after `growth_interval` good steps.

        Call it once all optimisers have stepped.
        """
        if not self._enabled:
            return
        self._ledger.current("GradScaler.update").verdicts.clear()
        streak = E.where(self._finite, self._growth_tracker + 1, 0)
        grow = streak >= self._growth_interval
        grown = self._scale * self._growth_factor
        kept = E.where(grow & E.isfinite(grown), grown, self._scale)
        scale = E.where(self._finite, kept, self._scale * self._backoff_factor)
        new = [scale, E.where(grow, 0, streak), ones_like(self._finite)]
        settle(*new)
        _native.assign_all([self._scale, self._growth_tracker, self._finite], new)

    def get_scale(self) -> float:
        """Reads the scale. This waits for the device, so call it outside `jit`.

        Returns:
            The current factor on the loss, which is 1 if the scaler is not enabled.
        """
        return float(self._scale) if self._enabled else 1.0

    def state_dict(self) -> dict[str, Any]:
        """Gives the state that is needed to resume.

        Returns:
            The scale and its options, under PyTorch's keys.
        """
        return {
            "scale": float(self._scale),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._growth_tracker),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the scale and its options.

        Args:
            state_dict: What `state_dict` returned, here or in PyTorch.

        Raises:
            ValueError: If a key is missing.
        """
        if not self._enabled and not state_dict:  # What PyTorch's saves when it is disabled.
            return
        if missing := self.state_dict().keys() - state_dict.keys():
            raise ValueError(f"GradScaler.load_state_dict: missing keys {sorted(missing)}")
        self._scale.copy_(state_dict["scale"])
        self._growth_tracker.copy_(state_dict["_growth_tracker"])
        self._growth_factor = float(state_dict["growth_factor"])
        self._backoff_factor = float(state_dict["backoff_factor"])
        self._growth_interval = int(state_dict["growth_interval"])
