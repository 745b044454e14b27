# Written from csrc/bindings by `make api`. Do not edit.
from collections.abc import Sequence
import enum
from typing import Annotated, Any

import numpy
from numpy.typing import NDArray


build_info: str = ...

def probe_driver() -> tuple[int, str, int, list[tuple[str, int]]]: ...

def simd() -> str: ...

def available_simd() -> list[str]: ...

def set_simd(name: str) -> None: ...

class Kind(enum.Enum):
    bits = 0

    split = 1

    fold_in = 2

    uniform = 3

    normal = 4

    randint = 5

    bernoulli = 6

    poisson = 7

    discrete_laplace = 8

    discrete_gaussian = 9

    add_gaussian_noise = 10

    add_laplace_noise = 11

    exponential_mechanism = 12

class Source(enum.Enum):
    key = 0

    state32 = 1

    state64 = 2

class Type(enum.Enum):
    none = 0

    bool = 1

    uint8 = 2

    uint16 = 3

    uint32 = 4

    uint64 = 5

    int8 = 6

    int16 = 7

    int32 = 8

    int64 = 9

    float16 = 10

    bfloat16 = 11

    float32 = 12

    float64 = 13

    uint64_plus_one = 14

def handlers() -> dict[str, dict[str, Any]]: ...

def child(key: Sequence[int], rounds: int, index: int) -> list[int]: ...

def fill_host(key: Sequence[int], rounds: int, kind: Kind, type: Type, params: Sequence[tuple[Type, int]], array: Annotated[NDArray, dict(order='C', device='cpu')]) -> None: ...

def fill_device(key: Sequence[int], rounds: int, kind: Kind, type: Type, params: Sequence[tuple[Type, int]], address: int, bytes: int, device: int, stream: int) -> None: ...

def hchacha(state: Sequence[int]) -> list[int]: ...

def stream_xor(state: Sequence[int], source: Source, data: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order='C', device='cpu', writable=False)], out: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order='C', device='cpu')]) -> None: ...

class Engine:
    def __init__(self, key: Sequence[int], rounds: int, position: int) -> None: ...

    def reset(self, key: Sequence[int], rounds: int, position: int) -> None: ...

    def position(self) -> int: ...

    def attach(self, capsule: object) -> None: ...
