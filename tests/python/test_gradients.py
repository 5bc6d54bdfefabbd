"""Gradients under captures, edits and hooks, with and without checkpointing."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import headscope as hs
import tiny_ltx2
import tiny_ltx_core
from support import assert_close
from test_capture_ltx2 import inputs

BLOCKS, HEADS, STEPS = 2, 2, 3

# Of a reentrant region within another, whose first run has no gradients.
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


@pytest.fixture(autouse=True)
def with_gradients(isolated):
    with torch.enable_grad():
        yield


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)
        self.by_hand = None

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, 4)).permute(2, 0, 3, 1, 4)
        output = (self.by_hand or F.scaled_dot_product_attention)(q, k, v)
        return x + output.transpose(1, 2).flatten(2)


class Model(nn.Module):
    def __init__(self, around_block=None):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(Attention() for _ in range(BLOCKS))
        self.around_block = around_block or (lambda block, x: block(x))

    def forward(self, x, timestep):
        for block in self.blocks:
            x = self.around_block(block, x)
        return x


def checkpointer(reentrant):
    return lambda function, *inputs: checkpoint(function, *inputs, use_reentrant=reentrant)


def plainly(function, *inputs):
    return function(*inputs)


def loss_of(model, around_step=plainly, before_step=lambda step: None):
    def step_and_more(x, timestep):
        x = model(x, timestep)
        return F.scaled_dot_product_attention(x, x, x).tanh() + x  # Not the model's call.

    x = torch.randn(1, 6, 8, generator=torch.Generator().manual_seed(1))
    x = x.to(model.blocks[0].qkv.weight.dtype).requires_grad_()
    for step in range(STEPS):
        before_step(step)
        x = around_step(step_and_more, x, STEPS - step)
    return x.square().mean()


def gradients(model, *more):
    return torch.cat([one.grad.flatten() for one in (*model.parameters(), *more)])


def factors():
    return [torch.tensor(value, requires_grad=True) for value in (1.0, 1.0, 0.0)]


def expected_gradients():
    """In float64. In block 1 at step 1, head 0 is scaled, head 1 skipped, and v doubled."""
    qk, vo, keep = given = factors()

    def by_hand(q, k, v):
        v = 2 * v
        first = vo * (qk * q[:, 0] @ k[:, 0].mT / 2).softmax(-1) @ v[:, 0]
        second = keep * (q[:, 1] @ k[:, 1].mT / 2).softmax(-1) @ v[:, 1] + (1 - keep) * v[:, 1]
        return torch.stack([first, second], 1)

    model = Model().double()

    def choose(step):
        model.blocks[1].by_hand = by_hand if step == 1 else None

    loss_of(model, before_step=choose).backward()
    return gradients(model, *given)


WAYS = {
    "none": (None, plainly),
    "blocks": (checkpointer(False), plainly),
    "blocks, reentrant": (checkpointer(True), plainly),
    "steps": (None, checkpointer(False)),
    "steps, reentrant": (None, checkpointer(True)),
    "both": (checkpointer(False), checkpointer(False)),
    "both, reentrant": (checkpointer(True), checkpointer(True)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("backward_inside", [True, False])
def test_edits_hooks_and_their_factors_get_the_gradients_of_a_model_edited_by_hand(
    way, backward_inside
):
    around_block, around_step = WAYS[way]
    model = Model(around_block)
    qk, vo, keep = given = factors()
    edits = hs.Scale("1:0", qk=qk, vo=vo, steps=1), hs.Skip("1:1", keep=keep, steps=1)
    with (
        hs.steer(model, *edits),
        hs.hook(model, lambda call: call.attend(v=2 * call.v), blocks=1, steps=1),
        hs.capture(model, quiet=True) as run,
    ):
        loss = loss_of(model, around_step)
        if backward_inside:
            loss.backward()
    if not backward_inside:
        loss.backward()
    assert_close(gradients(model, *given), expected_gradients())
    assert len(run.metrics()) == STEPS * BLOCKS * HEADS, "nothing is recorded twice"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_a_capture_changes_no_bit_of_a_gradient(way, engine):
    around_block, around_step = WAYS[way]
    results = []
    for is_captured in (False, True):
        model = Model(around_block)
        capture = hs.capture(model, engine=engine, keep_qkv="all", quiet=True)
        with capture if is_captured else contextlib.nullcontext():
            loss_of(model, around_step).backward()
        results.append(gradients(model))
    assert torch.equal(*results)


def in_diffusers(is_checkpointed):
    model = tiny_ltx2.make_transformer()
    if is_checkpointed:
        model.enable_gradient_checkpointing()
    return model, lambda: model(**inputs())


def in_ltx_core(is_checkpointed):
    model = tiny_ltx_core.make_model().train()
    model.set_gradient_checkpointing(is_checkpointed)
    return model, lambda: model(*tiny_ltx_core.modalities(), None)


@pytest.mark.parametrize("make", [in_diffusers, in_ltx_core])
def test_ltx2s_own_checkpointing_changes_no_gradient(make):
    results = []
    for is_checkpointed in (False, True):
        torch.manual_seed(0)
        model, forward = make(is_checkpointed)
        model.requires_grad_()
        vo, keep = torch.tensor(0.5, requires_grad=True), torch.tensor(0.3, requires_grad=True)
        edits = hs.Scale("0:1", vo=vo), hs.Skip("1:all", keep=keep, stream="audio_to_video")
        with hs.steer(model, *edits):
            loss = forward()[0].square().mean()
        loss.backward()
        results.append(torch.stack([vo.grad, keep.grad]))
    assert (results[0] != 0).all()
    torch.testing.assert_close(*results, atol=0, rtol=1e-4)


class OwnCheckpoint(torch.autograd.Function):
    @staticmethod
    def forward(context, block, x):
        context.block, context.x = block, x.detach()
        return block(x)

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            x = context.x.requires_grad_()
            context.block(x).backward(gradient)
        return None, x.grad


def test_checkpointing_that_cannot_be_followed_is_an_error_under_an_edit():
    model = Model(OwnCheckpoint.apply)
    with hs.capture(model, quiet=True):
        loss_of(model).backward()
    with hs.steer(model, hs.Scale("1:0", vo=0)):
        loss = loss_of(model)
        with pytest.raises(hs.Error, match="gradients would be wrong"):
            loss.backward()


def test_pytorchs_checkpointing_is_left_as_it_was():
    module = torch.utils.checkpoint
    before = module.CheckpointFunction.forward, module._checkpoint_hook
    model = Model(checkpointer(False))
    with hs.steer(model, hs.Scale("1:0", vo=0)):
        loss = loss_of(model)
    loss.backward()
    assert (module.CheckpointFunction.forward, module._checkpoint_hook) == before


def test_a_copy_of_an_edit_gives_its_factor_the_same_gradient():
    def gradient(duplicate):
        model, (_, vo, _) = Model(None), factors()
        with hs.steer(model, duplicate(hs.Scale("1:0", vo=vo))):
            loss_of(model).backward()
        return vo.grad

    assert gradient(copy.copy) == gradient(lambda edit: edit) != 0


def test_a_strength_that_would_get_no_gradient_is_refused():
    with pytest.raises(hs.Error, match="gets no gradient"):
        hs.Reference(strength=torch.tensor(0.5, requires_grad=True))
