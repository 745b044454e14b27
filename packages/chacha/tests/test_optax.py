"""frazil.chacha.optax, with the real optax."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from frazil import chacha

optax = pytest.importorskip("optax")
aggregate = pytest.importorskip("frazil.chacha.optax").differentially_private_aggregate

ZEROS = np.zeros((4, 5000), np.float32)


def once(transformation, gradients):
    return jax.jit(transformation.update)(gradients, transformation.init(None))[0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_without_noise_it_equals_optaxs(key, dtype):
    rng = np.random.default_rng(0)
    gradients = {"w": rng.normal(size=(9, 3, 4)), "b": rng.normal(size=9)}
    gradients = jax.tree.map(lambda x: jnp.asarray(x, dtype), gradients)
    theirs = optax.contrib.differentially_private_aggregate(3.5, 0.0, key)
    with jax.default_matmul_precision("highest"):
        expected = once(theirs, jax.tree.map(lambda x: x.astype("float32"), gradients))
    for name, mean in once(aggregate(3.5, 0.0), gradients).items():
        assert mean.dtype == dtype
        assert_allclose(
            mean.astype("float32"), expected[name], atol=2 * float(jnp.finfo(dtype).eps)
        )


def test_the_noise_is_gaussian_on_the_grid_and_new_at_each_step(key):
    transformation = aggregate(0.5, 2.0, key, expected_batch_size=8)
    first, state = transformation.update(ZEROS, transformation.init(None))
    second, _ = transformation.update(ZEROS, state)
    assert stats.kstest(8 * first, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    assert (np.asarray(first, "f8") * 2**33 % 1 == 0).all()
    assert_array_equal(once(transformation, ZEROS[:0]), first)


def test_every_init_has_noise_of_its_own_even_under_jit():
    transformation = aggregate(1.0, 1.0)
    init = jax.jit(transformation.init)
    states = [transformation.init(None), transformation.init(None), init(None), init(None)]
    assert len({transformation.update(ZEROS, state)[0][0].item() for state in states}) == 4
    assert jax.eval_shape(transformation.init, None).rng_key.dtype == states[0].rng_key.dtype


def test_a_state_restored_in_another_process_has_new_noise(monkeypatch):
    transformation = aggregate(1.0, 1.0)
    saved = pickle.dumps(transformation.init(None))
    here, _ = transformation.update(ZEROS, pickle.loads(saved))
    monkeypatch.setattr("frazil.chacha.optax._aggregate._THIS_PROCESS", bytes(32))
    assert (transformation.update(ZEROS, pickle.loads(saved))[0] != here).mean() > 0.99


def test_a_forked_child_is_another_process():
    program = """
import os
from frazil.chacha.optax import _aggregate
parents = _aggregate._THIS_PROCESS
if os.fork() == 0:
    os._exit(_aggregate._THIS_PROCESS == parents)
assert os.wait()[1] == 0 and _aggregate._THIS_PROCESS == parents
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_groups_of_parameters_that_share_a_key_have_noise_of_their_own(key):
    groups = dict.fromkeys("ab", aggregate(1.0, 1.0, key))
    transformation = optax.partition(groups, ["a", "b"])
    means, _ = transformation.update([ZEROS, ZEROS], transformation.init([ZEROS[0], ZEROS[0]]))
    assert abs(np.corrcoef(*means)[0, 1]) < 0.06


def test_a_batchs_gradient_is_not_taken_for_its_examples(key):
    transformation = aggregate(1.0, 1.0, key)
    with pytest.raises(ValueError, match="for each example"):
        transformation.update(ZEROS, transformation.init(ZEROS), ZEROS)
    assert transformation.update(ZEROS, transformation.init(ZEROS[0]), ZEROS[0])[0].shape == (5000,)


def test_numbers_in_bfloat16_are_multiplied_exactly(key):
    clip, multiplier = 1.0625, 1.03125  # bfloat16 holds these, and rounds their product down.
    narrow = aggregate(jnp.bfloat16(clip), jnp.bfloat16(multiplier), key)
    assert_array_equal(once(narrow, ZEROS), once(aggregate(clip, multiplier, key), ZEROS))


def test_an_example_that_is_not_finite_counts_as_zero():
    gradients = [
        np.float32([[3, 4], [np.nan, 1], [1, 1], [1e30, 0]]),
        np.float32([0, 1, np.inf, 0]),
    ]
    means = once(aggregate(1.0, 0.0), gradients)
    assert_allclose([*means[0], means[1]], [0.15, 0.2, 0], rtol=1e-6)


def test_its_numbers_may_be_scheduled():
    scheduled = optax.inject_hyperparams(aggregate)(
        l2_norm_clip=1.0, noise_multiplier=lambda n: 4.0 * n
    )
    first, state = jax.jit(scheduled.update)(ZEROS, scheduled.init(ZEROS[0]))
    second, _ = jax.jit(scheduled.update)(ZEROS, state)
    assert_allclose([first.std(), second.std()], [0, 1], atol=0.07)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: aggregate(1.0, 1.0, 0), TypeError, r"chacha\.key\(\), got int"),
        (lambda: aggregate(1.0, 1.0, jax.random.key(0)), TypeError, "fry"),
        (lambda: aggregate(-1.0, -1.0), ValueError, "l2_norm_clip"),
        (lambda: aggregate(1.0, 1.0, expected_batch_size=np.int64(0)), ValueError, "positive"),
        (lambda: once(aggregate(1.0, 1.0), [ZEROS, ZEROS.T]), ValueError, "for each example"),
        (lambda: once(aggregate(1.0, 1.0), ZEROS[:0]), ValueError, "empty"),
        (lambda: once(aggregate(1.0, 1.0), ZEROS.astype("c8")), TypeError, "complex64"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"chacha\.optax\..*{message}"):
        call()


def test_the_sample_trains_to_its_epsilon():
    pytest.importorskip("prv_accountant")
    pytest.importorskip("sklearn")
    sample = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "private_training.py"))
    with jax.numpy_rank_promotion("allow"):
        accuracy, epsilon = sample["train"](chacha.insecure_key(0))
    assert accuracy > 0.85
    assert 2.8 < epsilon <= 3
