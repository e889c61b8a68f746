"""The ConversionReview envelope, v1 and v1beta1: reading a request and writing its answer."""

import contextlib
import re
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Raw

from convsvc.errors import ConversionError, ConvsvcError, ObjectName
from convsvc.kube.metadata import describe
from convsvc.kube.values import JsonObject, too_deep

# The order in which the API server writes a review; other callers mostly swap the first two keys.
_VERSION = rb'"apiVersion": ?"(apiextensions\.k8s\.io/v1(?:beta1)?)"'
_START = re.compile(
    rb'\{(?:"kind": ?"ConversionReview", ?%b|%b, ?"kind": ?"ConversionReview"), ?'
    rb'"request": ?\{"uid": ?"([\w-]+)", ?"desiredAPIVersion": ?"([\w./-]+)", ?'
    rb'"objects": ?\[\{"apiVersion": ?"[\w./-]+", ?"kind": ?"(\w+)"' % (_VERSION, _VERSION)
)
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
# A body that is too deep to parse is cut at this depth, which keeps the envelope and the names.
_KEPT_DEPTH = 100  # levels
# The string that stands in for each part that was cut.
_CUT = b'"\\u0000cut"'
# Cutting is slow, so a larger body is refused. The API server accepts no object over 3 MiB.
_LARGEST_TO_CUT = 4 * 2**20  # bytes


class NotAReviewError(ConvsvcError):
    """The body is not a ConversionReview, so there is no uid to answer with."""

    def __init__(self, problem: object) -> None:
        super().__init__(f"the body is not a ConversionReview: {problem}")


class Head(msgspec.Struct, frozen=True, gc=False):
    """The fields that routing and a Failure need. `kind` is that of the review's first object."""

    api_version: str
    uid: str
    desired: str
    kind: str


class _Request(msgspec.Struct, gc=False):
    uid: str
    # These two stay raw: a mistake in them is answered with a Failure, and not with an HTTP error.
    desired: msgspec.Raw = msgspec.field(name="desiredAPIVersion", default=msgspec.Raw(b"null"))
    objects: msgspec.Raw = msgspec.Raw(b"null")


class _Review(msgspec.Struct, rename="camel", gc=False):
    api_version: Literal["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"]
    kind: Literal["ConversionReview"]
    request: _Request


class _SoundRequest(msgspec.Struct, gc=False):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[msgspec.Raw] | None


class _SoundReview(_Review, gc=False):
    request: _SoundRequest  # type: ignore[assignment]


class _Kind(msgspec.Struct, gc=False):
    kind: str


class _Response(msgspec.Struct, rename="camel", gc=False):
    converted_objects: list[msgspec.Raw]


class _Answer(msgspec.Struct, gc=False):
    response: _Response


_decode_sound = msgspec.json.Decoder(_SoundReview).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_text = msgspec.json.Decoder(str).decode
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
        """The object's kind, namespace and name."""
        return describe(self.identity())

    @property
    def label(self) -> str:
        """The object's name for a message, as in "Widget prod/a"."""
        return str(self.name)

    def identity(self) -> JsonObject:
        """Return an object with just the kind and the names."""
        names = _Names()
        with contextlib.suppress(msgspec.MsgspecError, ValueError, KeyError, RecursionError):
            names = msgspec.json.decode(self.fields["metadata"], type=_Names)
        return {"kind": self.kind, "metadata": msgspec.structs.asdict(names)}


def read_object(raw: bytes | Raw) -> RawObject:
    """Read just enough of an object to find its converter."""
    try:
        return RawObject(_decode_fields(raw))
    except RecursionError:
        raise too_deep() from None
    except (msgspec.MsgspecError, ValueError, KeyError):
        raise ConversionError(
            "it is not a JSON object with an apiVersion and a kind", fix="send Kubernetes objects"
        ) from None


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
        body = _cut_deep_parts(body)
        review = _read_loosely(body)
    desired = kind = ""
    try:
        desired = msgspec.json.decode(review.request.desired, type=str)
        objects = msgspec.json.decode(review.request.objects, type=list[msgspec.Raw])
        kind = msgspec.json.decode(objects[0], type=_Kind).kind
    except (*_UNREADABLE, IndexError, RecursionError):
        pass  # `read_review` says what is wrong.
    return Head(review.api_version, review.request.uid, desired, kind)


def read_review(body: bytes | memoryview) -> tuple[Head, list[msgspec.Raw]]:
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


def success(head: Head) -> tuple[bytes, bytes]:
    """Return the bytes before and after the comma-separated objects of a successful answer."""
    opening = (
        b'{"apiVersion":"%b","kind":"ConversionReview","response":{"uid":%b,'
        b'"result":{"status":"Success"},"convertedObjects":['
    ) % (head.api_version.encode(), msgspec.json.encode(head.uid))
    return opening, b"]}}"


def failure(head: Head, message: str) -> bytes:
    """Write the answer whose `message` kubectl prints."""
    response = {"uid": head.uid, "result": {"status": "Failure", "message": message}}
    return msgspec.json.encode(
        {"apiVersion": head.api_version, "kind": "ConversionReview", "response": response}
    )


def request(uid: str, objects: Sequence[object], desired: str) -> bytes:
    """Write a review as the API server does."""
    return msgspec.json.encode(
        {
            "kind": "ConversionReview",
            "apiVersion": "apiextensions.k8s.io/v1",
            "request": {"uid": uid, "desiredAPIVersion": desired, "objects": objects},
        }
    )


def converted_objects(answer: bytes) -> list[bytes]:
    """Read the objects of an answer that succeeded."""
    response = msgspec.json.decode(answer, type=_Answer).response
    return [bytes(raw) for raw in response.converted_objects]


def _read_loosely(body: bytes) -> _Review:
    try:
        return msgspec.json.decode(body, type=_Review)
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
    error = ConversionError(
        f"it is nested more deeply than the {_deepest()} levels that this Python can read",
        fix="flatten the object, or run the service on Python 3.11, which reads all that "
        "the API server stores",
    )
    _, objects = read_review(_cut_deep_parts(body))
    culprit = next((raw for raw in objects if _CUT in bytes(raw)), None)
    if culprit is None:
        error.problem = f"the review: {error.problem}"
    else:
        error.object = read_object(culprit).name
    return error


def _deepest() -> int:
    """Measure the parser's depth limit, which on newer Pythons is not the recursion limit."""
    readable, unreadable = 0, 2**20
    while unreadable - readable > 1:
        depth = (readable + unreadable) // 2
        try:
            msgspec.json.decode(b"[" * depth + b"]" * depth, type=msgspec.Raw)
        except RecursionError:
            unreadable = depth
        else:
            readable = depth
    return readable
