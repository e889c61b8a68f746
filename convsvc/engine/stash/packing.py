"""Records to an annotation's text and back, compressed if they are large. The text is untrusted."""

import itertools
import re
import zlib
from typing import TypeVar

import msgspec

from convsvc.kube.values import as_written

T = TypeVar("T")

# What reading a damaged or forged text can raise.
DAMAGE = (msgspec.MsgspecError, ValueError, RecursionError, zlib.error)
# Bytes. A smaller record stays readable, and a larger one is compressed.
LONGEST_PLAIN = 4096
# Bytes that one object's stash may expand to: five times the largest object that an API server
# accepts. It stops a forged compression bomb.
_EXPANDED_LIMIT = 16 * 1024 * 1024
# Digits. An API server reads numbers up to 1.8e308.
_LONGEST_NUMBER = 309
# Levels. An API server reads 10,000, with those around the value.
_DEEPEST = 9_900
_HUGE_NUMBER = re.compile(rb"(?<![0-9])[0-9]{%d}" % _LONGEST_NUMBER)
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')

# Two patterns that start with a literal are several times faster than one with a choice.
_POINT_ZERO, _WHOLE_EXPONENT = re.compile(rb"\.0[,}\]]"), re.compile(rb"e(?:1[6-9]|20)[,}\]]")

_encode = msgspec.json.Encoder(order="deterministic").encode
_decode_whole = msgspec.json.Decoder(float_hook=lambda text: as_written(float(text))).decode


def encode(record: object) -> bytes:
    """Write a record. Equal values give equal bytes, also after an API server has made 1.0 a 1."""
    data = _encode(record)
    has_whole_float = _POINT_ZERO.search(data) or _WHOLE_EXPONENT.search(data)
    return msgspec.json.encode(_decode_whole(data)) if has_whole_float else data


def compressed(data: bytes) -> bytes:
    """Return `data` compressed if that is worth it in base64, and otherwise nothing."""
    if not LONGEST_PLAIN < len(data) <= _EXPANDED_LIMIT:
        return b""
    packed = zlib.compress(data)
    return packed if len(packed) * 4 < len(data) * 3 else b""


class Reader:
    """Reads the records of one object. Each method raises one of `DAMAGE` if it cannot."""

    def __init__(self) -> None:
        self._room = _EXPANDED_LIMIT

    def expand(self, packed: bytes) -> bytes:
        data = zlib.decompressobj().decompress(packed, max(self._room, 1))
        self._room -= len(data)
        return data

    @staticmethod
    def read(data: bytes | msgspec.Raw, kind: type[T]) -> T:
        """Decode a record, unless an API server could not parse its values in our answer."""
        record = msgspec.json.decode(data, type=kind)
        if len(data) >= _LONGEST_NUMBER:
            structure = _STRINGS.sub(b"", bytes(data))
            if _HUGE_NUMBER.search(structure):
                raise ValueError("a number is out of range")
            if structure.count(b"[") + structure.count(b"{") > _DEEPEST:
                steps = (1 if mark in b"[{" else -1 for mark in structure if mark in b"[]{}")
                if max(itertools.accumulate(steps)) > _DEEPEST:
                    raise ValueError("it is nested too deeply")
        return record
