"""The proxy: offering it for someone else's silent webhook, and a fault of its upstream."""

import contextlib
import json

from convsvc.cluster.canary import canary_name
from convsvc.cluster.causes import Cause, is_bad_answer, proxys_words, upstream_fix
from convsvc.cluster.doctor.observe.route import NetworkRoute
from convsvc.cluster.doctor.observe.state import CrdState, FailedCall
from convsvc.cluster.doctor.report import Finding, Workaround, command
from convsvc.cluster.errors import ClusterError
from convsvc.kube.crd import crd_path
from convsvc.kube.pods import containers

_NAMESPACE = "convsvc-system"


async def offer(state: CrdState, route: NetworkRoute, *, firewalled: bool) -> Workaround | None:
    """Offer the proxy for every CRD of a webhook, unless that is a convsvc or may be one."""
    try:
        if await _is_convsvc(state, route):
            return None
    except ClusterError:
        return None
    crds = [state.crd]
    with contextlib.suppress(ClusterError):
        crds = [crd for crd in await state.cache.crds() if str(crd.webhook) == str(state.target)]
    upstreams = json.dumps([{"crd": c.name, "kind": c.kind} for c in crds], separators=(",", ":"))
    install = "helm", "install", "convsvc", "CHART", "-n", _NAMESPACE, "--create-namespace"
    wire = "--service", f"{_NAMESPACE}/convsvc", "--take-over"
    if firewalled:
        why = (
            "If you cannot open the port, put convsvc in front of the webhook: the API server "
            "calls it on port 10250, and it passes each call on from inside the cluster."
        )
    else:
        why = (
            "If the webhook itself hangs at times, put convsvc in front of it while it works: "
            "such a call then fails in 2 s, and names the object."
        )
    return Workaround(
        "proxy",
        f"{why} See docs/switching.md. CHART is convsvc's Helm chart:",
        (
            command(*install, "--set-json", f"upstreams={upstreams}"),
            *(command("convsvc", "wire", crd.name, *wire) for crd in crds),
        ),
    )


def is_upstreams_fault(state: CrdState, failure: FailedCall) -> bool:
    if not (state.upstream and failure.cause in (Cause.FAILED, Cause.SILENT)):
        return False
    # The proxy passes no malformed answer on, so such a call went astray, as to a wrong path.
    return bool(proxys_words(failure.message, state.upstream)) or not is_bad_answer(failure.message)


def upstream_failing(state: CrdState, failure: FailedCall) -> Finding:
    """Return the finding for a proxied CRD of which nothing converts."""
    fix = upstream_fix(failure.message) or "look in that webhook's log"
    if failure.cause is Cause.SILENT:
        fix += ", and see that convsvc's --timeout is below doctor's, to get its own words"
    return state.outage(
        "upstream-failing",
        f"convsvc answers, but its upstream {state.upstream} does not convert.",
        str(failure),
        f"Mend the upstream: {fix}. This shows what each replica has seen of it:",
        command("convsvc", "status", "--service", str(state.target)),
    )


async def _is_convsvc(state: CrdState, route: NetworkRoute) -> bool:
    """Go by names, since a convsvc that is silent cannot say so itself."""
    cache, service = state.cache, await state.cache.find(route.service.api_path) or {}
    labels = [each.get("metadata", {}).get("labels", {}) for each in (service, *route.pods)]
    programs = [
        word
        for pod in route.pods
        for each in containers(pod)
        for word in (each.get("image", ""), *each.get("command", []))
    ]
    return (
        any(each.get("app.kubernetes.io/name") == "convsvc" for each in labels)
        or any("convsvc" in word for word in programs)
        or await cache.find(crd_path(canary_name(route.service))) is not None
    )
