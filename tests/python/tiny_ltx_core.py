"""A small model and pipeline of Lightricks' real classes, for ltx_core 1.0 and 1.2 alike."""

import json
from types import SimpleNamespace

import torch
from ltx_core.components.diffusion_steps import EulerDiffusionStep, Res2sDiffusionStep
from ltx_core.components.guiders import MultiModalGuider, MultiModalGuiderParams
from ltx_core.components.noisers import GaussianNoiser
from ltx_core.components.patchifiers import AudioPatchifier, VideoLatentPatchifier
from ltx_core.guidance import perturbations
from ltx_core.model.transformer import LTXModelConfigurator, Modality, X0Model
from ltx_core.tools import AudioLatentTools, VideoLatentTools
from ltx_core.types import AudioLatentShape, VideoLatentShape
from ltx_pipelines.utils import helpers, samplers
from safetensors.torch import save_file

IS_1_2 = hasattr(perturbations.BatchedPerturbationConfig, "from_masks")
if IS_1_2:
    from ltx_core.batch_split import BatchSplitAdapter
    from ltx_pipelines.utils import blocks, denoisers, types
else:
    from ltx_pipelines.utils.model_ledger import ModelLedger

GRID = (2, 3, 4)
SIGMAS = torch.tensor([1.0, 0.7, 0.4, 0.0])
GUIDED = {"cfg_scale": 3.0, "stg_scale": 1.0, "stg_blocks": [1], "modality_scale": 2.0}
CONFIG = {
    "transformer": {
        "num_layers": 2,
        "num_attention_heads": 4,
        "attention_head_dim": 8,
        "cross_attention_dim": 32,
        "audio_num_attention_heads": 4,
        "audio_attention_head_dim": 4,
        "audio_cross_attention_dim": 16,
        "caption_proj_before_connector": True,
        "apply_gated_attention": True,
        "rope_type": "split",
        # The configurator insists on these.
        "dropout": 0.0,
        "attention_bias": True,
        "activation_fn": "gelu-approximate",
        "num_embeds_ada_norm": 1000,
        "use_linear_projection": False,
        "only_cross_attention": False,
        "cross_attention_norm": True,
        "double_self_attention": False,
        "upcast_attention": False,
        "standardization_norm": "rms_norm",
        "norm_elementwise_affine": False,
        "qk_norm": "rms_norm",
        "positional_embedding_type": "rope",
        "use_audio_video_cross_attention": True,
        "share_ff": False,
        "av_cross_ada_norm": True,
        "use_middle_indices_grid": True,
    }
}


def make_model():
    torch.manual_seed(0)
    if hasattr(LTXModelConfigurator, "from_config"):
        model = LTXModelConfigurator.from_config(CONFIG)
    else:
        model = LTXModelConfigurator.from_metadata({"config": CONFIG})
    for name, parameter in model.named_parameters():
        if "scale_shift_table" in name:
            parameter.data.normal_(std=0.5)
    return model.eval()


def texts(seed, videos=1):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(videos, 7, width, generator=generator) for width in (32, 16)]


def states(grid=GRID, videos=1, conditionings=()):
    video = VideoLatentTools(VideoLatentPatchifier(1), VideoLatentShape(videos, 128, *grid), 24)
    audio = AudioLatentTools(AudioPatchifier(1), AudioLatentShape(videos, 8, 9, 16))
    video_state, audio_state = (
        tools.create_initial_state("cpu", torch.float32) for tools in (video, audio)
    )
    for item in conditionings:
        video_state = item.apply_to(video_state, video)
    noiser = GaussianNoiser(torch.Generator().manual_seed(1))
    return noiser(video_state), noiser(audio_state)


def modalities(sigma=0.5, **options):
    return [
        Modality(
            latent=state.latent,
            sigma=torch.full((len(text),), sigma),
            timesteps=state.denoise_mask * sigma,
            positions=state.positions,
            context=text,
            attention_mask=state.attention_mask,
        )
        for state, text in zip(states(**options), texts(2, options.get("videos", 1)), strict=True)
    ]


def perturbed(*rows):
    """Each row is a dict from the name of a perturbation to its blocks."""
    configs = [
        perturbations.PerturbationConfig(
            [
                perturbations.Perturbation(perturbations.PerturbationType[name], chosen)
                for name, chosen in row.items()
            ]
        )
        for row in rows
    ]
    return perturbations.BatchedPerturbationConfig(configs, *[2, "cpu", torch.float32] * IS_1_2)


def guiders(videos, negative_seed=3, **scales):
    params = MultiModalGuiderParams(**scales)
    return [MultiModalGuider(params, text) for text in texts(negative_seed, videos)]


def denoise(model, grid=GRID, videos=1, res2s=False, max_batch_size=1, **scales):
    """Through the package's own sampling loops. The result is both latents, flattened."""
    if not isinstance(model, X0Model):
        model = X0Model(model)
    loop = samplers.res2s_audio_video_denoising_loop if res2s else samplers.euler_denoising_loop
    stepper = Res2sDiffusionStep() if res2s else EulerDiffusionStep()
    if IS_1_2:
        denoiser = denoisers.GuidedDenoiser(*texts(2, videos), *guiders(videos, **scales))
        rest = [BatchSplitAdapter(model, max_batch_size), denoiser]
    else:
        rest = [
            helpers.multi_modal_guider_denoising_func(
                *guiders(videos, **scales), *texts(2, videos), model
            )
        ]
    options = {"model_dtype": torch.float32} if res2s else {}
    result = loop(SIGMAS, *states(grid, videos), stepper, *rest, **options)
    return torch.cat([state.latent.flatten() for state in result])


def make_pipeline(folder):
    """Like the real two-stage ones, less the text encoder and the VAE. Call its `generate`."""
    path = str(folder / "checkpoint.safetensors")
    weights = {f"model.diffusion_model.{name}": x for name, x in make_model().state_dict().items()}
    save_file(weights, path, {"config": json.dumps(CONFIG)})
    cpu = torch.device("cpu")
    if IS_1_2:
        stage = blocks.DiffusionStage.from_checkpoint(path, torch.float32, cpu)
        pipeline = SimpleNamespace(stage=stage)
    else:
        pipeline = SimpleNamespace(model_ledger=ModelLedger(torch.float32, cpu, path))

    def run_stage(grid, **scales):
        if not IS_1_2:
            return denoise(pipeline.model_ledger.transformer(), grid, **scales)
        video, audio = (types.ModalitySpec(text) for text in texts(2))
        denoiser = denoisers.GuidedDenoiser(*texts(2), *guiders(1, **scales))
        size = (32 * grid[2], 32 * grid[1], 8 * grid[0] - 7, 24)
        noiser = GaussianNoiser(torch.Generator().manual_seed(1))
        return pipeline.stage(denoiser, SIGMAS, noiser, *size, video, audio)[0].latent.flatten()

    pipeline.generate = lambda: [run_stage(GRID, **GUIDED), run_stage((2, 6, 8))]
    return pipeline
