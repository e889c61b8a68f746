"""What `wire` and `unwire` record in a CRD's annotations, so that each can undo the other."""

from typing import Literal, TypeVar

import msgspec

from convsvc.kube.values import JsonObject

REPLACED = "convsvc/replaced-conversion"
# Whatever its value, this keeps `serve --wire` off a CRD. On a Service it keeps the canary away.
UNWIRED = "convsvc/unwired"


class Replaced(msgspec.Struct, frozen=True, kw_only=True):
    """The `spec.conversion` that `wire` replaced, and the CA-injection annotations it removed."""

    v: Literal[1] = 1
    conversion: JsonObject
    annotations: dict[str, str] = {}


class Unwired(msgspec.Struct, frozen=True, kw_only=True):
    """The versions that were served, and the storage version, before `unwire`."""

    v: Literal[1] = 1
    served: list[str]
    storage: str
    # The webhook that `unwire` put back, which a second run must not take off.
    restored: str | msgspec.UnsetType = msgspec.UNSET


Record = TypeVar("Record", Replaced, Unwired)


def annotations(obj: JsonObject) -> dict[str, str]:
    """Return an object's annotations."""
    return obj["metadata"].get("annotations") or {}


def encode(record: Replaced | Unwired) -> str:
    """Return a record as the value of its annotation."""
    return msgspec.json.encode(record).decode()


def read_replaced(crd: JsonObject) -> Replaced | None:
    """Return what `wire` replaced; None if the record is absent, damaged or of a newer format."""
    return _read(crd, REPLACED, Replaced)


def read_unwired(crd: JsonObject) -> Unwired | None:
    """Return what `unwire` found; None if the record is absent, damaged or of a newer format."""
    return _read(crd, UNWIRED, Unwired)


def _read(crd: JsonObject, key: str, shape: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(annotations(crd).get(key, ""), type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
