"""Decoding only the top-level fields of an object that a conversion reads."""

import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw

from convsvc.errors import ConversionError
from convsvc.kube.metadata import read_metadata
from convsvc.kube.values import JsonObject

_decode = msgspec.json.Decoder().decode
# JSON may spell any letter of "convsvc" as an escape, which would hide a stash from the search.
_ESCAPED_LETTER = re.compile(rb"\\u00[67]")


def decode_fields(obj: JsonObject, names: Iterable[str] | None) -> None:
    """Decode some fields of an object in place, or with None all of them."""
    try:
        for name in obj if names is None else names:
            if type(raw := obj.get(name)) is Raw:
                obj[name] = _decode(raw)
    except (msgspec.MsgspecError, ValueError):
        raise ConversionError(
            "it holds a number that is out of range, or text that is not UTF-8",
            fix="send JSON as an API server writes it",
        ) from None


def open_fields(fields: dict[str, Raw], roots: Iterable[str] | None, metadata: bool) -> JsonObject:
    """Decode the top-level fields `roots`, and the metadata if asked or if it may hold a stash."""
    obj: JsonObject = fields.copy()
    decode_fields(obj, roots)
    # Metadata is often half of an object, so it is decoded only when it is needed.
    if type(raw := obj.get("metadata")) is Raw and (metadata or _may_hold_stash(raw)):
        read_metadata(obj)
    return obj


def _may_hold_stash(metadata: Raw) -> bool:
    text = bytes(metadata)
    # `find` is quicker than `in`, which first tries its operand as a number.
    if text.find(b"convsvc") >= 0:
        return True
    return text.find(b"\\") >= 0 and _ESCAPED_LETTER.search(text) is not None
