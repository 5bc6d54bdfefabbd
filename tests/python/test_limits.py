"""Files that claim too much are refused, in 2 GB of memory. Odd paths work as plain ones."""

import json
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import headscope as hs
from recorded import record
from support import ROOT

RUN = ROOT / "tests/fixtures/format1-ltx.safetensors"


def refusal(*words):
    capped = ["sh", "-c", 'ulimit -v 2000000; exec "$0" "$@"', ROOT / "build/bin/headscope"]
    done = subprocess.run([*capped, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    return done.stderr


def tensors(count):
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    return json.dumps({str(number): entry for number in range(count)})


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (lambda: "{" + " " * 33_000_000 + "}", "over the limit of 32000000"),
        (lambda: '{"a":' + "[" * 1_000_000, "nested over 64 deep"),
        (lambda: '{"a":[' + "{}," * 10_000_000 + "0]}", "over 4000000 values"),
        (lambda: tensors(100_001), "100001 tensors, over the limit"),
        (lambda: tensors(100_000), "not a Headscope run"),
    ],
)
def test_headers(header, words, tmp_path):
    text = header().encode()
    (tmp_path / "file").write_bytes(struct.pack("<Q", len(text)) + text)
    assert words in refusal("inspect", tmp_path / "file")


def vast_traces(index):
    trace = index["guidance"]["traces"][0] | {"skipped": [["self", "0-9999", [*range(9999)]]]}
    index["guidance"]["traces"] = [trace]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda index: index["stages"][0]["video"].update(grid=[999] * 3), "over the limit"),
        (vast_traces, "more entries than the limit"),
    ],
)
def test_indices(spoil, words, tmp_path):
    with safe_open(RUN, "np") as file:
        metadata = file.metadata()
    spoil(index := json.loads(metadata["headscope_index"]))
    save_file(load_file(RUN), tmp_path / "file", metadata | {"headscope_index": json.dumps(index)})
    assert words in refusal("report", tmp_path / "file")


def test_records_that_share_their_metrics_cannot_multiply_the_heads(tmp_path):
    with safe_open(RUN, "np") as file:
        metadata = file.metadata()
    index = json.loads(metadata["headscope_index"])
    index["head_lists"] = [[*range(10_000)] for _ in index["head_lists"]]
    save_file(load_file(RUN), tmp_path / "file", metadata | {"headscope_index": json.dumps(index)})
    assert "more heads than it can hold" in refusal("roles", tmp_path / "file")


def test_damage_to_the_index_is_found(tmp_path):
    record().save(path := tmp_path / "run")
    path.write_bytes(path.read_bytes().replace(b"[3,4,6]", b"[3,6,4]"))
    assert "index fails its checksum" in refusal("inspect", path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_recipe_as_windows_saves_it(encoding, tmp_path):
    (tmp_path / "runs").mkdir()
    run, path = record(keep_qk="0:1"), tmp_path / "recipe.json"
    run.save(tmp_path / "runs" / "é🦊.safetensors")
    hs.save_recipe(hs.Freeze("0:1", run), path)
    expected = repr(hs.load_recipe(path))
    text = path.read_text("utf-8").replace("runs/", r"runs\\").replace("\n", "\r\n")
    path.write_bytes((text if encoding == "utf-8-sig" else "\ufeff" + text).encode(encoding))
    assert repr(hs.load_recipe(path)) == expected


def test_an_image_is_refused_by_the_size_that_it_claims(tmp_path):
    path = tmp_path / "mask.png"
    Image.new("L", (8, 8)).save(path)
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    assert "over the limit of 64 million" in refusal("zone", RUN, "--mask", path)


def test_damage_is_found_in_the_head_that_is_read_and_spares_the_others(tmp_path):
    path, run = tmp_path / "run", record(grid=(3, 30, 30), keep_qk="0:all", steps=0)
    run.save(path)
    file = bytearray(path.read_bytes())
    file[file.index(run.kept(0, 1)["q"][-1].tobytes())] ^= 1
    path.write_bytes(file)
    damaged = hs.load(path)
    assert np.array_equal(damaged.kept(0, 0)["q"], run.kept(0, 0)["q"])
    with pytest.raises(hs.Error, match=r"'q\.\d' fails its checksum"):
        damaged.kept(0, 1)


def test_paths_in_any_script_give_the_same_results(tmp_path):
    results = []
    for name in ("plain", "my files (2) 狐 Ünï ضوء 🦊"):
        folder = tmp_path / name
        folder.mkdir()
        run = record(keep_qk="0:1", memory_budget=0, spill_dir=folder)
        run.save(folder / f"{name}.safetensors")
        mask = folder / f"{name}.png"
        Image.fromarray(np.tri(32, 48, dtype="u1") * 255).save(mask)
        hs.save_recipe(hs.Freeze("0:1", run, zone=mask), folder / f"{name}.json")
        line = [ROOT / "build/bin/headscope", "zone", run.path, "--mask", mask]
        zone = subprocess.run(line, capture_output=True, check=True).stdout
        results.append((zone, repr(hs.load_recipe(folder / f"{name}.json"))))
    assert results[0] == results[1]
