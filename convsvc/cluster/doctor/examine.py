"""A whole diagnosis: observe each CRD, run every check on it, and give it a verdict."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.checks import (
    admission,
    bundle,
    calls,
    guard,
    olm,
    replicas,
    service,
    versions,
)
from convsvc.cluster.doctor.observe.probe import WebhookProbe
from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState, checking
from convsvc.cluster.doctor.report import Diagnosis, DoctorReport, Finding, Severity, Verdict
from convsvc.cluster.dry_run import Requests
from convsvc.kube.crd import Crd
from convsvc.text import counted

# If a check may not read what it needs, the report lists its key as "not checked".
_CRD_CHECKS: dict[str, Callable[[CrdState], Awaitable[list[Finding]]]] = {
    "the webhook's Service": service.check,
    "the caBundle": bundle.check,
    "the webhook": calls.check,
    "each replica": replicas.check,
    "the guard": guard.check,
    "the versions": versions.check,
    "the OperatorGroup": olm.check,
}
# A failed call's finding is left out beside any of these findings, which name its cause.
_EXPLAINED_BY = {
    "no-service": {"service-missing", "service-port-missing"},
    "no-endpoints": {"no-ready-endpoint"},
    "refused": {"service-port-missing", "no-ready-endpoint"},
    "untrusted": {"ca-bundle-empty", "ca-bundle-placeholder", "ca-bundle-expired"},
    "expired": {"ca-bundle-expired"},
}
# CRDs warmed up at once. The first request for a CRD keeps the API server's CPU busy.
_WARM_UPS = 4


async def examine(
    cluster: Cluster, names: Sequence[str], *, timeout: float, max_objects: int
) -> DoctorReport:
    """Diagnose the CRDs with these names, or all. Nothing is stored."""
    cache, requests = ClusterCache(cluster, timeout), Requests(cluster, timeout)
    unique = {crd.name: crd for crd in await _find_crds(cluster, names)}
    states = [CrdState(crd, cache) for crd in unique.values()]
    probes = [WebhookProbe(state, requests) for state in states]
    waiting = iter(probes)

    async def warm_up() -> None:
        for probe in waiting:
            await probe.warm_up()

    await asyncio.gather(*(warm_up() for _ in range(_WARM_UPS)))
    await asyncio.gather(*(probe.run(max_objects) for probe in probes))

    diagnoses = await asyncio.gather(*map(_diagnose, states))
    diagnoses.sort(key=lambda each: (list(Verdict).index(each.verdict), each.name))
    findings, skipped = await admission.check(cache, list(unique.values()) if names else [])
    return DoctorReport(diagnoses, _worst_first(findings), skipped)


async def _find_crds(cluster: Cluster, names: Sequence[str]) -> list[Crd]:
    # Finding a short name lists every CRD, which can be many megabytes, so list only once.
    short = [name for name in names if name.isalnum()]
    listed = await crds.list_crds(cluster) if len(short) > 1 or not names else []
    found = {name: crds.select_crd(listed, name) for name in short if listed}
    return [found.get(name) or await crds.find_crd(cluster, name) for name in names] or listed


async def _diagnose(state: CrdState) -> Diagnosis:
    findings = []
    for what, check in _CRD_CHECKS.items():
        with checking(what, state.skipped):
            findings += await check(state)
    ids = {finding.id for finding in findings}
    findings = _worst_first([f for f in findings if not ids & _EXPLAINED_BY.get(f.id, set())])
    if findings:
        verdict = Verdict.BROKEN if findings[0].severity is Severity.ERROR else Verdict.AT_RISK
    elif state.skipped:
        verdict = Verdict.NOT_CHECKED
    else:
        verdict = Verdict.HEALTHY if state.conversions else Verdict.NO_WEBHOOK
    webhook = str(state.crd.webhook) if state.crd.webhook else None
    summary = findings[0].summary if findings else _summary(state)
    return Diagnosis(
        state.crd.name, verdict, summary, webhook, findings, state.skipped, state.replicas
    )


def _summary(state: CrdState) -> str:
    if len(state.crd.schemas) == 1:
        consequence = "there is nothing to convert and the API server calls no webhook for it"
        return f"It has one version, {state.crd.storage}, so {consequence}."
    if len(state.in_use) == 1:
        return f"Only {state.crd.storage} is served and stored, so reading it needs no webhook."
    if state.crd.webhook is None:
        return "Its versions have the same fields, so the API server only rewrites apiVersion."
    if not state.conversions:
        return "The webhook could not be tested."
    what = counted(state.conversions, "object") if state.objects else "a dry run"
    return f"The API server converted {what} through the webhook."


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity is not Severity.ERROR)
