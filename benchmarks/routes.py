"""What four routes add to a joint attention of 14,080 tokens, and to one block of LTX-2."""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import torch
from bench import HEAD_SIZE, Sdpa, peak_tensor_bytes, seconds, verdict
from block import GRID as BLOCK_GRID
from block import TEXT_TOKENS, make_forward

import headscope as hs

TEXT, GRID, HEADS = 512, (16, 16, 53), 8
ROUTES = [
    hs.Route(tokens="1-8", zone=(0, 0, 0.5, 1), outside=0),
    hs.Route(tokens="9-20", zone=(0.5, 0, 1, 1), outside=0),
    hs.Route(tokens="21-30", frames=(0, 7), fade=4, outside=0),
    hs.Route(tokens="31-32", weight=1.5),
]


def joint_sequence(rounds: int) -> None:
    tensors = list(torch.randn(3, 1, TEXT + math.prod(GRID), HEADS, HEAD_SIZE))
    model = Sdpa()

    def plain() -> None:
        model(*tensors)

    def routed() -> None:
        with hs.steer(model, ROUTES, segments={"text": TEXT, "grid": GRID}):
            plain()

    ratio = statistics.median(seconds(routed) / seconds(plain) for _ in range(rounds))
    copies = sum(tensor.nbytes for tensor in tensors)
    added = (peak_tensor_bytes(routed) - peak_tensor_bytes(plain)) / 1e6
    print(f"Four routes at {tensors[0].shape[1]:,} tokens, {HEADS} heads, float32")
    print(f"  time, x plain SDPA       {ratio:8.3f}  {verdict(ratio, 1.15, '1.15')}")
    print(f"  added memory, MB         {added:8.0f}  q, k and v have {copies / 1e6:.0f}")
    beyond = max(added - copies / 1e6, 0)
    print(f"  besides copies of those  {beyond:8.0f}  {verdict(beyond, 100, '100')}")


def ltx2_block(rounds: int) -> None:
    """A forward drifts by more than routes cost, so the text attentions are clocked apart."""
    model, forward = make_forward(BLOCK_GRID, HEAD_SIZE, TEXT_TOKENS)
    spent: list[float] = []

    def in_text_attention(run: Callable[[], object]) -> tuple[float, float]:
        spent.clear()
        return seconds(run), sum(spent)

    def clocked(call: hs.AttentionCall) -> torch.Tensor:
        start = time.perf_counter()
        output = call.attend()
        spent.append(time.perf_counter() - start)
        return output

    shares = []
    for _ in range(rounds):
        with hs.hook(model, clocked, stream="video_text,audio_text"):
            whole, plain = in_text_attention(forward)
            with hs.steer(model, ROUTES):
                _, routed = in_text_attention(forward)
        shares.append((routed - plain) / whole)
    share = statistics.median(shares)
    print(f"One float32 block of LTX-2 at {math.prod(BLOCK_GRID):,} tokens")
    print(f"  added time, x the block  {share:8.3f}  {verdict(share, 0.02, '0.02')}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    joint_sequence(rounds)
    ltx2_block(rounds)


if __name__ == "__main__":
    main()
