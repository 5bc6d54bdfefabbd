"""`help()` shows every public name's options and an example, and the examples run."""

import doctest
import inspect
import itertools
import re
import typing
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

import headscope as hs
import recorded
from support import Model, tokens

PASSES_KEYWORDS_ON = {"sweep"}  # To the user's own function, which may take any.
NEEDS_A_CHECKPOINT = re.compile(r"\b(pipeline|decoder|import_toolkit)\b")


def classes_in(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("headscope."):
        return [] if annotation.__module__ == "headscope._core" else [annotation]
    return [found for part in typing.get_args(annotation) for found in classes_in(part)]


def public_things():
    """By name: what the modules list, the classes that those give, and the members of classes."""
    found = {}
    waiting = [getattr(hs, name) for name in hs.__all__]
    for thing in waiting:
        function = thing.fget if isinstance(thing, property) else thing
        name = getattr(function, "__qualname__", None) or function.__name__
        if getattr(function, "__module__", None) in ("headscope.plot", "headscope.guidance"):
            name = f"{function.__module__.removeprefix('headscope.')}.{name}"
        if name in found:
            continue
        found[name] = thing
        if inspect.ismodule(thing):
            waiting += [getattr(thing, member) for member in thing.__all__]
        elif inspect.isclass(thing):
            members = [getattr(thing, member) for member in dir(thing) if member[0] != "_"]
            members += [thing.__call__] if "__call__" in vars(thing) else []
            waiting += [one for one in members if is_own_member(one)]
        else:
            waiting += classes_in(inspect.signature(function).return_annotation)
    return found


def is_own_member(member):
    return inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)


PUBLIC = public_things()


def test_the_classes_of_results_count_as_public():
    assert {"ZoneRanking.mask", "HeadRows.targets", "plot.maps", "Decoder.load"} <= PUBLIC.keys()


def test_every_public_name_has_an_example():
    lacking = {name for name, thing in PUBLIC.items() if "Example:" not in (thing.__doc__ or "")}
    assert not lacking


def test_no_signature_hides_its_keywords():
    functions = {
        name: thing.__init__ if inspect.isclass(thing) else thing for name, thing in PUBLIC.items()
    }
    del functions["Edit"]  # Users make only its subclasses.
    hiding = {
        name
        for name, function in functions.items()
        if inspect.isfunction(function) or inspect.ismethod(function)
        if inspect.getfullargspec(inspect.unwrap(function)).varkw
    }
    assert hiding == PASSES_KEYWORDS_ON


@pytest.fixture(scope="module")
def runs():
    options = {"keep_qkv": "all", "probes": {"cross": {"fox": [2], "snow": [5]}}}
    with torch.no_grad():
        return recorded.record(0, **options), recorded.record(1)


@pytest.fixture
def names(runs, tmp_path, monkeypatch):
    """What an example may use without making it, and the files that it may read."""
    monkeypatch.chdir(tmp_path)
    runs[0].save("run.safetensors")
    face = np.zeros((64, 96), np.uint8)
    face[16:48, 32:80] = 255
    Image.fromarray(face).save("face.png")
    model = Model()
    return {
        "hs": hs,
        "np": np,
        "torch": torch,
        "warnings": warnings,
        "run": runs[0],
        "other": runs[1],
        "model": model,
        "latents": tokens(72),
        "generate": lambda seed: model(tokens(72, seed=seed), tokens(7)),
        "video": np.full((17, 64, 96, 3), 128, np.uint8),
    }


class ShownOutput(doctest.OutputChecker):
    """An example need not show its output, but what it shows must be right."""

    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


def runnable_part(name):
    statements = doctest.DocTestParser().get_examples(PUBLIC[name].__doc__ or "")
    return list(itertools.takewhile(lambda x: not NEEDS_A_CHECKPOINT.search(x.source), statements))


@pytest.mark.parametrize("name", [name for name in PUBLIC if runnable_part(name)])
def test_an_example_runs(name, names):
    example = doctest.DocTest(runnable_part(name), names, name, None, None, None)
    runner = doctest.DocTestRunner(ShownOutput(), False, doctest.NORMALIZE_WHITESPACE)
    complaints = []
    assert runner.run(example, out=complaints.append).failed == 0, "".join(complaints)
