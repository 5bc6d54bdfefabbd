"""From "these heads look temporal" to "these heads make the motion", on a miniature of LTX-2.

Usage: python examples/demo.py [FOLDER]
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch

import headscope as hs
import miniature
import routing

NOTE = "A miniature of LTX-2, trained on moving shapes. It shows nothing about the real model."

# The rule and the seeds were fixed before any effect was measured.
CANDIDATES = 4
FINDING_SEEDS = range(100, 104)
TESTING_SEEDS = range(16)

SHOWN_SEEDS = (0, 1)


def survey_heads(model: Any) -> hs.Run:
    with hs.capture(model, streams="video_self", maps="none", quiet=True) as run:
        miniature.sample(model, FINDING_SEEDS)
    return run


def clips(model: Any, seed: int, effect: dict[str, Any]) -> dict[str, Any]:
    shown = {" ".join(miniature.prompt_of(seed).words()): miniature.sample(model, seed)[0]}
    for name, heads in (("candidates off", effect["heads"]), ("controls off", effect["controls"])):
        with hs.steer(model, hs.Scale(heads, vo=0)):
            shown[name] = miniature.sample(model, seed)[0]
    return shown


def verdict(effect: dict[str, Any]) -> str:
    return (
        f"Switching off the {CANDIDATES} most temporal heads ({effect['heads']}) changes the "
        f"motion by {effect['score']:.4f}; as many control heads from the same blocks "
        f"({effect['controls']}) change it by {effect['control']:.4f}. That is a factor of "
        f"{effect['ratio']:.1f}, over {len(TESTING_SEEDS)} seeds that played no part in choosing."
    )


def write_effects(effect: dict[str, Any], path: Path) -> None:
    effects = {
        "candidates": effect["score"],
        "controls": effect["control"],
        "ratio": effect["ratio"],
        "candidate_heads": effect["heads"],
        "control_heads": effect["controls"],
        "seeds": list(TESTING_SEEDS),
        "candidates_by_seed": effect["by_seed"],
        "controls_by_seed": effect["control_by_seed"],
    }
    path.write_text(json.dumps(effects, indent=2) + "\n")


def write_report(model: Any, survey: hs.Run, result: Any, folder: Path) -> Path:
    [effect] = result
    prompt = miniature.prompt_of(SHOWN_SEEDS[0])
    words = {word: [prompt.words().index(word)] for word in (prompt.colour, prompt.direction)}
    kept = {"keep_qkv": effect["heads"], "keep_streams": "video_self"}
    with hs.capture(model, probes={"video_text": words}, note=NOTE, quiet=True, **kept) as run:
        [video] = miniature.sample(model, SHOWN_SEEDS[0])
    run.save(folder / "run.safetensors")

    shape = video.amax(-1) > 0.6  # The background is darker.
    zone = hs.zone(run, shape, threshold=0.3)
    over_frames = {"frames": video, "frame_mode": "all", "cell_size": 96}
    parts = {
        "Do the most temporal heads make the motion?": [
            verdict(effect),
            *(clips(model, seed, effect) for seed in SHOWN_SEEDS),
        ],
        "How they were found": [
            "They have the highest tube over four other seeds, which these two heatmaps show. "
            "The rest of the report is of the first clip.",
            hs.plot.metrics(survey, "tube", title="Attention on the same place in other frames"),
            hs.roles(survey).plot(),
            hs.point_probe(run, (2, 2, 3)).plot(**over_frames | {"cell_size": 56}),
        ],
        "Which heads look at the shape?": [
            zone.plot(),
            hs.plot.key_map(run, targets=zone[:2], **over_frames),
        ],
        "Where do the words act?": hs.word_maps(run).plot(**over_frames),
        "Can words be sent to a place and a time?": routing.report_part(),
    }
    title = "A miniature of LTX-2"
    return run.report(folder / "report.html", title=title, frames=video, parts=parts)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print(NOTE)
    model = miniature.load()
    survey = survey_heads(model)
    most_temporal = survey.metrics(mean_steps=True, sort="tube", top=CANDIDATES)
    result = hs.sweep(
        model,
        lambda seed: miniature.sample(model, seed),
        groups=[most_temporal],
        score="motion",
        seeds=TESTING_SEEDS,
    )
    write_effects(result[0], folder / "effects.json")
    report = write_report(model, survey, result, folder)
    print(f"\n{verdict(result[0])}\n\nOpen {report} in a browser.")


if __name__ == "__main__":
    torch.set_num_threads(1)  # With matrices this small, more threads only wait for each other.
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo"))
