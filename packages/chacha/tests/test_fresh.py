"""Under JAX's transformations, noise is fresh or the call is refused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.random import split
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

from frazil import chacha

AT_RUN_TIME = (jax.errors.JaxRuntimeError, ValueError)
ROWS = np.arange(1.0, 13, dtype=np.float32).reshape(4, 3)
# In each, something that the noise hides or depends on comes from the row x.
USES = {
    "values": lambda k, x: chacha.add_gaussian_noise(k, x, 1.0),
    "one leaf": lambda k, x: chacha.add_gaussian_noise(k, [jnp.ones(3), x], 1.0)[1],
    "sigma": lambda k, x: chacha.add_gaussian_noise(k, jnp.ones(3), x[0]),
    "integers": lambda k, x: chacha.add_gaussian_noise(k, x.astype("int32"), 9.0),
    "Laplace": lambda k, x: chacha.add_laplace_noise(k, x, 1.0),
    "scores": lambda k, x: chacha.private_top_k(k, x, 2, 9.0),
    "discrete_gaussian": lambda k, x: chacha.discrete_gaussian(k, x),
    "discrete_laplace": lambda k, x: chacha.discrete_laplace(k, x),
}
noised = USES["values"]


def over_shards(function, in_specs, out_specs=None, **options):
    devices = np.reshape(jax.devices("cpu"), (2, 2))
    mesh = Mesh(devices, ("a", "b"), axis_types=(AxisType.Auto,) * 2)
    out_specs = P(("a", "b")) if out_specs is None else out_specs
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


@pytest.mark.parametrize("name", USES)
def test_vmap_needs_a_key_for_each_row(key, name):
    use, keys = USES[name], split(key, 4)
    for function in (use, jax.jit(use), jax.checkpoint(use)):
        with pytest.raises(ValueError, match=r"axis of vmap.*jax\.random\.split"):
            jax.vmap(function, (None, 0))(key, ROWS)
    expected = [use(k, row) for k, row in zip(keys, ROWS, strict=True)]
    assert_array_equal(jax.vmap(use)(keys, ROWS), expected)
    assert_array_equal(jax.vmap(use, (None, 0))(keys[0], ROWS[:1]), expected[:1])


@pytest.mark.parametrize("name", USES)
def test_a_trace_needs_a_key_for_each_call(key, name):
    use, rows = USES[name], list(ROWS)

    def each_leaf(k, tree):
        return jax.tree.map(partial(use, k), tree)

    with pytest.raises(ValueError, match=r"two calls.*whole tree"):
        jax.jit(each_leaf)(key, rows)
    with pytest.raises(ValueError, match="two calls"):
        jax.jit(partial(each_leaf, key))(rows)
    apart = jax.jit(lambda k, tree: list(map(use, split(k, 4), tree)))
    assert_array_equal(apart(key, rows), list(map(use, split(key, 4), rows)))


def test_a_key_may_come_again_where_its_noise_hides_nothing_else(key):
    def branches(k, x):
        return jax.lax.cond(x[0] > 0, lambda: noised(k, x), lambda: noised(k, -x))

    expected = noised(key, ROWS[0])
    with jax.checking_leaks():
        assert_array_equal(jax.jit(branches)(key, ROWS[0]), expected)
        for _ in range(2):
            twice = jax.jit(lambda x: [noised(key, x), noised(key, x), USES["Laplace"](key, -x)])
            assert_array_equal(twice(ROWS[0])[1], expected)


def test_each_of_nested_vmaps_needs_keys(key):
    table = np.stack([ROWS, ROWS + 1])
    with pytest.raises(ValueError, match="axis of vmap"):
        jax.vmap(jax.vmap(noised), (None, 0))(split(key, 4), table)
    with pytest.raises(ValueError, match="axis of vmap"):
        jax.vmap(jax.vmap(noised, (None, 0)))(split(key, 2), table)
    assert len(np.unique(jax.vmap(jax.vmap(noised))(split(key, (2, 4)), 0 * table))) == 24


def test_gradients_for_each_row_are_refused_but_a_jacobian_is_not(key):
    with pytest.raises(ValueError, match="axis of vmap"):
        jax.vmap(jax.grad(lambda x: (noised(key, x) ** 2).sum()))(ROWS)
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_array_equal(jacobian(noised, 1)(key, ROWS[0]), np.eye(3))


def test_keys_that_only_look_different_are_found_when_it_runs(key):
    def in_a_branch(x):  # With a batched predicate, JAX broadcasts the key.
        return jax.lax.cond(x[0] > 0, noised, lambda _, x: x, key, x)

    with pytest.raises(AT_RUN_TIME, match="were given one key"):
        jax.vmap(in_a_branch)(ROWS).block_until_ready()
    keys = split(key, 5000)
    jax.vmap(noised)(keys, np.zeros(5000, "f4")).block_until_ready()
    with pytest.raises(AT_RUN_TIME, match="were given one key"):
        jax.vmap(noised)(keys.at[4321].set(keys[17]), np.zeros(5000, "f4")).block_until_ready()


def test_a_loop_needs_a_key_for_each_step(key):
    for loop in (
        lambda k: jax.lax.map(lambda x: noised(k, x), ROWS),
        lambda k: jax.lax.fori_loop(0, 3, lambda _, x: noised(k, x), ROWS),
        lambda k: jax.lax.while_loop(lambda x: x < 9, lambda x: noised(k, x + 1), 0.0),
        lambda k: jax.lax.scan(lambda _, x: (0, noised(k, x)), 0, ROWS, unroll=True),
        lambda k: jax.lax.map(lambda x: jax.jit(noised)(k, x), ROWS),
        lambda k: jax.lax.map(lambda x: noised(split(k)[1], x), ROWS),
        lambda k: jax.lax.scan(lambda k, x: (k, noised(k, x)), k, ROWS),
        lambda k: jax.lax.map(lambda x: jax.lax.cond(x[0] > 0, noised, lambda _, x: x, k, x), ROWS),
        lambda k: jax.lax.map(lambda x: jax.lax.map(lambda a: noised(*a), (split(k, 3), x)), ROWS),
    ):
        for function in (loop, jax.jit(loop)):
            with pytest.raises(ValueError, match="steps of a loop"):
                function(key)
    keys = split(key, 4)
    assert_array_equal(
        jax.lax.map(lambda a: noised(*a), (keys, ROWS)), jax.vmap(noised)(keys, ROWS)
    )


@pytest.mark.parametrize("unroll", [1, True])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_a_key_that_stops_changing_is_refused_however_the_step_is_wrapped(key, unroll, wrap):
    def both(k, x):
        return split(k)[0], 2 * x

    for step in (
        lambda k, x: (k, noised(k, x)),
        lambda k, x: (k, noised(split(k)[1], x)),
        lambda k, x: (split(key)[0], noised(k, x)),
        lambda k, x: (split(k)[0], noised(*jax.jit(both)(key, x))),
    ):
        with pytest.raises(ValueError, match="steps of a loop"):
            jax.lax.scan(wrap(step), key, ROWS, unroll=unroll)
    moving = wrap(lambda k, x: (split(k)[0], noised(split(k)[1], x)))
    assert len(np.unique(jax.lax.scan(moving, key, 0 * ROWS, unroll=unroll)[1])) == 12


def test_the_test_of_a_while_loop_needs_a_key_for_each_step(key):
    def first_above(key_of):
        return jax.lax.while_loop(lambda i: noised(key_of(i), 10 * i) < 35, lambda i: i + 1, 0)

    with pytest.raises(ValueError, match="steps of a loop"):
        first_above(lambda i: key)
    assert first_above(lambda i: chacha.fold_in(key, i)) == 4


def test_values_may_reach_the_noise_through_the_carry_of_an_inner_loop(key):
    def by_scan(key, x):
        return jax.lax.scan(lambda total, k: (noised(k, total) + x, 0), 0 * ROWS[0], split(key))[0]

    def by_while(key, x):
        def step(state):
            return state[0] + 1, noised(chacha.fold_in(key, state[0]), state[1]) + x

        return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, 0 * ROWS[0]))[1]

    for inner in (by_scan, by_while):
        with pytest.raises(ValueError, match="steps of a loop"):
            jax.lax.map(partial(inner, key), ROWS)
        rows = jax.lax.map(lambda pair, inner=inner: inner(*pair), (split(key, 4), 0 * ROWS))
        assert len(np.unique(rows)) == 12


def test_sequential_vmap_needs_a_key_for_each_row(key):
    with pytest.raises(ValueError, match="steps of a loop"):
        jax.vmap(jax.custom_batching.sequential_vmap(noised), (None, 0))(key, ROWS)


def test_a_loop_may_carry_its_key_or_fold_in_its_step(key):
    def carried(key, x):
        key, sub = split(key)
        return key, jax.jit(noised)(sub, x)

    def total(x):
        return jax.lax.scan(jax.checkpoint(carried), key, x)[1].sum()

    assert len(np.unique(jax.lax.scan(carried, key, 0 * ROWS)[1])) == 12
    assert_array_equal(jax.grad(total)(ROWS), np.ones((4, 3)))
    folded = jax.lax.fori_loop(0, 2, lambda i, x: noised(chacha.fold_in(key, i), x), ROWS)
    assert_array_equal(folded, noised(chacha.fold_in(key, 1), noised(chacha.fold_in(key, 0), ROWS)))


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_needs_a_key_for_each_shard(cpu, key, name, check_vma):
    def run(axes):
        def local(k, x):
            return USES[name](chacha.fold_in(k, jax.lax.axis_index(axes)), x[0])[None]

        mapped = over_shards(local, (P(), P(("a", "b"))), check_vma=check_vma)
        return np.asarray(jax.jit(mapped)(key, ROWS))

    with pytest.raises(AT_RUN_TIME, match=r"mesh axes \('b',\)" if check_vma else "given one key"):
        run("a")
    expected = [USES[name](jax.random.fold_in(key, i), row) for i, row in enumerate(ROWS)]
    assert_array_equal(run(("a", "b")), expected)


@pytest.mark.parametrize("check_vma", [True, False])
def test_shards_may_share_a_key_for_a_sum_that_they_share(cpu, key, check_vma):
    def local(k, x):
        return noised(k, jax.lax.psum(x[0], ("a", "b")))

    mapped = over_shards(local, (P(), P(("a", "b"))), P(), check_vma=check_vma)
    assert_array_equal(jax.jit(mapped)(key, ROWS), noised(key, ROWS.sum(axis=0)))


def test_pmap_compares_its_keys(cpu, key):
    with pytest.raises(AT_RUN_TIME, match="given one key"):
        np.asarray(jax.pmap(noised, in_axes=(None, 0), backend="cpu")(key, ROWS))
    keys = split(key, 4)
    assert_array_equal(jax.pmap(noised, backend="cpu")(keys, ROWS), jax.vmap(noised)(keys, ROWS))


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
def test_nested_shard_maps(cpu, key, outer, inner):
    # The keys come as arguments, since jax 0.9.2 cannot compile axis_index in a nested shard_map.
    def run(keys, outer_keys, inner_keys):
        specs = {"in_specs": (inner_keys, P("b")), "out_specs": P("b")}
        nested = jax.shard_map(jax.vmap(noised), axis_names={"b"}, check_vma=inner, **specs)
        mapped = over_shards(
            nested, (outer_keys, P("a")), P("a"), axis_names={"a"}, check_vma=outer
        )
        return np.asarray(jax.jit(mapped)(keys, ROWS))

    for specs in [(P(), P("b")), (P("a"), P())]:
        with pytest.raises(AT_RUN_TIME, match=r"mesh axes|given one key"):
            run(split(key), *specs)
    keys = split(key, 4)
    assert_array_equal(run(keys, P("a"), P("b")), jax.vmap(noised)(keys, ROWS))


def test_a_trace_that_relied_on_types_is_not_reused_where_they_are_off(cpu, key):
    local = jax.jit(jax.vmap(noised))

    def run(rows, spec, check_vma):
        nested = jax.shard_map(local, in_specs=P("b"), out_specs=P("b"), axis_names={"b"})
        mapped = over_shards(nested, (P(), spec), spec, axis_names={"a"}, check_vma=check_vma)
        return np.asarray(jax.jit(mapped)(split(key), rows))

    assert_array_equal(run(ROWS[:2], P(), True), local(split(key), ROWS[:2]))
    with pytest.raises(AT_RUN_TIME, match=r"check_vma=False|given one key"):
        run(ROWS, P("a"), False)


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_loop_of_sharded_steps_needs_a_key_for_each_step(cpu, key, check_vma):
    def run(advance):
        def step(k, x):
            return advance(k), noised(chacha.fold_in(k, jax.lax.axis_index(("a", "b"))), x)

        specs = P(), P(("a", "b"))
        mapped = over_shards(step, specs, specs, check_vma=check_vma)
        return jax.lax.scan(mapped, key, 0 * ROWS.T)[1]

    with pytest.raises(ValueError, match="steps of a loop"):
        run(lambda k: k)
    assert len(np.unique(run(lambda k: chacha.fold_in(k, 9)))) == 12


def test_a_loop_of_shards_may_not_close_over_its_key(cpu, key):
    def step(x):
        return noised(chacha.fold_in(key, jax.lax.axis_index(("a", "b"))), x)

    with pytest.raises(ValueError, match="steps of a loop"):
        jax.lax.map(over_shards(step, P(("a", "b"))), ROWS.T)


def test_a_key_that_is_only_moved_or_rewrapped_has_not_changed(cpu, key):
    everywhere = NamedSharding(Mesh(jax.devices("cpu"), "a", axis_types=(AxisType.Auto,)), P())
    for same in (
        lambda k: jax.lax.with_sharding_constraint(k, everywhere),
        lambda k: jax.random.wrap_key_data(jax.random.key_data(k), impl="chacha20"),
        jax.lax.optimization_barrier,
        jax.random.clone,
        jax.device_put,
    ):
        with pytest.raises(ValueError, match="steps of a loop"):
            jax.lax.scan(lambda k, x, same=same: (same(k), noised(k, x)), key, ROWS)


def test_a_loop_may_keep_its_key_in_a_ref(key):
    def run(key):
        words = jax.new_ref(jax.random.key_data(key))

        def step(x):
            rest, own = split(jax.random.wrap_key_data(words[...], impl="chacha20"))
            words[...] = jax.random.key_data(rest)
            return noised(own, x)

        return jax.lax.map(step, 0 * ROWS)

    assert len(np.unique(jax.jit(run)(key))) == 12


def test_vmap_inside_shard_map(cpu, key):
    mapped = over_shards(jax.vmap(noised), (P(), P(("a", "b"))))
    with pytest.raises(ValueError, match="mesh axes"):
        jax.jit(mapped)(split(key, 3), ROWS.ravel())
