"""Lists what programs and workflows can depend on. Run it to pin what has been added.

A list whose name ends in "in order" may only grow at its end; any other may only grow.
"""

import inspect
import json
import re

import headscope as hs
from headscope.comfy import NODE_CLASS_MAPPINGS
from support import ROOT, headscope

PINNED = ROOT / "tests/fixtures/interface.json"


def parameters_of(name, function):
    positional, keywords = [], []
    for one in inspect.signature(function).parameters.values():
        text = one.name if one.default is one.empty else f"{one.name}={one.default!r}"
        if one.kind is one.VAR_KEYWORD:
            keywords.append("**")
        elif one.name != "self":
            (keywords if one.kind is one.KEYWORD_ONLY else positional).append(text)
    return {f"{name}: arguments in order": positional, f"{name}: keywords": sorted(keywords)}


def python_facts(name, thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return parameters_of(name, thing)
    if inspect.ismodule(thing):
        members, facts = thing.__all__, {}
    elif inspect.isclass(thing) and not issubclass(thing, BaseException):
        members = [one for one in dir(thing) if one[0] != "_" and not hasattr(list, one)]
        is_made_by_users = thing.__module__.endswith((".edits", ".guidance"))
        facts = parameters_of(name, thing) if is_made_by_users else {}
    else:
        return {}
    facts[f"{name}: members"] = sorted(members)
    for member in members:
        facts |= python_facts(f"{name}.{member}", getattr(thing, member))
    return facts


def command_facts(words=""):
    text = headscope(f"{words} --help").stdout
    options = re.findall(r"^  (-\S+)", text, re.MULTILINE)
    flags = {flag for names in options for flag in re.findall(r"-[\w-]+", names)}
    commands = re.findall(r"^  ([a-z-]+)  ", text.partition("Subcommands:")[2], re.MULTILINE)
    facts = {f"headscope{words}: flags and commands": sorted([*flags, *commands])}
    for command in commands:
        facts |= command_facts(f"{words} {command}")
    return facts


def node_facts():
    facts = {}
    for name, node in NODE_CLASS_MAPPINGS.items():
        inputs = node.INPUT_TYPES()
        specs = inputs["required"] | inputs.get("optional", {})
        kinds = {
            one: kind if isinstance(kind, str) else "choice" for one, (kind, _) in specs.items()
        }
        facts[f"{name}: inputs in order"] = [f"{one} {kind}" for one, kind in kinds.items()]
        facts[f"{name}: required"] = [" ".join(inputs["required"])]
        facts[f"{name}: outputs in order"] = list(node.RETURN_TYPES)
    return facts


def present_facts():
    facts = python_facts("hs", hs) | command_facts() | node_facts()
    return {name: items for name, items in facts.items() if items}


def broken_promises(present):
    broken = {}
    for name, pinned in json.loads(PINNED.read_text()).items():
        now = present.get(name, [])
        if name.endswith("in order"):
            is_kept = now[: len(pinned)] == pinned
        else:  # A keyword that was pinned without a default may have one now.
            is_kept = {*pinned} <= {*now, *(one.partition("=")[0] for one in now)}
        if not is_kept:
            broken[name] = {"was": pinned, "is": now}
    return broken


if __name__ == "__main__":
    facts = present_facts()
    if broken := broken_promises(facts):
        raise SystemExit(f"released names must stay: {broken}")
    lines = (f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in facts.items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
