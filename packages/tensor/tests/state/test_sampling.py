"""random.categorical with a temperature, top-k and top-p, against the exact law."""

import numpy as np
import pytest
from scipy import stats

import frazil.tensor as ft

LOGITS = np.array([0.3, 2.0, -np.inf, -1.0, 1.25, 0.75, 1.5, -0.5], np.float32)
DRAWS = 40_000


def law(temperature=1.0, top_k=None, top_p=None):
    weights = np.exp(LOGITS.astype(float) / temperature)
    ranked = sorted(range(len(LOGITS)), key=lambda i: -LOGITS[i])[:top_k]
    kept = ranked[:1]
    while kept != ranked and weights[kept].sum() < (top_p or 1) * weights[ranked].sum():
        kept = ranked[: len(kept) + 1]
    return np.where(np.isin(range(len(LOGITS)), kept), weights / weights[kept].sum(), 0)


def assert_follows(drawn, probabilities):
    counts, possible = np.bincount(drawn.tolist(), minlength=len(LOGITS)), probabilities > 0
    assert (counts > 0).tolist() == possible.tolist()
    assert stats.chisquare(counts[possible], probabilities[possible] * counts.sum()).pvalue > 1e-5


def rows(device, count=DRAWS):
    return ft.broadcast_to(ft.asarray(LOGITS, device=device), (count, len(LOGITS)))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.6},
        {"top_k": 3},
        {"top_k": 100},
        {"top_p": 0.8},
        {"top_p": 1.0},
        {"temperature": 3.0, "top_p": 0.8},
        {"temperature": 1.5, "top_k": 4, "top_p": 0.8},
    ],
    ids=str,
)
def test_draws_follow_the_law(options, device):
    ft.random.seed(0)
    draw = ft.jit(lambda x: ft.random.categorical(x, 0, **options))
    assert_follows(draw(rows(device).T), law(**options))


def test_each_row_has_its_own_options_with_one_trace(device, counted):
    ft.random.seed(0)
    draw, traces = counted(lambda x, t, p: ft.random.categorical(x, temperature=t, top_p=p))
    for cold, hot in [(0.5, 2.0), (0.8, 4.0)]:
        temperature = ft.asarray([cold, hot, 0.0, 1.0] * (DRAWS // 4), device=device)
        top_p = ft.asarray([0.9, 1.0, 0.9, 0.0] * (DRAWS // 4), device=device)
        drawn = draw(rows(device), temperature, top_p)
        assert_follows(drawn[0::4], law(cold, top_p=0.9))
        assert_follows(drawn[1::4], law(hot))
        assert set(drawn[2::4].tolist()) == set(drawn[3::4].tolist()) == {1}
    assert len(traces) == 1


def test_a_jitted_step_draws_afresh_at_each_call(device):
    ft.random.seed(0)
    step = ft.jit(lambda x: ft.random.categorical(x, temperature=2.0, top_k=3))
    logits = ft.asarray(LOGITS, device=device)
    assert_follows(ft.stack([step(logits) for _ in range(500)]), law(2.0, 3))


def test_ties_and_extremes(device):
    ft.random.seed(0)
    logits = ft.asarray([[-9.0, 8.0, 8.0, 8.0, 8.0]] * 200, dtype=ft.bfloat16, device=device)

    def seen(**options):
        return set(ft.random.categorical(logits, **options).tolist())

    assert seen(temperature=0) == seen(top_k=1) == seen(top_p=0) == {1}
    assert seen(top_k=2) == seen(top_k=4, top_p=0.5) == {1, 2}
    assert seen(temperature=1e-308) == {1, 2, 3, 4}


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": ft.ones(8)},
        {"top_k": 0},
        {"top_k": 2.5},
        {"top_p": 1.5},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"categorical: {next(iter(options))} must"):
        ft.random.categorical(rows("cpu", 2), **options)
