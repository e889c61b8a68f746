"""The label and the annotation that mark an object with a field in quarantine."""

from convsvc.engine.stash.entries import Stash
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.kube.values import JsonObject

# Characters. The reason shares the annotations' limit with the stash.
_LONGEST_REASON = 600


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
