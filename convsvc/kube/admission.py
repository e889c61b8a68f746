"""The AdmissionReview envelope: reading a request and writing its answer."""

import re
from base64 import b64encode
from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec
from msgspec import Raw, json

from convsvc.errors import ConversionError
from convsvc.kube.review import Head, NotAReviewError
from convsvc.kube.values import JsonObject, too_deep

_VERSION = "admission.k8s.io/v1"
# The order in which the API server writes a review.
_START = re.compile(
    rb'\{"kind":"AdmissionReview","apiVersion":"admission\.k8s\.io/v1","request":\{'
    rb'"uid":"([\w-]+)","kind":\{"group":"([\w.-]+)","version":"([\w-]+)","kind":"([\w-]+)"'
)


class _GroupVersionKind(msgspec.Struct):
    group: str
    version: str
    kind: str


class _Routing(msgspec.Struct):
    uid: str
    kind: _GroupVersionKind

    @property
    def head(self) -> Head:
        """The head, whose `desired` is the apiVersion that the client wrote in."""
        return Head(_VERSION, self.uid, f"{self.kind.group}/{self.kind.version}", self.kind.kind)


class AdmissionRequest(_Routing, rename="camel"):
    """A create has no `old_object`, and a delete no `object`."""

    object: JsonObject | None = None
    old_object: JsonObject | None = None
    sub_resource: str = ""


class _RoutingReview(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    request: _Routing


class _AdmissionReview(_RoutingReview):
    request: AdmissionRequest


class _RawObjects(msgspec.Struct, rename="camel"):
    object: Raw = Raw(b"null")
    old_object: Raw = Raw(b"null")


class _RawReview(msgspec.Struct):
    request: _RawObjects


_decode = json.Decoder(_AdmissionReview).decode
_decode_raw = json.Decoder(_RawReview).decode
_T = TypeVar("_T")


def peek(start: bytes) -> Head | None:
    """Read the head from a body's first bytes, if they are in the usual order."""
    if (found := _START.match(start)) is None:
        return None
    uid, group, version, kind = map(bytes.decode, found.groups())
    return Head(_VERSION, uid, f"{group}/{version}", kind)


def read_head(body: bytes) -> Head:
    try:
        return json.decode(body, type=_RoutingReview).request.head
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise NotAReviewError(f"it is no {_VERSION} request", "an AdmissionReview") from None


def read_request(body: bytes | memoryview) -> AdmissionRequest:
    return _read(_decode, body).request


def raw_objects(body: bytes) -> list[Raw | None]:
    """Return a review's new object and its old one, unparsed."""
    request = _read(_decode_raw, body).request
    return [None if raw == Raw(b"null") else raw for raw in (request.object, request.old_object)]


def _read(decode: Callable[[bytes | memoryview], _T], body: bytes | memoryview) -> _T:
    try:
        return decode(body)
    except RecursionError:
        raise too_deep() from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ConversionError("the review is not JSON as an API server writes it") from None


def allowed(head: Head, changes: JsonObject | None = None, at: str = "/metadata") -> bytes:
    """Write the answer that admits a write, with other values for some fields of one part."""
    if not changes:
        return _answer(head, allowed=True)
    patch = json.encode([{"op": "add", "path": f"{at}/{k}", "value": changes[k]} for k in changes])
    return _answer(head, allowed=True, patchType="JSONPatch", patch=b64encode(patch).decode())


def denied(head: Head, message: str) -> bytes:
    """Write the answer whose `message` kubectl prints."""
    status = {"code": 400, "reason": "BadRequest", "message": message}
    return _answer(head, allowed=False, status=status)


def _answer(head: Head, **response: object) -> bytes:
    envelope = {"apiVersion": _VERSION, "kind": "AdmissionReview"}
    return json.encode({**envelope, "response": {"uid": head.uid, **response}})
