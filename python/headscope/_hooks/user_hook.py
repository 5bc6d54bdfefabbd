"""The client behind `hook`."""

import functools
import itertools
from collections.abc import Sequence

from torch import Tensor

from .. import _core
from .._base.call import Call, version_of
from .._base.options import Indices, Names, index_text, names_text
from .._base.segments import GivenLayout
from .._core import Error
from .attention_call import AttentionCall, CallLabels
from .calls import Attend, CallPosition, StreamBlock
from .clients import Layer, Wrapping
from .dispatcher import Host
from .events import Event, Hidden, Listed
from .hook import HookFunction
from .scoped import ScopedWrapper


def _segments_in(layouts: _core.Stage) -> list[tuple[str, range]]:
    for stream, declared in layouts.segments.items():
        if stream in (_core.Stream.video_self, _core.Stream.self):
            ends = itertools.accumulate(segment.tokens for segment in declared.keys)
            pairs = zip(declared.keys, ends, strict=True)
            return [(segment.name, range(end - segment.tokens, end)) for segment, end in pairs]
    if (layout := layouts.video) is None:
        return []
    end = layout.tokens - layout.extra_after
    parts = [
        ("extra", range(layout.extra_before)),
        ("grid", range(layout.extra_before, end)),
        ("extra", range(end, layout.tokens)),
    ]
    return [(name, tokens) for name, tokens in parts if tokens]


def _versions_of(call: Call) -> list[int | None]:
    return [version_of(tensor) for tensor in (call.q, call.k, call.values)]


class UserHook(ScopedWrapper):
    layer = Layer.HOOK

    def __init__(
        self,
        host: Host,
        function: HookFunction,
        stream: Names,
        blocks: Indices,
        steps: Indices,
        layout: GivenLayout,
    ) -> None:
        if not callable(function):
            raise Error(f"hook takes a function of one call, and not a {type(function).__name__}")
        super().__init__(host, names_text("stream", stream), blocks)
        self.layout = layout
        self._function = function
        self._name = f"the hook {getattr(function, '__name__', type(function).__name__)}"
        self._steps = _core.IndexList(index_text("steps", steps), "step")
        self._tracker = _core.StepTracker()
        self._forward = _core.Forward()

    def begin_forward(self, forward: _core.Forward) -> None:
        super().begin_forward(forward)
        self._tracker.advance(forward)
        self._forward = forward
        self.dispatcher.tell(Listed("hooks", [f"{self._name} on {self.scope}"]))

    def covers(self, site: StreamBlock) -> bool:
        return super().covers(site) and self._steps.contains(self._tracker.step)

    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        if not self.note_call(position):
            return None
        labels = self._labels_of(position, call)
        hides_others = self.dispatcher.alters_within(self, (position.stream, position.block))
        return Wrapping(functools.partial(self._run, labels, call.columns, hides_others))

    def _labels_of(self, position: CallPosition, call: Call) -> CallLabels:
        batch = len(call.q)
        layouts = self._tracker.layouts_of(position.shape([call]))
        parts = self._forward.passes
        rows = range(position.first_row, position.first_row + batch)
        passes = (parts[row * len(parts) // (position.all_rows or batch)].name for row in rows)
        grid = layouts.video
        return CallLabels(
            stream=position.stream.name,
            block=position.block,
            stage=self._tracker.stage,
            step=self._tracker.step,
            passes=("nag",) * batch if position.is_nag else tuple(passes),
            grid=None if grid is None else (grid.frames, grid.rows, grid.columns),
            segments=_segments_in(layouts),
            first_query=position.first_query,
        )

    def _run(
        self,
        labels: CallLabels,
        columns: dict[str, Tensor],
        hides_others: bool,
        call: Call,
        attend: Attend,
    ) -> Tensor:
        versions = _versions_of(call)
        given = AttentionCall(call, labels, attend, columns)
        output = self._function(given)
        if _versions_of(call) != versions:
            raise Error(f"{self._name} changed q, k or v in place; give new tensors to attend")
        if output is None:
            return attend(call)
        if hides_others and not given._has_attended:
            self.warn(f"{self._name} does not call attend, so edits and hooks inside it do nothing")
        expected = [*call.q.shape[:3], call.values.shape[3]]
        if not isinstance(output, Tensor) or list(output.shape) != expected:
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise Error(
                f"{self._name} returned {found} for {labels.stream} in block {labels.block}; "
                f"return None or a tensor of [batch, queries, heads, dim], here {expected}"
            )
        return output.to(call.values.dtype)

    def notice(self, event: Event) -> None:
        if isinstance(event, Hidden) and self.covers(event.site):
            stream, block = event.site
            raise Error(
                f"{self._name} did not get {stream.name} in block {block}: "
                f"{event.cause} bypasses it"
            )

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        if self.missed(expected):
            self.warn(
                f"{self._name} missed some attentions: a step cache skips them, or another backend "
                "or a replaced forward bypasses it"
            )

    def finish(self) -> None:
        if not self.has_run:
            raise Error(
                f"{self._name} never ran: no attention was seen in {self.scope}, "
                f"steps {self._steps.text()}"
            )
