"""Each kind's CRD as the cluster has it, since a replica watches only those in `--wire`."""

import asyncio
from dataclasses import dataclass, field

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.canary import is_canary
from convsvc.cluster.client import Cluster
from convsvc.cluster.controller.state import WiringState
from convsvc.cluster.crds import read_crd
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import GO_BACK, ON_NONE, Problem, ProblemReason, uncovered
from convsvc.cluster.replicas import Replica, ServedConverter
from convsvc.cluster.status.report import CrdStatus
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.losses import lossy_versions
from convsvc.tls.issue import read_certificates, vouches_for

# The revision of a kind that another webhook answers.
_PROXIED = "upstream"


@dataclass
class KindSurvey:
    cluster: Cluster
    service: ServiceRef
    # The Service's ports that lead to the webhook.
    ports: set[int]
    replicas: list[Replica]
    timeout: float
    crds: dict[str, CrdStatus] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    # The CRDs that have no quarantined object now, whatever a replica remembers.
    cleared: set[str] = field(default_factory=set)

    async def run(self, listed: list[Crd]) -> None:
        """`listed` may be old, so it only tells which CRDs to read."""
        reports = [each.report for each in self.replicas if each.report and not each.draining]
        names = {f"{crd.group}/{crd.kind}": crd.name for crd in listed}
        here = (crd for crd in listed if crd.points_at(self.service) and not is_canary(crd))
        served: dict[str, list[ServedConverter]] = {crd.name: [] for crd in here}
        for report in reports:
            for converter in report.converters:
                kind = f"{converter.group}/{converter.kind}"
                name = converter.crd or names.get(kind, kind)
                served.setdefault(name, []).append(converter)
                _add(self._row(name).revisions, converter.revision)
            for name, wiring in report.wiring.items():
                _add(self._row(name).wiring, wiring.state)
            for name, guard in report.guard.items():
                _add(self._row(name).guard, guard.state)
        await asyncio.gather(*(self._survey(*each) for each in served.items()))

    def _row(self, name: str) -> CrdStatus:
        return self.crds.setdefault(name, CrdStatus(name))

    async def _survey(self, name: str, converters: list[ServedConverter]) -> None:
        try:
            if "/" in name or not (crd := await read_crd(self.cluster, name)):
                return
            if not self._row(name).wiring:
                await self._judge_unwatched(crd)
            if crd.points_at(self.service):
                self._judge_route(crd)
                self._judge_versions(crd)
                await self._find_quarantined(crd, converters)
        except ClusterError as error:
            self.not_checked.append(f"{name}: {error}")

    def _wire(self, crd: Crd, flag: str = "") -> str:
        return f"run `convsvc wire {crd.name} --service {self.service}{flag}`"

    async def _judge_unwatched(self, crd: Crd) -> None:
        """Judge a CRD that is not in `--wire`, and so need not point here."""
        here, ref = crd.points_at(self.service), crd.webhook
        state = WiringState.WIRED if here else "elsewhere" if ref else "none"
        self._row(crd.name).wiring.append(state)
        if crd.unconverted and UNWIRED not in crd.annotations and lossy_versions(crd):
            fix = self._wire(crd)
            self.problems.append(Problem(ProblemReason.UNCONVERTED, crd.name, ON_NONE, fix))
        if isinstance(ref, ServiceRef) and not here and not await self.cluster.find(ref.api_path):
            message = f"it points at {ref}, and there is no such Service"
            forced = self._wire(crd, " --take-over --force")
            fix = f"restore that Service, or {forced}, which switches with no comparison"
            self.problems.append(Problem(ProblemReason.FAILING, crd.name, message, fix))

    def _judge_versions(self, crd: Crd) -> None:
        # A replica that watches the CRD reports this itself.
        if WiringState.NO_CONVERTER in (row := self._row(crd.name)).wiring or len(crd.schemas) == 1:
            return
        kind = crd.group, crd.kind
        for report in (each.report for each in self.replicas if each.report and each.ready):
            ready = (
                c for c in report.converters if (c.group, c.kind) == kind and c.state == "ready"
            )
            converter = next(ready, None)
            if converter and converter.revision == _PROXIED:  # Its upstream gets every version.
                continue
            if problem := uncovered(crd, converter.versions if converter else None):
                row.wiring = [WiringState.NO_CONVERTER]
                self.problems.append(problem)
                return

    def _judge_route(self, crd: Crd) -> None:
        ref = crd.webhook
        if not isinstance(ref, ServiceRef) or WiringState.CONTESTED in self._row(crd.name).wiring:
            return
        if ref.port not in self.ports or ref.path.rstrip("/") != self.service.path:
            message = f"it calls {ref}{ref.path}, and not {self.service}{self.service.path}"
            problem = Problem(ProblemReason.NOT_WIRED, crd.name, message, self._wire(crd))
            self.problems.append(problem)
        cas = read_certificates(crd.ca_bundle)
        served = {r.name: r.report.certificate for r in self.replicas if r.report and r.ready}
        for name, certificate in served.items():
            if not vouches_for(cas, read_certificates(certificate.chain.encode())):
                message = f"its caBundle lacks {certificate.issuer}, the issuer for {name}"
                fix = self._wire(crd)
                self.problems.append(Problem(ProblemReason.UNTRUSTED, crd.name, message, fix))
                return

    async def _find_quarantined(self, crd: Crd, converters: list[ServedConverter]) -> None:
        """Ask for the label. A new replica has met no object that the API server has cached."""
        versions = {v for converter in converters for v in converter.quarantine if v in crd.served}
        query = {"labelSelector": QUARANTINE_LABEL, "limit": "1"}
        for version in sorted(versions):
            path = crd.objects_path(version)
            if (await self.cluster.send("GET", path, params=query, timeout=self.timeout))["items"]:
                resource = f"{crd.plural}.{version}.{crd.group}"
                message = f"clients of {version} get objects without the fields that do not convert"
                fix = (
                    f"correct those that `kubectl get {resource} -A -l {QUARANTINE_LABEL}` lists, "
                    f"or {GO_BACK}"
                )
                self.problems.append(Problem(ProblemReason.QUARANTINED, crd.name, message, fix))
        self.cleared |= {crd.name, f"{crd.group}/{crd.kind}"}


def _add(states: list[str], state: str) -> None:
    if state not in states:
        states.append(state)
