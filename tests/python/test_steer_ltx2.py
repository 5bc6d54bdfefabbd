"""Steering and the guidance diagnosis, through diffusers' real LTX-2 classes."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from diffusers.models.transformers import transformer_ltx2

import headscope as hs
from support import GRID, assert_close, assert_untouched, column, headscope, spy_on_sdpa
from test_capture_ltx2 import NO_GUIDANCE, inputs
from tiny_ltx2 import generate, make_pipeline, make_transformer

MODULES = {
    "video_self": "attn1",
    "video_text": "attn2",
    "audio_self": "audio_attn1",
    "audio_text": "audio_attn2",
    "audio_to_video": "audio_to_video_attn",
    "video_to_audio": "video_to_audio_attn",
}
SELF = "video_self,audio_self"


def joined(output):
    return torch.cat([part.flatten() for part in output[:2]])


def sample(model, *edits, **options):
    pipeline = make_pipeline(model)
    with hs.steer(pipeline, *edits):
        return joined(generate(pipeline, **{"grid": GRID, "steps": 2} | options))


def record(model, *edits, capture=None, **options):
    with hs.capture(model, quiet=True, **capture or {}) as run:
        sample(model, *edits, **options)
    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_skipping_all_heads_is_the_host_s_stg_and_computes_no_attention(dtype):
    model = make_transformer().to(dtype)
    expected = model(**inputs(dtype=dtype, spatio_temporal_guidance_blocks=[1]))
    with hs.steer(model, hs.Skip("1:all", stream=SELF)), torch.profiler.profile() as profile:
        assert torch.equal(joined(model(**inputs(dtype=dtype))), joined(expected))
    calls = [event for event in profile.events() if "flash_attention" in event.name]
    assert len(calls) == 10


def test_a_cross_modal_skip_is_the_host_s_isolation():
    model = make_transformer()
    expected = model(**inputs(isolate_modalities=True))
    with hs.steer(model, hs.Skip("all", stream="audio_to_video,video_to_audio")):
        assert torch.equal(joined(model(**inputs())), joined(expected))


def test_a_keep_mask_is_the_host_s_perturbation_mask():
    model = make_transformer()
    perturbed = {
        "spatio_temporal_guidance_blocks": [0],
        "perturbation_mask": torch.tensor([1.0, 0]),
    }
    expected = model(**inputs(batch=2, **perturbed))
    with hs.steer(model, hs.guidance.KeepMask([{}, {"video_self": 0, "audio_self": 0}], blocks=2)):
        assert torch.equal(joined(model(**inputs(batch=2))), joined(expected))


@pytest.mark.parametrize("stream", MODULES)
def test_vo_0_is_zeroing_the_head_s_columns(stream):
    model = make_transformer()
    ablated = copy.deepcopy(model)
    attention = getattr(ablated.transformer_blocks[0], MODULES[stream])
    attention.to_out[0].weight[:, attention.head_dim :] = 0
    assert torch.equal(sample(model, hs.Scale("0:1", vo=0, stream=stream)), sample(ablated))
    assert_untouched(model)


@pytest.mark.parametrize("stream", MODULES)
def test_a_freeze_is_the_dense_map_times_live_v(stream):
    model = make_transformer()
    with spy_on_sdpa() as maps, hs.capture(model, keep_qk="0:1", quiet=True) as run:
        model(**inputs(sigma=0.9))
    order = ["video_self", "audio_self", "video_text", "audio_text", *list(MODULES)[4:]]
    position, calls, sdpa = order.index(stream), [], F.scaled_dot_product_attention

    def frozen(**arguments):
        calls.append(output := sdpa(**arguments))
        if len(calls) == position + 1:
            output[:, 1] = maps[position][:, 1].float() @ arguments["value"][:, 1]
        return output

    with mock.patch.object(F, "scaled_dot_product_attention", frozen):
        expected = joined(model(**inputs()))
    with hs.steer(model, hs.Freeze("0:1", run, stream=stream)):
        assert_close(joined(model(**inputs())), expected, 1e-5)
    assert (joined(model(**inputs())) - expected).abs().max() > 1e-4


@pytest.fixture
def one_thread():
    """With more, PyTorch on some processors rounds a lone head otherwise than one of a batch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("passes", ["cond", "all"])
def test_transferring_a_run_into_itself_changes_nothing(passes):
    model = make_transformer()
    run = record(model, capture={"keep_qkv": "all:1", "passes": passes}, videos=2)
    edit = hs.Transfer("all", run, use="qkv", stream="all")
    assert torch.equal(sample(model, edit, videos=2), sample(model, videos=2))


def test_with_all_passes_the_others_take_the_source_s_cond():
    model = make_transformer()
    run = record(model, capture={"keep_qkv": "0:all"})
    only_cfg = NO_GUIDANCE | {"guidance_scale": 4.0, "audio_guidance_scale": 4.0}
    edit = hs.Transfer("0:all", run, use="qkv", stream="video_text", passes="all", steps=0)
    outputs = []
    hook = model.transformer_blocks[0].attn2.to_out[0].register_forward_pre_hook
    hook(lambda _, arguments: outputs.append(arguments[0]))
    sample(model, edit, **only_cfg)
    assert torch.equal(*outputs[0])
    assert not torch.equal(*outputs[1])


def test_stg_by_head_replaces_the_host_s_and_works_where_that_does_not():
    able, unable = make_transformer(), make_transformer(perturbed_attn=False)
    expected = sample(able, spatio_temporal_guidance_blocks=[0])
    for model in (able, unable):
        assert torch.equal(sample(model, hs.STG("0:all", stream=SELF)), expected)
    one_head = sample(unable, hs.Skip("0:1", passes="perturbed"))
    assert torch.equal(sample(able, hs.STG("0:1")), one_head)
    assert not torch.equal(one_head, sample(unable))


def test_untargeted_heads_keep_their_bits_and_extra_calls_are_left_alone():
    model = make_transformer(heads=4).bfloat16()
    attention = model.transformer_blocks[0].attn1
    seen = []
    attention.to_out[0].register_forward_pre_hook(lambda _, given: seen.append(given[0][0]))
    model(**inputs(dtype=torch.bfloat16))
    extra = torch.randn(1, 4, 5, 16)
    plain_extra = F.scaled_dot_product_attention(extra, extra, extra)
    attention.to_q.register_forward_hook(
        lambda *_: seen.append(F.scaled_dot_product_attention(extra, extra, extra))
    )
    steering = hs.steer(model, hs.Scale("0:0", qk=2, vo=3), hs.Skip("0:3", keep=0.5))
    with pytest.warns(hs.SteerWarning, match="besides its own"), steering:
        model(**inputs(dtype=torch.bfloat16))
    assert torch.equal(seen[1], plain_extra)
    same = [
        torch.equal(a, b) for a, b in zip(seen[0].chunk(4, 1), seen[2].chunk(4, 1), strict=True)
    ]
    assert same == [False, True, True, False]


def test_a_reference_s_weight_is_a_bias_of_ln_w():
    model = make_transformer()
    positions = model.rope.prepare_video_coords(1, *GRID, "cpu")
    arguments = inputs(appended=24, video_coords=positions.repeat(1, 1, 2, 1))
    mask = torch.rand(2, 3, 4)
    weights = torch.ones(48, 48)
    weights[:24, 24:] = 0.5 * mask.flatten()
    weights[24:, :24] = weights[:24, 24:].T
    # diffusers computes (1 - m) * -10000, so in float64 this m gives ln w.
    model.double()
    arguments = {name: x.double() if torch.is_tensor(x) else x for name, x in arguments.items()}
    expected = model(**arguments, video_self_attention_mask=1 + weights.double().log()[None] / 1e4)
    with hs.steer(model, hs.Reference(mask, 0.5)), hs.capture(model, quiet=True) as run:
        assert_close(joined(model(**arguments)), joined(expected), 1e-5)
    assert run.metrics()[0]["extra"] < 0.35

    with hs.capture(model, quiet=True) as run:
        model(**arguments, video_self_attention_mask=weights[None])
    assert run.metrics()[0]["extra"] == 0
    [finding] = hs.guidance.diagnose(run).findings
    assert "soft attention mask acted as a hard one" in finding


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (hs.Scale("2:0"), "0-1"),
        (hs.Skip("0:0", stream="video_text"), r"Scale\(vo=0\)"),
        (hs.Skip("0:0", stream="audio_to_video"), r"all heads.*Scale\(vo=0\)"),
        (hs.Skip("0:0", stream="audio_self", zone=(0, 0, 1, 1)), "are audio"),
    ],
)
def test_wrong_targets_are_refused_before_the_model_runs(edit, words):
    with pytest.raises(hs.Error, match=words), hs.steer(make_transformer(), edit):
        pytest.fail("the block was entered")


def test_a_missing_step_of_the_source_is_refused_before_any_block_runs():
    model = make_transformer()
    run = record(model, capture={"keep_qk": "1:0"})
    model.transformer_blocks[0].register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    with pytest.raises(hs.Error, match="1:0 at step 2"):
        sample(model, hs.Freeze("1:0", run), steps=3)


def test_a_backend_that_bypasses_an_edit_is_an_error():
    bypass = mock.patch.object(transformer_ltx2, "dispatch_attention_fn", lambda q, *_, **__: q)
    with bypass, pytest.raises(hs.Error, match="video_self block 1, so it was not edited"):
        sample(make_transformer(), hs.Scale("1:0", vo=0))


def test_the_diagnosis_gives_what_ran_and_the_size_of_each_term(tmp_path):
    model = make_transformer()
    outputs = []
    model.register_forward_hook(
        lambda _, __, given, output: outputs.append(given["hidden_states"] - output[0]),
        with_kwargs=True,
    )
    options = {"guidance_scale": 4.0, "stg_scale": 0.5, "modality_scale": 3.0}
    record(model, capture={"blocks": 0, "streams": "ca"}, **options).save(tmp_path / "run")
    diagnosis = hs.guidance.diagnose(hs.load(tmp_path / "run"))
    assert diagnosis.findings == []

    rows = diagnosis.rows[:4]
    assert column(rows, "sigma") == [1] * 4
    (uncond, cond), [perturbed], [isolated] = outputs[:3]
    terms = [3 * (cond - uncond), 0.5 * (cond - perturbed), 2 * (cond - isolated)]
    assert_close(column(rows[1:], "video_term"), [term.norm() / cond.norm() for term in terms])
    assert column(rows, "skipped") == [
        "none",
        "none",
        "video_self 1:all; audio_self 1:all",
        "audio_to_video 0-1:all; video_to_audio 0-1:all",
    ]
    assert rows[0]["ran"] == "all streams 0-1"
    assert rows[2]["ran"].startswith("video_self,audio_self 0;")
    assert f"{rows[1]['video_term']:.4f}" in headscope(f"guidance {tmp_path / 'run'}").stdout


def test_the_diagnosis_says_when_a_pass_had_no_effect(tmp_path):
    model = make_transformer(perturbed_attn=False)
    prompt = torch.randn(1, 12, 16)
    run = record(model, prompt_embeds=prompt, negative_prompt_embeds=prompt)
    cfg, stg, cause = hs.guidance.diagnose(run).findings
    assert "uncond pass (CFG) had no effect at step 0-1" in cfg
    assert "perturbed pass (STG) had no effect" in stg
    assert "perturbed_attn=False" in cause
    run.save(tmp_path / "run")
    assert stg in headscope(f"inspect {tmp_path / 'run'}").stdout

    diagnosis = hs.guidance.diagnose(record(model, hs.STG("1:0")))
    assert diagnosis.findings == []
    assert diagnosis.rows[2]["skipped"] == "video_self 1:0"
