"""Writes docs/reference from the docstrings, the command's help and the nodes' classes.

Usage: python scripts/reference.py
"""

import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headscope as hs
from headscope.comfy import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
NOTICE = "<!-- Written by scripts/reference.py. Edit the source, and run that script. -->"
LINE_WIDTH = 88

SECTION = re.compile(r"^([A-Z][a-z]+(?: [A-Za-z]+)?):\n((?:(?:    .*)?\n)+)", re.MULTILINE)
LIST_SECTIONS = ("Args", "Keyword Args", "Attributes", "Raises", "Warns")


def fenced(text: str, language: str) -> str:
    return f"```{language}\n{text}\n```"


def escaped(text: str) -> str:
    """Keeps prose such as <metric> or a|b from being read as Markdown; code spans stay."""
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = [re.sub(r"([|*])", r"\\\1", one).replace("<", "&lt;") for one in pieces[::2]]
    return "".join(pieces)


def section(found: re.Match[str]) -> str:
    """One section of a Google-style docstring."""
    title, body = found[1], textwrap.dedent(found[2]).strip("\n")
    if title.startswith("Example"):
        body = body if "```" in body else fenced(body, "text")
    elif title in LIST_SECTIONS:
        entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
        named = (re.sub(r"^([\w*., ]+):", r"`\1`:", entry) for entry in entries)
        body = "\n".join(f"- {escaped(entry)}" for entry in named)
    else:
        body = escaped(body)
    return f"**{title}**\n\n{body}\n\n"


def described(thing: Any) -> str:
    # A class would otherwise show the docstring of list or ValueError.
    text = (
        inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing)
    )
    return SECTION.sub(section, f"{text or ''}\n").strip()


def call_form(name: str, thing: Any) -> str:
    """The signature without its types, which print differently from one Python to the next."""
    try:
        signature = inspect.signature(thing)
    except ValueError:  # A class that only inherits a built-in's constructor.
        return ""
    parameters = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name not in ("self", "cls")
    ]
    text = f"{name}{inspect.Signature(parameters)}"
    text = re.sub(r"<[^<>]* at 0x[0-9a-f]+>", "...", text)
    lines = textwrap.wrap(text, LINE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return fenced("\n".join(lines), "text")  # Not valid Python, which ruff would reformat.


def is_ours(thing: Any) -> bool:
    """Whether it is defined in the package's Python source."""
    module = getattr(thing, "__module__", None) or ""
    return module.partition(".")[0] == "headscope" and module != "headscope._core"


def members(owner: type, documented: list[type]) -> Iterator[str]:
    """Its public methods and properties, but for those of a base that has its own entry."""
    if parents := [one.__name__ for one in owner.__mro__[1:] if one in documented]:
        yield f"It also has everything that `{parents[0]}` has."
    inherited = {base for one in documented if one in owner.__mro__[1:] for base in one.__mro__}
    bases = [base for base in owner.__mro__ if is_ours(base) and base not in inherited]
    for name in sorted({name for base in bases for name in vars(base)}):
        member = getattr(owner, name)
        is_property = hasattr(member, "fget") or hasattr(member, "attrname")
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        if (name.startswith("_") and name != "__call__") or not (is_property or is_method):
            continue
        yield f"#### `{owner.__name__}.{name}`"
        yield call_form(name, member) if is_method else ""
        yield described(member)


def public_modules(module: Any = hs, name: str = "hs") -> Iterator[tuple[str, Any]]:
    yield name, module
    for inner in module.__all__:
        if inspect.ismodule(getattr(module, inner)):
            yield from public_modules(getattr(module, inner), f"{name}.{inner}")


def result_classes(function: Any) -> Iterator[type]:
    """The package's classes that a function's return annotation names."""
    function = inspect.unwrap(function)
    scope = vars(importlib.import_module(function.__module__))
    for word in re.findall(r"\w+", str(function.__annotations__.get("return", ""))):
        if inspect.isclass(scope.get(word)) and is_ours(scope[word]):
            yield scope[word]


def python_page() -> Iterator[str]:
    yield "# Python reference"
    yield "Every public name, after `import headscope as hs`. `help()` shows the types too."
    groups = {
        name: {
            f"{name}.{one}": getattr(module, one) for one in sorted(module.__all__, key=str.lower)
        }
        for name, module in public_modules()
    }
    public = [thing for group in groups.values() for thing in group.values()]
    results = {
        result.__name__: result
        for function in filter(inspect.isfunction, public)
        for result in result_classes(function)
        if result not in public
    }
    classes = [*filter(inspect.isclass, public), *results.values()]

    for name, module in public_modules():
        yield f"## `{name}`"
        yield described(module)
        for full_name, thing in groups[name].items():
            if inspect.ismodule(thing):
                continue
            yield f"### `{full_name}`"
            if callable(thing):
                yield call_form(full_name, thing)
                yield described(thing)
            if inspect.isclass(thing):
                yield from members(thing, classes)

    yield "## Result types"
    yield "The functions above return these. You do not make them yourself."
    for name, result in sorted(results.items()):
        yield f"### `{name}`"
        yield described(result)
        yield from members(result, classes)


def help_of(words: list[str]) -> str:
    # As the `headscope` script starts it: `python -m headscope doctor` is another command.
    start = "import sys; from headscope.__main__ import main; sys.exit(main())"
    line = [sys.executable, "-c", start, *words, "--help"]
    text = subprocess.run(line, capture_output=True, encoding="utf-8", check=True).stdout
    return "\n".join(one.rstrip() for one in text.strip().splitlines())


def command_entries(words: list[str]) -> Iterator[str]:
    text = help_of(words)
    yield f"{'##' if len(words) < 2 else '###'} `{' '.join(['headscope', *words])}`"
    yield fenced(text, "text")
    listed = re.search(r"^subcommands:\n((?:.+\n?)+)", text, re.MULTILINE | re.IGNORECASE)
    for name in re.findall(r"^  (\S+)", listed[1] if listed else "", re.MULTILINE):
        yield from command_entries([*words, name])


def command_page() -> Iterator[str]:
    yield "# Command reference"
    yield "The `--help` of each command. [Reading a run](../runs.md#the-command) has examples."
    yield from command_entries([])


def input_row(name: str, kind: Any, options: dict[str, Any], is_optional: bool) -> str:
    takes = ", ".join(f"`{one}`" for one in kind) if isinstance(kind, list) else escaped(kind)
    if "min" in options:
        takes += f", {options['min']} to {options['max']}"
    default = options.get("default", "")
    cells = [
        f"`{name}`" + (" (optional)" if is_optional else ""),
        takes,
        "" if default == "" else escaped(str(default)),
        escaped(options["tooltip"]),
    ]
    return f"| {' | '.join(cells)} |"


def is_listed_by_comfyui(node: Any, name: str) -> bool:
    """Whether a function asks ComfyUI for the input's choices, which then vary with its version."""
    annotation = inspect.signature(node.function).parameters[name].annotation
    return inspect.isfunction(annotation.__metadata__[0].kind)


def nodes_page() -> Iterator[str]:
    yield "# Node reference"
    yield (
        'ComfyUI lists these under **Headscope**, each with "LTX Attn" before its name. '
        "[Using the nodes](../comfyui.md) says how they fit together."
    )
    titles = {key: name.partition(" — ")[2] for key, name in NODE_DISPLAY_NAME_MAPPINGS.items()}
    for class_id in sorted(titles, key=titles.__getitem__):
        node = NODE_CLASS_MAPPINGS[class_id]
        yield f"## {titles[class_id]}"
        yield escaped(node.DESCRIPTION)
        rows = ["| Input | Takes | Default | Meaning |", "|---|---|---|---|"]
        for group in ("required", "optional"):
            for name, (kind, options) in node.INPUT_TYPES().get(group, {}).items():
                takes = "One of ComfyUI's choices" if is_listed_by_comfyui(node, name) else kind
                rows.append(input_row(name, takes, options, group == "optional"))
        yield "\n".join(rows)
        outputs = zip(node.RETURN_NAMES, node.RETURN_TYPES, strict=True)
        listed = ", ".join(f"`{name}` ({kind})" for name, kind in outputs)
        yield f"Outputs: {listed}. In a workflow file, its type is `{class_id}`."


PAGES = {"python.md": python_page, "command.md": command_page, "nodes.md": nodes_page}


def text_of(page: str) -> str:
    title, *paragraphs = filter(None, PAGES[page]())
    return "\n\n".join([title, NOTICE, *paragraphs]) + "\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page in PAGES:
        (FOLDER / page).write_text(text_of(page), encoding="utf-8", newline="\n")
