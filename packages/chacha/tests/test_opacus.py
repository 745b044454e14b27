"""frazil.chacha.opacus, with the real Opacus."""

import copy
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from frazil import chacha
from frazil.chacha.opacus import privacy_engine

opacus = pytest.importorskip("opacus")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:Secure RNG", "ignore:Full backward hook")
ROWS = torch.linspace(-1, 1, 64 * 100).reshape(64, 100)
LABELS = torch.arange(64) % 50
GHOST = {"grad_sample_mode": "ghost", "noise_multiplier": 0.0}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def seeded():
    return privacy_engine(generator=chacha.Generator(bytes(32)))


def linear():
    return torch.nn.Linear(100, 50)


def private(engine, network=linear, **options):
    torch.manual_seed(0)
    module = network()
    dataset = torch.utils.data.TensorDataset(ROWS, torch.arange(64))
    return engine.make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.1),
        data_loader=torch.utils.data.DataLoader(dataset, 16),
        **{"noise_multiplier": 2.0, "max_grad_norm": 0.5, **options},
    )


def summed_gradient(engine, **options):
    module, optimizer, *criterion, _ = private(engine, **options)
    (criterion or [torch.nn.CrossEntropyLoss()])[0](module(ROWS), LABELS).backward()
    optimizer.step()
    return 16 * optimizer.params[0].grad.double().numpy().ravel()


@pytest.mark.parametrize(
    "options",
    [{}, {"grad_sample_mode": "ghost"}, {"clipping": "per_layer", "max_grad_norm": [0.3, 0.4]}],
    ids=["flat", "ghost", "per layer"],
)
def test_a_step_is_opacus_own_plus_gaussian_noise_on_the_grid(options):
    plain = summed_gradient(opacus.PrivacyEngine(), noise_multiplier=0.0, **options)
    assert (summed_gradient(seeded(), noise_multiplier=0.0, **options) == plain).all()
    noised = summed_gradient(seeded(), **options)
    assert stats.kstest(noised - plain, "norm").pvalue > 1e-3
    assert (noised * 2**31 % 1 == 0).all()


class Tokens(torch.nn.Module):
    """Layers that ghost clipping has a formula for, one that it has not, and an unknown one."""

    def __init__(self):
        super().__init__()
        self.places, self.first = torch.nn.Embedding(10, 10), torch.nn.Linear(10, 8)
        self.norm, self.bend = torch.nn.LayerNorm(8), torch.nn.PReLU()
        self.last = torch.nn.Linear(80, 50)

    def forward(self, rows):
        places = self.places(torch.arange(10, device=rows.device).repeat(len(rows), 1))
        tokens = self.first(rows.unflatten(1, (10, 10)) + places)
        return self.last(self.bend(self.norm(tokens)).flatten(1))


def clipped_by_hand(network, rows, labels, bound=0.5):
    """Plain autograd, an example at a time."""
    torch.manual_seed(0)
    module, total = network(), 0
    for row, label in zip(rows, labels, strict=True):
        loss = torch.nn.functional.cross_entropy(module(row[None]), label[None])
        gradient = torch.cat([g.ravel() for g in torch.autograd.grad(loss, module.parameters())])
        total += gradient * min(1, bound / gradient.norm())
    return total


def clipped_sum(optimizer):
    optimizer.step()
    return torch.cat([p.summed_grad.ravel() for p in optimizer.params]).cpu()


def spoiled(bad):
    rows = ROWS[::13].clone()
    rows[2, 7] = bad
    return rows, LABELS[:5], [0, 1, 3, 4]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grad_sample_mode": "functorch"},
        {"grad_sample_mode": "ew"},
        {"clipping": "per_layer", "max_grad_norm": [0.3, 0.4]},
    ],
    ids=str,
)
@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_an_example_that_is_not_finite_stays_within_the_bound(options, bad):
    (rows, _, others), sums = spoiled(bad), []
    for batch in (rows, rows[others]):
        module, optimizer, _ = private(seeded(), noise_multiplier=0.0, **options)
        module(batch).square().sum(1).mean().backward()
        sums.append(clipped_sum(optimizer))
    assert (sums[0] - sums[1]).norm() <= 0.5001


def test_the_parts_of_a_batch_add_up_around_an_example_that_is_not_finite(device):
    module, optimizer, _ = private(seeded(), lambda: linear().to(device), noise_multiplier=0.0)
    rows, labels, others = spoiled(np.nan)
    for part in (slice(2), slice(2, 5)):
        optimizer.zero_grad()
        optimizer.signal_skip_step(part.stop < 5)
        logits = module(rows[part].to(device))
        torch.nn.functional.cross_entropy(logits, labels[part].to(device)).backward()
        total = clipped_sum(optimizer)
    assert (total - clipped_by_hand(linear, rows[others], labels[others])).norm() < 1e-5
    with pytest.raises(ValueError, match="haven't been cleared"):
        optimizer.step()


def test_a_gradient_too_large_for_its_parameters_type_stays_within_the_bound():
    module, optimizer, _ = private(seeded(), lambda: linear().half(), noise_multiplier=0.0)
    with torch.autocast("cpu", torch.bfloat16):
        module(torch.full((1, 100), 1e6)).sum().backward()
    assert clipped_sum(optimizer).float().norm() <= 0.501


@pytest.mark.parametrize("network", [linear, Tokens])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_ghost_clipping_leaves_out_an_example_that_is_not_finite(monkeypatch, device, network, bad):
    monkeypatch.setattr("frazil.chacha.opacus._ghost._MOST_VALUES", 12_000)
    module, optimizer, criterion, _ = private(seeded(), lambda: network().to(device), **GHOST)
    optimizer.param_groups[0]["lr"] = 0
    rows, labels, others = spoiled(bad)
    expected = clipped_by_hand(network, rows[others], labels[others])
    for batch in (slice(None), others, slice(None)):
        optimizer.zero_grad()
        loss = criterion(module(rows[batch].to(device)), labels[batch].to(device))
        (-(1 - 2 * loss) / 2 + 3).backward()
        assert (clipped_sum(optimizer) - expected).norm() < 1e-5


def test_ghost_clipping_finds_a_slope_that_the_mean_would_hide():
    steep = partial(lambda y, scale: y[:, 0] / scale / scale * scale * scale)
    module, optimizer, criterion, _ = private(seeded(), criterion=steep, max_grad_norm=99, **GHOST)
    criterion(module(ROWS[:8]), torch.tensor([2e19, *[1] * 7])).backward()
    assert torch.allclose(clipped_sum(optimizer)[:100], ROWS[1:8].sum(0))


def test_ghost_clipping_clips_a_column_of_losses_to_the_optimizers_bound():
    column = partial(lambda *xs: torch.nn.functional.cross_entropy(*xs, reduction="none")[:, None])
    module, optimizer, criterion, _ = private(seeded(), criterion=column, **GHOST)
    optimizer.max_grad_norm = 0.125  # As Opacus' schedulers do.
    criterion(module(ROWS), LABELS).backward()
    assert (clipped_sum(optimizer) - clipped_by_hand(linear, ROWS, LABELS, 0.125)).norm() < 1e-5


def test_ghost_clipping_refuses_what_it_has_not_clipped():
    module, optimizer, criterion, _ = private(seeded(), criterion=torch.nn.MSELoss(), **GHOST)
    with pytest.raises(ValueError, match=r"one loss for each example.*\(64, 50\) for 64"):
        criterion(module(ROWS), ROWS[:, :50]).backward()
    module(ROWS).sum().backward()
    with pytest.raises(RuntimeError, match="criterion that make_private returned"):
        optimizer.step()


def test_ghost_clipping_noises_an_empty_batch():
    module, optimizer, criterion, _ = private(seeded(), grad_sample_mode="ghost")
    criterion(module(ROWS[:0]), LABELS[:0]).backward()
    assert not clipped_sum(optimizer).any()
    assert stats.kstest(16 * optimizer.params[0].grad.numpy().ravel(), "norm").pvalue > 1e-3


def test_torchs_seed_decides_neither_noise_nor_batches():
    assert (summed_gradient(privacy_engine()) != summed_gradient(privacy_engine())).mean() > 0.99
    first, second = (list(private(privacy_engine())[2].batch_sampler) for _ in range(2))
    assert first != second


def test_batches_are_poisson_samples_at_the_accountants_rate():
    engine = seeded()
    module, optimizer, loader = private(engine)
    batches = [batch for _ in range(500) for batch in loader.batch_sampler]
    counts = np.bincount(np.concatenate(batches).astype(int))
    assert (len(loader), len(counts)) == (4, 64)
    assert stats.kstest((counts - 500) / 375**0.5, "norm").pvalue > 1e-3
    assert np.var([len(batch) for batch in batches]) == pytest.approx(12, rel=0.15)
    from opacus.utils.batch_memory_manager import BatchMemoryManager

    with BatchMemoryManager(
        data_loader=loader, max_physical_batch_size=5, optimizer=optimizer
    ) as parts:
        for rows, indices in parts:
            assert (rows == ROWS[indices]).all()
            module(rows).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert engine.accountant.history == [(2.0, 0.25, 4)]


def test_a_copy_of_a_loader_chooses_afresh():
    loader = private(privacy_engine())[2]
    assert list(copy.deepcopy(loader).batch_sampler) != list(loader.batch_sampler)


def test_what_would_not_be_secure_is_refused():
    with pytest.raises(ValueError, match="seed is prohibited"):
        private(seeded(), noise_generator=torch.Generator())
    with pytest.raises(ValueError, match="Poisson"):
        private(seeded(), poisson_sampling=False)
    adaptive = {"target_unclipped_quantile": 0.5, "clipbound_learning_rate": 0.2}
    adaptive |= {"max_clipbound": 9.0, "min_clipbound": 0.1, "unclipped_num_std": 5.0}
    with pytest.raises(NotImplementedError, match="AdaClipDPOptimizer"):
        private(seeded(), clipping="adaptive", **adaptive)
    with pytest.raises(TypeError, match=r"expected a chacha\.Generator"):
        privacy_engine(generator=torch.Generator())


TWO_RANKS = """
import os, sys, torch
from opacus.distributed import DifferentiallyPrivateDistributedDataParallel as Parallel
from frazil import chacha
from frazil.chacha.opacus import privacy_engine
rank = int(os.fork() == 0)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
module = Parallel(torch.nn.Linear(5000, 1, bias=False))
module, optimizer, loader = privacy_engine(generator=chacha.Generator(bytes(32))).make_private(
    module=module, optimizer=torch.optim.SGD(module.parameters(), 0.1), loss_reduction="sum",
    data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.arange(64)), 32),
    noise_multiplier=1e-3, max_grad_norm=1e3,
)
module(torch.full((1, 5000), 0.1 + rank)).sum().backward()
optimizer.step()
torch.save([optimizer.params[0].grad, next(iter(loader))[0]], f"{sys.argv[1]}/{rank}")
torch.distributed.barrier()
assert "jax" not in sys.modules
os._exit(0 if rank else os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_two_ranks_share_one_noised_sum(tmp_path):
    subprocess.run([sys.executable, "-c", TWO_RANKS, tmp_path], check=True, timeout=120)
    (first, even), (second, odd) = (torch.load(tmp_path / str(rank)) for rank in range(2))
    assert (first == second).all()
    assert stats.kstest(first[0].numpy() - 1.2, "norm").pvalue > 1e-3
    assert ({*(even % 2).tolist()}, {*(odd % 2).tolist()}) == ({0}, {1})
    assert (even + 1).tolist() != odd.tolist()


def test_the_sample_trains_to_its_epsilon():
    pytest.importorskip("sklearn")
    sample = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "opacus_training.py"))
    torch.manual_seed(0)
    engine = privacy_engine(accountant="rdp", generator=chacha.Generator(bytes(32)))
    accuracy, epsilon = sample["train"](engine)
    assert accuracy > 0.85
    assert 2.95 < epsilon <= 3
