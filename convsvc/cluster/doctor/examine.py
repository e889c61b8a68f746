"""A whole diagnosis: observe each CRD, run every check on it, and give it a verdict."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import replace

from convsvc.cluster import crds
from convsvc.cluster.canary import GROUP_SUFFIX
from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.checks import (
    admission,
    bundle,
    calls,
    data,
    guard,
    namespaces,
    olm,
    owners,
    replicas,
    service,
    versions,
)
from convsvc.cluster.doctor.observe.data import DataProbe
from convsvc.cluster.doctor.observe.probe import WebhookProbe
from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState, checking
from convsvc.cluster.doctor.report import (
    Diagnosis,
    DoctorReport,
    Finding,
    Severity,
    SkippedCheck,
    Verdict,
)
from convsvc.cluster.dry_run import Requests
from convsvc.cluster.trials import MOST_TRIALS
from convsvc.kube.crd import Crd
from convsvc.kube.paths import FieldPath
from convsvc.text import counted

# If a check may not read what it needs, the report lists its key as "not checked".
_CRD_CHECKS: dict[str, Callable[[CrdState], Awaitable[list[Finding]]]] = {
    "the webhook's Service": service.check,
    "the caBundle": bundle.check,
    "the webhook": calls.check,
    "each replica": replicas.check,
    "the data": data.check,
    "the guard": guard.check,
    "the versions": versions.check,
    "the OperatorGroup": olm.check,
    "who writes the CRD": owners.check,
}
# The checks whose findings are about a Service or a URL, and so may hold for many CRDs.
_SHARED_CHECKS = (service.check, bundle.check, calls.check, replicas.check)
# CRDs that are worked on at once. A few keep the API server's CPU busy.
_AT_ONCE = 8
# The made-up objects for all CRDs together, and the fewest for a pair of versions.
_ALL_TRIALS, _LEAST_TRIALS = 2000, 10
# No CRD's data is tested after this long, since a silent admission webhook holds up each dry run.
_DATA_SECONDS = 120


async def examine(
    cluster: Cluster,
    names: Sequence[str],
    *,
    timeout: float,
    max_objects: int,
    accept_loss: Sequence[FieldPath] = (),
) -> DoctorReport:
    """Diagnose the CRDs with these names, or all. Nothing is stored."""
    found, listed = await _find_crds(cluster, names)
    cache, requests = ClusterCache(cluster, timeout, listed), Requests(cluster, timeout)
    states = [CrdState(crd, cache, accept_loss) for crd in found]
    probes = [WebhookProbe(state, requests) for state in states]
    skipped: list[SkippedCheck] = []
    await _few_at_once(probe.warm_up for probe in probes)
    hooks, _ = await asyncio.gather(
        admission.observe(cache, requests, found, skipped, named=bool(names)),
        _run_probes(probes, max_objects, timeout),
    )
    # Only now, since this load would make webhooks look slow.
    share = _ALL_TRIALS // (sum(bool(state.conversions) for state in states) or 1)
    budget = max(_LEAST_TRIALS, min(MOST_TRIALS, share))
    deadline = time.monotonic() + _DATA_SECONDS
    await _few_at_once(DataProbe(state, requests, budget, deadline).run for state in states)

    diagnoses = await asyncio.gather(*map(_diagnose, states))
    diagnoses.sort(key=_urgency)
    findings = [finding for hook in hooks for finding in await admission.check(hook, states)]
    skipped += [each for hook in hooks for each in hook.skipped]
    with checking("the namespaces", skipped):
        findings += await namespaces.check(cache, found, named=bool(names))
    return DoctorReport(_sharing(diagnoses), _worst_first(findings), skipped)


async def _few_at_once(jobs: Iterator[Callable[[], Awaitable[None]]]) -> None:
    async def work() -> None:
        for job in jobs:
            await job()

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


async def _run_probes(probes: list[WebhookProbe], max_objects: int, timeout: float) -> None:
    """Run a few at once while they end quickly, and all the rest once they wait for a webhook.

    A burst would make a small webhook look silent, but waiting for one costs nothing.
    """

    async def run(probe: WebhookProbe) -> bool:
        began = time.monotonic()
        await probe.run(max_objects)
        return time.monotonic() - began < timeout

    running: set[asyncio.Task[bool]] = set()
    are_quick = True
    for probe in probes:
        if are_quick and len(running) >= _AT_ONCE:
            done, running = await asyncio.wait(
                running, timeout=timeout / 2, return_when=asyncio.FIRST_COMPLETED
            )
            are_quick = bool(done) and all(task.result() for task in done)
        running.add(asyncio.create_task(run(probe)))
    await asyncio.gather(*running)


async def _find_crds(cluster: Cluster, names: Sequence[str]) -> tuple[list[Crd], list[Crd]]:
    """Return the CRDs to examine, and all CRDs if they had to be listed."""
    # Finding a short name lists every CRD, which can be many megabytes, so list only once.
    short = [name for name in names if name.isalnum()]
    listed = await crds.list_crds(cluster) if len(short) > 1 or not names else []
    found = {name: crds.select_crd(listed, name) for name in short if listed}
    named = [found.get(name) or await crds.find_crd(cluster, name) for name in names]
    return list({crd.name: crd for crd in named or listed}.values()), listed


async def _diagnose(state: CrdState) -> Diagnosis:
    findings = []
    for what, check in _CRD_CHECKS.items():
        with checking(what, state.skipped):
            found = await check(state)
            shared = [f for f in found if check in _SHARED_CHECKS and not f.objects]
            findings += [replace(f, crds=(state.name,)) if f in shared else f for f in found]
    findings = _worst_first(calls.without_effects(findings))
    if findings:
        verdict = Verdict.BROKEN if findings[0].severity is Severity.ERROR else Verdict.AT_RISK
    elif state.skipped:
        verdict = Verdict.NOT_CHECKED
    else:
        verdict = Verdict.HEALTHY if state.conversions else Verdict.NO_WEBHOOK
    webhook = str(state.crd.webhook) if state.crd.webhook else None
    summary = findings[0].summary if findings else _summary(state)
    return Diagnosis(
        state.crd.name,
        verdict,
        summary,
        webhook,
        findings,
        state.skipped,
        state.replicas,
        state.untested,
        state.owners,
    )


def _urgency(diagnosis: Diagnosis) -> tuple[int, bool, bool, str]:
    """Within a verdict, a webhook that is down comes first, and a canary last."""
    is_down = any(f.crds and f.severity is Severity.ERROR for f in diagnosis.findings)
    is_canary = diagnosis.name.endswith(GROUP_SUFFIX)
    return list(Verdict).index(diagnosis.verdict), not is_down, is_canary, diagnosis.name


def _sharing(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Give each finding about a webhook the names of all CRDs that have it."""
    names: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for crd in diagnoses:
        for finding in crd.findings:
            names[crd.webhook, finding.id, finding.summary, finding.fix] += finding.crds
    for crd in diagnoses:
        crd.findings[:] = [
            replace(f, crds=tuple(names[crd.webhook, f.id, f.summary, f.fix])) if f.crds else f
            for f in crd.findings
        ]
    return diagnoses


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
    return sorted(findings, key=lambda f: (not f.blocks_cluster, f.severity is not Severity.ERROR))
