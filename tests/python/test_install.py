"""Installing without a compiler, and upgrading. test_packaging.py does both with a real wheel."""

import fnmatch
import sys

import pytest
from packaging.tags import sys_tags

from installing import (
    NAME,
    PortablePython,
    add_program,
    attempt,
    copy_pack,
    make_former_wheel,
    make_wheel,
    run,
)
from support import ROOT

BUILD = """
import sys
sys.path.insert(0, "scripts/backend")
import headscope_backend as backend
backend.get_requires_for_build_wheel()
print(backend.build_wheel("."))
"""
UPGRADE = {path.name: path.read_text() for path in (ROOT / "scripts/upgrade").glob("*.p*")}
FILES = UPGRADE | {"headscope/__init__.py": "age = 'new'"}


@pytest.fixture
def portable(tmp_path):
    return PortablePython(tmp_path / "python_embeded")


@pytest.fixture
def pack(tmp_path):
    return copy_pack(tmp_path / "custom nodes 狐")


def test_the_newest_wheel_that_fits_is_taken(portable, pack):
    make_former_wheel(pack / "wheels")
    make_wheel(pack / "wheels", FILES, version="0.11.0", tag="cp312-abi3-win_arm64")
    older = make_wheel(pack / "wheels", FILES, version="0.9.0")
    newer = make_wheel(pack / "wheels", FILES, version="0.10.0")
    assert portable.run("-c", BUILD, cwd=pack) == f"{newer.name}\n"
    assert portable.run("-c", BUILD, cwd=pack, HEADSCOPE_WHEEL=older) == f"{older.name}\n"


def test_with_no_wheel_and_no_compiler_pip_shows_three_lines(portable, pack):
    run(ROOT / "scripts/name-repository.sh", "https://example.org/headscope", cwd=pack)
    status, printed = portable.attempt("-m", "pip", "install", "-r", "requirements.txt", cwd=pack)
    assert status == 1
    shown = printed.split("[3 lines of output]\n")[1].splitlines()[:3]
    why, what, where = (line.strip() for line in shown)
    assert why.endswith("there is no wheel, and there is no C++ compiler to build one.")
    assert what.endswith("from https://example.org/headscope/releases.")
    assert str(pack / "wheels") in where

    ours = "abi3" if sys.version_info >= (3, 12) else f"cp3{sys.version_info.minor}"
    fitting = [f"{NAME}-0.1.0-{tag}.whl" for tag in sys_tags() if tag.abi == ours]
    assert fnmatch.filter(fitting, what.split()[1])


def damaged(folder):
    wheel = make_wheel(folder, FILES)
    wheel.write_bytes(wheel.read_bytes()[:100])
    return wheel


@pytest.mark.parametrize(
    ("make", "objection"),
    [
        (make_former_wheel, "is of an older Headscope"),
        (lambda folder: make_wheel(folder, FILES, tag="cp39-cp39-win32"), "another Python"),
        (lambda folder: make_wheel(folder, FILES, version="new"), "is not named as a wheel"),
        (lambda folder: make_wheel(folder, FILES, version="0.1.0"), "older Headscope than this"),
        (damaged, "is damaged"),
    ],
)
def test_a_wheel_that_cannot_be_used_is_named(portable, pack, make, objection):
    wheel = make(pack / "wheels")
    for variables, lines in (({}, 3), ({"HEADSCOPE_WHEEL": wheel}, 1)):
        status, printed = portable.attempt("-c", BUILD, cwd=pack, **variables)
        assert (status, len(printed.splitlines())) == (1, lines)
        assert wheel.name in printed
        assert objection in printed


def test_what_else_a_build_lacks_is_named(portable, pack, tmp_path):
    assert "lacks the headers" in portable.attempt("-c", BUILD, cwd=pack, CXX="/bin/echo")[1]
    add_program(tmp_path, "c++", "echo 'no developer tools were found'; exit 1")
    assert "no C++ compiler" in attempt(sys.executable, "-c", BUILD, cwd=pack, PATH=tmp_path)[1]


def test_with_a_compiler_an_old_wheel_or_an_unwanted_one_is_passed_over(pack):
    compiles = BUILD.replace("backend.get_requires_for_build_wheel()", "").replace(
        'backend.build_wheel(".")', "backend.given_wheel(), backend.missing_tool(None)"
    )
    make_former_wheel(pack / "wheels")
    assert run(sys.executable, "-c", compiles, cwd=pack) == "None None\n"
    make_wheel(pack / "wheels", FILES)
    assert run(sys.executable, "-c", compiles, cwd=pack, HEADSCOPE_WHEEL="none") == "None None\n"


def test_upgrading_leaves_no_second_copy(portable, tmp_path):
    for wheel in (make_former_wheel(tmp_path), make_wheel(tmp_path, FILES)):
        portable.run("-m", "pip", "install", wheel)
    assert portable.headscopes() == [NAME]
    assert portable.run("-c", "import headscope; print(headscope.age)") == "new\n"
    assert not (portable.site / "headscope/gone").exists()
    assert not list(portable.site.glob("*.pth"))
    assert list(portable.executable.parent.glob("**/bin/headscope"))

    portable.run("-m", "pip", "uninstall", "--yes", NAME)
    assert not list(portable.site.glob("*headscope*"))


def test_the_other_project_called_headscope_stays(portable, tmp_path):
    theirs = make_wheel(tmp_path, {"headscope/theirs.py": ""}, name="headscope", summary="Other")
    for wheel in (theirs, make_wheel(tmp_path, FILES)):
        portable.run("-m", "pip", "install", wheel)
    assert portable.headscopes() == ["headscope", NAME]
    assert (portable.site / "headscope/theirs.py").exists()
