"""A training step of each architecture, through both doors, against eager PyTorch."""

import copy

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
from architectures import (  # noqa: E402
    ARCHITECTURES,
    assert_same_step,
    loss_of,
    prepared,
    step_in_pytorch,
)

pytestmark = pytest.mark.parametrize("name", ARCHITECTURES)


def test_back_end(name, device, left_to_pytorch):
    model, args, kwargs = prepared(ARCHITECTURES[name], device)
    expected = step_in_pytorch(copy.deepcopy(model), args, kwargs)
    compiled = torch.compile(model, backend="frazil")
    with torch._dynamo.config.patch(allow_rnn=True):  # Or Dynamo leaves recurrent layers out.
        found = step_in_pytorch(model, args, kwargs, compiled)
    assert_same_step(found, expected)


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_from_torch(name, device, transform):
    original, args, kwargs = prepared(ARCHITECTURES[name], device)
    model = ft.from_torch(original)
    assert list(model.state_dict()) == list(original.state_dict())
    expected = step_in_pytorch(original, args, kwargs)

    @transform
    def step(args, kwargs):
        return ft.value_and_grad(lambda m: loss_of(m(*args, **kwargs)))(model)

    batch = torch.utils._pytree.tree_map_only(torch.Tensor, ft.asarray, (args, kwargs))
    loss, gradients = step(*batch)
    found = {"loss": loss}, dict(gradients.named_parameters()), dict(model.named_buffers())
    assert_same_step(found, expected)
