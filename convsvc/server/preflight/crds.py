"""Whether new converters and flags would serve the CRDs that the cluster has now."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.canary import is_canary
from convsvc.cluster.problems import ON_NONE, uncovered
from convsvc.errors import render
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning
from convsvc.worker.messages import ConverterInfo

_AS_PENDING = "list it in the chart's pendingCrds (--pending) too"


@dataclass(frozen=True)
class Release:
    """The flags that the new pods would have, and every CRD of the cluster by name."""

    service: ServiceRef
    wire: Collection[str]
    pending: Collection[str]
    manages_certificates: bool
    crds: Mapping[str, Crd]

    def served(self) -> list[Crd]:
        """Return the CRDs that point at the Service, or that the pods would point there."""
        return [
            crd
            for crd in self.crds.values()
            if (crd.points_at(self.service) and not is_canary(crd))
            or (crd.name in self.wire and not crd.webhook and UNWIRED not in crd.annotations)
        ]

    def judge(self, converters: Mapping[str, ConverterInfo]) -> Iterator[PreflightVerdict]:
        """`converters` were loaded with the schemas of the `served` CRDs."""
        served = {crd.name: crd for crd in self.served()}
        for name in sorted({*served, *self.wire}):
            if crd := served.get(name):
                yield self._judge_served(crd, converters.get(f"{crd.group}/{crd.kind}"))
            elif crd := self.crds.get(name):
                yield self._judge_left_alone(crd)
            else:
                yield self._judge_absent(name, converters.values())

    def _judge_served(self, crd: Crd, converter: ConverterInfo | None) -> PreflightVerdict:
        name, ref, listed = crd.name, crd.webhook, crd.name in self.wire
        versions = converter.versions if converter and not converter.error else None
        if (problem := uncovered(crd, versions)) and (listed or len(crd.schemas) > 1):
            return failed(str(problem))
        if converter and converter.misfit:
            fix = "correct the step, or first apply a CRD that has its fields"
            return failed(render(f"its converter does not fit it: {converter.misfit}", fix, name))
        if isinstance(ref, ServiceRef) and ref.port != self.service.port:
            gone = f"it calls port {ref.port} of the Service, which would have {self.service.port}"
            return failed(render(gone, f"keep service.port={ref.port}", name))
        if listed and self.manages_certificates and crd.injectors:
            fix = f"remove {', '.join(crd.injectors)} from it"
            return failed(render("another controller writes its caBundle", fix, name))
        if not listed:
            unkept = "it points here, and the pods would not renew its caBundle"
            return warning(render(unkept, "list it in the chart's crds (--wire)", name))
        return passed(f"{name} ({', '.join(crd.schemas)}) fits its converter")

    def _judge_left_alone(self, crd: Crd) -> PreflightVerdict:
        name = crd.name
        if crd.unconverted and len(crd.served) > 1:
            problem = f"{ON_NONE}, and the pods would leave it so since it was unwired"
            return failed(render(problem, f"run `kubectl annotate crd {name} {UNWIRED}-`", name))
        if UNWIRED in crd.annotations:
            return warning(f"{name}: it was unwired, and stays so until `convsvc wire` is run")
        problem = f"it uses another webhook, {crd.webhook}"
        take_over = f"run `convsvc wire {name} --service {self.service} --take-over`"
        if name in self.pending:
            return warning(render(problem, take_over, name))
        return failed(render(problem, f"{_AS_PENDING}, and afterwards {take_over}", name))

    def _judge_absent(self, name: str, converters: Collection[ConverterInfo]) -> PreflightVerdict:
        installed = {f"{crd.group}/{crd.kind}": crd.name for crd in self.crds.values()}
        is_awaited = any(
            each.group == name.partition(".")[2]
            and each.name not in installed
            and each.crd in (None, name)
            for each in converters
        )
        if is_awaited and name in self.pending:
            return warning(f"{name}: it is not installed yet")
        if is_awaited:
            fix = f"install it first, or {_AS_PENDING}"
            return failed(render("the cluster has no such CRD", fix, name))
        known = {*self.crds, *(each.crd for each in converters if each.crd)} - {*self.wire}
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
        fix = f"correct the name, perhaps to {close[0]}" if close else "correct the name"
        return failed(render("the cluster has no such CRD, and no converter awaits it", fix, name))
