"""Draws the pictures of the README and of the manual.

Usage: python examples/gallery.py [FOLDER]
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright
from skimage import data

import demo
import dinov2
import headscope as hs
import miniature
import planted
import routing
import tiny_ltx2
import video
from miniature import pairs
from miniature.clips import FRAMES

PAGE_WIDTH = 1440  # Fits the demo's three figures in a row.
CAT_EYES = [(0.30, 0.28, 0.47, 0.50), (0.63, 0.36, 0.78, 0.55)]


def eye_mask(width: int, height: int) -> np.ndarray:
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    inside = [
        (x > left) & (x < right) & (y > top) & (y < low) for left, top, right, low in CAT_EYES
    ]
    return np.any(inside, axis=0)


def trained_figures(run: hs.Run, photograph: Image.Image) -> dict[str, hs.Figure]:
    eyes = hs.zone(run, eye_mask(*photograph.size))
    point = hs.point_probe(run, (0, 6, 9), blocks=11)
    coffee = dinov2.profile_photograph(Image.fromarray(data.coffee()).resize(photograph.size))
    against_coffee = hs.compare(run, coffee, "entropy", mode="relative_pct")
    return {
        "compare": against_coffee.plot(title="Entropy on a cat (A) and on a cup of coffee (B)"),
        "query-map": hs.plot.query_map(run, targets=eyes[:3], frames=photograph),
        "metrics": hs.plot.metrics(run, "spatial_dist_mean"),
        "zone": eyes.plot(title="Which heads look at the cat's eyes?"),
        "key-map": hs.plot.key_map(run, targets=eyes[:3], frames=photograph),
        "point": point.plot(frames=photograph, percentile=0.99),
        "grid": hs.plot.grid(run, upsample=3, percentile=0.99),
    }


def video_figures() -> dict[str, hs.Figure]:
    model = planted.Model()
    words = {word: planted.PROMPT.index(word) for word in ("ball", "grass", "sky")}
    run = planted.record(model, probes={"cross": words})
    one_of_each = [model.heads_with(habit)[0] for habit in planted.HABITS]
    over_video = {"frames": planted.video(), "frame_mode": "all", "cell_size": 77}
    return {
        "words": hs.word_maps(run).plot(normalize="global", **over_video),
        "evolution": hs.plot.evolution(run, "entropy_norm", targets=one_of_each),
    }


def audio_figure() -> hs.Figure:
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(heads=4))
    with hs.capture(pipeline, keep_qk="1:0-2", quiet=True) as run:
        tiny_ltx2.generate(pipeline, grid=(5, 8, 12), steps=2)
    return hs.region_probe(run, (0, 0, 0.5, 0.5)).plot(height=320)


def guidance_figures() -> dict[str, hs.Figure]:
    stg, isolated = ("video_self", "audio_self"), ("audio_to_video", "video_to_audio")
    samples = [{}, dict.fromkeys(stg, 28), dict.fromkeys(isolated, "all")]
    weights = hs.guidance.reference_weights(planted.ball_masks(), planted.GRID, strength=0.8)
    return {
        "keep-mask": hs.guidance.KeepMask(samples).plot(),
        "reference": hs.guidance.plot_weights(weights, frames=planted.video(), cell_size=77),
    }


def photograph_report(run: hs.Run, photograph: Image.Image, path: Path) -> None:
    """Paints a zone over the eyes, opens the best head and selects the ranking."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = run.report(
            Path(folder) / "report.html", title="DINOv2 on a cat", frames=photograph
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1085})
        page.goto(report.as_uri())
        page.select_option("#metric", "spatial_dist_mean")
        page.select_option("#tool", "box")
        canvas = page.locator("#zone-canvas").bounding_box()

        def move_to(x: float, y: float) -> None:
            page.mouse.move(canvas["x"] + x * canvas["width"], canvas["y"] + y * canvas["height"])

        for left, top, right, low in CAT_EYES:
            move_to(left + 0.02, top + 0.04)
            page.mouse.down()
            move_to(right - 0.02, low - 0.04)
            page.mouse.up()
        for rank in (2, 1, 0):
            page.locator("#zone-ranking input").nth(rank).click()
        page.locator("#zone-ranking button").first.click()
        page.screenshot(path=path)


def photograph_example(write_report: Callable[[Path], object], path: Path) -> None:
    """The first two parts of the report that an example writes into a folder."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_report(Path(folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": PAGE_WIDTH, "height": 1600}, reduced_motion="reduce"
        )
        page.goto(Path(folder, "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        last = page.locator("#parts section").nth(1).bounding_box()
        area = {"x": 0, "y": 0, "width": PAGE_WIDTH, "height": last["y"] + last["height"] + 10}
        page.screenshot(path=path, clip=area)


def draw_routes(folder: Path) -> None:
    """The demo's clips as one animation, and its picture of the first prompt's attention."""
    model, side, gap = pairs.load(), 144, 12
    trials = [routing.try_wishes(model, wish_of) for wish_of in routing.WISHES.values()]
    routing.shares_of_attention(model, trials[0]).save(folder / "shares.png")
    pages = [Image.new("RGB", (4 * (side + 2 * gap), side + 44), "white") for _ in range(FRAMES)]
    for frame, page in enumerate(pages):
        pen = ImageDraw.Draw(page)
        for place, trial in enumerate(trials):
            left = gap + place * 2 * (side + 2 * gap)
            pen.text((left, 4), trial.wishes[trial.shown].text, "black", font_size=12)
            for name, clips in trial.clips.items():
                pixels = (255 * clips[trial.shown, frame]).byte().numpy()
                page.paste(Image.fromarray(pixels).resize((side, side), Image.NEAREST), (left, 24))
                pen.text((left, side + 27), name, "gray", font_size=12)
                left += side + gap
    pages[0].save(
        folder / "routes.gif", save_all=True, append_images=pages[1:], duration=350, loop=0
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    photograph = dinov2.load_photograph()
    run = dinov2.profile_photograph(photograph)
    figures = trained_figures(run, photograph) | video_figures() | {"region": audio_figure()}
    figures |= guidance_figures()
    figures["tutorial-tube"] = hs.plot.metrics(demo.survey_heads(miniature.load()), "tube")
    for name, figure in figures.items():
        figure.save(folder / f"{name}.png")
    draw_routes(folder)
    photograph_report(run, photograph, folder / "report.png")
    photograph_example(demo.main, folder / "demo.png")
    photograph_example(video.main, folder / "video.png")
    print(f"Wrote {len(figures) + 5} pictures in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "docs/pictures"))
