"""The reasons for which `unwire` refuses."""

from collections.abc import Iterator
from typing import NamedTuple

from convsvc.cluster.migrate.rewrite import Tally

_OWNERS = "the owners of changed fields are guessed by name, or lost"


class Obstacle(NamedTuple):
    """A reason not to go on, how to remove it, and what going on all the same costs."""

    kind: str  # --force covers the kinds that were found before anything was changed
    reason: str
    fix: str
    cost: str


def obstacles(found: Tally | str, stored: list[str], keep: str) -> Iterator[Obstacle]:
    """What stands against keeping `keep` alone, given a pass or why none could be made."""
    others = [version for version in stored if version != keep]
    mend = "get the webhook to answer (convsvc doctor names the cause)"
    if len(stored) == 1 and others:
        mend += f", or use --keep {others[0]}, which objects are stored in"
    pruned = (
        f"an object that is stored as {' or '.join(others)} reads without the fields that "
        f"differ in {keep}, and its next write destroys them (until then, convsvc wire brings "
        "them back)"
    )
    if isinstance(found, str):
        cost = pruned if others else "managedFields and stashes stay as they are"
        yield Obstacle("unlisted", f"its objects cannot be listed as {keep}: {found}", mend, cost)
        return
    if found.failed:
        first = next(iter(found.failed.values()))
        reason = f"{len(found.failed)} object(s) cannot be moved to {keep}, the first for: {first}"
        cost = f"{pruned}; {_OWNERS}" if others else _OWNERS
        yield Obstacle("failed", reason, f"mend them, or {mend}", cost)
    if found.owners_guessed:
        yield Obstacle("guessed", "the webhook does not answer", mend, _OWNERS)
    if found.quarantined:
        cost = "they lack the fields that did not convert"
        yield Obstacle(
            "quarantined",
            f"{len(found.quarantined)} object(s) are quarantined",
            "mend or delete them",
            f"they are not rewritten, and {pruned}" if others else cost,
        )
    if found.stashed:
        yield stranded(found)


def stranded(found: Tally) -> Obstacle:
    """The data in stashes, which only this service can give back."""
    return Obstacle(
        "stashed",
        f"{len(found.stashed)} object(s) have data that would be stranded in a stash",
        "take it out of the objects, keep the version that has it, or delete it with --drop-stash",
        "it stays in the annotation, where no client sees it until convsvc wire is run again",
    )
