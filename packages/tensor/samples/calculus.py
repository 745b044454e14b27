"""A Taylor expansion, and an integral by Monte Carlo.

python calculus.py [--device cuda]
"""

import argparse
import math
from collections.abc import Callable

import frazil.tensor as ft

Function = Callable[[ft.Tensor], ft.Tensor]


def wave(x: ft.Tensor) -> ft.Tensor:
    return ft.exp(ft.sin(x))


def integrate(
    f: Function, low: ft.Tensor, high: ft.Tensor, key: ft.Tensor, count: int
) -> tuple[ft.Tensor, ft.Tensor]:
    """The integral over a box of a function of one point, and the estimate's standard error."""
    points = low + (high - low) * ft.random.uniform(shape=(count, len(low)), key=key)
    values = ft.vmap(f)(points) * ft.prod(high - low)
    return ft.mean(values), ft.std(values, correction=1) / math.sqrt(count)


def bell(width: ft.Tensor, key: ft.Tensor, count: int) -> tuple[ft.Tensor, ft.Tensor]:
    """The integral of exp(-|x|² / width²) over the cube [-1, 1]³."""
    corner = ft.ones(3, device=width.device)
    return integrate(lambda x: ft.exp(-ft.sum(x * x) / width**2), -corner, corner, key, count)


def main() -> None:
    parser = argparse.ArgumentParser(description="Expands and integrates functions.")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    device = parser.parse_args().device

    zero = ft.asarray(0.0, dtype=ft.float64, device=device)
    coefficients = ft.taylor_coefficients(wave, 6)(zero, 1.0)
    print("exp(sin(x)) about 0:", [round(c, 6) for c in coefficients.tolist()])
    print(f"  at 0.5: {float(ft.taylor_expand(wave, 6)(zero, 0.5)):.6f}", end=", ")
    print(f"exactly {math.exp(math.sin(0.5)):.6f}")

    # The estimate is a function like any other, so it has a derivative by the width.
    estimate = ft.jit(ft.value_and_grad(bell, has_aux=True))
    key = ft.random.key(0, device=device)
    (value, error), slope = estimate(ft.asarray(1.0, device=device), key, 1_000_000)
    print(f"a bell over a cube: {float(value):.4f} ± {float(error):.4f}", end=", ")
    print(f"exactly {(math.sqrt(math.pi) * math.erf(1)) ** 3:.4f}")
    print(f"  its derivative by the width: {float(slope):.4f}")


if __name__ == "__main__":
    main()
