"""Subclasses of Opacus' engine, optimizers and sampler that draw from a ChaCha generator."""

# mypy: disable-error-code="import-untyped, import-not-found"

import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import opacus
import torch
from opacus import optimizers
from opacus.optimizers.optimizer import _check_processed_flag, _mark_as_processed
from opacus.utils.uniform_sampler import UniformWithReplacementSampler

from .._generator import Generator
from ._ghost import Criterion, norm_marks

_NAME = "chacha.opacus"


class PoissonSampler(UniformWithReplacementSampler):
    """Takes each of `examples` with probability exactly `sample_rate`, for each batch."""

    def __init__(self, examples: range, sample_rate: float, steps: int, source: Generator) -> None:
        super().__init__(num_samples=max(len(examples), 1), sample_rate=sample_rate, steps=steps)
        self._examples, self._source = examples, source

    def __iter__(self) -> Iterator[list[int]]:
        chosen = np.empty(len(self._examples), bool)
        for _ in range(self.steps):
            self._source.bernoulli_(chosen, self.sample_rate)
            yield [self._examples[i] for i in np.flatnonzero(chosen)]

    def set_epoch(self, epoch: int) -> None:
        """Distributed programs call this. Every batch is independent anyway."""


def _are_finite(tensors: list[torch.Tensor]) -> bool:
    """Waits for the device only once."""
    return bool(torch.stack([x.isfinite().all().to(tensors[0].device) for x in tensors]).all())


def _zero_what_is_not_finite(parameter: Any) -> None:
    """In each example's gradient, which Opacus may then clip again."""
    held = parameter.grad_sample
    for samples in held if isinstance(held, list) else [held]:
        # Opacus casts them to the parameter's type, which may be narrower.
        samples.detach().masked_fill_(~samples.to(parameter.dtype).isfinite(), 0)
        del samples._processed


class _SecureNoise:
    """Goes before one of Opacus' optimizers. `generator` is a chacha.Generator."""

    def clip_and_accumulate(self: Any) -> None:
        # One NaN would show in the result, however much noise there is. Looking for it in the sums
        # spares a pass over every example's gradient.
        earlier = [parameter.summed_grad for parameter in self.params]
        if not _are_finite(self._clipped_sums(earlier)):
            for parameter in self.params:
                _zero_what_is_not_finite(parameter)
            self._clipped_sums(earlier)

    def _clipped_sums(self: Any, earlier: list[Any]) -> list[torch.Tensor]:
        """Opacus' own step, from copies of the sums of the batch's earlier parts."""
        for parameter, total in zip(self.params, earlier, strict=True):
            if total is not None:
                _check_processed_flag(total)
            parameter.summed_grad = None if total is None else total.clone()
        super().clip_and_accumulate()  # type: ignore[misc]
        return [parameter.summed_grad for parameter in self.params]

    def accumulate(self: Any) -> None:
        """Ghost clipping calls this instead, on gradients that the loss should have clipped."""
        if any(map(operator.is_not, norm_marks(self), self.clipped_marks)):
            raise RuntimeError(
                f"{_NAME}: these gradients may not be clipped. With ghost clipping, call backward "
                "only on the loss of the criterion that make_private returned"
            )
        super().accumulate()  # type: ignore[misc]

    @torch.no_grad()
    def add_noise(self: Any) -> None:
        multiplier = getattr(self, "_adjusted_noise_multiplier", self.noise_multiplier)
        sigma = float(multiplier * self.max_grad_norm)
        distributed = hasattr(self, "rank")
        for parameter in self.params:
            _check_processed_flag(parameter.summed_grad)
            total = parameter.summed_grad.clone(memory_format=torch.contiguous_format)
            # A float added after the noise would show in the low bits. So the ranks' sums meet
            # first, and Opacus' own reduction adds only zeros to the noised total.
            if distributed:
                torch.distributed.all_reduce(total)
            if distributed and self.rank != 0:
                total.zero_()
            else:
                self.generator.add_gaussian_noise_(total, sigma)
            parameter.grad = total.view_as(parameter)
            _mark_as_processed(parameter.summed_grad)


# The optimizers whose only noise is `add_noise`'s on `summed_grad`.
_SECURE = {
    base: type(base.__name__, (_SecureNoise, base), {"__module__": __name__})
    for base in (
        optimizers.get_optimizer_class(clipping, distributed, mode)
        for clipping, mode in [("flat", "hooks"), ("per_layer", "hooks"), ("flat", "ghost")]
        for distributed in (False, True)
    )
}
globals().update({secure.__name__: secure for secure in _SECURE.values()})  # For pickle.


class PrivacyEngine(opacus.PrivacyEngine):
    def __init__(self, accountant: str, generator: Generator) -> None:
        if not isinstance(generator, Generator):
            raise TypeError(f"{_NAME}: expected a chacha.Generator, got {type(generator).__name__}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Secure RNG turned off")
            super().__init__(accountant=accountant)
        self.secure_mode = True  # Opacus then refuses a seeded noise_generator.
        self._source = generator

    def _prepare_optimizer(self, **options: Any) -> Any:
        optimizer = super()._prepare_optimizer(**options)
        if type(optimizer) not in _SECURE:
            raise NotImplementedError(
                f"{_NAME}: {type(optimizer).__name__} draws noise in a way of its own, which would "
                "not be secure. Use clipping='flat' or 'per_layer', without FSDP"
            )
        optimizer.__class__ = _SECURE[type(optimizer)]
        (optimizer.generator,) = self._source.spawn(1)
        optimizer.clipped_marks = norm_marks(optimizer)
        return optimizer

    def _prepare_criterion(self, **options: Any) -> Any:
        criterion = super()._prepare_criterion(**options)
        criterion.__class__ = Criterion
        return criterion

    def _prepare_data_loader(self, data_loader: Any, **options: Any) -> Any:
        if not options["poisson_sampling"]:
            raise ValueError(
                f"{_NAME}: poisson_sampling=False would leave the batches to torch's generator, "
                "and the accountant's ε holds only for secret Poisson sampling. Leave it on"
            )
        loader = super()._prepare_data_loader(data_loader, **options)
        rank, ranks = 0, 1
        if options["distributed"]:
            rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        # Ranks that were given one secret must not choose alike.
        source = self._source.spawn(ranks)[rank]
        examples = range(rank, len(loader.dataset), ranks)
        sampler = PoissonSampler(examples, loader.sample_rate, len(loader), source)
        vars(loader)["batch_sampler"] = sampler  # A DataLoader refuses the plain assignment.
        return loader
