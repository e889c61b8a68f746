"""Each kind's CRD as the cluster has it, since a replica watches only those in `--wire`."""

import asyncio
from dataclasses import dataclass, field

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.client import Cluster
from convsvc.cluster.controller.state import WiringState
from convsvc.cluster.crds import read_crd
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import ON_NONE, Problem, ProblemReason
from convsvc.cluster.replicas import Replica, ServedConverter
from convsvc.cluster.status.report import CrdStatus
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.losses import lossy_versions
from convsvc.tls.issue import read_certificates, vouches_for


@dataclass
class KindSurvey:
    cluster: Cluster
    service: ServiceRef
    replicas: list[Replica]
    timeout: float
    crds: dict[str, CrdStatus] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    # The CRDs that have no quarantined object now, whatever a replica remembers.
    cleared: set[str] = field(default_factory=set)

    async def run(self) -> None:
        reports = [each.report for each in self.replicas if each.report and not each.draining]
        kinds: dict[tuple[str, str], list[ServedConverter]] = {}
        for report in reports:
            for converter in report.converters:
                kinds.setdefault((converter.group, converter.kind), []).append(converter)
            for name, wiring in report.wiring.items():
                _add(self._row(name).wiring, wiring.state)
            for name, guard in report.guard.items():
                _add(self._row(name).guard, guard.state)
        await asyncio.gather(*map(self._survey, kinds.values()))

    def _row(self, name: str) -> CrdStatus:
        return self.crds.setdefault(name, CrdStatus(name))

    async def _survey(self, converters: list[ServedConverter]) -> None:
        first = converters[0]
        name = first.crd or f"{first.group}/{first.kind}"
        try:
            if crd := await self._find(first):
                name = crd.name
                self._judge_wiring(crd)
                if crd.points_at(self.service):
                    await self._find_quarantined(crd, converters)
        except ClusterError as error:
            self.not_checked.append(f"{name}: {error}")
        for converter in converters:
            _add(self._row(name).revisions, converter.revision)

    async def _find(self, converter: ServedConverter) -> Crd | None:
        if converter.crd:
            return await read_crd(self.cluster, converter.crd)
        group = await self.cluster.find(f"/apis/{converter.group}") or {}
        for version in group.get("versions", []):
            for each in (await self.cluster.get(f"/apis/{version['groupVersion']}"))["resources"]:
                if each["kind"] == converter.kind and "/" not in each["name"]:
                    return await read_crd(self.cluster, f"{each['name']}.{converter.group}")
        return None

    def _judge_wiring(self, crd: Crd) -> None:
        here, row = crd.points_at(self.service), self._row(crd.name)
        if not row.wiring:  # It is not in `--wire`, and need not point here.
            row.wiring.append(WiringState.WIRED if here else "elsewhere" if crd.webhook else "none")
            if crd.unconverted and UNWIRED not in crd.annotations and lossy_versions(crd):
                fix = f"run `convsvc wire {crd.name} --service {self.service}`"
                self.problems.append(Problem(ProblemReason.UNCONVERTED, crd.name, ON_NONE, fix))
        if not here or WiringState.CONTESTED in row.wiring:
            return
        cas = read_certificates(crd.ca_bundle)
        served = {r.name: r.report.certificate for r in self.replicas if r.report and r.ready}
        for name, certificate in served.items():
            if not vouches_for(cas, read_certificates(certificate.chain.encode())):
                message = f"its caBundle lacks {certificate.issuer}, the issuer for {name}"
                fix = f"run `convsvc wire {crd.name} --service {crd.webhook}`"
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
                    "or go back to the last converter that worked"
                )
                self.problems.append(Problem(ProblemReason.QUARANTINED, crd.name, message, fix))
        self.cleared |= {crd.name, f"{crd.group}/{crd.kind}"}


def _add(states: list[str], state: str) -> None:
    if state not in states:
        states.append(state)
