"""What a status is made of. `-o json` prints these structures as they are."""

from collections.abc import Collection

import msgspec

from convsvc.cluster.controller.state import WiringState
from convsvc.cluster.problems import Problem, ProblemReason
from convsvc.cluster.replicas import Replica

# What an install or an upgrade passes through, or fails with. `--wait` waits for the end of these.
_UNSETTLED = {
    ProblemReason.NO_REPLICA,
    ProblemReason.UNREACHABLE,
    ProblemReason.CONTESTED,
    ProblemReason.UNTRUSTED,
    ProblemReason.CANARY,
    ProblemReason.NOT_READY,
    ProblemReason.NOT_LOADED,
    ProblemReason.OUT_OF_DATE,
    ProblemReason.NOT_WIRED,
}


class SeenProblem(Problem, frozen=True):
    # The pods that report it, or none if this command found it.
    replicas: tuple[str, ...] = ()
    # The latest line about it in a pod's log, which names the object and the path.
    logged: str | None = None


class CrdStatus(msgspec.Struct):
    """A CRD that has a converter or is in `--wire`. Replicas may differ, hence the lists."""

    # For a kind whose CRD the cluster lacks, this is "group/Kind".
    name: str
    revisions: list[str] = []
    wiring: list[str] = []
    guard: list[str] = []


class InstallationStatus(msgspec.Struct, rename="camel"):
    service: str
    replicas: list[Replica]
    crds: list[CrdStatus] = []
    problems: list[SeenProblem] = []
    not_checked: list[str] = []

    def waits_for(self, pending: Collection[str] = ()) -> list[str]:
        """Return why not every replica serves the current converters for wired CRDs."""
        # Only a CRD in `--wire` has these states.
        absent = {crd.name for crd in self.crds if WiringState.ABSENT in crd.wiring}
        foreign = {crd.name for crd in self.crds if WiringState.FOREIGN in crd.wiring}
        unsettled = [
            str(each)
            for each in self.problems
            # A replica reports `None` only of a CRD in `--wire`.
            if each.reason in _UNSETTLED
            or (each.reason is ProblemReason.UNCONVERTED and each.replicas)
            if each.subject not in foreign.intersection(pending)
        ]
        # Until it stops listening, an old pod answers calls with its old flags.
        unsettled += [f"{r.name} is draining" for r in self.replicas if r.draining and r.report]
        missing = sorted(absent.difference(pending))
        return unsettled + [f"the CRD {name} is not installed" for name in missing]
