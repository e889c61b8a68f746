"""A schema's fields, with their names and descriptions as words that can be compared."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cached_property, lru_cache

from convsvc.kube.paths import FieldPath
from convsvc.kube.schema import ENVELOPE, Schema

_WORD = re.compile(r"[KMGT]iB?(?![a-z])|[A-Z][A-Z0-9]+s?(?![a-z])|[A-Z]?[^\WA-Z_]+|[A-Z]")
_ENDING = re.compile(r"(?<=...)(ies|ed|es|e|y)$|(?<=.[^s])s$")
# A notice and a link say nothing of what a field holds, and many fields have the same ones.
_ASIDE = re.compile(r"(?is)(?<=\S)\s+(deprecated:|more info:).*|https?://\S+")
_SENTENCE_END = re.compile(r"\.\s")
_FIRST_WORD = re.compile(r"(?:^|\.\s+|\n)\W?([\w-]+)\W?[ ]")
_NOTICE = re.compile(r"(?is)\bdeprecated\b.*")
# In words. Comparing is quadratic, and the start of a description says what the field is.
_COMPARED = 50


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """Split a name or a text into words, without case or endings: `allowedIPs` is allow, ip."""
    return tuple(_ENDING.sub("", word.lower()) for word in _WORD.findall(text))


_COMMON = frozenset(
    words(
        "a an the is are be of to for in on by that this which it its will with as and or if "
        "defines specifies contains represents holds indicates optional used"
    )
)
# The units with which a name can end: times in milliseconds, and sizes by a Quantity's suffix.
TIME_UNITS = dict(
    zip(
        words("ms millis milliseconds sec seconds minutes hours days"),
        (1, 1, 1, 1000, 1000, 60_000, 3_600_000, 86_400_000),
        strict=True,
    )
)
SIZE_UNITS = dict(
    zip(
        words("Bytes KB MB GB Ki Mi Gi KiB MiB GiB"),
        ("", "k", "M", "G", "Ki", "Mi", "Gi", "Ki", "Mi", "Gi"),
        strict=True,
    )
)
_UNITS = {*TIME_UNITS, *SIZE_UNITS, *words("percent percentage")}


def likeness(one: tuple[str, ...], other: tuple[str, ...]) -> float:
    """Return from 0 to 1 how many words two texts have in the same order."""
    if not one or not other:
        return 0
    return 1 if one == other else SequenceMatcher(None, one, other, autojunk=False).ratio()


def without_unit(name: object) -> tuple[str, ...]:
    found = words(str(name)) or (str(name),)
    return found[:-1] if found[1:] and found[-1] in _UNITS else found


def entry_of(schema: Schema) -> Schema:
    """Return the schema of a list's items or a map's values, or else the schema itself."""
    return schema.items if schema.kind in ("array", "map") else schema


class VersionField:
    """A field of one version, and what the other version has at the same path."""

    def __init__(
        self, path: FieldPath, schema: Schema, other: Schema | None, parent: "VersionField | None"
    ) -> None:
        self.path, self.schema, self.other, self.parent = path, schema, other, parent
        self.name = str(path[-1])
        # The path of the nearest parent that both versions have.
        self.anchor: FieldPath = parent.anchor if parent and not parent.other else path[:-1]

    @cached_property
    def words(self) -> tuple[str, ...]:
        return without_unit(self.name)

    @cached_property
    def unit(self) -> str | None:
        return next(iter(words(self.name)[len(self.words) :]), None)

    @cached_property
    def units_described(self) -> set[str]:
        return _UNITS.intersection(self.text)

    @cached_property
    def description(self) -> str:
        """The description without the field's own name, with which a Go comment begins."""
        if self.parent and self.is_reference and self.parent.description:
            return self.parent.description
        text = _ASIDE.sub("", self.schema.description).strip()
        for start in _FIRST_WORD.finditer(text):
            # In Go, the name may have another case, or lack the first word.
            if start[1].lower() == self.name.lower() or words(start[1]) == words(self.name)[1:]:
                return text[start.end() :]
            if not _NOTICE.match(text):  # Only a notice comes before the sentence with the name.
                break
        return text if " " in text else ""  # One word is only the field's name in Go.

    @property
    def is_reference(self) -> bool:
        """Whether this is the `name` that is all of its parent, and so stands for it."""
        return self.name == "name" and self.parent is not None and len(self.parent.shape) == 1

    @cached_property
    def notice(self) -> str:
        """The description from the word "deprecated" on, which may name a successor."""
        return "".join(_NOTICE.findall(self.schema.description))

    @cached_property
    def text(self) -> tuple[str, ...]:
        return _telling(self.description)

    @cached_property
    def first_sentence(self) -> tuple[str, ...]:
        return _telling(_SENTENCE_END.split(self.description, 1)[0])

    @cached_property
    def shape(self) -> dict[tuple[str, ...], Schema]:
        """The fields of the object, or of each of its items, by the words of their names."""
        return {without_unit(name): one for name, one in entry_of(self.schema).fields.items()}


def _telling(text: str) -> tuple[str, ...]:
    return tuple(word for word in words(text[: 20 * _COMPARED]) if word not in _COMMON)[:_COMPARED]


class VersionFields:
    """The fields of an object and of the objects in it. A move cannot enter or leave a list."""

    def __init__(self, schema: Schema, other: Schema) -> None:
        self.by_path = {field.path: field for field in _walk(schema, other, None)}
        self.own = [field for field in self.by_path.values() if not field.other]
        self.shared = [field for field in self.by_path.values() if field.other]

    @cached_property
    def descriptions(self) -> Counter[str]:
        return Counter(one.description for one in self.by_path.values() if not one.is_reference)

    @cached_property
    def names(self) -> Counter[tuple[str, ...]]:
        return Counter(field.words for field in self.own)

    @cached_property
    def shared_descriptions(self) -> set[str]:
        return {field.description for field in self.shared}


def _walk(
    schema: Schema, other: Schema | None, parent: VersionField | None
) -> Iterator[VersionField]:
    whole = schema.root or schema.embedded or (other and (other.root or other.embedded))
    for name, child in schema.fields.items():
        if whole and name in ENVELOPE:
            continue
        twin = other.field(name) if other else None
        field = VersionField((*(parent.path if parent else ()), name), child, twin, parent)
        yield field
        if child.kind == "object" and (twin is None or twin.kind == "object"):
            yield from _walk(child, twin, field)
