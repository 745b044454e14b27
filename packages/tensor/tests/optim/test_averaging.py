"""Averages of weights, against PyTorch's."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.optim import swa_utils

eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def network(nn):
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def assert_same_state(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, atol=2e-6, err_msg=name)


@eager_and_jit
@pytest.mark.parametrize(
    "options",
    [
        "",
        "avg_fn=get_ema_avg_fn(0.7), use_buffers=True",
        "multi_avg_fn=get_ema_multi_avg_fn(0.9)",
        "multi_avg_fn=get_swa_multi_avg_fn()",
        "avg_fn=lambda average, current, count: average + current / count",
    ],
)
def test_averages_and_statistics_match_pytorch(options, wrap, torch, device, rng, tmp_path):
    model, reference = network(nn).to(device), network(torch.nn)

    def averaged(library, model):
        return eval(f"AveragedModel(model, {options})", {**vars(library), "model": model})

    theirs, ours = averaged(torch.optim.swa_utils, reference), averaged(swa_utils, model)
    update = wrap(ours.update_parameters)
    for i in range(8):
        if i == 4:
            ft.save(ours.state_dict(), tmp_path / "average")
            ours = averaged(swa_utils, model)
            ours.load_state_dict(ft.load(tmp_path / "average"))
            update = wrap(ours.update_parameters)
        for x in reference.state_dict().values():
            x.copy_(torch.tensor(rng.random(x.shape)))
        model.load_state_dict(reference.state_dict())
        update(model)
        theirs.update_parameters(reference)
    assert_same_state(ours, theirs)

    batches = rng.normal(size=(5, 6, 3)).astype(np.float32)
    swa_utils.update_bn([(x, 0) for x in batches], ours.eval(), device)
    torch.optim.swa_utils.update_bn(torch.tensor(batches), theirs.eval())
    assert_same_state(ours, theirs)
    assert (ours.module[1].training, ours.module[1].momentum) == (False, 0.1)
    expected = theirs(torch.tensor(batches[0])).detach()
    np.testing.assert_allclose(ours(ft.asarray(batches[0], device=device)), expected, rtol=1e-4)


@eager_and_jit
def test_a_slow_average_of_16_bit_weights_moves(wrap, device):
    model = nn.Linear(1, 1, bias=False).to(device, ft.bfloat16)
    saved = {"module.weight": ft.ones((1, 1)), "n_averaged": 1}
    model.weight.copy_(2.0)
    for _ in range(2):
        average = swa_utils.AveragedModel(model, avg_fn=swa_utils.get_ema_avg_fn(0.999))
        average.load_state_dict(saved)
        update = wrap(average.update_parameters)
        for _ in range(60):
            update(model)
        saved = average.state_dict()
    assert average.module.weight.dtype == ft.bfloat16
    exact = average.module.weight + average.remainder_0
    assert exact.item() == pytest.approx(2 - 0.999**120, abs=1e-5)
    average.load_state_dict({"module.weight": ft.ones((1, 1)), "n_averaged": 3})
    assert (average.module.weight + average.remainder_0).item() == 1


def test_what_does_not_change_stays_exact():
    model = nn.Linear(5, 5)
    model.register_buffer("mask", ft.asarray([0, -ft.inf]))
    average = swa_utils.AveragedModel(model, use_buffers=True)
    for _ in range(7):
        average.update_parameters(model)
    assert (average.module.weight == model.weight).all()
    assert average.module.mask.tolist() == [0, -ft.inf]


@pytest.mark.parametrize(
    ("loader", "message"), [([], "no batch"), ([ft.ones((2, 3)), ft.ones((1, 3))], "channel")]
)
def test_statistics_outlast_a_bad_loader(loader, message):
    model = network(nn)
    model(ft.random.normal((4, 3)))
    before = [x.tolist() for x in model.eval().buffers()]
    with pytest.raises(ValueError, match=message):
        swa_utils.update_bn(loader, model)
    assert [x.tolist() for x in model.buffers()] == before
    assert (model[1].training, model[1].momentum) == (False, 0.1)


def test_another_model_is_refused():
    with pytest.raises(ValueError, match="number or shape"):
        swa_utils.AveragedModel(nn.Linear(2, 2)).update_parameters(nn.Linear(2, 1))
