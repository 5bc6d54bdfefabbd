"""Pictures: the numbers behind them, their pixels and their text."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

import headscope as hs
from recorded import VIDEO, dense, focus, record, row_entropy
from support import assert_close

BOX = (0, 0, 0.5, 0.5)
SVG = "{http://www.w3.org/2000/svg}"
PICTURES = {
    "metrics": hs.plot.metrics,
    "evolution": hs.plot.evolution,
    "key map": hs.plot.key_map,
    "query map": hs.plot.query_map,
    "text keys": lambda run, **style: hs.plot.key_map(run, stream="cross", **style),
    "grid": hs.plot.grid,
    "compare": lambda run, **style: hs.compare(run, run).plot(**style),
    "zone": lambda run, **style: hs.zone(run, BOX).plot(**style),
}


@pytest.fixture(scope="module")
def run():
    return record()


def key_maps():
    """[block and head, frame, row, column], with uniform attention as 1."""
    return 72 * dense().mean((0, 3)).reshape(-1, *VIDEO)


def texts(figure):
    return [text.text for text in ElementTree.fromstring(figure.svg()).iter(f"{SVG}text")]


def bare_grid(run, **options):
    """The grey levels of a grid's cells, from 0 to 1, as [block, head, row, column]."""
    options = {"labels": False, "padding": 0, "upsample": 1, "colormap": "gray"} | options
    pixels = hs.plot.grid(run, **options).array()[..., 0] / 255
    return pixels.reshape(2, -1, 3, 6).transpose(2, 0, 1, 3)


@pytest.mark.parametrize("name", PICTURES)
def test_png_svg_and_array_are_one_picture(run, tmp_path, name):
    figure = PICTURES[name](run, title="A title")
    pixels = figure.array()
    for suffix in ("png", "svg", "npy"):
        figure.save(tmp_path / f"picture.{suffix}")
    assert (np.asarray(Image.open(tmp_path / "picture.png")) == pixels).all()
    assert (np.asarray(Image.open(io.BytesIO(figure._repr_png_()))) == pixels).all()
    assert_close(np.load(tmp_path / "picture.npy"), figure.values, 0)
    root = ElementTree.parse(tmp_path / "picture.svg").getroot()
    assert (int(root.get("height")), int(root.get("width"))) == pixels.shape[:2]
    assert texts(figure)[0] == "A title"
    assert figure.array(scale=2).shape[:2] == (2 * pixels.shape[0], 2 * pixels.shape[1])
    assert len(np.unique(pixels[10:36, :80])) > 30, "the title is anti-aliased"
    for edge in (pixels[:4], pixels[-4:], pixels[:, :4], pixels[:, -4:]):
        assert (edge == 255).all(), "nothing is cut off"


@pytest.mark.parametrize("name", PICTURES)
def test_markup_in_a_title_stays_text(run, name):
    title = "</text><script>&\"é'"
    figure = PICTURES[name](run, title=title + "\x00\ud800")
    assert title in texts(figure)[0]
    assert "<script" not in figure.svg()


def test_a_heatmap_has_real_numbers_on_its_axes_and_its_range_on_its_bar():
    entropy = row_entropy(dense()).mean((0, 3))[[0, 2], 1:]
    figure = hs.plot.metrics(record(blocks="0,2", heads=1))
    assert_close(figure.values, entropy)
    written = texts(figure)
    assert written[written.index("block") - 3 : written.index("block")] == ["0", "2", "1"]
    numbers = [float(text) for text in written[written.index("head") + 1 : -1]]
    assert_close([min(numbers), max(numbers)], [entropy.min(), entropy.max()], 1e-3)


def test_a_heatmap_has_blocks_across_and_heads_down(run):
    figure = hs.plot.metrics(run, cell_size=30, colormap="gray")
    cells = ElementTree.fromstring(figure.svg()).findall(f"{SVG}rect[@height='30']")
    pixels = figure.array()
    places = sorted((int(cell.get("x")), int(cell.get("y"))) for cell in cells)
    levels = [pixels[y + 15, x + 15, 0] / 255 for x, y in places]
    assert_close(
        levels, ((figure.values - figure.values.min()) / np.ptp(figure.values)).ravel(), 0.01
    )


def test_missing_values_are_hatched_and_have_a_legend(run):
    figure = hs.plot.metrics(run, targets="0:all | 1:1")
    assert np.isnan(figure.values).tolist() == [[False, False], [True, False]]
    assert "no value" in texts(figure)
    assert "no value" not in texts(hs.plot.metrics(run))
    hatched = bare_grid(run, targets="0:all | 1:1 | 2:all")[1, 0]
    assert len(np.unique(hatched)) == 2


def test_evolution(run):
    figure = hs.plot.evolution(run, "entropy", blocks=1, width=500, height=300)
    assert_close(figure.values, row_entropy(dense()).mean(-1)[:, 1].T)
    assert figure.array().shape == (300, 500, 3)
    assert {"step", "entropy", "1:0", "1:1"} <= set(texts(figure))


@pytest.mark.parametrize(
    ("frame_mode", "reduce"),
    [
        ("mean", lambda maps: maps.mean(1, keepdims=True)),
        ("avg", lambda maps: maps.mean(1, keepdims=True)),
        ("max", lambda maps: maps.max(1, keepdims=True)),
        ("first", lambda maps: maps[:, :1]),
        ("all", lambda maps: maps),
        ("sequence", lambda maps: maps),
        ("0,2", lambda maps: maps[:, [0, 2]]),
        (1, lambda maps: maps[:, 1:2]),
    ],
)
def test_frame_modes(run, frame_mode, reduce):
    sharpness = focus(dense()).mean(0).reshape(-1, *VIDEO)
    assert_close(hs.plot.key_map(run, frame_mode=frame_mode).values, reduce(key_maps()))
    assert_close(hs.plot.query_map(run, frame_mode=frame_mode).values, reduce(sharpness))
    difference = hs.plot.grid(run, "diff", frame_mode=frame_mode)
    relative = sharpness / sharpness.mean((1, 2, 3), keepdims=True)
    assert_close(difference.values, reduce(key_maps() - relative))
    assert difference.pages == (3 if frame_mode == "sequence" else 1)


@pytest.mark.parametrize(
    ("normalize", "axes"),
    [("per_cell", (2, 3)), ("per_block", (1, 2, 3)), ("per_head", (0, 2, 3)), ("global", None)],
)
def test_the_grid_s_cells_under_each_normalisation(run, normalize, axes):
    maps = key_maps().reshape(3, 2, 3 * 4, 6)
    expected = (maps - maps.min(axes, keepdims=True)) / np.ptp(maps, axes, keepdims=True)
    assert_close(bare_grid(run, normalize=normalize, frame_mode="all"), expected, 0.005)


def test_a_percentile_ends_the_colours_early(run):
    maps = key_maps().mean(1).reshape(3, 2, 4, 6)
    expected = (maps - maps.min()) / (np.quantile(maps, 0.9) - maps.min())
    assert_close(bare_grid(run, normalize="global", percentile=0.9), expected.clip(0, 1), 0.005)


@pytest.mark.parametrize(
    "name", ["viridis", "inferno", "magma", "plasma", "hot", "turbo", "coolwarm"]
)
def test_colour_maps_are_the_published_ones(run, name):
    options = {"labels": False, "padding": 0, "upsample": 1, "frame_mode": "all"}
    levels = hs.plot.grid(run, colormap="gray", **options).array()[..., 0]
    colours = hs.plot.grid(run, colormap=name, **options).array()
    assert_close(colours / 255, matplotlib.colormaps[name](levels)[..., :3], 5.5 / 255)


def test_maps_lie_over_the_frames_that_they_stand_for():
    brightness = np.arange(17) * 10 + 5
    video = np.broadcast_to(brightness[:, None, None], (17, 30, 54)).astype(np.uint8)
    figure = hs.plot.maps(
        np.zeros(VIDEO), frames=video, frame_mode="sequence", opacity=0, cell_size=50
    )
    for page, frame in enumerate([0, 4, 12]):
        is_frame = (figure.array(page) == brightness[frame]).all(-1)
        assert (is_frame.sum(1) >= 90).sum() == 50, "it has the video's shape, not the grid's"


def test_a_sequence_is_saved_as_numbered_files(run, tmp_path):
    written = hs.plot.grid(run, frame_mode="sequence").save(tmp_path / "grid.png")
    assert written == [tmp_path / f"grid_00{page}.png" for page in range(3)]
    assert sorted(tmp_path.iterdir()) == written


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_of_a_sampled_run_says_so(name):
    assert "sampled at 36 queries" in " ".join(texts(PICTURES[name](record(sample=36))))


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda run: hs.plot.metrics(run, colormap="jet"), "jet.*viridis"),
        (lambda run: hs.plot.metrics(run, blocks=5), "0-2.*blocks="),
        (lambda run: hs.plot.metrics(run, "tube", stream="cross"), "self-attention"),
        (lambda run: hs.plot.metrics(run, percentile=98), "such as 0.98"),
        (lambda run: hs.plot.key_map(run, frame_mode=3), "0-2"),
        (lambda run: hs.plot.key_map(run, step=1), "maps='steps'"),
        (lambda run: hs.plot.key_map(run, stream="cross", frames=np.ones((9, 9))), "no grid"),
        (lambda run: hs.plot.grid(run, "diff", stream="cross"), "self-attention"),
        (
            lambda run: hs.plot.grid(run, upsample=64, frame_mode="all").png(scale=16),
            "over the limit",
        ),
        (lambda run: hs.plot.evolution(run, step=1), "leave out step"),
        (lambda run: hs.plot.metrics(run).save("picture.jpg"), ".png, .svg or .npy"),
        (lambda run: hs.plot.metrics(run).png(1), "page"),
        (lambda run: hs.plot.metrics("run.safetensors"), "hs.load"),
    ],
)
def test_mistakes(run, ask, words):
    with pytest.raises(hs.Error, match=words):
        ask(run)


def test_an_unknown_option_is_named(run):
    with pytest.raises(TypeError, match="unexpected keyword argument 'cmap'"):
        hs.plot.metrics(run, cmap="hot")


def test_panels_follow_the_order_of_a_ranking(run):
    figure = hs.plot.key_map(run, targets=[(2, 0), (0, 1)])
    assert_close(figure.values[:, 0], key_maps()[[4, 1]].mean(1))


def test_frames_of_another_video_get_a_warning(run):
    with pytest.warns(hs.AnalysisWarning, match="has 9 frames.*made for 17"):
        hs.plot.key_map(run, frames=np.zeros((9, 40, 60)))


@pytest.mark.parametrize(("low", "label"), [(3e-18, "0 to 80"), (0.05, "0.05 to 80")])
def test_a_negligible_end_of_a_range_is_written_as_zero(low, label):
    assert f">{label}<" in hs.plot.maps(np.array([[[[low, 80]]], [[[1, 2]]]])).svg()
