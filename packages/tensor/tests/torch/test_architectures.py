"""A training step of each architecture, through both doors, against eager PyTorch."""

import copy
import functools

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
from architectures import (  # noqa: E402
    ARCHITECTURES,
    assert_same_step,
    loss_of,
    ours,
    prepared,
    step_in_pytorch,
    without_pytorchs_kernels,
)

pytestmark = pytest.mark.parametrize("name", ARCHITECTURES)
# These branch on a random number in their loop over layers. Dynamo then compiles each layer by
# itself, and leaves the code around them to PyTorch, whatever the back end.
DROP_LAYERS = ("opt", "bart", "whisper", "wav2vec2")


def test_back_end(name, device, left_to_pytorch):
    model, args, kwargs = prepared(ARCHITECTURES[name], device)
    expected = step_in_pytorch(copy.deepcopy(model), args, kwargs)
    compiled = torch.compile(model, backend="frazil")
    step = functools.partial(step_in_pytorch, model, args, kwargs, compiled)
    with torch._dynamo.config.patch(allow_rnn=True):  # Or Dynamo leaves recurrent layers out.
        found = step() if name in DROP_LAYERS else without_pytorchs_kernels(step)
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

    loss, gradients = step(*ours((args, kwargs)))
    found = {"loss": loss}, dict(gradients.named_parameters()), dict(model.named_buffers())
    assert_same_step(found, expected)
