"""Noise added to floats, integers and trees, against the format's model."""

import chacha_model as model
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from frazil import chacha
from frazil.chacha._native import Kind, Type
from frazil.chacha._params import real
from frazil.chacha._primitive import draw
from frazil.chacha._spec import Operand, Spec

pytestmark = pytest.mark.usefixtures("strict")

both_laws = pytest.mark.parametrize(
    ("add", "gaussian"), [(chacha.add_gaussian_noise, True), (chacha.add_laplace_noise, False)]
)


@both_laws
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def test_floats_are_the_exact_sum_rounded(backend, key, x64, add, gaussian, dtype):
    values = np.array([0, -0.0, 1, -1 / 3, 1e-7, 1e-12, 6e4, 0.1, 7.5] * 5).astype(dtype)
    exact = np.array(
        [float(model.noised(i, float(x), 0.3, gaussian)) for i, x in enumerate(values)]
    )
    expected = exact if dtype == jnp.float64 else exact.astype(np.float32).astype(dtype)
    assert_array_equal(add(key, values, 0.3), expected, strict=True)
    tree = add(key, {"a": values[:4].reshape(2, 2), "b": values[4], "c": values[5:]}, 0.3)
    assert_array_equal(np.concatenate([*map(np.ravel, tree.values())]), expected, strict=True)


def test_huge_and_non_finite_values_are_kept(key, x64):
    values = np.array([1e300, -np.inf, np.nan] * 12)
    assert_array_equal(chacha.add_gaussian_noise(key, values, 1e-9), values)


@both_laws
@pytest.mark.parametrize("dtype", [f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)])
def test_integers_get_noise_each_and_stop_at_the_ends_of_their_type(key, x64, add, gaussian, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [least, least + 3, 0, 100, most - 3, most] * 6
    for scale in (7.5, 2.0**40):
        sums = (x + model.discrete(11 - gaussian, i, scale, gaussian) for i, x in enumerate(values))
        noised = add(key, np.array(values, dtype), scale)
        assert (noised.dtype, noised.tolist()) == (dtype, [min(max(x, least), most) for x in sums])


@pytest.mark.parametrize("sampler", [chacha.discrete_gaussian, chacha.discrete_laplace])
@pytest.mark.parametrize(
    "scale", [2.0**-64, 0.05, 0.4, 3.0, 255.9, 256.0, 1e4, 1.7 * 2**30, 2.0**38]
)
def test_the_quick_sampler_equals_the_full_one(backend, key, x64, sampler, scale):
    count = 100_000 if 0.1 < scale < 2**32 else 5000
    # With a scale for each element, the kernels run the full sampler alone.
    assert_array_equal(sampler(key, scale, count), sampler(key, np.full(count, scale)))


def test_noise_across_a_counter_boundary(backend, key):
    scale, first = real("test", "scale", 900.0), 2**32 - 150
    spec = Spec(Kind.discrete_gaussian, (300,), np.dtype("int32"), params=(Operand(Type.float64),))
    expected = [model.discrete(9, first + i, 900.0, True) for i in range(300)]
    assert draw(spec._replace(first=first), None, key, scale.operand).tolist() == expected


@both_laws
def test_each_leaf_may_have_a_scale_and_zero_changes_nothing(key, add, gaussian):
    values = np.float32([1e-30, -0.0, 1 / 3, 5] * 10)
    tree = {"a": values, "b": np.arange(40, dtype="i2"), "c": values, "d": np.arange(3, dtype="u1")}
    scales = {"a": 0, "b": 4.0, "c": 0.5, "d": 0.0}
    for function in (add, jax.jit(add)):
        noised = function(key, tree, scales)
        assert np.asarray(noised["a"]).tobytes() == values.tobytes()
        assert noised["d"].tolist() == [0, 1, 2]
        for name in "bc":
            assert_array_equal(noised[name], add(key, tree, scales[name])[name])
        assert np.asarray(function(key, values, 0.0)).tobytes() == values.tobytes()


def test_many_leaves_of_any_size_equal_one_array(key):
    sizes = [*np.random.default_rng(0).integers(0, 400, 70), 0, 2**20 + 1, 5, 9000]
    values = np.asarray(chacha.normal(key, sum(sizes)))
    noised = chacha.add_gaussian_noise(key, np.split(values, np.cumsum(sizes)[:-1]), 0.7)
    assert_array_equal(np.concatenate(noised), chacha.add_gaussian_noise(key, values, 0.7))
    assert chacha.add_gaussian_noise(key, {"none": None}, 0.7) == {"none": None}


def test_a_bad_traced_scale_of_one_leaf_is_refused(key):
    for tree, scales in [([1.0, 1.0], [1.0, -1.0]), ([1.0, 1], [2.0**50] * 2)]:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="sigma is NaN, or"):
            jax.block_until_ready(jax.jit(chacha.add_gaussian_noise)(key, tree, scales))


@both_laws
def test_gradients_with_an_integer_leaf_and_a_scale_of_zero(key, add, gaussian):
    def total(x, scales):
        return sum(add(key, [x, jnp.arange(3), 2 * x], scales)[::2]).sum()

    x = jnp.zeros(5)
    unit = add(key, [x, jnp.arange(3), x], 1.0)
    of_x, of_scales = jax.grad(total, (0, 1))(x, [0.0, 1.0, 4.0])
    assert_array_equal(of_x, np.full(5, 3))
    assert_allclose(of_scales, [unit[0].sum(), 0, unit[2].sum()], rtol=1e-5)


@pytest.mark.parametrize(
    ("tree", "scale", "error", "message"),
    [
        (1.0, -1, ValueError, "got scale=-1.0"),
        (1.0, 1e-30, ValueError, "must be 0 or in"),
        (1, 2.0**41, ValueError, r"2\*\*40.*with floats"),
        (1.0, [1, 2], ValueError, "structure of the values"),
        ({"a": 1.0}, {"b": 1.0}, ValueError, "structure of the values"),
        (np.ones(2, "f4"), np.ones(2), ValueError, "scalar for each leaf"),
        (np.array([1e9 + 31]), 1, TypeError, "x64"),
        ([0.1], 1, TypeError, r"\[0\] is float64"),
        ({"n": np.array([2**32 + 1])}, 1, TypeError, r"\['n'\] is int64"),
        ({"n": True}, 1, TypeError, r"\['n'\] has dtype bool"),
    ],
)
def test_bad_arguments(key, tree, scale, error, message):
    with pytest.raises(error, match=rf"chacha\.add_laplace_noise: .*{message}"):
        chacha.add_laplace_noise(key, tree, scale)


@pytest.mark.parametrize("count", [3, 70])
def test_a_loop_noises_small_leaves_in_place_and_spares_those_still_needed(key, count):
    def step(tree, child):
        *noised, one, two = chacha.add_gaussian_noise(child, [*tree, fixed, fixed], 9.0)
        return noised, (tree[0], one - two)

    fixed = jnp.arange(200)
    start = [np.full(37 * i % 300, i, np.int32) for i in range(1, count + 1)]
    children = jax.random.split(key, 3)
    loop = jax.jit(lambda tree, keys: jax.lax.scan(step, tree, keys))
    assert "output_operand_aliases" in loop.lower(start, children).as_text()
    end, (firsts, differences) = loop(start, children)
    tree = start
    for i, child in enumerate(children):
        tree, (first, difference) = step(tree, child)
        assert_array_equal(firsts[i], first)
        assert_array_equal(differences[i], difference)
    assert_array_equal(np.concatenate(end), np.concatenate(tree))


@pytest.mark.parametrize("leaves", [1, 3])
def test_a_constant_sigma_costs_no_kernel(cpu, key, leaves):
    noised = jax.jit(lambda k, tree: chacha.add_gaussian_noise(k, tree, 1.0))
    assert " fusion(" not in noised.lower(key, [jnp.ones(9)] * leaves).compile().as_text()
