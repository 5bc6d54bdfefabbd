"""A run file the size of a whole LTX-2 profile, written straight from docs/run-format.md.

Capturing it would take hours on a CPU. Its numbers are noise, which is the worst case for PNG.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

BLOCKS, HEADS, STEPS, GRID = 48, 32, 8, (16, 22, 40)
TOKENS = math.prod(GRID)
CHUNK = 65536


def record_row(step: int, stream: int, block: int, mean_steps: int) -> list[int]:
    stage = evaluation = cond = row = causal = 0
    site = [stage, step, evaluation, cond, stream, block, row]
    all_heads, no_heads = 0, 1
    return [*site, TOKENS, TOKENS, causal, mean_steps, all_heads, no_heads, no_heads]


def checksums(array: np.ndarray) -> np.ndarray:
    data = array.tobytes()
    sums = [zlib.crc32(data[start : start + CHUNK]) for start in range(0, len(data), CHUNK)]
    return np.array(sums, np.uint32).view(np.int32)


def write_large_run(
    path: Path, maps: str, seed: int = 0, steps: int = STEPS, streams: int = 1
) -> None:
    """`maps` is "mean", "steps" or "none", as in a capture."""
    random = np.random.default_rng(seed)
    records = [
        record_row(step, stream, block, steps if maps == "mean" and step == 0 else 0)
        for step, stream, block in np.ndindex(steps, streams, BLOCKS)
    ]
    arrays = {"metrics": random.random((len(records), HEADS, 15), dtype=np.float32)}
    if maps == "mean":
        noise = random.random((streams * BLOCKS, HEADS, TOKENS), dtype=np.float32)
        arrays |= {
            "mean.key_map": noise / noise.sum(-1, keepdims=True),
            "mean.query_map": 1 - noise,
        }
    if maps == "steps":
        noise = random.random((len(records), HEADS, TOKENS), dtype=np.float32).astype(np.float16)
        arrays |= {"key_map": 2 * noise, "query_map": 1 - noise}

    tensors = {
        "records": np.array(records, dtype=np.int32),
        "record_values": np.array([[1 - record[1] / steps, 0] for record in records]),
    }
    for name, stack in arrays.items():
        tensors[f"{name}.0"] = stack
        tensors[f"{name}.0.owners"] = np.arange(len(stack), dtype=np.int32).repeat(2).reshape(-1, 2)
    for name, tensor in list(tensors.items()):
        is_stack = name.endswith(".0")
        tensors[f"{name}.crc"] = np.stack([*map(checksums, tensor if is_stack else [tensor])])
    index = {
        "info": {"note": "noise, for the benchmark"},
        "complete": True,
        "sample": None,
        "warnings": [],
        "stages": [{"video": {"grid": GRID, "extra": [0, 0]}, "audio": None}],
        "head_lists": [list(range(HEADS)), []],
        "arrays": {f"{name}.0": name for name in arrays},
    }
    save_file(tensors, path, {"headscope_format": "1", "headscope_index": json.dumps(index)})
