"""Model families: what is known of a kind of model, as data. Frameworks give steps and passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._core import Error, Stream
from .prompts import FindTemplate

Arguments: TypeAlias = Mapping[str, Any]
FindSegments: TypeAlias = Callable[[Any, Arguments], Any]


@dataclass(frozen=True)
class Family:
    """Describes a kind of model, so that capture, edits, hooks and sweeps need no more arguments.

    Attributes:
        name: What runs call it.
        classes: The model's classes, or their names. Subclasses count too. A name may say in which
            package, as in "diffusers.WanTransformer3DModel".
        blocks: The paths of the model's lists of blocks, such as ["transformer_blocks"]. Blocks
            are numbered through them in order. Without any, they are found as in an unknown model.
        attentions: For each stream, the path of its module within a block, or several that are
            tried in turn; "" is the block itself. Besides "self" and "cross", any name makes a
            further cross-attention, such as "cross_audio". Streams that share a module are its
            calls, in this order.
        segments: Given the model and the arguments of a forward by name, returns the parts of its
            sequence as capture's `segments` takes them; or a `Layout`, or one for each batch row;
            or None if they are not known.
        refiners, text_refiners: Those of `blocks` that prepare only the grid, or only the text.
        sigma: Given those arguments, returns the noise level from 1 to 0, for calls that no
            pipeline makes.
        guided_batch: The passes of the two halves, if its pipelines guide within one batch.
        latent_axes: A letter for each axis of its latents, as a sweep's `output_axes` takes them.
        template: Tells `word_tokens` what its pipelines put around a prompt.
        denoised: Given a forward's latent, its output and its sigma, returns the clean latent that
            they predict. `attribute` scores that, or else the output itself.

    Example:
        >>> family = hs.Family(
        ...     "MyDiT",
        ...     classes=["MyTransformer"],
        ...     blocks=["layers"],
        ...     attentions={"self": "attn", "cross": "cross_attn"},
        ...     segments=lambda model, given: {"grid": given["latent"].shape[2:]},
        ... )
    """

    name: str
    classes: Sequence[type | str]
    blocks: Sequence[str] = ()
    attentions: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    segments: FindSegments | None = None
    refiners: Sequence[str] = ()
    text_refiners: Sequence[str] = ()
    sigma: Callable[[Arguments], float] | None = None
    guided_batch: tuple[str, str] | None = None
    latent_axes: str = ""
    template: FindTemplate | None = None
    denoised: Callable[[Any, Any, float], Any] | None = None

    def __post_init__(self) -> None:
        for name in ("classes", "blocks", "refiners", "text_refiners"):  # One may be given bare.
            if isinstance(value := getattr(self, name), str | type):
                object.__setattr__(self, name, (value,))
        if taken := [one for one in map(Stream.named, self.attentions) if one.names_its_tokens]:
            raise Error(f"the stream {taken[0].name} is LTX-2's; give the family's another name")
        if bool(self.blocks) != bool(self.attentions):
            raise Error("a family takes blocks= and attentions= together")
        if strays := {*self.refiners, *self.text_refiners}.difference(self.blocks):
            raise Error(f"the refiner {min(strays)} must be among the family's blocks too")

    @property
    def _is_joint(self) -> bool:
        """Whether the prompt lies in the self-attention's sequence."""
        return self.template is not None and "cross" not in self.attentions


def sigma_from(name: str, noisiest: float, cleanest: float = 0) -> Callable[[Arguments], float]:
    """For a model whose argument `name` is a time that runs evenly between those two."""

    def sigma(given: Arguments) -> float:
        # Conditioning tokens have a cleaner time of their own.
        return float(((given[name].float() - cleanest) / (noisiest - cleanest)).max())

    return sigma


_families: dict[str, Family] = {}


def register_family(family: Family) -> None:
    """Makes a family known to this process. It replaces one of its name, and precedes all others.

    Example:
        >>> hs.register_family(hs.Family("MyDiT", ["MyTransformer"], ["layers"], {"self": "attn"}))
    """
    if not isinstance(family, Family):
        raise Error(f"register_family takes a hs.Family, and not a {type(family).__name__}")
    _families.pop(family.name, None)
    _families[family.name] = family


def is_a(instance: object, *classes: type | str) -> bool:
    """Also by name, so that no host's package need be imported."""
    for base in type(instance).__mro__:
        package = base.__module__.partition(".")[0]
        if any(one in classes for one in (base, base.__name__, f"{package}.{base.__name__}")):
            return True
    return False


def family_of(model: object) -> Family | None:
    return next((one for one in reversed(_families.values()) if is_a(model, *one.classes)), None)
