"""frazil.chacha.opacus, with the real Opacus."""

import copy
import runpy
import subprocess
import sys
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


def seeded():
    return privacy_engine(generator=chacha.Generator(bytes(32)))


def private(engine, **options):
    torch.manual_seed(0)
    module = torch.nn.Linear(100, 50)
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


@pytest.mark.parametrize("options", [{}, {"clipping": "per_layer", "max_grad_norm": [0.3, 0.4]}])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_example_that_is_not_finite_stays_within_the_bound(options, bad):
    sums = []
    for rows in (ROWS[:4], torch.cat([ROWS[:4], torch.full((1, 100), bad)])):
        module, optimizer, _ = private(seeded(), noise_multiplier=0.0, **options)
        module(rows).square().sum(1).mean().backward()
        optimizer.step()
        sums.append(torch.cat([p.summed_grad.ravel() for p in optimizer.params]))
    assert (sums[0] - sums[1]).norm() <= 0.5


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
