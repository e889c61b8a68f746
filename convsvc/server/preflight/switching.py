"""Comparing the two, where the new pods would replace a kind's upstream, or give it one."""

import asyncio
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import msgspec

from convsvc.cluster.canary import canary_group
from convsvc.cluster.client import Cluster
from convsvc.cluster.compare.report import ComparisonReport
from convsvc.cluster.compare.run import compare
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import Unproven, probe
from convsvc.engine.versions import read_flag_paths
from convsvc.errors import render
from convsvc.kube import review
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.values import JsonObject
from convsvc.server.preflight.crds import Release
from convsvc.server.preflight.scale import deployment_path
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.workers.generation import Generation
from convsvc.server.workers.pool import OnAnswer
from convsvc.worker.outcome import ReviewOutcome

# Has a review answered, as a pool of workers and the upstreams both do.
Submit = Callable[[ReviewCall, OnAnswer], None]


async def judge_switches(
    cluster: Cluster,
    release: Release,
    generation: Generation,
    upstreams: Upstreams,
    settings: Settings,
) -> list[PreflightVerdict]:
    accept = read_flag_paths(settings.accept_difference, "--accept-difference")
    wired = {f"{c.group}/{c.kind}": c for c in release.served() if c.points_at(release.service)}
    before = await _answering_now(cluster, release.service, wired) if wired else {}
    verdicts = []
    for kind, crd in wired.items():
        new = upstreams.addresses().get(kind, "")
        old = before.get(kind, new)
        if old != new and not (new and old is None):
            submit = upstreams.submit if new else generation.pool.submit
            ours = partial(_convert, submit, crd, settings.load_timeout)
            comes = f"the upstream {new}" if new else "a converter"
            subject = f"{crd.name}: {comes} replaces its {'converter' if old == '' else 'upstream'}"
            if settings.no_comparison:
                verdicts.append(warning(f"{subject}, and the two were not compared"))
            else:
                verdicts += _of_report(await compare(cluster, crd, ours, accept), subject)
    return verdicts


async def _answering_now(
    cluster: Cluster, service: ServiceRef, kinds: Collection[str]
) -> dict[str, str | None]:
    """Return each kind's upstream in the running pods: empty for a converter, None if unknown."""
    with suppress(Unproven, ClusterError):
        replies = await probe(cluster, canary_group(service))
        converted: dict[str, str | None] = {kind: "" for reply in replies for kind in reply.kinds}
        return converted | {k: at for reply in replies for k, at in reply.upstreams.items()}
    # No pod answers. Their flags still tell whether this upgrade is more than a repair.
    with suppress(ClusterError):
        pod = (await cluster.get(deployment_path(service)))["spec"]["template"]["spec"]
        words = [word for each in pod["containers"] for word in each.get("args", [])]
        proxied = re.findall(r"--upstream[= ]([^= ]+)", " ".join(words))
        return {kind: None if kind in proxied else "" for kind in kinds}
    return {}


def _of_report(report: ComparisonReport, subject: str) -> list[PreflightVerdict]:
    if not (objections := report.objections("the chart's takeOver.accept (--accept-difference)")):
        return [passed(f"{subject}. {' '.join(report.summary())}")]
    verdicts = [failed(render(each.problem, each.fix, subject)) for each in objections]
    if report.gaps:
        fix = (
            "list the CRD in the chart's takeOver.crds, which grants the rights; "
            "takeOver.compare=false (--no-comparison) goes on without a comparison"
        )
        verdicts.append(failed(render("they must be compared first", fix, subject)))
    return verdicts


async def _convert(
    submit: Submit, crd: Crd, seconds: float, obj: JsonObject, to: str
) -> JsonObject | None:
    body, now = review.request("preflight", [obj], f"{crd.group}/{to}"), time.monotonic()
    times = now, seconds, now + seconds
    call = ReviewCall(review.read_head(body), [body], len(body), *times, f"{crd.group}/{crd.kind}")
    answered: asyncio.Future[tuple[ReviewOutcome, list[bytes]]] = asyncio.Future()
    submit(call, lambda *answer: answered.set_result(answer))
    outcome, pieces = await asyncio.shield(answered)
    if outcome.failure:
        return None
    return dict(msgspec.json.decode(b"".join(pieces))["response"]["convertedObjects"][0])
