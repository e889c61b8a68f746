"""The schemas of the CRDs in `--wire`, on their way from the cluster to the workers.

A new schema goes to a worker with its next call, so that no conversion uses an old one. The
converters are then loaded again, so that the workers share it and none has to compile it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from convsvc.kube.crd import Crd
from convsvc.worker.messages import ConverterInfo

_log = logging.getLogger(__name__)

# A new replica waits this long for its first read. It must also start while no API server answers.
_FIRST_READ = 5.0  # seconds


class SchemaState(StrEnum):
    CURRENT = "current"
    UNREAD = "unread"
    UNFIT = "unfit"


@dataclass
class _FollowedCrd:
    state: SchemaState | None = SchemaState.UNREAD
    cause: str = "the CRD has not been read from the cluster"
    was_read: bool = False
    # Such as "example.com/Widget".
    kind: str = ""
    # The uid and generation that were last seen, and all that conversion needs of them, as JSON.
    # These texts are compared by identity, since each call does so and they can be large.
    seen: tuple[str, int] | None = None
    newest: bytes = b""
    # What the last load was given, and the last that succeeded.
    tried: bytes = b""
    loaded: bytes = b""


class ClusterSchemas:
    """`on_change` asks for a load, which gets `newest` and reports to `loaded` or `refused`."""

    def __init__(self, names: Sequence[str], on_change: Callable[[], None]) -> None:
        self._crds = {name: _FollowedCrd() for name in names}
        self._by_kind: dict[str, _FollowedCrd] = {}
        self._on_change = on_change
        self._ready_by = time.monotonic() + _FIRST_READ

    async def update(self, name: str, crd: Crd | None) -> None:
        followed = self._crds[name]
        if crd is None:
            self._by_kind.pop(followed.kind, None)
            self._crds[name] = _FollowedCrd(None, was_read=True)
            return
        followed.kind = f"{crd.group}/{crd.kind}"
        self._by_kind[followed.kind] = followed
        if followed.seen != (seen := (crd.uid, crd.generation)):
            newest = await asyncio.to_thread(_essentials, crd)
            followed.seen, followed.was_read = seen, True
            if newest != followed.newest:
                followed.newest = newest
                self._on_change()

    def newest(self) -> dict[str, bytes]:
        return {kind: crd.newest for kind, crd in self._by_kind.items() if crd.newest}

    def loaded(self, given: Mapping[str, bytes], kinds: Mapping[str, ConverterInfo]) -> None:
        for name, crd in self._crds.items():
            if crd.kind in given:
                crd.tried = crd.loaded = given[crd.kind]
                if info := kinds.get(crd.kind):
                    self._set(name, info.misfit)
                else:  # The wiring reports a CRD that has no converter.
                    crd.state = None

    def refused(self, given: Mapping[str, bytes], problem: str) -> None:
        for name, crd in self._crds.items():
            if given.get(crd.kind, crd.tried) is not crd.tried:
                crd.tried = given[crd.kind]
                self._set(name, f"the converters did not load with its schemas: {problem}")

    def name_of(self, kind: str) -> str | None:
        return next((name for name, crd in self._crds.items() if crd.kind == kind), None)

    def unloaded(self, kind: str) -> bytes:
        """Return a kind's newest CRD if the converters were not loaded with it, or else nothing."""
        crd = self._by_kind.get(kind)
        return crd.newest if crd and crd.newest is not crd.loaded else b""

    def need_load(self) -> bool:
        """Tell whether a schema is new. At the start, one load waits for all the first reads."""
        return not self.unready() and any(c.newest is not c.tried for c in self._by_kind.values())

    def unready(self) -> str | None:
        """Say why a new replica should wait."""
        if time.monotonic() < self._ready_by:
            for name in (name for name, crd in self._crds.items() if not crd.was_read):
                return f"the CRD {name} has not been read yet"
        return None

    def states(self) -> dict[str, dict[str, str]]:
        return {
            name: {"state": crd.state.value, "detail": crd.cause}
            for name, crd in self._crds.items()
            if crd.state
        }

    def _set(self, name: str, unfit: str | None) -> None:
        crd, state = self._crds[name], SchemaState.UNFIT if unfit else SchemaState.CURRENT
        if (crd.state, crd.cause) != (state, unfit or ""):
            crd.state, crd.cause = state, unfit or ""
            fields = {"crd": name, "state": state.value, **({"cause": unfit} if unfit else {})}
            _log.log(logging.ERROR if unfit else logging.INFO, "schema changed", extra=fields)


def _essentials(crd: Crd) -> bytes:
    """Leave out what conversion does not depend on, so that a new caBundle causes no load."""
    document = crd.portable(descriptions=False)
    versions, needed = (
        document["spec"]["versions"],
        ("name", "served", "storage", "schema", "subresources"),
    )
    document["spec"]["versions"] = [{k: v[k] for k in needed if k in v} for v in versions]
    return msgspec.json.encode(document)
