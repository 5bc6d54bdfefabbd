"""Carries what a host sees to the core's steering, for one `steer` context."""

import functools
import warnings
from collections.abc import Sequence

from torch import Tensor

from .. import _core
from .._base.call import BiasTerm, Call
from .._base.segments import GivenLayout
from .._core import ActionKind, EditKind, Error
from .._hooks import events
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.clients import Layer, Wrapper, Wrapping
from .._hooks.dispatcher import Host, open_clients
from ..hosts.checkpointing import is_recomputing
from .apply import PlannedEdits
from .edits import SteerWarning
from .plain_attention import PlainAttention
from .recipes import Edits, flat_edits, native_edits

_BOTH_EXPERTS = (
    "the same head numbers are edited in both experts, whose heads are unrelated; give "
    "pipeline.transformer or pipeline.transformer_2 to choose one, or stages='0-' to mean both"
)
_FOR_ANY_HEADS = (EditKind.reference, EditKind.sparse, EditKind.route)


def _ignores_experts(edit: _core.Edit) -> bool:
    suits_both = edit.source is not None or edit.kind in _FOR_ANY_HEADS
    return edit.stages == "all" and not suits_both


def _edited(
    planned: PlannedEdits, bias: list[BiasTerm], sizes: object, call: Call, attend: Attend
) -> Tensor:
    if sizes != (call.q.shape[:3], call.k.shape[1]):
        raise Error("a hook changed the tokens or heads of an attention that is also edited")
    return planned.apply(call.with_bias(bias), attend)


def _as_main(lists: Sequence[_core.BlockList]) -> list[_core.BlockList]:
    return [_core.BlockList(one.path, one.first, one.count, _core.BlockKind.main) for one in lists]


class Steerer(Wrapper):
    """The edits of all that are open on a model stack as those of one, so the first wraps all."""

    layer = Layer.EDIT

    def __init__(
        self, host: Host, edits: Edits, layout: GivenLayout, warns_of_refiners: bool = True
    ) -> None:
        self._edits = list(flat_edits(edits))
        natives = list(native_edits(self._edits))
        lists = host.block_lists if warns_of_refiners else _as_main(host.block_lists)
        self.native = _core.Steering(natives, host.streams, lists)
        if not host.adds_stg and any(edit.scale is not None for edit in natives):
            raise Error("LTX-2's pipelines have an STG scale of their own; leave out scale=")
        self.layout = layout
        self.has_stages = any(edit.stages not in ("all", "0-") for edit in natives)
        self.holds_a_step = any(
            edit.source is None and edit.source_step is not None for edit in natives
        )
        self.descriptions = [edit.describe() for edit in natives]
        self._factors = {
            key: edit._factors
            for edit in self._edits
            if (key := edit._native.live_factors) is not None
        }
        self._awaits_outline = False
        self._phrases = [
            (one.words or f"tokens {one.tokens}", one.tokens) for one in natives if one.tokens
        ]
        self._dense_reasons: list[str] = []
        self._warnings: list[str] = []
        self._warnings_shown = 0
        if len(host.models()) > 1 and any(map(_ignores_experts, natives)):
            self.warn(_BOTH_EXPERTS)
        if (structure := host.structure()) is not None:
            self.native.check_targets(structure)

    def begin_forward(self, forward: _core.Forward) -> None:
        if self.native.begin_forward(forward):
            self._awaits_outline = True
        self.dispatcher.tell(events.Routed(self._phrases))
        self.dispatcher.tell(events.Listed("edits", self.descriptions))
        steerers = self.dispatcher.clients_of(Steerer)
        if self is steerers[-1] and sum(one.native.weights_references() for one in steerers) > 1:
            raise Error(
                "references lie in the order in which one steer lists them; give it them all"
            )

    def notice(self, event: events.Event) -> None:
        if isinstance(event, events.Outlined) and self._awaits_outline:
            self.native.expect(event.make())
            self._awaits_outline = False
        elif isinstance(event, events.Hidden):
            self.native.add_hidden(*event.site, event.cause)

    def covers(self, site: StreamBlock) -> bool:
        return self.native.edits(*site)

    def replaces_stg(self) -> bool:
        return self.native.replaces_stg()

    def added_stg(self) -> float:
        return self.native.added_stg()

    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        steerers = self.dispatcher.clients_of(Steerer)
        if self is not steerers[0]:
            return None
        shape = position.shape([call])
        own_queries = _core.QuerySlice(position.first_query, call.q.shape[1])
        plan, bias = _core.SteerPlan(), []
        factors: dict[int, dict[str, Tensor]] = {}
        for steerer in steerers:
            references = steerer.native.reference_terms(shape, own_queries)
            bias += [BiasTerm.of(term, is_route=False) for term in references]
            plan.append(steerer._plan(shape, own_queries, call))
            factors |= steerer._factors
        bias += [BiasTerm.of(term, is_route=True) for term in plan.routes]
        self.dispatcher.tell(events.Edited(shape, plan))

        queries, keys = call.q.shape[1], call.k.shape[1]
        is_slice = position.all_queries == keys > queries
        site = position.stream, position.block
        columns = call.columns if self.dispatcher.wants(site) else None
        plain = PlainAttention(
            plan, position, columns, self._note_sparse, self.dispatcher.is_pinned(site)
        )
        planned = PlannedEdits(plain, factors, position.first_query if is_slice else keys - queries)
        if not planned.actions and not plan.is_sparse and not bias:
            return None
        drops = any(action.kind is ActionKind.drop_module for action in planned.actions)
        return Wrapping(
            functools.partial(_edited, planned, bias, (call.q.shape[:3], keys)),
            recorded=call.with_bias(bias) if bias and columns is not None else None,
            after_module=planned.drop if drops else None,
        )

    def _plan(
        self, shape: _core.CallShape, queries: _core.QuerySlice, call: Call
    ) -> _core.SteerPlan:
        if heads := self.native.heads_to_hold(shape):
            held = Call(call.q.detach(), call.k.detach()).with_heads(heads).to_cpu()
            self.native.hold(shape, queries, held.native())
        return self.native.plan(shape, queries)

    def _note_sparse(self, reason: str) -> None:
        """Why some heads ran dense. Nothing means that some ran sparse."""
        if reason not in self._dense_reasons:
            self._dense_reasons.append(reason)
        if reason and not is_recomputing():
            self.dispatcher.tell(events.Listed("edits", [f"some heads stayed dense: {reason}"]))

    def finish(self) -> None:
        self.native.finish()
        if self._dense_reasons and all(self._dense_reasons):
            self.warn(f"no attention ran sparse: {'; '.join(self._dense_reasons)}")
        self._show_warnings()

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        self.native.end_forward(expected)
        self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in self.native.warnings():
            self.warn(warning)
        for warning in self._warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, SteerWarning, stacklevel=1)


def notes_on_stages(host: Host) -> list[str]:
    """For an experiment, whose generations are all meant to be alike."""
    if not any(steerer.has_stages for steerer in open_clients(host, Steerer)):
        return []
    return [
        "an open edit has stages=, which count on through all the generations, so it applies to "
        "only some of them; open that steer inside generate"
    ]
