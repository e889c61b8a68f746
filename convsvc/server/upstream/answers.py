"""Checking an upstream's answer by the API server's rules, so that a bad one counts as failed."""

import contextlib
from collections.abc import Sequence

import msgspec
from msgspec import Raw, json

from convsvc.errors import ConversionError
from convsvc.kube import metadata, review
from convsvc.kube.review import Head
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError, malformed

_V1 = "apiextensions.k8s.io/v1"
_NULL = Raw(b"null")


class _Identity(msgspec.Struct, rename="camel", gc=False):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    generate_name: str | None = None
    labels: Raw = _NULL
    annotations: Raw = _NULL


class ObjectOutline(msgspec.Struct, rename="camel", gc=False):
    """The parts of an object that the API server checks. The rest is skipped."""

    api_version: str = ""
    kind: str = ""
    metadata: _Identity | None = None


class _AskedObjects(msgspec.Struct, gc=False):
    objects: list[ObjectOutline] | None = None


class _Asked(msgspec.Struct, gc=False):
    request: _AskedObjects


class _StatusOutline(msgspec.Struct, gc=False):
    status: str | None = None
    message: str | None = None


class _Response(msgspec.Struct, rename="camel", gc=False):
    uid: str | None = None
    result: _StatusOutline | None = None
    converted_objects: list[ObjectOutline] | None = None


class _Answered(msgspec.Struct, rename="camel", gc=False):
    api_version: str | None = None
    kind: str | None = None
    response: _Response | None = None


_decode_asked = json.Decoder(_Asked).decode
_decode_answered = json.Decoder(_Answered).decode
_decode_fields = json.Decoder(dict[str, Raw]).decode


def outlines(body: bytes) -> list[ObjectOutline]:
    """Return the objects of a review, or none if it cannot be read. The upstream will say why."""
    try:
        return _decode_asked(body).request.objects or []
    except (ValueError, RecursionError):
        return []


def in_version(start: bytes, head: Head, version: str) -> bytes:
    """Return the start of a review with another apiVersion of its own. The two are alike."""
    return start.replace(json.encode(head.api_version), json.encode(version), 1)


def checked(answer: bytes, asked: Sequence[ObjectOutline], head: Head, version: str) -> bytes:
    """Return the answer for the caller of `head`, or raise UpstreamError.

    `version` is that of the review which the upstream got.
    """
    try:
        answered = _decode_answered(answer)
    except RecursionError:  # Deeper than this Python reads. The API server checks it all the same.
        return answer.replace(json.encode(version), json.encode(head.api_version), 1)
    except ValueError:
        raise malformed("it is not a ConversionReview in JSON") from None
    if (response := answered.response) is None:
        raise malformed("it has no response")
    envelope = answered.api_version, answered.kind, response.uid
    # The API server checks the envelope in v1 alone.
    if version == _V1 and envelope != (version, "ConversionReview", head.uid):
        wrong = "uid" if response.uid != head.uid else "apiVersion or kind"
        raise malformed(f"it has another {wrong} than the request")
    if envelope != (head.api_version, "ConversionReview", head.uid):
        answer = _with_envelope(answer, head)
    if not (response.result and response.result.status == "Success"):
        problem = "answered Failure, in words that go to the client alone"
        fix = "read the object in that version to see them, and correct the object or that webhook"
        error = UpstreamError(UpstreamCause.FAILURE, problem, fix, reached=True)
        error.answer = answer
        raise error
    converted = response.converted_objects or []
    if asked and len(converted) != len(asked):
        raise malformed(f"the count of objects is {len(converted)}, and not {len(asked)}")
    for index, (before, after) in enumerate(zip(asked, converted, strict=False)):
        if flaw := _flaw(before, after, head.desired):
            error = malformed(flaw)
            error.index = index
            raise error
    return answer


def named(obj: ObjectOutline) -> review.RawObject:
    identity = obj.metadata or _Identity()
    names = {"name": identity.name, "generateName": identity.generate_name}
    fields = {"apiVersion": obj.api_version, "kind": obj.kind}
    return review.read_object(
        json.encode({**fields, "metadata": {**names, "namespace": identity.namespace}})
    )


def message_of(failure: bytes) -> str:
    response = _decode_answered(failure).response
    return (response and response.result and response.result.message) or "nothing"


def _with_envelope(answer: bytes, head: Head) -> bytes:
    response = {**_decode_fields(_decode_fields(answer)["response"]), "uid": head.uid}
    envelope = {"apiVersion": head.api_version, "kind": "ConversionReview"}
    return json.encode({**envelope, "response": response})


def _flaw(before: ObjectOutline, after: ObjectOutline, desired: str) -> str | None:
    if after.api_version != desired:
        return "the object is not in the desired apiVersion"
    if after.kind != before.kind:
        return "it changes the object's kind"
    if before.metadata == after.metadata:
        return None
    old, new = before.metadata or _Identity(), after.metadata or _Identity()
    for name in ("name", "namespace", "uid"):
        if (getattr(old, name) or "") != (getattr(new, name) or ""):
            return f"it changes metadata.{name}"
    if (old.labels, old.annotations) == (new.labels, new.annotations):
        return None
    with contextlib.suppress(ValueError, AttributeError):  # The request itself was malformed.
        sent, got = (
            {"labels": json.decode(m.labels), "annotations": json.decode(m.annotations)}
            for m in (old, new)
        )
        try:
            metadata.check_sections({"metadata": got}, sent)
        except ConversionError as error:
            return f"{error.path}: {error.problem}"
        if metadata.annotation_bytes(got["annotations"] or {}) > metadata.ANNOTATION_LIMIT:
            return f"the annotations are larger than {metadata.ANNOTATION_LIMIT >> 10} KiB"
    return None
