"""The ConversionReview envelope, v1 and v1beta1: reading a request and writing its answer."""

import bisect
import contextlib
import re
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Raw, json

from convsvc.errors import ConversionError, ObjectName
from convsvc.kube.metadata import describe
from convsvc.kube.values import JsonObject, too_deep

# The order in which the API server writes a review; other callers mostly swap the first two keys.
_VERSION = rb'"apiVersion": ?"(apiextensions\.k8s\.io/v1(?:beta1)?)"'
# Spelt out, the letters are matched faster than by \w.
_PARTS = {b"version": _VERSION, b"w": b"0-9A-Z_a-z"}
_START = re.compile(
    rb'\{(?:"kind": ?+"ConversionReview", ?+%(version)b'
    rb'|%(version)b, ?+"kind": ?+"ConversionReview"), ?+'
    rb'"request": ?+\{"uid": ?+"([-%(w)b]++)", ?+"desiredAPIVersion": ?+"([-./%(w)b]++)", ?+'
    rb'"objects": ?+\[\{"apiVersion": ?+"[-./%(w)b]++", ?+"kind": ?+"([%(w)b]++)"' % _PARTS
)
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
# A body that is too deep to parse is cut at this depth, which keeps the envelope and the names.
_KEPT_DEPTH = 100  # levels
# The string that stands in for each part that was cut.
_CUT = b'"\\u0000cut"'
# Cutting is slow, so a larger body is refused. The API server accepts no object over 3 MiB.
_LARGEST_TO_CUT = 4 * 2**20  # bytes


# An object as it came, or split into its top-level fields.
Unread = Raw | dict[str, Raw]


class NotAReviewError(ConversionError):
    """The body is not a review, so there is no uid to answer with."""

    def __init__(self, problem: object, expected: str = "a ConversionReview") -> None:
        super().__init__(f"the body is not {expected}: {problem}")


class Head(msgspec.Struct, frozen=True, gc=False):
    """The fields that routing and a Failure need. `kind` is that of the review's first object."""

    api_version: str
    uid: str
    desired: str
    kind: str


class _Request(msgspec.Struct, gc=False):
    uid: str
    # These two stay raw: a mistake in them is answered with a Failure, and not with an HTTP error.
    desired: Raw = msgspec.field(name="desiredAPIVersion", default=Raw(b"null"))
    objects: Raw = Raw(b"null")


class _Review(msgspec.Struct, rename="camel", gc=False):
    api_version: Literal["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"]
    kind: Literal["ConversionReview"]
    request: _Request


class _SoundRequest(msgspec.Struct, gc=False):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Raw] | None


class _SoundReview(_Review, gc=False):
    request: _SoundRequest  # type: ignore[assignment]


class _OpenedRequest(_SoundRequest, gc=False):
    objects: list[dict[str, Raw]]  # type: ignore[assignment]


class _OpenedReview(_Review, gc=False):
    request: _OpenedRequest  # type: ignore[assignment]


class _Kind(msgspec.Struct, gc=False):
    kind: str


class _FirstObject(msgspec.Struct, array_like=True, gc=False):
    """A list's first item. The others are skipped, and take no memory."""

    first: _Kind


_decode_sound = json.Decoder(_SoundReview).decode
_decode_opened = json.Decoder(_OpenedReview).decode
_decode_fields = json.Decoder(dict[str, Raw]).decode
_decode_text = json.Decoder(str).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


class _Names(msgspec.Struct):
    name: object = None
    generateName: object = None
    namespace: object = None


class RawObject:
    """An object of a review, of which only the group, kind and version have been read."""

    __slots__ = ("fields", "group", "kind", "version")

    def __init__(self, fields: dict[str, Raw]) -> None:
        self.fields = fields
        self.group, _, self.version = _decode_text(fields["apiVersion"]).rpartition("/")
        self.kind = _decode_text(fields["kind"])

    @property
    def name(self) -> ObjectName:
        return describe(self.identity())

    def identity(self) -> JsonObject:
        names = _Names()
        with contextlib.suppress(msgspec.MsgspecError, ValueError, KeyError, RecursionError):
            names = json.decode(self.fields["metadata"], type=_Names)
        return {"kind": self.kind, "metadata": msgspec.structs.asdict(names)}


def read_object(raw: bytes | Unread) -> RawObject:
    try:
        return RawObject(raw if isinstance(raw, dict) else _decode_fields(raw))
    except RecursionError:
        raise too_deep() from None
    except (msgspec.MsgspecError, ValueError, KeyError):
        problem = "it is not a JSON object with an apiVersion and a kind"
        raise ConversionError(problem, fix="send Kubernetes objects") from None


def peek(start: bytes) -> Head | None:
    """Read the head from a body's first bytes, if they are in the usual order."""
    found = _START.match(start)
    if found is None:
        return None
    first, second, uid, desired, kind = found.groups()
    return Head((first or second).decode(), uid.decode(), desired.decode(), kind.decode())


def read_head(body: bytes) -> Head:
    """Read the head from a whole body. The uid is required; other missing fields are empty."""
    try:
        review = _read_loosely(body)
    except RecursionError:
        review = _read_loosely(_cut_deep_parts(body))
    desired = kind = ""
    with contextlib.suppress(*_UNREADABLE, RecursionError):  # `read_review` says why.
        desired = _decode_text(review.request.desired)
        kind = json.decode(review.request.objects, type=_FirstObject).first.kind
    return Head(review.api_version, review.request.uid, desired, kind)


def read_review(body: bytes | memoryview) -> tuple[Head, list[Raw]]:
    """Split a review into its head, with no kind, and its objects, which are left unparsed."""
    try:
        review = _decode_sound(body)
    except RecursionError:
        raise _too_deep(bytes(body)) from None
    except _UNREADABLE as error:
        read_head(bytes(body))  # Raises unless there is a uid to answer with.
        raise ConversionError(f"the review is malformed: {error}") from None
    request = review.request
    return Head(review.api_version, request.uid, request.desired, ""), request.objects or []


def open_review(body: bytes | memoryview) -> tuple[Head, Sequence[Unread]] | None:
    """Split a review and its objects in one pass. If that fails, `read_review` can say why."""
    try:
        review = _decode_opened(body)
    except (*_UNREADABLE, RecursionError):
        return None
    request = review.request
    return Head(review.api_version, request.uid, request.desired, ""), request.objects


def only_object(body: bytes) -> RawObject:
    """Return a review's object, to name it. Raises ValueError if there are more, or none."""
    (only,) = (open_review(body) or read_review(_cut_deep_parts(body)))[1]
    return read_object(only)


def success(head: Head) -> tuple[bytes, bytes]:
    """Return the bytes before and after the comma-separated objects of a successful answer."""
    opening = (
        b'{"apiVersion":"%b","kind":"ConversionReview","response":{"uid":%b,'
        b'"result":{"status":"Success"},"convertedObjects":['
    ) % (head.api_version.encode(), json.encode(head.uid))
    return opening, b"]}}"


def failure(head: Head, message: str) -> bytes:
    """Write the answer whose `message` kubectl prints."""
    response = {"uid": head.uid, "result": {"status": "Failure", "message": message}}
    envelope = {"apiVersion": head.api_version, "kind": "ConversionReview"}
    return json.encode({**envelope, "response": response})


def request(uid: str, objects: Sequence[object], desired: str, version: str = "") -> bytes:
    """Write a review as the API server does."""
    asked = {"uid": uid, "desiredAPIVersion": desired, "objects": objects}
    version = version or "apiextensions.k8s.io/v1"
    return json.encode({"kind": "ConversionReview", "apiVersion": version, "request": asked})


def _read_loosely(body: bytes) -> _Review:
    try:
        return json.decode(body, type=_Review)
    except UnicodeDecodeError:
        raise NotAReviewError("it is not UTF-8") from None
    except msgspec.DecodeError as error:
        # Remove the value that msgspec quotes for a Literal, because it could be a secret.
        problem = re.sub(r"enum value .* - at", "value at", str(error), flags=re.DOTALL)
        raise NotAReviewError(problem) from None


def _cut_deep_parts(body: bytes) -> bytes:
    if len(body) > _LARGEST_TO_CUT:
        raise NotAReviewError("it is nested too deeply")
    kept: list[bytes] = []
    depth = start = 0
    for token in _TOKEN.finditer(body):
        mark = body[token.start()]
        if mark in b"[{":
            depth += 1
            if depth == _KEPT_DEPTH + 1:
                kept += body[start : token.start()], _CUT
        elif mark in b"]}":
            if depth == _KEPT_DEPTH + 1:
                start = token.end()
            depth -= 1
    if depth <= _KEPT_DEPTH:
        kept.append(body[start:])
    return b"".join(kept)


def _too_deep(body: bytes) -> ConversionError:
    # Measure the parser's limit, which on newer Pythons is not the recursion limit.
    deepest = bisect.bisect_left(range(1, 2**20), True, key=_is_too_deep)
    error = ConversionError(
        f"it is nested more deeply than the {deepest} levels that this Python can read",
        fix="flatten the object, or run the service on Python 3.11, which reads all that "
        "the API server stores",
    )
    for raw in read_review(_cut_deep_parts(body))[1]:
        if _CUT in bytes(raw):
            error.object = read_object(raw).name
            return error
    return ConversionError(f"the review: {error.problem}", fix=error.fix)


def _is_too_deep(depth: int) -> bool:
    with contextlib.suppress(RecursionError):
        json.decode(b"[" * depth + b"]" * depth, type=Raw)
        return False
    return True
