"""Sums over the paths through a chain of states, in logarithms: the recursion of CTC.

At each of T steps, a path stays in its state, moves to the next, or skips one. There are N chains
of S states. `emitted` (T, N, S) scores being in a state at a step. `may_skip` (N, S) says which
states a skip may reach, and `running` (T, N, 1) which steps count.
"""

import functools
import math
from typing import Any

from ... import _native
from ..._array import _elementwise as E
from ..._array._manipulation import flip
from ..._native import Tensor
from ..._transforms import Primitive, custom_vjp, scan, vjp
from ._activation import softmax

# A block for each chain. A scan would cost a GPU a launch or more for each step.
_SOURCE = """
template <class T>
__global__ void path_sums(const T* emitted, const bool* may_skip, const bool* running,
                          const T* start, T* sums, long long steps, long long states) {
  const T never = log(T(0));
  const T* old = start + blockIdx.x * states;
  may_skip += blockIdx.x * states;
  for (long long step = 0; step < steps; ++step) {
    const long long row = step * gridDim.x + blockIdx.x;
    for (long long i = threadIdx.x; i < states; i += blockDim.x) {
      const T score = emitted[row * states + i], stay = old[i];
      const T move = i > 0 ? old[i - 1] : never, skip = i > 1 && may_skip[i] ? old[i - 2] : never;
      const T peak = fmax(stay, fmax(move, skip)), shift = peak == never ? T(0) : peak;
      const T total = exp(stay - shift) + exp(move - shift) + exp(skip - shift);
      sums[row * states + i] = running[row] ? log(total) + shift + score : stay;
    }
    __syncthreads();
    old = sums + row * states;
  }
}
"""


def shifted(x: Tensor, distance: int, filler: float) -> Tensor:
    """For each state, the entry of the one so far before it."""
    return _native.pad(x, (0, distance), (0, 0), filler)[:, : x.shape[1]]


def _log_sum(*terms: Tensor) -> Tensor:
    """The log of the sum of their exponentials. A sum of zero has no gradient, rather than NaN."""
    peak = E.stop_gradient(functools.reduce(E.maximum, terms))
    never = peak == -math.inf
    shift = E.where(never, 0, peak)
    total = functools.reduce(E.add, (E.exp(term - shift) for term in terms))
    return E.log(E.where(never, 1, total)) + peak


def _by_scan(emitted: Tensor, may_skip: Tensor, running: Tensor, start: Tensor) -> Tensor:
    def advance(old: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        skipping = E.where(may_skip, shifted(old, 2, -math.inf), -math.inf)
        new = E.where(now[1], _log_sum(old, shifted(old, 1, -math.inf), skipping) + now[0], old)
        return new, new

    sums: Tensor = scan(advance, start, (emitted, running))[1]
    return sums


def _launch(emitted: Tensor, *_: Tensor) -> tuple[int, int, tuple[int, int]]:
    steps, chains, states = emitted.shape
    return chains, min(states, 512), (steps, states)


_by_kernel = Primitive("path_sums")
_by_kernel.defcuda(_SOURCE, launch=_launch)


@_by_kernel.defvjp
def _for_higher_derivatives(inputs: Any, _: Tensor, cotangent: Tensor) -> tuple[Any, ...]:
    pullback = vjp(lambda emitted: _by_scan(emitted, *inputs[1:]), inputs[0])[1]
    return *pullback(cotangent), None, None, None


def _sums(emitted: Tensor, may_skip: Tensor, running: Tensor, first: Tensor | int) -> Tensor:
    """After each step, the sum over the paths to each state from the state `first`."""
    zeros = _native.full(may_skip.shape, 0, emitted.dtype, emitted.device)
    start = E.where(_native.iota(zeros.shape[1:], zeros.device) == first, zeros, -math.inf)
    run = _by_scan if emitted.device.type == "cpu" else _by_kernel
    return run(emitted, may_skip, running, start)


def _forward(emitted: Tensor, may_skip: Tensor, running: Tensor, end: Tensor) -> tuple[Tensor, Any]:
    sums = _sums(emitted, may_skip, running, 0)
    if len(sums):
        ends = (_native.gather(x, end, 1) for x in (sums[-1], shifted(sums[-1], 1, -math.inf)))
        total = _log_sum(*ends)
    else:
        total = E.where(end == 0, 0, -math.inf).astype(sums.dtype)
    return total[:, 0], (emitted, may_skip, running, end, sums, total)


def _backward(residuals: Any, cotangent: Tensor) -> tuple[Any, ...]:
    """A score's derivative is the share of all paths that pass through it."""
    emitted, may_skip, running, end, before, total = residuals
    after = _sums(
        flip(emitted, axis=(0, 2)),
        shifted(flip(may_skip, axis=1), 2, False),
        flip(running, axis=0),
        emitted.shape[2] - 1 - end,
    )
    through = E.where(emitted == -math.inf, emitted, before + flip(after, axis=(0, 2)) - emitted)
    # Dividing by each step's own sum cancels the rounding errors that its states share.
    counts = running & (total != -math.inf)
    shares = E.where(counts, softmax(E.where(counts, through, 0), -1), 0)
    return shares * cotangent[:, None], None, None, None


@custom_vjp
def path_total(emitted: Tensor, may_skip: Tensor, running: Tensor, end: Tensor) -> Tensor:
    """The sum over paths from state 0 to the state `end` (N, 1) or the one before, as (N,)."""
    return _forward(emitted, may_skip, running, end)[0]


path_total.defvjp(_forward, _backward)
