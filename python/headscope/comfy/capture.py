"""Nodes that record runs, and hand them on."""

from collections.abc import Iterable
from typing import Annotated, Any

from .. import _core
from .._base.options import index_text, targets_text
from .._core import Error, indices_below
from ..guidance import diagnose
from ._comfyui import executing
from ._inputs import PASSES_HELP, TARGETS_HELP, Model, NodeId, Store
from ._model import has_cross_attention, head_counts, heads_named, idle_host, spread_over
from ._nodes import choice, hidden, never_cached, node, socket, switch, text, whole
from ._ordering import capture_name, upstream
from ._patch import Capture, patched, without_patch
from ._stores import STORES, SamplerCall, digest_of, store_version
from .probes import parse_words

_CAPTURE_OUTPUTS = {"patched_model": "MODEL", "handle": "STRING"}
_HEADS_HELP = "all, or a list such as 8,12,16 or 8-16."
_TARGET_BLOCKS, _FULL_BLOCKS = "0,8,16,24,32,40,47", "8,16,24,32,40"
_BLOCKS_HELP = f"{_HEADS_HELP} The default is spread over the blocks of any model."
_STEPS_HELP = "all, or a list of the sampler's steps from 0, such as 0,3 or 4-."

StoreName = Annotated[str, text("", "Where the run is kept. Blank names it after this node.")]
Trigger = Annotated[
    Any, socket("*", "Link the sampler's latent or a handle, so that this runs after it.")
]
Latent = Annotated[dict[str, Any], socket("LATENT", "A sampler's output.")]


def _with_capture(
    model: Any, name: str, node_id: str | None, options: dict[str, Any], **more: Any
) -> tuple[Any, str]:
    capture = Capture(capture_name(name, node_id or len(STORES.calls)), options, **more)
    host = idle_host(model)
    _core.Recorder(capture.native_options(), host.streams, "{}", host.block_lists)  # Checks them.
    return patched(model, capture), capture.name


def _widened(selection: str, named: Iterable[int], numbers: Iterable[int]) -> str:
    more = sorted(set(numbers).difference(named))
    return f"{selection},{index_text('numbers', more)}" if more else selection


@node("LTXAttentionCaptureSetup", "Setup Capture", _CAPTURE_OUTPUTS)
def setup_capture(
    model: Model,
    capture_sa: Annotated[bool, switch(True, "Record the video's self-attention.")],
    capture_ca: Annotated[bool, switch(True, "Record the video's attention on the text.")],
    target_blocks: Annotated[str, text(_TARGET_BLOCKS, _BLOCKS_HELP)],
    target_heads: Annotated[str, text("all", _HEADS_HELP)],
    capture_steps: Annotated[str, text("all", _STEPS_HELP)],
    store_mode: Annotated[
        str,
        choice(
            "reduced full_fp16 hybrid",
            "Keeps q and k, which give any full map, for no heads, all, or some.",
        ),
    ],
    full_blocks: Annotated[str, text(_FULL_BLOCKS, "For hybrid: the blocks that keep q and k.")],
    full_targets: Annotated[
        str, text("", f"For hybrid: only these of their blocks. {TARGETS_HELP}", multiline=True)
    ],
    map_downsample: Annotated[int, whole(1, 1, 64, "Pools a single token's map when it is drawn.")],
    capture_qkv: Annotated[
        bool, switch(False, "Keep q, k and v of qkv_targets, for QKV Transfer.")
    ],
    qkv_targets: Annotated[str, text("", TARGETS_HELP, multiline=True)],
    store_name: StoreName,
    reset_store: Annotated[bool, switch(True, "Off, each queue adds its run as a further stage.")],
    *,
    node_id: NodeId,
) -> tuple[Any, str]:
    """Records metrics and maps of each step while the model samples. The video does not change."""
    if capture_ca and not has_cross_attention(model):  # The text lies in the self-attention.
        capture_sa, capture_ca = True, False
    streams = ",".join(name for name, wanted in (("sa", capture_sa), ("ca", capture_ca)) if wanted)
    if not streams:
        raise Error("capture_sa and capture_ca are both off; to capture nothing, bypass this node")
    if target_blocks == _TARGET_BLOCKS:
        target_blocks = spread_over(model, target_blocks)
        full_blocks = (
            spread_over(model, full_blocks) if full_blocks == _FULL_BLOCKS else full_blocks
        )
    blocks, heads = target_blocks.strip() or "all", target_heads.strip() or "all"
    captured = heads_named(model, f"{blocks}:{heads}")
    with_qk = captured if store_mode == "full_fp16" else []
    if store_mode == "hybrid":
        named = heads_named(model, full_targets)
        count = len(head_counts(model))
        whole_blocks = set(indices_below(full_blocks, count) if full_blocks.strip() else [])
        whole_blocks -= {block for block, _ in named}
        with_qk = named + [(block, head) for block, head in captured if block in whole_blocks]
    with_v = heads_named(model, qkv_targets) if capture_qkv else []
    kept = with_qk + with_v
    options = {
        "streams": streams,
        "blocks": _widened(blocks, (block for block, _ in captured), (block for block, _ in kept)),
        "heads": _widened(heads, (head for _, head in captured), (head for _, head in kept)),
        "steps": capture_steps.strip() or "all",
        "keep_qk": targets_text("full_targets", with_qk),
        "keep_qkv": targets_text("qkv_targets", with_v),
        "maps": "steps",
    }
    return _with_capture(
        model, store_name, node_id, options, resets=reset_store, map_downsample=map_downsample
    )


@node("HeadscopeCapture", "Capture (all streams)", _CAPTURE_OUTPUTS)
def capture(
    model: Model,
    streams: Annotated[
        str, text("all", "all, or names such as video_self,audio_self,audio_to_video.")
    ],
    blocks: Annotated[str, text("all", _HEADS_HELP)],
    heads: Annotated[str, text("all", _HEADS_HELP)],
    steps: Annotated[str, text("all", _STEPS_HELP)],
    passes: Annotated[str, text("cond", PASSES_HELP)],
    sample: Annotated[
        int, whole(0, 0, 65536, "Queries a head: 256 is fast, with error bars. 0 is exact.")
    ],
    maps: Annotated[
        str, choice("mean steps none", "Key and query maps as a mean, or for each step.")
    ],
    keep_qk: Annotated[
        str, text("", f"For probes and Head Freeze. {TARGETS_HELP}", multiline=True)
    ],
    keep_qkv: Annotated[str, text("", f"For QKV Transfer. {TARGETS_HELP}", multiline=True)],
    words: Annotated[
        str, text("", "For Word Maps of all heads: fox=2 | snow=5-6, from Find Words.")
    ],
    store_name: StoreName,
    *,
    audit: Annotated[
        int, whole(0, 0, 4096, "For the node Audit: the queries to check a head, such as 64.")
    ],
    keep_output: Annotated[str, text("", f"For Patch Heads. {TARGETS_HELP}", multiline=True)],
    node_id: NodeId,
) -> tuple[Any, str]:
    """Records any streams and passes, audio and cross-modal ones too, exactly or from a sample."""
    lists = {"streams": streams, "blocks": blocks, "heads": heads, "steps": steps, "passes": passes}
    options: dict[str, Any] = {name: value for name, value in lists.items() if value.strip()}
    options |= {"sample": sample or None, "maps": maps, "keep_qk": keep_qk, "keep_qkv": keep_qkv}
    options["keep_output"] = keep_output
    if probes := parse_words(words):
        options["probes"] = {
            "text": {name: _core.IndexList(keys, "token") for name, keys in probes.items()}
        }
    return _with_capture(model, store_name, node_id, options, audit=audit)


def _video_of(latent: dict[str, Any]) -> Any:
    samples = latent["samples"]
    return samples.unbind()[0] if samples.is_nested else samples


def _call_that_made(
    latent: dict[str, Any], calls: list[SamplerCall], before: set[str]
) -> SamplerCall:
    """By the latent's values, or if a node has changed them since, by the links of this queue."""
    digest = digest_of(_video_of(latent))
    same = [call for call in calls if call.digest == digest]
    linked = [call for call in calls if call.prompt_id == executing()[0] and call.node_id in before]
    # A capture does not change the video, so several calls may have made the same one.
    for matches in ([call for call in same if call.node_id in before], same, linked):
        if matches:
            return matches[-1]
    raise Error(
        "no captured run made this latent. Link the output of a sampler whose model comes from "
        "Setup Capture; if ComfyUI took it from its cache, change the seed to sample again"
    )


@node("HeadscopeCollect", "Collect Run", {"handle": "STRING", "latent": "LATENT"})
def collect(
    latent: Latent,
    *,
    store_name: Annotated[str, text("", "Which capture, if the model has several.")],
    earlier_stages: Annotated[
        str | None, text("", "The handle of an earlier sampler's Collect Run.", forceInput=True)
    ],
    prompt: Annotated[dict[str, Any] | None, hidden("PROMPT")],
    node_id: NodeId,
) -> tuple[str, dict[str, Any]]:
    """The run of the sampler that made a latent. Viewers linked to it run after sampling."""
    calls = [call for call in STORES.calls if store_name.strip() in ("", call.name)]
    last = _call_that_made(latent, calls, upstream(prompt or {}, node_id))
    before = upstream(prompt or {}, last.node_id)
    earlier = [
        call.run
        for call in calls[: calls.index(last)]
        if (call.name, call.prompt_id) == (last.name, last.prompt_id) and call.node_id in before
    ]
    if not last.resets and (store := STORES.find(last.name)) is not None:
        earlier = [part for part in store.parts if part is not last.run]
    if earlier_stages:
        earlier = list(STORES.get(earlier_stages).parts)
    if last.fault and not earlier:
        raise Error(last.fault)
    return STORES.publish(f"{last.name}@{(last.digest or '')[:6]}", [*earlier, last.run]), latent


def _inspected(trigger: object, store_handle: str) -> tuple[str, Any]:
    is_handle = isinstance(trigger, str) and STORES.find(trigger) is not None
    handle = STORES.get(
        trigger if isinstance(trigger, str) and is_handle and not store_handle else store_handle
    )
    return handle, handle.run()


@node(
    "LTXAttentionStoreInspect",
    "Store Inspect",
    {"store_summary": "STRING"},
    is_output=True,
    version=store_version("store_handle"),
)
def inspect_store(trigger: Trigger, *, store_handle: Store) -> str:
    """What a run holds, and what made it."""
    name, run = _inspected(trigger, store_handle)
    return f"store     {name}\n{run}"


@node(
    "LTXQKVStoreInspect",
    "QKV Store Inspect",
    {"store_summary": "STRING"},
    is_output=True,
    version=store_version("store_handle"),
)
def inspect_kept(trigger: Trigger, *, store_handle: Store) -> str:
    """The heads whose q, k and v a run keeps."""
    name, run = _inspected(trigger, store_handle)
    kept = _core.kept_table(run._native)
    return f"store {name}\n" + (kept.text("table") if kept.rows() else "It keeps no q, k or v.")


@node(
    "HeadscopeDiagnosis",
    "Guidance Diagnosis",
    {"summary": "STRING", "steps": "STRING"},
    version=store_version("store_handle"),
)
def diagnosis(store_handle: Store) -> tuple[str, str]:
    """What each guidance pass skipped, how large its term was, and whether it had any effect."""
    run = STORES.get(store_handle).run()
    return repr(diagnose(run)), _core.guidance_table(run._native).text("table")


@node(
    "HeadscopeFreeStore",
    "Free Store",
    {"freed": "STRING"},
    is_output=True,
    version=never_cached,
)
def free_store(
    store_handle: Annotated[str, text("all", "A store's name, or all.")], *, trigger: Trigger
) -> str:
    """Forgets stores. A run that ComfyUI has cached as a node's output goes with that cache."""
    return ", ".join(STORES.free(store_handle))


@node(
    "LTXLatentDims",
    "Latent Dims",
    dict.fromkeys(("num_frames", "latent_height", "latent_width"), "INT"),
)
def latent_dims(latent: Latent) -> tuple[int, ...]:
    """The frames, rows and columns of a video latent."""
    shape = _video_of(latent).shape
    return tuple(shape[2:]) if len(shape) == 5 else (1, *shape[-2:])


@node("LTXResetPatches", "Reset Patches", {"clean_model": "MODEL"})
def reset_patches(model: Model) -> Any:
    """The model without Headscope's captures and edits. Bypassing a node does the same for it."""
    return without_patch(model)
