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

from convsvc.cluster.annotations import UNWIRED
from convsvc.kube.crd import Crd, ServiceRef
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
    # What the last load was given, and what the workers have.
    tried: bytes = b""
    serving: bytes = b""
    # The CRD was unwired, or has another webhook.
    elsewhere: bool = False


class ClusterSchemas:
    """`on_change` asks for a load, which gets `candidates` and reports to `loaded` or `refused`."""

    def __init__(
        self, names: Sequence[str], service: str | None, on_change: Callable[[], None]
    ) -> None:
        self._crds = {name: _FollowedCrd() for name in names}
        self._by_kind: dict[str, _FollowedCrd] = {}
        self._service = ServiceRef.parse(service) if service else ""
        self._on_change = on_change
        self._ready_by = time.monotonic() + _FIRST_READ

    async def update(self, name: str, crd: Crd | None) -> None:
        """Take a CRD as the cluster has it now, or None if the cluster has none."""
        followed = self._crds[name]
        if crd is None:
            self._by_kind.pop(followed.kind, None)
            self._crds[name] = _FollowedCrd(None, was_read=True)
            return
        followed.kind = f"{crd.group}/{crd.kind}"
        self._by_kind[followed.kind] = followed
        left = crd.webhook is not None or UNWIRED in crd.annotations
        followed.elsewhere = left and not crd.points_at(self._service)
        if followed.seen != (seen := (crd.uid, crd.generation)):
            newest = await asyncio.to_thread(_essentials, crd)
            followed.seen, followed.was_read = seen, True
            if newest != followed.newest:
                followed.newest = newest
                self._on_change()

    def candidates(self) -> dict[str, list[bytes]]:
        """Return each kind's CRDs to load with: the newest, and then the last that fitted."""
        found = ((kind, crd.newest, crd.serving) for kind, crd in self._by_kind.items())
        return {kind: [*filter(None, dict.fromkeys(crds))] for kind, *crds in found if crds[0]}

    def loaded(self, given: Mapping[str, list[bytes]], kinds: Mapping[str, ConverterInfo]) -> None:
        for name, crd in self._crds.items():
            if crd.kind not in given:
                continue
            crd.tried, info = given[crd.kind][0], kinds.get(crd.kind)
            crd.serving = b"" if not info or info.crd is None else given[crd.kind][info.crd]
            if info is None:  # The wiring reports a CRD that has no converter.
                crd.state = None
            else:
                self._set(name, info.unfit)

    def refused(self, given: Mapping[str, list[bytes]], problem: str) -> None:
        for name, crd in self._crds.items():
            if crd.kind in given and given[crd.kind][0] is not crd.tried:
                crd.tried = given[crd.kind][0]
                self._set(name, f"the converters did not load again: {problem}")

    def unloaded(self, kind: str) -> bytes:
        """Return a kind's newest CRD if the converters were not loaded with it, or else nothing."""
        crd = self._by_kind.get(kind)
        return crd.newest if crd and crd.newest is not crd.serving else b""

    def any_untried(self) -> bool:
        return any(crd.newest is not crd.tried for crd in self._by_kind.values())

    def is_elsewhere(self, kind: str) -> bool:
        return kind in self._by_kind and self._by_kind[kind].elsewhere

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
    return msgspec.json.encode(crd.portable(descriptions=False))
