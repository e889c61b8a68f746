"""The annotations of a CRD that concern wiring: our own records, and requests for a caBundle."""

from typing import ClassVar, Literal, Self

import msgspec

from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

REPLACED = "convsvc/replaced-conversion"
# Whatever its value, this keeps `serve --wire` off a CRD. On a Service it keeps the canary away.
UNWIRED = "convsvc/unwired"


class _CrdRecord(msgspec.Struct, frozen=True, kw_only=True):
    """JSON that a command leaves for a later command, in the CRD's annotation `key`."""

    key: ClassVar[str]
    v: Literal[1] = 1

    @classmethod
    def read(cls, crd: Crd) -> Self | None:
        """Return a CRD's record, or None if it is absent, damaged or of a newer format."""
        try:
            return msgspec.json.decode(crd.annotations.get(cls.key, ""), type=cls)
        except (msgspec.DecodeError, RecursionError):
            return None

    def as_annotation(self) -> dict[str, str]:
        return {self.key: msgspec.json.encode(self).decode()}


class Replaced(_CrdRecord, frozen=True, kw_only=True):
    """The `spec.conversion` that `wire` replaced, and the CA-injection annotations it removed."""

    key: ClassVar[str] = REPLACED
    conversion: JsonObject
    annotations: dict[str, str] = {}


class Unwired(_CrdRecord, frozen=True, kw_only=True):
    """The versions that were served, and the storage version, before `unwire`."""

    key: ClassVar[str] = UNWIRED
    served: list[str]
    storage: str
    # The webhook that `unwire` put back, which a second run must not take off.
    restored: str | msgspec.UnsetType = msgspec.UNSET
    # Our own `spec.conversion`, until that webhook has been tested and the command has finished.
    fallback: JsonObject | msgspec.UnsetType = msgspec.UNSET


def annotations_of(obj: JsonObject) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}
