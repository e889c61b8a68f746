"""What a pass over the objects found and did."""

from collections import Counter
from dataclasses import dataclass, field

from convsvc.cluster.migrate.dependents.dependent import Dependent


@dataclass
class RewriteCounts:
    """Objects are named NAMESPACE/NAME, and paths as in "v1 spec.size"."""

    objects: int = 0
    # The objects that had each thing done to them, by the key of the JSON report.
    done: Counter[str] = field(default_factory=Counter)
    # The paths that a rewrite of each object would lose.
    lost: dict[str, list[str]] = field(default_factory=dict)
    # No round trip showed those losses, since the version that stays is not yet stored.
    inferred: bool = False
    # Why a dry run could not show that an object loses nothing, where --force goes on.
    unchecked: dict[str, str] = field(default_factory=dict)
    # The paths of the data that each object's stash still holds for the versions that go.
    stashed: dict[str, list[str]] = field(default_factory=dict)
    format_1: list[str] = field(default_factory=list)
    # The objects that get each annotation from the webhook, in the version that stays.
    added_annotations: Counter[str] = field(default_factory=Counter)
    quarantined: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    dependents: list[Dependent] = field(default_factory=list)
    # The field managers that have written through a version that goes.
    old_managers: set[str] = field(default_factory=set)
    owners_guessed: list[str] = field(default_factory=list)
    without_counterpart: Counter[str] = field(default_factory=Counter)
    gave_up: bool = False

    def carried_on(self) -> "RewriteCounts":
        """Return the counts that the next pass starts with: what was done, not what was found."""
        return RewriteCounts(
            done=self.done,
            unchecked=self.unchecked,
            added_annotations=self.added_annotations,
            old_managers=self.old_managers,
            owners_guessed=self.owners_guessed,
            without_counterpart=self.without_counterpart,
        )
