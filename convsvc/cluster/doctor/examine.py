"""A whole diagnosis. To add a finding, write a `check` and list it here."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.checks import bundle, calls, leftovers, olm, service, versions
from convsvc.cluster.doctor.observe import admission
from convsvc.cluster.doctor.observe.cache import Document, Facts, checking
from convsvc.cluster.doctor.observe.probe import Probe
from convsvc.cluster.doctor.observe.requests import Requests
from convsvc.cluster.doctor.observe.state import Subject
from convsvc.cluster.doctor.report import Diagnosis, Finding, Gap, Report, Severity, Verdict
from convsvc.text import counted

# Each under the words that say what went unchecked if it may not read what it needs.
_CRD_CHECKS: dict[str, Callable[[Subject], Awaitable[list[Finding]]]] = {
    "the webhook's Service": service.check,
    "the caBundle": bundle.check,
    "the webhook": calls.check,
    "the versions": versions.check,
    "the OperatorGroup": olm.check,
}
_ADMISSION_CHECKS = {
    "the Service": leftovers.check,
    "the OperatorGroup": olm.check_admission,
}
# A failed call that only repeats a finding about the Service or the bundle is left out.
_EXPLAINED_BY = {
    "no-service": {"service-missing", "service-port-missing"},
    "no-endpoints": {"no-ready-endpoint"},
    "refused": {"service-port-missing", "no-ready-endpoint"},
    "untrusted": {"ca-bundle-empty", "ca-bundle-placeholder", "ca-bundle-expired"},
    "expired": {"ca-bundle-expired"},
}
# Setting a CRD up keeps the API server's CPU busy, so only a few at a time.
_WARM_UPS = 4


async def examine(
    cluster: Cluster, names: Sequence[str], *, timeout: float, max_objects: int
) -> Report:
    """Diagnose the CRDs with these names, or all. Nothing is stored."""
    facts, requests = Facts(cluster), Requests(cluster, timeout)
    found = await _find_crds(cluster, names)
    unique = {crd["metadata"]["name"]: crd for crd in found}
    subjects = [Subject(crd, facts) for crd in unique.values()]
    probes = [Probe(subject, requests) for subject in subjects]
    waiting = iter(probes)

    async def warm_up() -> None:
        for probe in waiting:
            await probe.warm_up()

    await asyncio.gather(*(warm_up() for _ in range(_WARM_UPS)))
    await asyncio.gather(*(probe.run(max_objects) for probe in probes))

    diagnoses = await asyncio.gather(*map(_diagnose, subjects))
    diagnoses.sort(key=lambda each: (list(Verdict).index(each.verdict), each.name))
    gaps: list[Gap] = []
    findings = await _check_admission(facts, subjects if names else None, gaps)
    return Report(diagnoses, _worst_first(findings), gaps)


async def _find_crds(cluster: Cluster, names: Sequence[str]) -> list[Document]:
    # Each short name would cost a list of every CRD, which can be many megabytes.
    short = [name for name in names if name.isalnum()]
    if names and len(short) < 2:
        return [await crds.find_crd(cluster, name) for name in names]
    listed = await crds.list_crds(cluster)
    return [
        crds.select_crd(listed, name) if name in short else await crds.find_crd(cluster, name)
        for name in names
    ] or listed


async def _diagnose(subject: Subject) -> Diagnosis:
    findings = []
    for what, check in _CRD_CHECKS.items():
        with checking(what, subject.gaps):
            findings += await check(subject)
    ids = {finding.id for finding in findings}
    findings = _worst_first([f for f in findings if not ids & _EXPLAINED_BY.get(f.id, set())])
    if findings:
        verdict = Verdict.BROKEN if findings[0].severity is Severity.ERROR else Verdict.AT_RISK
    elif subject.gaps:
        verdict = Verdict.NOT_CHECKED
    else:
        verdict = Verdict.HEALTHY if subject.conversions else Verdict.NO_WEBHOOK
    webhook = str(subject.webhook) if subject.webhook else None
    summary = findings[0].summary if findings else _summary(subject)
    return Diagnosis(subject.name, verdict, summary, webhook, findings, subject.gaps)


def _summary(subject: Subject) -> str:
    if len(subject.versions) == 1:
        return (
            f"It has one version, {subject.storage}, so there is nothing to convert "
            "and the API server calls no webhook for it."
        )
    if len(subject.in_use) == 1:
        return f"Only {subject.storage} is served and stored, so reading it needs no webhook."
    if subject.webhook is None:
        return "Its versions have the same fields, so the API server only rewrites apiVersion."
    if not subject.conversions:
        return "The webhook could not be tested."
    what = counted(subject.conversions, "object") if subject.objects else "a dry run"
    return f"The API server converted {what} through the webhook."


async def _check_admission(
    facts: Facts, only: list[Subject] | None, gaps: list[Gap]
) -> list[Finding]:
    configurations, findings = [], []
    for kind in admission.KINDS:
        with checking(f"{kind}s", gaps):
            configurations += await admission.configurations(facts, kind, only)
    for configuration in configurations:
        for what, check in _ADMISSION_CHECKS.items():
            with checking(f"{what} of {configuration.name}", gaps):
                findings += await check(facts, configuration)
    return findings


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity is not Severity.ERROR)
