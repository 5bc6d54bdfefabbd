"""Turns a store's name into a link, where the queued workflow itself fills that store.

ComfyUI orders and caches nodes by their links alone. Without one, a viewer would run before its
sampler, and a steered sampler would be taken from the cache after its source had changed.
"""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

from ._inputs import Store
from ._nodes import NODE_CLASS_MAPPINGS

Prompt = dict[str, dict[str, Any]]

DEFAULT_STORE = "default"
_CAPTURES = ("LTXAttentionCaptureSetup", "HeadscopeCapture")
_LOAD, _COLLECT = "LTXStoreLoad", "HeadscopeCollect"
_MODEL_INPUTS = ("model", "guider")


def capture_name(typed: str, node_id: object) -> str:
    return typed.strip() or f"capture_{node_id}"


def needs_no_store(inputs: dict[str, Any]) -> bool:
    """Whether a node that can take a source is set so that it takes none."""
    is_own_source = inputs.get("source") in ("this run", "mean")
    return is_own_source or inputs.get("edit") in ("ablate", "freeze", "mean")


def _source_of(value: object) -> str | None:
    return str(value[0]) if isinstance(value, list) and len(value) == 2 else None


def upstream(prompt: Prompt, node_id: str | None, through: tuple[str, ...] = ()) -> set[str]:
    """The node and all that it depends on, through some inputs or all."""
    found: set[str] = set()
    waiting = [str(node_id)]
    while waiting:
        if (node := waiting.pop()) in found:
            continue
        found.add(node)
        for name, value in prompt.get(node, {}).get("inputs", {}).items():
            if (source := _source_of(value)) and (name in through or not through):
                waiting.append(source)
    return found


@dataclass(frozen=True)
class _Filler:
    node: str
    """A sampler, or a Store Load."""
    store: str


def _type_of(prompt: Prompt, node: str | None) -> str:
    return str(prompt.get(node or "", {}).get("class_type"))


def _store_of(prompt: Prompt, node: str) -> str | None:
    """What a capture or a load fills, unless its name is itself linked."""
    is_load = _type_of(prompt, node) == _LOAD
    typed = prompt[node]["inputs"].get("handle" if is_load else "store_name", "")
    if not isinstance(typed, str):
        return None
    return (typed.strip() or DEFAULT_STORE) if is_load else capture_name(typed, node)


def _fillers(prompt: Prompt, classes: dict[str, Any]) -> list[_Filler]:
    fillers = []
    for node in prompt:
        origins = [node] if _type_of(prompt, node) == _LOAD else []
        outputs = getattr(classes.get(_type_of(prompt, node)), "RETURN_TYPES", ())
        if tuple(outputs)[:1] == ("LATENT",):
            models = sorted(upstream(prompt, node, _MODEL_INPUTS))
            origins = [one for one in models if _type_of(prompt, one) in _CAPTURES]
        fillers += [_Filler(node, name) for one in origins if (name := _store_of(prompt, one))]
    return fillers


def _store_inputs(class_id: str) -> list[str]:
    if class_id not in NODE_CLASS_MAPPINGS:
        return []
    node: Any = NODE_CLASS_MAPPINGS[class_id]
    parameters = inspect.signature(node.function).parameters.values()
    return [one.name for one in parameters if one.annotation == Store]


def _wanted_store(prompt: Prompt, inputs: dict[str, Any], name: str) -> str | None:
    """Blank for any. None if the input needs no link."""
    value = inputs.get(name, "")
    trigger = inputs.get("trigger")
    if not value and _source_of(trigger) and trigger:
        gives_handle = (_type_of(prompt, trigger[0]), trigger[1])
        if gives_handle in [(_COLLECT, 0), (_LOAD, 1), *((one, 1) for one in _CAPTURES)]:
            value = trigger
    if needs_no_store(inputs):
        return None
    if (source := _source_of(value)) is None:
        return str(value).strip()
    return _store_of(prompt, source) if _type_of(prompt, source) in _CAPTURES else None


def _handle_link(prompt: Prompt, filler: _Filler) -> list[Any]:
    if _type_of(prompt, filler.node) == _LOAD:
        return [filler.node, 1]
    collector = f"{filler.node}.{filler.store}"
    inputs = {"latent": [filler.node, 0], "store_name": filler.store}
    prompt[collector] = {"class_type": _COLLECT, "inputs": inputs}
    return [collector, 0]


def link_stores(prompt: Prompt, classes: dict[str, Any]) -> None:
    """Of several nodes that fill a store, the one that depends on the most comes last."""
    fillers = _fillers(prompt, classes)
    for reader, node in list(prompt.items()):
        for name in _store_inputs(_type_of(prompt, reader)):
            wanted = _wanted_store(prompt, node["inputs"], name)
            matches = [filler for filler in fillers if wanted in ("", filler.store)]
            needs = {filler: upstream(prompt, filler.node) for filler in reversed(matches)}
            if earlier := [filler for filler in needs if reader not in needs[filler]]:
                last = max(earlier, key=lambda filler: len(needs[filler]))
                node["inputs"][name] = _handle_link(prompt, last)


def link_stores_of_each_queue() -> None:
    def on_prompt(request: dict[str, Any]) -> dict[str, Any]:
        link_stores(request.get("prompt", {}), sys.modules["nodes"].NODE_CLASS_MAPPINGS)
        return request

    server = getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)
    if server is not None:
        server.add_on_prompt_handler(on_prompt)
