"""Taking the stash and the quarantine marks off an object, and putting them back on."""

from convsvc.engine.run import Run
from convsvc.engine.stash.format import (
    FORMAT,
    QUARANTINE_LABEL,
    QUARANTINE_REASON,
    SIDE_STASH,
    STASH,
    Stash,
    all_entries,
    decode,
    encode,
    is_newer,
    leaves,
)
from convsvc.errors import ConversionError
from convsvc.kube.metadata import ANNOTATION_LIMIT, EDITABLE, annotation_bytes, read_metadata
from convsvc.kube.values import JsonObject

# It is for a person to read, and shares the annotations' room with the stash.
_LONGEST_REASON = 600


def take(obj: JsonObject, run: Run) -> Stash | None:
    """Remove all that `put` wrote from an object, and return its stash."""
    metadata = read_metadata(obj)
    annotations = metadata.get("annotations")
    if not annotations:
        return None
    stash = None
    for key in (STASH, SIDE_STASH):
        if key in annotations and not (key == STASH and is_newer(annotations[key])):
            found, damaged = decode(annotations.pop(key))
            run.stash_dropped += damaged
            stash = found if stash is None else _merged(stash, found)
    if annotations.pop(QUARANTINE_REASON, None) is not None:
        stash = stash or Stash(FORMAT)
    if stash is None:
        return None
    labels = metadata.get("labels")
    if labels and labels.pop(QUARANTINE_LABEL, None) and not labels and "labels" not in stash.empty:
        del metadata["labels"]
    if not annotations and "annotations" not in stash.empty:
        del metadata["annotations"]
    if not metadata and "metadata" not in stash.empty:
        del obj["metadata"]
    return stash


def _merged(stash: Stash, other: Stash) -> Stash:
    for owner, neighbours in other.kept.items():
        for neighbour, entries in neighbours.items():
            stash.kept.setdefault(owner, {}).setdefault(neighbour, []).extend(entries)
    return stash


def put(obj: JsonObject, stash: Stash, run: Run) -> None:
    """Write a stash onto an object, and mark the object if any of its fields are in quarantine."""
    metadata = read_metadata(obj)
    stash.empty = [section for section in EDITABLE if metadata.get(section) == {}]
    if obj.get("metadata") == {}:
        stash.empty.append("metadata")
    obj["metadata"] = metadata
    annotations = metadata["annotations"] = metadata.get("annotations") or {}
    held = (pair for entry in all_entries(stash) for pair in leaves(entry) if pair[1].quarantine)
    if first := next(held, None):
        reason = ": ".join(filter(None, (first[0], first[1].quarantine)))[:_LONGEST_REASON]
        annotations[QUARANTINE_REASON] = reason
        run.quarantined = reason if run.quarantine else None
        metadata["labels"] = {**(metadata.get("labels") or {}), QUARANTINE_LABEL: "true"}
    key = SIDE_STASH if STASH in annotations else STASH
    annotations[key] = encode(stash, ANNOTATION_LIMIT - annotation_bytes(annotations) - len(key))
    run.stash_bytes = len(annotations[key].encode())


def check_size(obj: JsonObject) -> None:
    """Refuse annotations that the steps made too large for the API server."""
    size = annotation_bytes((obj.get("metadata") or {}).get("annotations") or {})
    if size > ANNOTATION_LIMIT:
        raise ConversionError(
            f"the annotations come to {size:,} bytes, and Kubernetes allows {ANNOTATION_LIMIT:,}",
            path="metadata.annotations",
            fix="shorten the field that moves there, or other annotations",
        )
