"""Numbers the blocks of a model whose family says where they are."""

import collections
from collections.abc import Sequence

from torch import nn

from .._core import BlockKind, BlockList, Error, Stream
from .._families import Family
from .._hooks.calls import StreamBlock


def _part_of(block: nn.Module, paths: str | Sequence[str]) -> nn.Module | None:
    """Also inside wrappers, such as those of checkpointing and compilation."""
    parts: dict[str, nn.Module] = dict(block.named_modules())
    for path in [paths] if isinstance(paths, str) else paths:
        if path in parts:
            return parts[path]
    inner = list(block.children())
    return _part_of(inner[0], paths) if len(inner) == 1 else None


def _blocks_at(model: nn.Module, path: str, family: Family) -> list[nn.Module]:
    """No blocks if the model has None in place of the list."""
    owner, _, name = path.rpartition(".")
    try:
        listed = getattr(model.get_submodule(owner), name)
    except AttributeError as error:
        raise Error(f"the family {family.name} does not fit the model: {error}") from None
    return [] if listed is None else list(listed._modules.values())


def _kind_of(path: str, family: Family) -> BlockKind:
    if path in family.text_refiners:
        return BlockKind.text_refiner
    return BlockKind.refiner if path in family.refiners else BlockKind.main


def refiners_in(lists: Sequence[BlockList]) -> set[int]:
    refining = (one for one in lists if one.kind is not BlockKind.main)
    return {block for one in refining for block in range(one.first, one.first + one.count)}


class DeclaredBlocks:
    """It answers what `Blocks` answers for an unknown model, without guessing."""

    def __init__(self, model: nn.Module, family: Family) -> None:
        self._paths: dict[nn.Module, str] = {module: path for path, module in model.named_modules()}
        self._numbers: dict[nn.Module, list[int]] = {}
        """A module that stands in the lists several times has several."""
        self._visits: collections.Counter[nn.Module] = collections.Counter()
        self._streams: dict[nn.Module, list[Stream]] = {}
        self._lists: list[BlockList] = []
        blocks: list[nn.Module] = []
        for path in family.blocks:
            if listed := _blocks_at(model, path, family):
                self._lists.append(
                    BlockList(path, len(blocks), len(listed), _kind_of(path, family))
                )
                blocks += listed
        self.count = len(blocks)
        for stream, paths in family.attentions.items():
            parts = [_part_of(block, paths) for block in blocks]
            if all(part is None for part in parts):
                raise Error(
                    f"the family {family.name} does not fit the model: no block has {paths}"
                )
            self._add(Stream.named(stream), parts)
        found = {number for numbers in self._numbers.values() for number in numbers}
        self.without_attention = sorted(set(range(self.count)) - found)

    def _add(self, stream: Stream, parts: list[nn.Module | None]) -> None:
        for number, part in enumerate(parts):
            if part is None:
                continue
            if number not in self._numbers.setdefault(part, []):
                self._numbers[part].append(number)
            if stream not in self._streams.setdefault(part, []):
                self._streams[part].append(stream)

    def lists(self) -> list[BlockList]:
        return self._lists

    def begin_forward(self) -> None:
        self._visits.clear()

    def begin_visit(self, module: nn.Module) -> None:
        self._visits[module] += 1

    def modules(self) -> list[nn.Module]:
        return list(self._numbers)

    def sites(self) -> dict[StreamBlock, nn.Module]:
        return {
            (stream, number): module
            for module, numbers in self._numbers.items()
            for stream in self._streams[module]
            for number in numbers
        }

    def path(self, module: nn.Module) -> str:
        return self._paths[module]

    def known_number(self, module: nn.Module) -> int | None:
        return self.number(module) if module in self._numbers else None

    def number(self, module: nn.Module) -> int:
        numbers = self._numbers[module]
        return numbers[(self._visits[module] - 1) % len(numbers)]

    def separate(self, module: nn.Module) -> int:
        return self.number(module)

    def stream_of(self, module: nn.Module) -> Stream:
        return self.streams_of(module)[-1]

    def streams_of(self, module: nn.Module) -> list[Stream]:
        """In the order of its calls."""
        return self._streams.get(module, [Stream.self])
