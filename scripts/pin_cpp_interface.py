"""Pins the C++ interface of a release: `scripts/pin_cpp_interface.py COMMIT`. It needs clang++.

Run it once for each release. It writes tests/fixtures/interface-VERSION.cpp, which the C++ tests
compile, and which is never regenerated. tests/cpp/pinned.h explains the checks in it.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Node = dict[str, Any]  # Of Clang's syntax tree.


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def type_of(node: Node) -> str:
    return str(node["type"]["qualType"])


def public_members(node: Node) -> Iterator[Node]:
    is_public = node.get("tagUsed") != "class"
    for member in node.get("inner", []):
        if member["kind"] == "AccessSpecDecl":
            is_public = member["access"] == "public"
        elif is_public and "name" in member and not member.get("isImplicit"):
            yield member


def is_only_declared(node: Node) -> bool:
    return node["kind"] == "CXXRecordDecl" and not node.get("completeDefinition")


def literally(text: str) -> str:
    """As a regular expression of cmake/PinnedText.cmake."""
    return re.sub(r"[.*+?()|$]", r"[\g<0>]", " ".join(text.split()))


def arguments_of(types: list[str]) -> str:
    return ", ".join(f"some<{one}>()" for one in types)


class Header:
    """Writes the checks of one header. `opaque` are the types that users cannot make."""

    def __init__(self, path: Path, opaque: set[str]) -> None:
        self.name = path.name
        self.source = path.read_bytes()
        self.opaque = opaque

    def says(self, pattern: str) -> str:
        return f"//: {self.name} {pattern}"

    def text_of(self, node: Node) -> str:
        begin, end = node["range"]["begin"], node["range"]["end"]
        return self.source[begin["offset"] : end["offset"] + end["tokLen"]].decode()

    def default_of(self, node: Node) -> str:
        return self.text_of(node).partition("=")[2].strip()

    def checks(self, node: Node, owner: str = "") -> Iterator[str]:
        kind, name = node["kind"], node["name"]
        if kind == "CXXRecordDecl" and not is_only_declared(node):
            yield from self.record(node)
        elif kind == "EnumDecl":
            yield from self.enum(node)
        elif kind == "TypeAliasDecl":
            yield f"SAME({name}, {type_of(node)});"
        elif kind == "VarDecl":
            yield from self.constant(node)
        elif kind == "CXXConstructorDecl":
            yield from self.constructor(node)
        elif kind == "UsingDecl":  # Only errors inherit their constructors.
            yield f"static_assert(std::is_constructible_v<{owner}, std::string>);"
        elif name in ("operator==", "operator<=>"):
            sign = "==" if name == "operator==" else "<"
            yield f"SAME(decltype(some<const {owner}&>() {sign} some<const {owner}&>()), bool);"
        elif kind in ("FunctionDecl", "CXXMethodDecl") and not node.get("explicitlyDeleted"):
            yield from self.function(node, owner, name)
        elif kind == "FunctionTemplateDecl":
            method = children(node, "CXXMethodDecl")[0]
            for line in self.function(method, owner, f"{name}<T>"):
                yield re.sub(r"\bT\b", "float", line)

    def record(self, node: Node) -> Iterator[str]:
        name = node["name"]
        yield f"struct Pinned{name} : {name} {{"
        for base in node.get("bases", []):
            yield f"static_assert(std::is_base_of_v<{type_of(base)}, {name}>);"
        fields = [one for one in public_members(node) if one["kind"] == "FieldDecl"]
        for field in fields:
            yield f"SAME(decltype({name}::{field['name']}), {type_of(field)});"
            if self.default_of(field) not in ("", "{}"):
                value = literally(self.default_of(field))
                yield self.says(f" {name} {{.* {field['name']} = {value}@")
        if fields and node["definitionData"].get("isAggregate"):
            yield from self.initialisers(name, fields)
        for member in public_members(node):
            yield from self.checks(member, name)
        yield "};"

    @staticmethod
    def initialisers(name: str, fields: list[Node]) -> Iterator[str]:
        names = [field["name"] for field in fields]
        values = [f"some<decltype({name}::{one})>()" for one in names]
        designated = [f".{one} = {value}" for one, value in zip(names, values, strict=True)]
        yield f"SAME(decltype({name}{{{', '.join(values)}}}), {name});"
        yield f"SAME(decltype({name}{{{', '.join(designated)}}}), {name});"
        yield f"static_assert(offsetof({name}, {names[0]}) == 0);"
        for before, after in itertools.pairwise(names):
            yield f"ADJACENT({name}, {before}, {after});"

    @staticmethod
    def enum(node: Node) -> Iterator[str]:
        scope = f"{node['name']}::" if "scopedEnumTag" in node else ""
        for number, value in enumerate(children(node, "EnumConstantDecl")):
            sign = ">=" if value["name"].endswith("Count") else "=="
            yield f"static_assert(static_cast<int>({scope}{value['name']}) {sign} {number});"

    def constant(self, node: Node) -> Iterator[str]:
        """An array may grow at its end, and a version may change."""
        name, value = node["name"], self.default_of(node)
        if "std::array" not in type_of(node):
            yield f"SAME(decltype({name}), {type_of(node)});"
            if not name.endswith("Version"):
                yield f"static_assert(equal({name}, {value}));"
        elif value.startswith("{{"):  # Each row is a name, and prose about it.
            rows = re.findall(r'\{("\w+"),', value)
            yield from (f"static_assert({name}[{i}].name == {one});" for i, one in enumerate(rows))
        else:
            items = enumerate(re.findall(r'"[^"]*"|[\w:]+', value))
            yield from (f"static_assert({name}[{i}] == {one});" for i, one in items)

    def argument_lists(self, node: Node) -> Iterator[list[str]]:
        """Each way to call it, from the fewest arguments to the most."""
        types: list[str] = []
        for parameter in children(node, "ParmVarDecl"):
            if "init" in parameter:
                yield list(types)
            if self.opaque & set(re.findall(r"\w+", type_of(parameter))):
                return
            types.append(type_of(parameter))
        yield types

    def constructor(self, node: Node) -> Iterator[str]:
        if node.get("explicitlyDeleted"):
            return
        name = node["name"]
        for types in self.argument_lists(node):
            yield f"SAME(decltype({name}({arguments_of(types)})), {name});"
            if not self.text_of(node).startswith("explicit"):
                yield f"SAME(decltype(implicitly<{name}>({{{arguments_of(types)}}})), {name});"

    def function(self, node: Node, owner: str, name: str) -> Iterator[str]:
        result = type_of(node).partition("(")[0].strip()
        parameters = children(node, "ParmVarDecl")
        signature = ", ".join([result, *map(type_of, parameters)])
        callee = address = f"{owner or 'headscope'}::{name}"
        form = "function"
        if node["kind"] == "CXXMethodDecl" and node.get("storageClass") != "static":
            is_const = type_of(node).endswith("const")
            form = f"const_method<{owner}>" if is_const else f"method<{owner}>"
            callee = f"some<{'const ' * is_const}{owner}&>().{name}"
        yield f"static_assert(Signature<{signature}>::{form}(&{address}));"
        for types in self.argument_lists(node):
            yield f"SAME(decltype({callee}({arguments_of(types)})), {result});"
        if defaults := [literally(self.default_of(one)) for one in parameters if "init" in one]:
            values = "".join(f"[^=@]*= {value}[,)]" for value in defaults)
            yield self.says(f" {node['name']}[(]{values}")


def namespaces_in(include: Path) -> Iterator[Node]:
    """One for each header, and each after those of the headers that it includes."""
    headers = sorted(include.glob("headscope/*.h"))
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=headscope"]
    text = subprocess.check_output(
        ["clang++", "-std=c++20", f"-I{include}", *dump, "-xc++", "-"],
        input="".join(f'#include "headscope/{path.name}"\n' for path in headers),
        text=True,
    )
    for part in re.findall(r"^\{$.*?^\}$", text, re.MULTILINE | re.DOTALL):
        node = json.loads(part)
        if node.get("name") == "headscope":
            yield node


def lines_for(include: Path) -> Iterator[str]:
    namespaces = list(namespaces_in(include))
    members = [member for namespace in namespaces for member in public_members(namespace)]
    defined = {one["name"] for one in members if not is_only_declared(one)}
    opaque = {one["name"] for one in members} - defined
    for namespace in namespaces:
        header = Header(Path(namespace["loc"]["file"]), opaque)
        yield f'\n#include "headscope/{header.name}"\nnamespace headscope::pinned {{'
        for member in public_members(namespace):
            if member["kind"] != "NamespaceDecl" and not is_only_declared(member):
                yield header.says(f" {member['name']}[ (]")
                yield from header.checks(member)
        yield "}"
    for path in sorted(include.glob("headscope/*.h")):
        yield f'\n#include "headscope/{path.name}"'
        for line in re.findall(r'#include "headscope/.*"', path.read_text()):
            yield Header(path, opaque).says(line)


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "include"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        include = Path(folder, "include")
        [version] = re.findall(r'kVersion = "(.*)"', (include / "headscope/version.h").read_text())
        lines = [
            f"// The C++ interface of {version} ({commit}), by scripts/pin_cpp_interface.py.",
            "// Never edit or regenerate it: if it does not compile, a released program will not.",
            "// clang-format off\n// NOLINTBEGIN",
            '#include "pinned.h"',
            *lines_for(include),
            "// NOLINTEND\n",
        ]
    with (ROOT / f"tests/fixtures/interface-{version}.cpp").open("x") as fixture:
        fixture.write("\n".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
