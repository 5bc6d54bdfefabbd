"""Hands the recorder what the host noted of a call's output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _core
from .._base.call import Call, for_core
from .._engines.transfers import fetch, upload
from .._kernels.attention import Floats


def norms_of(slices: Sequence[Call]) -> Tensor | None:
    """[batch, heads] of the whole attention, still on the device."""
    norms = [call.result.norms for call in slices if call.result.norms is not None]
    if len(norms) < len(slices):
        return None
    joined: Tensor = norms[0] if len(norms) == 1 else torch.stack(norms).norm(dim=0)
    return joined


def give_norms(request: _core.Request, norms: Floats) -> None:
    request.set_output_norms(norms[request.first_row : request.first_row + request.row_count])


def give_outputs(request: _core.Request, slices: Sequence[Call], rows: slice) -> None:
    outputs = [call.result.output for call in slices if call.result.output is not None]
    if not request.output_heads or len(outputs) < len(slices):
        return
    heads = upload(request.output_heads, outputs[0].device)
    kept = torch.cat([fetch(output[rows, :, heads]) for output in outputs], 1)
    request.set_outputs(for_core("the outputs", kept.transpose(1, 2)))
