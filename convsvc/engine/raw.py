"""One object from bytes to bytes, leaving unread what no step touches."""

import re

import msgspec
from msgspec import Raw

from convsvc.engine.converter import Converter
from convsvc.engine.route import Route
from convsvc.engine.run import Run
from convsvc.errors import ConversionError
from convsvc.kube.metadata import about, decode_metadata
from convsvc.kube.review import RawObject
from convsvc.kube.values import JsonObject, too_deep

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode

# Any letter of "convsvc" may be written as an escape.
_ESCAPED_LETTER = re.compile(rb"\\u00[67]")


def convert_raw(converter: Converter, source: RawObject, to: str, run: Run) -> bytes:
    """Return an object in the version `to`, as the API server will accept it."""
    try:
        route = converter.route(source.version, to)
        return _encode(route.follow(lambda: _open(source, route), run))
    except RecursionError:
        raise about(too_deep(), source.identity(), source.version, to) from None
    except ConversionError as error:
        about(error, source.identity(), source.version, to)
        raise


def _may_hold_stash(metadata: Raw) -> bool:
    text = bytes(metadata)
    return b"convsvc" in text or (b"\\" in text and _ESCAPED_LETTER.search(text) is not None)


def _open(source: RawObject, route: Route) -> JsonObject:
    """Decode the fields that a route reads."""
    obj: JsonObject = source.fields.copy()
    try:
        if route.roots is None:
            return {key: _decode(raw) for key, raw in obj.items()}
        for key in route.roots:
            if key in obj:
                obj[key] = _decode(obj[key])
        # Metadata is often half of an object. The route decodes it later, should it need to.
        if "metadata" in obj and (route.edits_metadata or _may_hold_stash(obj["metadata"])):
            obj["metadata"] = decode_metadata(obj["metadata"])
    except (msgspec.MsgspecError, ValueError):
        raise ConversionError(
            "it holds a number that is out of range, or text that is not UTF-8",
            fix="send JSON as an API server writes it",
        ) from None
    return obj
