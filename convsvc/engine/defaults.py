"""Telling a default that the API server adds from a value that a client writes.

A result may lack a field that the target version defaults. The API server fills it in at the next
write, and it would then show in the other versions as if a client had set it. So such fields are
noted in the stash, and taken out again before the next conversion, unless they have changed.
"""

from convsvc.engine.hints import NO_HINTS
from convsvc.engine.mapping import VersionMapping
from convsvc.engine.stash.diff import Whole, diff
from convsvc.engine.stash.entries import Stash
from convsvc.engine.stash.format import Entry
from convsvc.engine.stash.parts import PartFinder, with_parts
from convsvc.kube.pruning import is_default, with_defaults
from convsvc.kube.values import ABSENT, JsonObject


def notes_of_defaults(result: JsonObject, last: VersionMapping, converter: str) -> list[Entry]:
    """Return an entry for the defaults that the API server will add to the result of `last`."""
    change = diff(
        result, with_defaults(result, last.target), last.target, NO_HINTS, Whole(lambda: True)
    )
    version = last.opposite.version
    return [Entry(converter, version, "", "", change, defaults=True)] if change else []


def undo_defaults(
    obj: JsonObject, first: VersionMapping, stash: Stash, converter: str
) -> JsonObject:
    """Remove the stash's `defaults` entries, and from `obj` the defaults that they name."""
    if not (entries := stash.remove(lambda e: e.defaults and e.converter == converter)):
        return obj
    finder = PartFinder()
    for entry in entries:
        if entry.version == first.version and not entry.path:
            finder.add(entry.change, obj, first.source, NO_HINTS)
    parts = []
    for part in finder.parts:
        # Anyone can forge such an entry, so it may remove only a field that has its default.
        field = first.source.known_at(part.path)
        if part.action == "set" and part.data is ABSENT and is_default(part.now, field):
            parts.append(part)
    return with_parts(obj, parts)  # type: ignore[no-any-return]
