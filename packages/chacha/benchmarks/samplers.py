"""Times every sampler, small and large, against its insecure counterpart in the same run.

    python packages/chacha/benchmarks/samplers.py [noise] [jax] [fused] [numpy] [torch] [opacus]

It uses the GPU if JAX has one; `taskset -c 0` gives the figures of one core. A ratio above 1 means
that ours is faster.
"""

import argparse
import copy
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from bench import SECRET, Call, check_law, race

from frazil import chacha

ON_GPU = jax.default_backend() == "gpu"
SMALL, LARGE = 16, 2**26 if ON_GPU else 2**18
STEPS = 32
# A case, its number of values, and its contestants: ours first, then the peer.
Case = tuple[str, int, dict[str, Call]]


def insecure_noise(key: jax.Array, tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    pairs = zip(jax.random.split(key, len(leaves)), leaves, strict=True)
    return structure.unflatten([x + jax.random.normal(k, x.shape, x.dtype) for k, x in pairs])


def in_a_loop(add: Callable[[jax.Array, Any], Any], key: jax.Array, tree: Any) -> Any:
    """As in a training step, where no call from Python has to pass each leaf in and out."""
    return jax.lax.scan(lambda x, k: (add(k, x), None), tree, jax.random.split(key, STEPS))[0]


def noise() -> Iterator[Case]:
    key, threefry = chacha.key(SECRET), jax.random.key(0)
    count = 10**8 if ON_GPU else LARGE
    large = jax.random.uniform(threefry, (count,))
    gaussian = jax.jit(lambda k, x: chacha.add_gaussian_noise(k, x, 1.0))
    check_law(gaussian(key, large) - large, (0, 1))
    for name, tree in {
        "float32": large,
        "bfloat16": large.astype(jnp.bfloat16),
        "40 leaves of 1000": [large[i : i + 1000] for i in range(40)],
        "40 leaves of 10,000": [large[i : i + 10_000] for i in range(40)],
    }.items():
        calls = {"frazil": partial(gaussian, key, tree)}
        calls["threefry normal"] = partial(jax.jit(insecure_noise), threefry, tree)
        calls["adding 1"] = partial(jax.jit(partial(jax.tree.map, lambda x: x + 1)), tree)
        yield f"add_gaussian_noise, {name}", sum(x.size for x in jax.tree.leaves(tree)), calls
    leaves = [large[i : i + 1000] for i in range(40)]
    calls = {
        name: partial(jax.jit(partial(in_a_loop, add)), k, leaves)
        for name, add, k in [("frazil", gaussian, key), ("threefry", insecure_noise, threefry)]
    }
    yield f"the 40 leaves of 1000, {STEPS} steps", STEPS * 40_000, calls
    counts, scores = (100 * large).astype(np.int32), large[: 2**16]
    for name, ours, theirs, x in [
        ("add_gaussian_noise, int32", partial(chacha.add_gaussian_noise, sigma=9.0), None, counts),
        (
            "add_laplace_noise",
            partial(chacha.add_laplace_noise, scale=1.0),
            lambda k, x: x + jax.random.laplace(k, x.shape),
            large,
        ),
        (
            "exponential_mechanism",
            partial(chacha.exponential_mechanism, scale=1.0),
            jax.random.categorical,
            scores,
        ),
    ]:
        calls = {"frazil": partial(jax.jit(ours), key, x)}
        if theirs:
            calls["threefry"] = partial(jax.jit(theirs), threefry, x)
        yield name, x.size, calls


# Each takes a module with jax.random's samplers, a key and a count.
SAMPLERS: dict[str, Callable[..., Any]] = {
    "uniform": lambda r, k, n: r.uniform(k, (n,)),
    "normal": lambda r, k, n: r.normal(k, (n,)),
    "randint": lambda r, k, n: r.randint(k, (n,), 0, 1000),
    "bernoulli": lambda r, k, n: r.bernoulli(k, 0.1, (n,)),
    "laplace": lambda r, k, n: r.laplace(k, (n,)),
    "exponential": lambda r, k, n: r.exponential(k, (n,)),
    "gumbel": lambda r, k, n: r.gumbel(k, (n,)),
    "truncated_normal": lambda r, k, n: r.truncated_normal(k, -2, 2, (n,)),
    "categorical": lambda r, k, n: r.categorical(k, jnp.arange(16.0), shape=(n // 16,)),
    "split": lambda r, k, n: r.split(k, n),
    "permutation": lambda r, k, n: r.permutation(k, n),
    "gamma": lambda r, k, n: r.gamma(k, 2.5, (n,)),
    "binomial": lambda r, k, n: r.binomial(k, 100, 0.3, (n,)),
}


def with_shape(name: str, *parameters: Any, width: int = 1) -> Callable[..., Any]:
    """`width` is the number of values in one draw."""
    return lambda r, k, n: getattr(r, name)(k, *parameters, shape=(n // width,))


QUARTERS = np.full(4, 0.25, np.float32)
for parameters, names in {
    (): "bits cauchy logistic maxwell rademacher",
    (0.5,): "chisquare geometric loggamma lognormal pareto rayleigh t wald",
    (2.0, 3.0): "beta double_sided_maxwell f weibull_min",
}.items():
    SAMPLERS |= {name: with_shape(name, *parameters) for name in names.split()}
SAMPLERS |= {
    "ball": with_shape("ball", 4, width=4),
    "choice": with_shape("choice", 1000),
    "dirichlet": with_shape("dirichlet", 8 * QUARTERS, width=4),
    "generalized_normal": with_shape("generalized_normal", 1.5),
    "multinomial": lambda r, k, n: r.multinomial(k, 100.0, QUARTERS, shape=(n // 4, 4)),
    "multivariate_normal": with_shape("multivariate_normal", QUARTERS, np.eye(4), width=4),
    "orthogonal": lambda r, k, n: r.orthogonal(k, math.isqrt(n)),
    "triangular": with_shape("triangular", 0.0, 1.0, 3.0),
}
# These draw a sixteenth as many.
COSTLY = {"ball", "beta", "binomial", "chisquare", "dirichlet", "f", "gamma", "generalized_normal"}
COSTLY |= {"loggamma", "multinomial", "orthogonal", "permutation", "split", "t"}


def with_each(function: Any, keys: list[jax.Array]) -> Call:
    """Takes the keys in turn: how long a rejection sampler loops depends on its key."""
    turns = itertools.cycle(keys)
    return lambda: function(next(turns))


def keyed(module: Any, name: str) -> Iterator[Case]:
    for count in (SMALL, LARGE // 16 if name in COSTLY else LARGE):
        ours, theirs = (jax.jit(partial(SAMPLERS[name], r, n=count)) for r in (module, jax.random))
        calls = {"frazil": with_each(ours, [chacha.insecure_key(i) for i in range(32)])}
        calls["threefry"] = with_each(theirs, [jax.random.key(i) for i in range(32)])
        yield f"{module.__name__}.{name}", count, calls


def jax_random() -> Iterator[Case]:
    for name in SAMPLERS:
        yield from keyed(jax.random, name)


def fused() -> Iterator[Case]:
    for name in SAMPLERS:
        if name in chacha.__all__:
            yield from keyed(chacha, name)


def numpy() -> Iterator[Case]:
    generator, pcg = chacha.Generator(), np.random.default_rng()
    ours = np.random.Generator(chacha.BitGenerator())
    for n in (SMALL, 2**18):
        x, counts = np.ones(n, np.float32), np.zeros(n, np.int64)
        for name, fill, peer in [
            ("uniform", partial(generator.uniform_, x), lambda r, n=n: r.random(n, "f4")),
            ("normal", partial(generator.normal_, x), lambda r, n=n: r.standard_normal(n, "f4")),
            (
                "randint",
                partial(generator.randint_, counts, 0, 99),
                lambda r, n=n: r.integers(99, size=n),
            ),
            ("poisson", partial(generator.poisson_, counts, 100), lambda r, n=n: r.poisson(100, n)),
            (
                "add_gaussian_noise",
                partial(generator.add_gaussian_noise_, x, 1.0),
                lambda r, x=x: x + r.standard_normal(len(x), "f4"),
            ),
        ]:
            calls = {"Generator": fill, "PCG64": partial(peer, pcg)}
            yield f"NumPy {name}", n, calls | {"BitGenerator": partial(peer, ours)}


def waited(call: Call) -> Call:
    """Lets `race` wait for torch's stream."""
    import torch

    class Queued:
        block_until_ready = staticmethod(torch.cuda.synchronize if ON_GPU else lambda: None)

    return lambda: (call(), Queued())[1]


def torch_fills() -> Iterator[Case]:
    import torch

    generator, device = chacha.Generator(), "cuda" if ON_GPU else "cpu"
    for n in (SMALL, LARGE):
        x, rates = torch.ones(n, device=device), torch.full((n,), 100.0, device=device)
        counts, flags = x.int(), x.bool()
        for name, ours, theirs in [
            ("uniform", partial(generator.uniform_, x), x.uniform_),
            ("normal", partial(generator.normal_, x), x.normal_),
            ("randint", partial(generator.randint_, counts, 0, 99), partial(counts.random_, 99)),
            (
                "bernoulli",
                partial(generator.bernoulli_, flags, 0.1),
                partial(flags.bernoulli_, 0.1),
            ),
            ("poisson", partial(generator.poisson_, counts, 100), partial(torch.poisson, rates)),
            (
                "add_gaussian_noise",
                partial(generator.add_gaussian_noise_, x, 1.0),
                lambda x=x: x.add_(torch.randn_like(x)),
            ),
        ]:
            yield f"torch {name}", n, {"Generator": waited(ours), "torch": waited(theirs)}


def opacus_step() -> Iterator[Case]:
    """A step of a perceptron on 64 examples, and the noise alone."""
    import opacus
    import torch

    from frazil.chacha.opacus import privacy_engine

    warnings.simplefilter("ignore")
    device, width = ("cuda", 2048) if ON_GPU else ("cpu", 256)
    layers = [torch.nn.Linear(width, width) for _ in range(4)]
    network = torch.nn.Sequential(*(m for layer in layers for m in (layer, torch.nn.ReLU())))
    rows = torch.randn(64, width, device=device)
    steps, noises = {}, {}
    for name in ("frazil", "Opacus", "Opacus, summing four draws"):
        module = copy.deepcopy(network).to(device)
        engine = privacy_engine() if name == "frazil" else opacus.PrivacyEngine()
        module, optimizer, _ = engine.make_private(
            module=module,
            optimizer=torch.optim.SGD(module.parameters(), 1e-4),
            data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows), 64),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
        )
        optimizer.secure_mode = name != "Opacus"  # Without torchcsprng, on torch's own bits.

        def step(module: Any = module, optimizer: Any = optimizer) -> None:
            optimizer.zero_grad()
            module(rows).square().mean().backward()
            optimizer.step()

        def add_noise(optimizer: Any = optimizer) -> None:
            for parameter in optimizer.params:
                parameter.summed_grad = parameter.detach()
            optimizer.add_noise()

        steps[name], noises[name] = waited(step), waited(add_noise)
    count = sum(parameter.numel() for parameter in network.parameters())
    yield "Opacus step", count, steps
    yield "Opacus add_noise", count, noises


SECTIONS = {
    "noise": noise,
    "jax": jax_random,
    "fused": fused,
    "numpy": numpy,
    "torch": torch_fills,
    "opacus": opacus_step,
}


def report(case: str, count: int, calls: dict[str, Call]) -> None:
    """The median of fifteen turns of about 10 ms each."""
    once = max(race(calls, 1, 1).values())
    seconds = race(calls, int(np.clip(0.01 / once, 2, 200)), 15)
    ours, *peers = seconds.values()
    ratio = f"{peers[0] / ours:5.2f}x" if peers else ""
    times = "; ".join(f"{name} {1e6 * value:.4g}" for name, value in seconds.items())
    print(f"{case:40}{count:10} {ratio:>7} {count / ours / 1e6:9.1f} M/s  µs: {times}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    sections = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(sections) - SECTIONS.keys():
        parser.error(f"no section {', '.join(sorted(unknown))}")
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {chacha.backend()}")
    for section in sections:
        for case in SECTIONS[section]():
            report(*case)


if __name__ == "__main__":
    main()
