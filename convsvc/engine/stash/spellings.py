"""Telling, with no converter, whether a stashed value is only another way to write what is shown.

Format 2 marks the spellings that a step knows of. Format 1 marks none, and nor is the layout of
parsed text marked. But each entry has a digest of what comes back without it.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.format import Change
from convsvc.errors import ConversionError
from convsvc.kube.units import QUANTITY_SUFFIXES, read_duration, read_quantity, write_go_duration
from convsvc.yaml.codec import YamlError, dump, load_all


def is_spelling(leaf: Change) -> bool:
    if leaf.spelling or not (leaf.was and type(leaf.value) is str):
        return leaf.spelling
    return any(digest(text) == leaf.was for text in _usual_forms(leaf.value))


def _usual_forms(text: str) -> Iterator[str]:
    """Yield what the steps would write for the duration, Quantity or structure in a text."""
    with suppress(ConversionError):
        yield write_go_duration(read_duration(text))
    with suppress(ConversionError):
        counts = {suffix: read_quantity(text) / size for suffix, size in QUANTITY_SUFFIXES.items()}
        yield from (f"{n}{suffix}" for suffix, n in counts.items() if n.denominator == 1)
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(value := msgspec.json.decode(text), dict | list):
            yield msgspec.json.encode(value, order="sorted").decode()
    with suppress(YamlError):
        documents = load_all(text) if "#" not in text else []  # A comment is data.
        if len(documents) == 1 and isinstance(documents[0], dict | list):
            yield dump(documents[0], sort_keys=True)
