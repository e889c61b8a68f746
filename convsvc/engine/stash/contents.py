"""Listing and deleting what a stash holds, for the commands that have no converter."""

from collections.abc import Mapping

from msgspec import UNSET

from convsvc.engine.options import ConvertStats
from convsvc.engine.stash import annotation, format1
from convsvc.engine.stash.annotation import format_of, is_stash_key
from convsvc.engine.stash.entries import joined
from convsvc.engine.stash.format import leaves
from convsvc.engine.stash.packing import DAMAGE
from convsvc.engine.stash.spellings import is_spelling
from convsvc.kube.paths import FieldPath, format_path


def paths_held(
    annotations: Mapping[str, str], *, spellings: bool = True
) -> dict[str, list[str]] | None:
    """Return the paths of the values in a stash, by version, or None if it is damaged or newer."""
    rest, stats = dict(annotations), ConvertStats()
    stash = annotation.take(rest, stats)
    old = format1.OldStash(stash.format1)
    if stats.stash_dropped or old.damaged or any(map(is_stash_key, rest)):
        return None
    paths: dict[str, set[str]] = {version: set() for version, _ in old.kept}
    for entry in (*joined(stash), *old.entries("")):
        held = paths.setdefault(entry.version, set())
        values = ((path, leaf) for path, leaf in leaves(entry.change) if leaf.value is not UNSET)
        held.update(format_path(p) for p, leaf in values if spellings or not is_spelling(leaf))
    return {version: sorted(held) for version, held in sorted(paths.items())}


def values_of(annotations: Mapping[str, str], converter: str) -> set[tuple[str, FieldPath]]:
    """Return the version and path of each value that one converter has stashed in format 2."""
    stash = annotation.take(dict(annotations), ConvertStats())
    entries = (e for e in stash if e.converter == converter and not (e.waiting or e.defaults))
    return {
        (entry.version, path)
        for entry in joined(entries)
        for path, leaf in leaves(entry.change)
        if leaf.value is not UNSET and not is_spelling(leaf)
    }


def has_format_1(annotations: Mapping[str, str]) -> bool:
    return any(is_stash_key(key) and format_of(text) == 1 for key, text in annotations.items())


def without_versions(annotations: Mapping[str, str], versions: set[str]) -> dict[str, str | None]:
    """Return the merge patch of the annotations that deletes what is kept for some versions."""
    result: dict[str, str | None] = dict(annotations)
    old = {k: text for k, text in annotations.items() if is_stash_key(k) and format_of(text) == 1}
    rest = {key: text for key, text in annotations.items() if key not in old}
    stats = ConvertStats()
    stash = annotation.take(rest, stats)
    if not stats.stash_dropped and stash.remove(lambda entry: entry.version in versions):
        if kept := next(iter(stash), None):
            annotation.put(rest, stash, kept.converter)
        result = {**dict.fromkeys(annotations), **old, **rest}
    for key in old:
        try:
            for version in versions:
                result[key] = (text := result[key]) and format1.without_version(text, version)
        except DAMAGE:
            continue
    return {key: text for key, text in result.items() if text != annotations.get(key)}
