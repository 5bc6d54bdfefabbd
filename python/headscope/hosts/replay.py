"""Repeats a checkpointed region's log on the calls and modules of its recomputation."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .._base.call import Call
from .._core import Error
from .._hooks.calls import Attend
from .checkpointing import RegionLog, Replayer, open_logs

ASTRAY = (
    "gradient checkpointing recomputes an attention in a way that its edits and hooks cannot "
    "follow, so the gradients would be wrong; use torch.utils.checkpoint on whole blocks, or turn "
    "checkpointing off"
)


class Replay:
    """It logs again what it repeats, for regions within the one that is recomputed."""

    def __init__(self, host: Replayer, log: RegionLog) -> None:
        self._host = host
        self._log = log
        self._calls = deque(log.calls)
        self._modules = deque(log.modules if log.changes_modules() else [])
        self.is_in_model = not log.encloses_model

    def attend(self, call: Call, attend: Attend) -> Tensor:
        if not self.is_in_model:
            return attend(call)
        if not self._calls or self._calls[0].shapes != (call.q.shape, call.k.shape):
            raise Error(ASTRAY)
        logged = self._calls.popleft()
        for log in open_logs(self._host):
            log.calls.append(logged)
        return attend(call) if logged.rewrite is None else logged.rewrite(call, attend)

    @contextlib.contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._log.encloses_model:
                stack.enter_context(model.register_forward_pre_hook(self._enter_model))
                stack.enter_context(model.register_forward_hook(self._leave_model))
            for module in {one.module for one in self._modules}:
                stack.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._leave, prepend=True))
            yield
        # PyTorch may stop a recomputation early, but then by an exception.
        if self._calls or self._modules:
            raise Error(ASTRAY)

    def _enter_model(self, *_: object) -> None:
        self.is_in_model = True
        for log in open_logs(self._host):
            log.encloses_model = True

    def _leave_model(self, *_: object) -> None:
        self.is_in_model = False

    def _enter(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._modules or self._modules[0].module is not module:
            raise Error(ASTRAY)
        return args, kwargs | self._modules[0].overrides

    def _leave(self, module: nn.Module, args: object, output: Any) -> Any:
        logged = self._modules.popleft()
        for log in open_logs(self._host):
            log.modules.append(logged)
        return None if logged.after_module is None else logged.after_module(output)
