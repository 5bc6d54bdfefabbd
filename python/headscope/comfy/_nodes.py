"""Makes a ComfyUI node of a function.

Each parameter's annotation holds its widget or socket. Those after `*` are optional inputs, and
the docstring is the node's description.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._core import Error
from ._comfyui import reporting

NODE_CLASS_MAPPINGS: dict[str, type] = {}
NODE_DISPLAY_NAME_MAPPINGS: dict[str, str] = {}

_LONGEST_QUOTED = 200

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Input:
    kind: str | Callable[[], list[str]]
    options: Mapping[str, Any] = field(default_factory=dict)
    is_hidden: bool = False

    def spec(self) -> tuple[Any, dict[str, Any]]:
        return self.kind() if callable(self.kind) else self.kind, dict(self.options)


def socket(kind: str, tooltip: str) -> Input:
    return Input(kind, {"tooltip": tooltip})


def hidden(kind: str) -> Input:
    return Input(kind, is_hidden=True)


def text(default: str, tooltip: str, **options: bool) -> Input:
    return Input("STRING", {"default": default, "tooltip": tooltip, **options})


def switch(default: bool, tooltip: str) -> Input:
    return Input("BOOLEAN", {"default": default, "tooltip": tooltip})


def whole(default: int, low: int, high: int, tooltip: str) -> Input:
    return Input("INT", {"default": default, "min": low, "max": high, "tooltip": tooltip})


def number(default: float, low: float, high: float, tooltip: str, step: float = 0.05) -> Input:
    limits = {"min": float(low), "max": float(high), "step": step}
    return Input("FLOAT", {"default": float(default), **limits, "tooltip": tooltip})


def choice(names: str | Sequence[str], tooltip: str, default: str | None = None) -> Input:
    choices = names.split() if isinstance(names, str) else list(names)
    return Input(choices.copy, {"default": default or choices[0], "tooltip": tooltip})


def _input_types(function: Callable[..., Any]) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = {"required": {}}
    for name, parameter in inspect.signature(function).parameters.items():
        given: Input = parameter.annotation.__metadata__[0]
        if given.is_hidden:
            sections.setdefault("hidden", {})[name] = given.kind
        else:
            is_optional = parameter.kind is parameter.KEYWORD_ONLY
            sections.setdefault("optional" if is_optional else "required", {})[name] = given.spec()
    return sections


def _with_defaults(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """A workflow that was saved before an optional input existed does not give it."""
    parameters = inspect.signature(function).parameters.values()
    optional = [one for one in parameters if one.kind is one.KEYWORD_ONLY]
    return {
        one.name: one.annotation.__metadata__[0].options.get("default") for one in optional
    } | given


def _without_long_inputs(message: str, given: dict[str, Any]) -> str:
    """A whole ranking may be pasted into any text input, or linked to it."""
    for value in given.values():
        if isinstance(value, str) and ("\n" in value.strip() or len(value) > _LONGEST_QUOTED):
            start = value.strip().partition("\n")[0][:40]
            message = message.replace(value.strip(), f"{start}...") if start else message
    return message


def never_cached(_: object) -> float:
    """A new NaN equals nothing. Inside ComfyUI's cache keys, math.nan would equal itself."""
    return float("nan")


def node(
    class_id: str,
    title: str,
    outputs: Mapping[str, str],
    *,
    is_output: bool = False,
    version: Callable[[dict[str, Any]], object] | None = None,
) -> Callable[[Function], Function]:
    """`version` tells from the widgets' values whether a cached result still holds."""

    def register(function: Function) -> Function:
        def run(self: object, *args: Any, **given: Any) -> tuple[Any, ...]:
            with reporting(with_bar=True):
                try:
                    result = function(*args, **_with_defaults(function, given))
                except Error as error:
                    error.args = (_without_long_inputs(str(error), given),)
                    raise
            return tuple(result) if len(outputs) > 1 else (result,)

        members: dict[str, Any] = {
            "INPUT_TYPES": classmethod(lambda _: _input_types(function)),
            "RETURN_TYPES": tuple(outputs.values()),
            "RETURN_NAMES": tuple(outputs),
            "FUNCTION": "run",
            "CATEGORY": "Headscope",
            "DESCRIPTION": inspect.getdoc(function),
            "OUTPUT_NODE": is_output,
            "run": run,
            "function": staticmethod(function),
        }
        if version is not None:
            members["IS_CHANGED"] = classmethod(lambda _, **widgets: version(widgets))
        NODE_CLASS_MAPPINGS[class_id] = type(class_id, (), members)
        NODE_DISPLAY_NAME_MAPPINGS[class_id] = f"LTX Attn — {title}"
        return function

    return register
