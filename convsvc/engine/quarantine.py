"""The labels and the annotation that mark an object with a field in quarantine."""

from hashlib import blake2b

from convsvc.engine.stash.entries import Stash
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.engine.stash.packing import encode
from convsvc.errors import ConversionError
from convsvc.kube.metadata import ANNOTATION_LIMIT, annotation_bytes, read_metadata
from convsvc.kube.values import JsonObject

# Characters. The reason shares the annotations' limit with the stash.
_LONGEST_REASON = 600
# A label, since an object that needs it may have no room for another annotation.
_INCOMPLETE = "convsvc/incomplete"


def unmark(metadata: JsonObject) -> None:
    metadata["annotations"].pop(QUARANTINE_REASON, None)
    (metadata.get("labels") or {}).pop(QUARANTINE_LABEL, None)


def mark(metadata: JsonObject, stash: Stash, converter: str) -> str | None:
    """Mark an object if its stash has a field in quarantine, and return the reason."""
    for entry in stash:
        if entry.quarantine and entry.converter == converter:
            reason = metadata["annotations"][QUARANTINE_REASON] = entry.quarantine[:_LONGEST_REASON]
            metadata["labels"] = {**(metadata.get("labels") or {}), QUARANTINE_LABEL: "true"}
            return reason
    return None


def as_incomplete(obj: JsonObject, source: JsonObject, reason: str) -> JsonObject:
    """Return a result without the annotations that `source` lacks, marked as lacking fields."""
    metadata, before = read_metadata(obj), read_metadata(source).get("annotations") or {}
    annotations = {
        k: v for k, v in (metadata.get("annotations") or {}).items() if before.get(k) == v
    }
    explained = annotations | {QUARANTINE_REASON: reason[:_LONGEST_REASON]}
    annotations = explained if annotation_bytes(explained) <= ANNOTATION_LIMIT else annotations
    marks = {QUARANTINE_LABEL: "true", _INCOMPLETE: _owner(obj)}
    labels = (metadata.get("labels") or {}) | marks
    return {**obj, "metadata": {**metadata, "labels": labels, "annotations": annotations}}


def check_complete(obj: JsonObject) -> None:
    """Refuse an object that `as_incomplete` made, since storing it would lose what it lacks."""
    if (read_metadata(obj).get("labels") or {}).get(_INCOMPLETE) == _owner(obj):
        problem = "this version shows the object without a field that is too large to stash"
        raise ConversionError(problem, fix="write or delete the object through the storage version")


def _owner(obj: JsonObject) -> str:
    """Return the label's value, which means nothing on another kind that it is copied to."""
    return blake2b(encode([obj["apiVersion"], obj["kind"]]), digest_size=5).hexdigest()
