"""The part that hosts share: hooks that tell which module of a model made an attention call."""

import contextlib
import dataclasses
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .. import _core
from .._call import Call
from .base import Attend, Listener, Place, Site
from .sampler import Sampler
from .sdpa import SdpaMode, hold, join_slices


@dataclasses.dataclass
class Visit:
    """One call of one module."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sites: list[Site] = dataclasses.field(default_factory=list)
    """Those recorded in it so far."""
    possible_slices: list[Call] = dataclasses.field(default_factory=list)
    queries_edited: int = 0

    def arguments(self) -> dict[str, Any]:
        """The arguments by name, as far as the class's `forward` names them."""
        parameters = list(inspect.signature(type(self.module).forward).parameters)[1:]
        return dict(zip(parameters, self.args, strict=False)) | self.kwargs


class Hook:
    """Does nothing in a copy of the model, so that one can be made or saved during a capture."""

    def __init__(self, action: Callable[..., Any] | None = None) -> None:
        self._action = action

    def __call__(self, *arguments: Any) -> Any:
        return None if self._action is None else self._action(*arguments)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Hook, ()


def is_a(instance: object, *class_names: str) -> bool:
    """By name, so that no host's package need be imported."""
    return any(base.__name__ in class_names for base in type(instance).__mro__)


def _is_compiled(module: nn.Module) -> bool:
    return (
        "_orig_mod" in module._modules
        or module._compiled_call_impl is not None
        or hasattr(module.forward, "_torchdynamo_orig_callable")
    )


class HookedHost(ABC):
    """`model` is the module whose calls are the forwards, and `outer` what the user gave."""

    watches_sdpa = True
    """Otherwise the host finds the attention calls in its own way."""

    listener: Listener
    _attached: ClassVar[list["HookedHost"]] = []

    def __init__(self, outer: nn.Module, model: nn.Module, watched: Iterable[nn.Module]) -> None:
        self.model = model
        self.sampler = Sampler(model)
        self._outer = outer
        self._watched = [module for module in watched if module is not model]
        self._hooks: dict[nn.Module, list[torch.utils.hooks.RemovableHandle]] = {}
        self._mode = SdpaMode(self.intercept)
        self._visits: list[Visit] = []
        self._thread: int | None = None

    @abstractmethod
    def begin_forward(self, visit: Visit) -> None: ...

    @abstractmethod
    def locate(self, visit: Visit, call: Call) -> Place | None:
        """Where a call lies that is about to run, if it can be edited."""

    @abstractmethod
    def attention(self, visit: Visit, slices: Sequence[Call]) -> None: ...

    @abstractmethod
    def end_forward(self) -> None: ...

    @abstractmethod
    def is_attention(self, module: nn.Module) -> bool: ...

    @abstractmethod
    def may_be_sliced(self, visit: Visit) -> bool: ...

    def begin_visit(self, visit: Visit) -> None:
        """May change the module's keyword arguments."""
        return

    def end_visit(self, visit: Visit, output: Any) -> Any:
        """May return an output to stand in for the module's."""
        return None

    @property
    def subject(self) -> object:
        return self.model

    def watched(self) -> set[object]:
        return {self.model, *self._watched}

    def structure(self) -> _core.StageOutline | None:
        return None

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
    def attached(self, listener: Listener) -> Iterator[None]:
        self.listener = listener
        with contextlib.ExitStack() as stack:
            if any(_is_compiled(module) for module in self._outer.modules()):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
                listener.warn(
                    "the model is compiled, and compilation hides attention calls; it runs "
                    "uncompiled meanwhile, so its output may differ by rounding"
                )
            stack.enter_context(self.sampler.attached())
            stack.callback(self._reset)
            stack.callback(self._remove_hooks, [self.model, *self._watched])
            self._add_hooks([self.model, *self._watched])
            self._attached.append(self)
            stack.callback(self._attached.remove, self)
            yield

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
        self._mode.stop()
        self._remove_hooks(parts)
        try:
            yield
        finally:
            self._add_hooks(parts)
            if self._in_forward() and self.watches_sdpa:
                self._mode.start()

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
        self._mode.stop()
        self._visits.clear()
        self._thread = None

    def _in_forward(self) -> bool:
        return self._thread == threading.get_ident()

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        visit = Visit(module, args, dict(kwargs))
        if module is self.model and (self._thread is None or self._in_forward()):
            self._reset()  # KeyboardInterrupt skips even the hooks that are always called.
            self.begin_forward(visit)
            self._thread = threading.get_ident()
            if self.watches_sdpa:
                self._mode.start()
        if self._in_forward():
            self._visits.append(visit)
            self.begin_visit(visit)
        elif self.is_attention(module) and torch._C._current_graph_task_id() < 0:  # Not a backward.
            self.listener.warn(
                "some attention ran outside a call of the model, or on a second thread "
                "beside one, and is not seen; give the part of the model that is called"
            )
        return args, visit.kwargs

    def intercept(self, call: Call, attend: Attend) -> Tensor:
        if (visit := self.present_visit()) is None:
            return attend(call)
        place = self.locate(visit, call) if self.listener.steers else None
        call, output = self.listener.edit(place, call, attend)
        if call.q.shape[1] < call.k.shape[1] and self.may_be_sliced(visit):
            visit.possible_slices.append(hold(call, visit.possible_slices))
        else:
            self.attention(visit, [call])
        return output

    def _leave(self, module: nn.Module, args: object, output: Any) -> Any:
        if not self._in_forward() or all(visit.module is not module for visit in self._visits):
            return None
        visit = self._visits.pop()
        while visit.module is not module:  # The model caught an exception from one of its parts.
            visit = self._visits.pop()
        for slices in join_slices(visit.possible_slices):
            self.attention(visit, slices)
        replacement = self.end_visit(visit, output)
        if module is self.model:
            self._reset()
            self.listener.model_returned(module, visit.args, visit.kwargs, output)
            self.end_forward()
        return replacement

    def _end(self, module: nn.Module, args: object, output: object) -> None:
        """Runs after a forward that failed, too."""
        if self._in_forward():
            self._reset()
