"""The annotations of a CRD that concern wiring: our own records, and requests for a caBundle."""

from typing import Literal, TypeVar

import msgspec

from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

REPLACED = "convsvc/replaced-conversion"
# Whatever its value, this keeps `serve --wire` off a CRD. On a Service it keeps the canary away.
UNWIRED = "convsvc/unwired"
INJECT_FROM = "cert-manager.io/inject-ca-from"
# Each asks cert-manager or OpenShift to write the CRD's caBundle.
_INJECTORS = (
    INJECT_FROM,
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
)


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


_Record = TypeVar("_Record", Replaced, Unwired)


def annotations_of(obj: JsonObject) -> dict[str, str]:
    """Return the annotations of an object other than a CRD."""
    return obj["metadata"].get("annotations") or {}


def injectors(crd: Crd) -> dict[str, str]:
    """Return the annotations that ask another controller to write the CRD's caBundle."""
    return {k: v for k, v in crd.annotations.items() if k in _INJECTORS and v != "false"}


def encode(record: Replaced | Unwired) -> str:
    """Return a record as the value of its annotation."""
    return msgspec.json.encode(record).decode()


def read_replaced(crd: Crd) -> Replaced | None:
    """Return what `wire` replaced; None if the record is absent, damaged or of a newer format."""
    return _read(crd, REPLACED, Replaced)


def read_unwired(crd: Crd) -> Unwired | None:
    """Return what `unwire` found; None if the record is absent, damaged or of a newer format."""
    return _read(crd, UNWIRED, Unwired)


def _read(crd: Crd, key: str, shape: type[_Record]) -> _Record | None:
    try:
        return msgspec.json.decode(crd.annotations.get(key, ""), type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
