"""The versions of NVIDIA's libraries with known faults, as docs/tensor/cuda.md lists them.

frazil.tensor avoids them call by call, in csrc/cuda/libraries/errata.cpp and attention.cpp.
"""

from collections.abc import Container
from dataclasses import dataclass


@dataclass(frozen=True)
class Erratum:
    library: str  # A component of the manifest.
    architectures: Container[int]  # 90 for sm_90.
    fault: str
    avoidance: str | None  # What frazil does, or None if the fault is out of its reach.
    since: tuple[int, ...] = ()
    fixed: tuple[int, ...] | None = None  # None if no version is known to be free of it.

    def affects(self, version: tuple[int, ...], architecture: int) -> bool:
        unfixed = self.fixed is None or version < self.fixed
        return architecture in self.architectures and self.since <= version and unfixed


_ANY = range(1000)
_SKIPS = "skips those algorithms"

ERRATA = (
    Erratum(
        "cublasLt",
        range(90, 120),
        "some splits of a long inner axis lose its last terms",
        f"{_SKIPS}, and cuDNN's engines that call them",
        fixed=(13, 8),
    ),
    Erratum("cublasLt", range(90, 120), "rows of 2 GiB or more go wrong", _SKIPS, fixed=(13, 3)),
    Erratum(
        "cublasLt",
        range(100, 120),
        "a product goes wrong beside another tensor core kernel, such as PyTorch's or JAX's",
        None,  # It serialises only its own calls.
        fixed=(13, 3),
    ),
    Erratum(
        "cublasLt",
        range(120, 130),
        "a product reads past a small matrix that a batch shares",
        "copies the matrix for each entry",
        since=(13, 1),
        fixed=(13, 6, 1),
    ),
    Erratum(
        "cublasLt",
        range(120, 130),
        "a huge matrix by a vector, with a sum, goes wrong",
        "adds separately",
        since=(13, 6),
        fixed=(13, 7),
    ),
    Erratum("cublasLt", [121], "16-bit products make illegal accesses", None, fixed=(13, 3)),
    Erratum("cublasLt", _ANY, "one algorithm fails on 2^31 elements", "skips it", since=(13, 6)),
    Erratum("cublasLt", [90], "large clusters go wrong on a share of the GPU under MPS", _SKIPS),
    Erratum(
        "cudnn",
        range(90, _ANY.stop),
        "attention's gradient can be NaN if the last tile of keys is not full",
        "gives cuDNN the lengths",
        fixed=(9, 26),
    ),
    Erratum(
        "cudnn",
        range(90, 110),
        "attention of a single query is wrong",
        "uses its own kernels",
        since=(9, 19),
    ),
    Erratum(
        "cudnn",
        [86],
        "one convolution engine is not deterministic",
        "skips it",
        since=(9, 23),
        fixed=(9, 24),
    ),
)
