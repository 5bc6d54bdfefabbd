"""Numbers the blocks of an unknown model from its structure, never from the order of its calls."""

import inspect
import re

from torch import nn

from .._core import BlockKind, BlockList, Stream

CONTEXT_NAMES = ("context", "encoder_hidden_states", "key_value_states", "memory")
"""Arguments that give a cross-attention its keys."""

_ATTENTION_CLASS = re.compile(r"Attention|Attn")
_CROSS_NAME = re.compile(r"cross|attn2|encdec|encoder_attn|multihead_attn", re.IGNORECASE)
_LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def _calls_sdpa(module: nn.Module) -> bool:
    code = getattr(type(module).forward, "__code__", None)
    return code is not None and "scaled_dot_product_attention" in code.co_names


def _takes_context(module: nn.Module) -> bool:
    """Whether its `forward` has room for a second sequence."""
    if getattr(module, "is_cross_attention", None) is False:
        return False
    after_input = list(inspect.signature(type(module).forward).parameters.values())[2:]
    return any(
        parameter.name in CONTEXT_NAMES
        or (
            parameter.default is parameter.empty
            and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        )
        for parameter in after_input
    )


class Blocks:
    """Each attention module is a block, in module order. A pair in one layer shares its number if
    the second can be a cross-attention, unless the two prove to be of one stream.
    """

    def __init__(self, model: nn.Module) -> None:
        self._paths = {module: path for path, module in model.named_modules()}
        self._parents = {child: parent for parent in self._paths for child in parent.children()}
        self._callers = {type(module) for module in self._paths if _calls_sdpa(module)}
        self._pairs_share = True
        self._used: dict[nn.Module, int] = {}
        self._numbers = self._count_off()

    @property
    def count(self) -> int:
        return max(self._numbers.values(), default=0) + 1

    def path(self, module: nn.Module) -> str:
        return self._paths[module] or "the model"

    def lists(self) -> list[BlockList]:
        """Those lists of layers that have just one block in each layer."""
        numbers: dict[nn.Module, list[int]] = {}
        for module, number in self._numbers.items():
            if (layer := self._layer(module)) is not None:
                numbers.setdefault(self._parents[layer], []).append(number)
        return [
            BlockList(self._paths[layers], own[0], len(own), BlockKind.main)
            for layers, own in numbers.items()
            if own == list(range(own[0], own[0] + len(layers._modules)))
        ]

    def known_number(self, module: nn.Module) -> int | None:
        """None unless the module is taken for an attention."""
        return self._numbers.get(module)

    def number(self, module: nn.Module) -> int:
        """The block of a module that was seen to call attention. It never changes afterwards."""
        if module not in self._numbers:
            self._callers.add(type(module))
            if not self._renumber():
                for unnumbered in self._count_off():
                    self._numbers.setdefault(unnumbered, self.count)
        return self._used.setdefault(module, self._numbers[module])

    def separate(self, module: nn.Module) -> int:
        """Gives every attention a block of its own, if the numbers in use allow it."""
        if self._pairs_share:
            self._pairs_share = False
            del self._used[module]
            self._renumber()
        return self.number(module)

    def stream_of(self, module: nn.Module) -> Stream:
        """As far as the module says. Its calls may yet show a cross-attention."""
        return Stream.cross if self._is_cross(module) else Stream.self

    def _is_cross(self, module: nn.Module) -> bool:
        """Whether the module says that it is a cross-attention. Equal token counts cannot."""
        # Its parent may be a wrapper that bears the name. Classes do not tell: many a
        # self-attention is an instance of "CrossAttention".
        names = self._paths[module].split(".")[-2:]
        flagged = getattr(module, "is_cross_attention", False) is True
        return flagged or any(_CROSS_NAME.search(name) for name in names)

    def _renumber(self) -> bool:
        numbers = self._count_off()
        keeps_used = all(numbers.get(module) == number for module, number in self._used.items())
        if keeps_used:
            self._numbers = numbers
        return keeps_used

    def _ancestors(self, module: nn.Module) -> list[nn.Module]:
        parent = self._parents.get(module)
        return [] if parent is None else [parent, *self._ancestors(parent)]

    def _attention_modules(self) -> list[nn.Module]:
        """Classes that call SDPA; and, away from those, the innermost that are named attention."""
        certain = {module for module in self._paths if type(module) in self._callers}
        named = {
            module
            for module in self._paths
            if _ATTENTION_CLASS.search(type(module).__name__)
            and certain.isdisjoint(self._ancestors(module))
        }
        wrappers = {ancestor for module in certain | named for ancestor in self._ancestors(module)}
        found = certain | (named - wrappers)
        return [module for module in self._paths if module in found]

    def _layer(self, module: nn.Module) -> nn.Module | None:
        """The entry of a list of layers that holds the module."""
        for part in (module, *self._ancestors(module)):
            if isinstance(self._parents.get(part), _LISTS):
                return part
        return None

    def _count_off(self) -> dict[nn.Module, int]:
        modules = self._attention_modules()
        layers = [self._layer(module) for module in modules]
        numbers: dict[nn.Module, int] = {}
        block = -1
        for i, module in enumerate(modules):
            same_layer = i > 0 and layers[i] is layers[i - 1]
            if layers[i] is None:
                is_pair = (
                    same_layer and self._is_cross(module) and not self._is_cross(modules[i - 1])
                )
            else:
                can_cross = self._is_cross(module) or _takes_context(module)
                is_pair = same_layer and layers.count(layers[i]) == 2 and can_cross
            if not (is_pair and self._pairs_share):
                block += 1
            numbers[module] = block
        return numbers
