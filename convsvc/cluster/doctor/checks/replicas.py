"""A verdict for each pod behind a webhook's Service, and what convsvc's replicas know."""

from convsvc.cluster.doctor.observe.route import tcp_ports
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, ReplicaVerdict, Severity, Verdict, command
from convsvc.cluster.problems import ProblemReason
from convsvc.cluster.replicas import Replica
from convsvc.kube.crd import ServiceRef
from convsvc.kube.pods import pod_selector

_STOPPED = "Certificates are not renewed, and CRDs are not kept wired."
# What no call from outside can show, and whom it affects.
_HIDDEN = {
    ProblemReason.CONTESTED: "Every client of the kind, whenever that owner writes.",
    ProblemReason.NOT_LOADED: "The kind fails once the replicas that have its converter are gone.",
    ProblemReason.UPSTREAM: "Every conversion of the kind that needs a new connection to it.",
    ProblemReason.SCHEMA: "A write through another version can lose a field.",
    ProblemReason.REFUSED_CERTIFICATE: "Every conversion, once the pods restart.",
    ProblemReason.EXPIRING: "Every conversion, from then on.",
    ProblemReason.DENIED: _STOPPED,
    ProblemReason.NO_API_SERVER: _STOPPED,
}


async def check(state: CrdState) -> list[Finding]:
    """Ask each pod, since the API server keeps its connection to whichever one it met first."""
    ref, cache = state.crd.webhook, state.cache
    if not (state.calls_webhook and isinstance(ref, ServiceRef)):
        return []
    service = await cache.find(ref.api_path)
    if not (service and ref.port in tcp_ports(service) and (selector := pod_selector(service))):
        return []
    target = tcp_ports(service)[ref.port]["targetPort"]
    replicas = [r for r in await cache.replicas(ref.namespace, selector, target) if not r.draining]
    # Some clusters let the API server reach a Service and no pod, so silence alone proves nothing.
    proxy_works = any(each.reached for each in replicas) or not state.conversions
    state.replicas = [_verdict(each, proxy_works) for each in replicas]
    findings = _known(ref, state, replicas)
    cut_off = [each for each in replicas if each.ready and each.reached is False]
    if any(each.ready and each.reached for each in replicas):  # Otherwise every call shows it.
        findings += [_cut_off(ref, each) for each in cut_off]
    elif cut_off and not proxy_works:
        state.skip("each replica", "the API server's pod proxy reaches none of them")
    return findings


def _verdict(replica: Replica, proxy_works: bool) -> ReplicaVerdict:
    if not replica.ready:
        verdict = Verdict.AT_RISK
    elif replica.reached is None or not proxy_works:
        verdict = Verdict.NOT_CHECKED
    else:
        verdict = Verdict.HEALTHY if replica.reached else Verdict.BROKEN
    return ReplicaVerdict(replica.name, replica.address, verdict, replica.cause)


def _cut_off(ref: ServiceRef, replica: Replica) -> Finding:
    return Finding(
        "replica-unreachable",
        Severity.ERROR,
        f"The API server cannot reach the replica {replica.name}, though it is ready.",
        f"Through the pod proxy to {replica.address}, {replica.cause}. Another replica answered.",
        "Each call that the Service sends to that pod, so failures come and go.",
        "Look at the firewall of its node. To move it meanwhile:",
        (command("kubectl", "delete", "pod", replica.name, "-n", ref.namespace),),
    )


def _known(ref: ServiceRef, state: CrdState, replicas: list[Replica]) -> list[Finding]:
    reports = (replica.report for replica in replicas if replica.report)
    problems = dict.fromkeys(problem for report in reports for problem in report.problems)
    return [
        Finding(
            "replica-problem",
            Severity.WARNING,
            f"convsvc reports {problem.reason}.",
            str(problem),
            _HIDDEN[problem.reason],
            "Do as it says. This shows the whole installation:",
            (command("convsvc", "status", "--service", str(ref)),),
        )
        for problem in problems
        if problem.reason in _HIDDEN and problem.subject in ("", state.name)
        if not (problem.reason is ProblemReason.UPSTREAM and state.failures)  # A call showed it.
    ]
