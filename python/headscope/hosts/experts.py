"""A pipeline whose steps are shared among several models of one design, as in Wan 2.2."""

import contextlib
from collections.abc import Mapping
from typing import Any

from .._hooks.dispatcher import HookDispatcher, Host


class Experts(Host):
    """A client attends each of them, so that another may be open on only one."""

    def __init__(self, pipeline: object, hosts: Mapping[str, Host]) -> None:
        self._pipeline, self._hosts = pipeline, hosts
        self._first = first = next(iter(hosts.values()))
        self.name, self.streams, self.adds_stg = first.name, first.streams, first.adds_stg
        self.family, self.block_lists = first.family, first.block_lists

    @property
    def subject(self) -> object:
        return self._pipeline

    def watched(self) -> set[object]:
        return {part for host in self._hosts.values() for part in host.watched()}

    def describe_model(self) -> dict[str, Any]:
        return self._first.describe_model()

    def models(self) -> Mapping[str, Host]:
        return self._hosts

    def attached(self, dispatcher: HookDispatcher) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
