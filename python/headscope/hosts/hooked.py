"""The part that hosts share: hooks that tell which module of a model made an attention call."""

import contextlib
import dataclasses
import functools
import inspect
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._base import memory
from .._base.call import Call
from .._base.memory import with_room
from .._core import Error
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.dispatcher import HookDispatcher, Host
from .._hooks.events import ModelReturned
from .checkpointing import (
    LoggedCall,
    LoggedModule,
    RegionLog,
    following_checkpoints,
    is_recomputing,
    open_logs,
)
from .diffusers_backends import routing_backends
from .replay import ASTRAY, Replay
from .sampler import Sampler
from .sdpa import RetryMode, SdpaMode
from .slices import QuerySlices


@functools.lru_cache(256)
def parameters_of(forward: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


@dataclasses.dataclass
class Visit:
    """One call of one module."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sites: list[StreamBlock] = dataclasses.field(default_factory=list)
    """Those recorded in it so far."""
    possible_slices: QuerySlices | None = None
    queries_edited: int = 0
    has_lost_call: bool = False
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Keyword arguments that were changed."""
    after_module: Callable[[Tensor], Tensor] | None = None

    def arguments(self) -> dict[str, Any]:
        """The arguments by name, as far as the class's `forward` names them."""
        names = parameters_of(type(self.module).forward)
        return dict(zip(names, self.args, strict=False)) | self.kwargs


class Hook:
    """Does nothing in a copy of the model, so that one can be made or saved during a capture."""

    def __init__(self, action: Callable[..., Any] | None = None) -> None:
        self._action = action

    def __call__(self, *arguments: Any) -> Any:
        return None if self._action is None else self._action(*arguments)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Hook, ()


def _is_compiled(module: nn.Module) -> bool:
    return (
        "_orig_mod" in module._modules
        or module._compiled_call_impl is not None
        or hasattr(module.forward, "_torchdynamo_orig_callable")
    )


class HookedHost(Host):
    """`model` is the module whose calls are the forwards, and `outer` what the user gave."""

    watches_sdpa = True
    """Otherwise the host finds the attention calls in its own way."""

    dispatcher: HookDispatcher
    _attached: ClassVar[list["HookedHost"]] = []

    def __init__(self, outer: nn.Module, model: nn.Module, watched: Iterable[nn.Module]) -> None:
        self.model = model
        self.sampler = Sampler(model)
        self._outer = outer
        self._watched = [module for module in watched if module is not model]
        self._hooks: dict[nn.Module, list[torch.utils.hooks.RemovableHandle]] = {}
        self._mode = SdpaMode(self.intercept, self._note_lost_call)
        self._retry_mode = RetryMode()
        self._visits: list[Visit] = []
        self._thread: int | None = None
        self._replay: Replay | None = None
        self._around_forward = contextlib.ExitStack()

    @abstractmethod
    def begin_forward(self, visit: Visit) -> None: ...

    @abstractmethod
    def locate(self, visit: Visit, call: Call) -> CallPosition | None:
        """Where a call lies that is about to run, if it can be edited."""

    @abstractmethod
    def attention(self, visit: Visit, slices: Sequence[Call]) -> None: ...

    @abstractmethod
    def end_forward(self) -> None: ...

    @abstractmethod
    def is_attention(self, module: nn.Module) -> bool: ...

    @abstractmethod
    def may_be_sliced(self, visit: Visit) -> bool: ...

    @abstractmethod
    def is_wanted(self, visit: Visit) -> bool:
        """Whether a watcher may read the values of this module's calls."""

    def hold_slices(self, visit: Visit) -> QuerySlices:
        return QuerySlices(self.is_wanted(visit), trusts_keys=False)

    def begin_visit(self, visit: Visit) -> None:
        """May set the visit's `overrides`."""
        return

    def end_visit(self, visit: Visit, output: Any) -> Any:
        """May return an output to stand in for the module's."""
        return None

    def after_forward(self, visit: Visit, output: Any) -> Any:
        """Likewise for the model's, once its forward has ended."""
        return None

    @property
    def subject(self) -> object:
        return self.model

    def watched(self) -> set[object]:
        return {self.model, *self._watched}

    def present_visit(self) -> Visit | None:
        return self._visits[-1] if self._in_forward() else None

    def describe_model(self) -> dict[str, Any]:
        described: dict[str, Any] = {"name": type(self.model).__name__}
        if (weight := next(self.model.parameters(), None)) is not None:
            described |= {"dtype": str(weight.dtype), "device": str(weight.device)}
        config: Any = getattr(self.model, "config", None)
        config = config.to_dict() if hasattr(config, "to_dict") else config
        if isinstance(config, Mapping):
            described |= {"config": dict(config), "source": config.get("_name_or_path", "")}
        return described

    @contextlib.contextmanager
    def attached(self, dispatcher: HookDispatcher) -> Iterator[None]:
        self.dispatcher = dispatcher
        with contextlib.ExitStack() as stack:
            if any(_is_compiled(module) for module in self._outer.modules()):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
                dispatcher.warn(
                    "the model is compiled, and compilation hides attention calls; it runs "
                    "uncompiled meanwhile, so its output may differ by rounding"
                )
            stack.enter_context(self.sampler.attached())
            stack.enter_context(following_checkpoints())
            stack.enter_context(routing_backends())
            stack.callback(self._reset)
            stack.callback(self._remove_hooks, [self.model, *self._watched])
            self._add_hooks([self.model, *self._watched])
            self._attached.append(self)
            stack.callback(self._attached.remove, self)
            yield

    @contextlib.contextmanager
    def replaying(self, log: RegionLog) -> Iterator[None]:
        """Leads the calls of a recomputation to its log, whether or not the host is attached."""
        outer, self._replay = self._replay, Replay(self, log)
        mode = SdpaMode(self._replay.attend, lambda: False)
        try:
            with self._replay.following(self.model), routing_backends():
                if self.watches_sdpa:
                    mode.start()
                yield
        finally:
            mode.stop()
            self._replay = outer

    def visit_model(self, arguments: dict[str, Any], forward: Callable[[], Any]) -> Any:
        """For a host that attaches inside the model's call, too late for its hooks."""
        self._enter(self.model, (), arguments)
        output = forward()
        self._leave(self.model, (), output)
        return output

    def run_unobserved(self, visit: Visit) -> Any:
        """Runs a module again, with every trace of every capture taken off it meanwhile."""
        with contextlib.ExitStack() as stack:
            for host in list(self._attached):
                stack.enter_context(host._lifted_from(visit.module))
            return visit.module.forward(*visit.args, **visit.kwargs)

    @contextlib.contextmanager
    def _lifted_from(self, module: nn.Module) -> Iterator[None]:
        parts = [part for part in module.modules() if part in self._hooks]
        self._stop_modes()
        self._remove_hooks(parts)
        try:
            yield
        finally:
            self._add_hooks(parts)
            if self._in_forward():
                self._start_mode()

    def _start_mode(self) -> None:
        if self.watches_sdpa:
            self._mode.start()
        elif memory.is_held():  # Only then, as a mode slows every operation of the model.
            self._retry_mode.start()

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """No mode slows a capture's own operations, or takes its memory away halfway."""
        was_watching = self._mode.stop()
        self._retry_mode.stop()
        try:
            yield
        finally:
            if not self.watches_sdpa:
                self._start_mode()
            if was_watching:
                self._mode.start()

    def _stop_modes(self) -> None:
        self._mode.stop()
        self._retry_mode.stop()

    def _add_hooks(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            self._hooks[module] = [
                module.register_forward_pre_hook(Hook(self._enter), with_kwargs=True),
                module.register_forward_hook(Hook(self._leave), prepend=True),
            ]
            if module is self.model:
                self._hooks[module].append(
                    module.register_forward_hook(Hook(self._end), always_call=True)
                )

    def _remove_hooks(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            for handle in self._hooks.pop(module, []):
                handle.remove()

    def _reset(self) -> None:
        self._stop_modes()
        self._around_forward.close()
        self._visits.clear()
        self._thread = None

    def _in_forward(self) -> bool:
        return self._thread == threading.get_ident() and not is_recomputing()

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recomputing():
            return None
        if torch._C._current_graph_task_id() >= 0 and not self._in_forward():
            # A backward pass, whose checkpointing is not PyTorch's own and has kept no log.
            if self.dispatcher.has_altered and self.is_attention(module):
                raise Error(ASTRAY)
            return None
        visit = Visit(module, args, dict(kwargs))
        if module is self.model and (self._thread is None or self._in_forward()):
            self._reset()  # KeyboardInterrupt skips even the hooks that are always called.
            for log in open_logs(self):
                log.encloses_model = True
            with torch.no_grad():
                self.begin_forward(visit)
            for client in self.dispatcher.clients:
                self._around_forward.enter_context(client.around_forward(module))
            self._thread = threading.get_ident()
            self._start_mode()
        if self._in_forward():
            self._visits.append(visit)
            self.begin_visit(visit)
            visit.kwargs |= visit.overrides
        elif self.is_attention(module):
            self.dispatcher.warn(
                "some attention ran outside a call of the model, or on a second thread "
                "beside one, and is not seen; give the part of the model that is called"
            )
        return args, visit.kwargs

    def run_call(
        self, position: CallPosition | None, call: Call, attend: Attend
    ) -> tuple[Call, Tensor]:
        """The call as watchers are to see it, and its output under all that wraps it."""
        wrapping = self.dispatcher.wrap(position, call)
        for log in open_logs(self):
            rewrite = None if wrapping is None else wrapping.rewrite
            log.calls.append(LoggedCall((call.q.shape, call.k.shape), rewrite))
        if wrapping is None:
            output = with_room(lambda: attend(call))
        else:
            self._visits[-1].after_module = wrapping.after_module
            output = with_room(lambda: wrapping.rewrite(call, attend))
        if self.is_wanted(self._visits[-1]):
            self.dispatcher.note_output(call, output)
        return (wrapping and wrapping.recorded) or call, output

    def intercept(self, call: Call, attend: Attend) -> Tensor:
        if self._replay is not None and not self.watches_sdpa:
            return self._replay.attend(call, attend)
        if (visit := self.present_visit()) is None:
            return attend(call)
        if self.watches_sdpa:  # Its mode is off while it handles a call.
            return self._edit_and_record(visit, call, attend)
        with self.own_work():
            return self._edit_and_record(visit, call, attend)

    def _edit_and_record(self, visit: Visit, call: Call, attend: Attend) -> Tensor:
        position = self.locate(visit, call) if self.dispatcher.steers else None
        call, output = self.run_call(position, call, attend)
        if call.q.shape[1] < call.k.shape[1] and self.may_be_sliced(visit):
            visit.possible_slices = visit.possible_slices or self.hold_slices(visit)
            visit.possible_slices.add(call)
        else:
            self.attention(visit, [call])
        return output

    def _note_lost_call(self) -> bool:
        """Returns whether the call may run unseen."""
        if self.dispatcher.steers:
            return False
        if (visit := self.present_visit()) is not None:
            visit.has_lost_call = True
        self.dispatcher.warn(
            "the profiler ran out of memory for a call's mask, so the run lacks it"
        )
        return True

    def _leave(self, module: nn.Module, args: object, output: Any) -> Any:
        if not self._in_forward() or all(visit.module is not module for visit in self._visits):
            return None
        visit = self._visits.pop()
        while visit.module is not module:  # The model caught an exception from one of its parts.
            visit = self._visits.pop()
        if visit.possible_slices is not None:
            with self.own_work():
                for slices in visit.possible_slices.joined():
                    self.attention(visit, slices)
        replacement = self.end_visit(visit, output)
        if visit.after_module is not None:
            replacement = visit.after_module(output)
        for log in open_logs(self) if self.is_attention(module) else ():
            log.modules.append(LoggedModule(module, visit.overrides, visit.after_module))
        if module is self.model:
            self._reset()
            self.dispatcher.tell(ModelReturned(module, visit.args, visit.kwargs, output))
            self.end_forward()
            guided = self.after_forward(visit, output if replacement is None else replacement)
            return replacement if guided is None else guided
        return replacement

    def _end(self, module: nn.Module, args: object, output: object) -> None:
        """Runs after a forward that failed, too."""
        if self._in_forward():
            self._reset()
