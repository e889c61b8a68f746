"""The flags that `migrate` and `unwire` share, and what one pass over the objects is to do."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from convsvc.kube.paths import FieldPath

# Called with the stage, how many objects are done, and how many there are.
ShowProgress = Callable[[str, int, int], None]
# The API server's timeout for a request about one object. Its default for a silent webhook is 30 s.
OBJECT_TIMEOUT = {"timeout": "10s"}


class ClusterChoice(NamedTuple):
    """The flags that chose the cluster. Without them, a command that we print would hit another."""

    kubeconfig: Path | None = None
    context: str | None = None

    def added_to(self, command: str) -> str:
        """Return a command line of kubectl, helm or convsvc, with these flags after its verb."""
        program, verb, rest = command.split(" ", 2)
        names = "--kubeconfig", "--kube-context" if program == "helm" else "--context"
        flags = [shlex.quote(f"{n}={value}") for n, value in zip(names, self, strict=True) if value]
        return " ".join([program, verb, *flags, rest])


@dataclass(frozen=True)
class MigrationOptions:
    """The flags of one command. All the CRDs that it works on share one `rate`."""

    # Requests a second. The default is a common limit for a controller.
    rate: float = 50.0
    # The default is kubectl's.
    page_size: int = 500
    # Seconds for every API server to learn of a CRD's change: as long as one waits for its peers.
    settle: float = 5.0
    # Seconds to wait for an outage to end: long enough for a pod to be replaced.
    patience: float = 90.0
    accept_loss: Sequence[FieldPath] = ()
    ignore_dependents: bool = False
    drop_stash: bool = False
    force: bool = False
    dry_run: bool = False
    progress: ShowProgress = lambda stage, done, total: None
    # Called with a line about what the command is waiting for.
    tell: Callable[[str], None] = lambda line: None
    where: ClusterChoice = field(default_factory=ClusterChoice)
    # For `unwire`: the present CA of the webhook that `wire` replaced, as PEM.
    former_ca: bytes = b""


class PassMode(Enum):
    # Look for losses alone, and stop at the first.
    LOSSES = auto()
    # Also work out each change.
    PLAN = auto()
    # Also send each write as a dry run.
    DRY_RUN = auto()
    WRITE = auto()


@dataclass(frozen=True)
class RewriteOptions:
    version: str
    retiring: frozenset[str] = frozenset()
    # Write the object even if nothing in it changes.
    rewrite: bool = False
    # No convsvc will convert the object afterwards, so none of its stash will be of use.
    unwiring: bool = False
    # If the webhook does not answer, match owned fields by their place and name.
    guess_owners: bool = False
    # Write an object even if the dry run that would show a loss fails.
    write_unchecked: bool = False
    check_losses: bool = True
    mode: PassMode = PassMode.WRITE
