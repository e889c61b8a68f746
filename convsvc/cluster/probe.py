"""Calling a canary through the API server, to prove the way to a convsvc."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import msgspec

from convsvc.cluster import canary
from convsvc.cluster.causes import EXPLANATIONS, Cause, classify
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import CRDS, ServiceRef, Target, crd_path, is_established
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.text import one_line

# The API server holds the first create of a new CRD for 2 s, and a working call takes 10 ms.
PROBE_SECONDS = 5
# Beyond the API server's own limit, so that a silent webhook is not taken for a silent API server.
MARGIN_SECONDS = 3
# Each call reaches two replicas at random, so this misses a given one once in e^20 surveys.
CALLS_PER_REPLICA = 10
# Where no endpoints are listed, a few calls still show most of a small, mixed set of replicas.
LEAST_CALLS = 3
# A probe is used for seconds, so one of this age was left by a command that was killed.
ABANDONED = timedelta(minutes=5)
# It takes 0.1 s, or 5 s where there are several API servers.
ESTABLISH_SECONDS = 30
TEMPORARY = "temporary"


class Unproven(ConvsvcError):
    """The API server was not seen to reach every ready replica."""


class CanaryFailed(Unproven):
    """The API server tried to reach the service, and did not."""

    def __init__(self, cause: Cause, evidence: str = "") -> None:
        said = f" The API server said: {one_line(evidence)[:400]}" if evidence else ""
        super().__init__(f"{EXPLANATIONS[cause]}.{said}")
        self.cause = cause


async def probe(cluster: Cluster, group: str) -> list[canary.Reply]:
    """Create a canary in a dry run, and return the replies to its two conversions."""
    nonce = secrets.token_hex(16)
    version = f"{group}/{canary.OTHER}"
    body = {
        "apiVersion": version,
        "kind": canary.KIND,
        "metadata": {"generateName": "canary-"},
        "nonce": nonce,
    }
    try:
        result = await cluster.create(
            f"/apis/{version}/{canary.PLURAL}",
            body,
            dry_run=True,
            params={"timeout": f"{PROBE_SECONDS}s"},
            timeout=PROBE_SECONDS + MARGIN_SECONDS,
        )
    except ApiError as error:
        if cause := classify(error.message, error.status):
            raise CanaryFailed(cause, error.message) from error
        raise
    if result.get("proof") == canary.proof(nonce):
        with suppress(msgspec.ValidationError):
            return msgspec.convert([result.get("there"), result.get("back")], list[canary.Reply])
    raise CanaryFailed(Cause.WRONG_ANSWER)


async def survey(cluster: Cluster, group: str, target: Target) -> list[canary.Reply]:
    """Call the canary until as many replicas have answered as the Service has ready endpoints."""
    replies = {reply.replica: reply for reply in await probe(cluster, group)}
    ready = await _ready_endpoints(cluster, target) if isinstance(target, ServiceRef) else 0
    for calls in range(2, max(ready, 1) * CALLS_PER_REPLICA + 1):
        replies |= {reply.replica: reply for reply in await probe(cluster, group)}
        if len(replies) >= ready and calls >= LEAST_CALLS:
            return list(replies.values())
    raise Unproven(
        f"the API server reached only {len(replies)} of the {ready} ready endpoints of {target}. "
        "Fix: take session affinity and topology-aware routing off the Service."
    )


async def _ready_endpoints(cluster: Cluster, service: ServiceRef) -> int:
    slices = await cluster.items(
        f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace}/endpointslices",
        params={"labelSelector": f"kubernetes.io/service-name={service.name}"},
    )
    # A dual-stack Service lists each pod once for each family.
    families: dict[str, set[str]] = defaultdict(set)
    for each in slices:
        for endpoint in each.get("endpoints") or []:
            if (endpoint.get("conditions") or {}).get("ready") is not False:
                families[each["addressType"]].add(endpoint["addresses"][0])
    return max(map(len, families.values()), default=0)


def missing_converter(crd: JsonObject, replies: list[canary.Reply]) -> str | None:
    """Say which replica cannot convert every version of the CRD, if any."""
    kind = f"{crd['spec']['group']}/{crd['spec']['names']['kind']}"
    # Versions that are not served count too: objects may still be stored in them.
    versions = [version["name"] for version in crd["spec"]["versions"]]
    for reply in replies:
        replica = one_line(reply.replica.partition("/")[0])
        if kind not in reply.kinds:
            return (
                f"the replica {replica} has no ready converter for {kind}. "
                "Fix: give it one, or see its /converters for why it did not load."
            )
        if lacking := [version for version in versions if version not in reply.kinds[kind]]:
            return (
                f"the converter for {kind} in the replica {replica} does not know "
                f"{', '.join(lacking)}. Fix: add a Version for each."
            )
    return None


@asynccontextmanager
async def temporary_canary(cluster: Cluster, conversion: JsonObject) -> AsyncIterator[str]:
    """Make a canary CRD with this `spec.conversion`, yield its group, and remove it again."""
    await _remove_abandoned(cluster)
    group = f"probe-{secrets.token_hex(6)}{canary.GROUP_SUFFIX}"
    crd = canary.canary_crd(group)
    crd["metadata"]["labels"][canary.LABEL] = TEMPORARY
    crd["spec"]["conversion"] = conversion
    path = crd_path(crd["metadata"]["name"])
    # Also when the create is interrupted, since it may have gone through.
    may_exist = True
    try:
        try:
            crd = await cluster.create(CRDS, crd)
        except ApiError as error:
            may_exist = error.status >= 500
            raise
        deadline = time.monotonic() + ESTABLISH_SECONDS
        while not is_established(crd):
            if time.monotonic() > deadline:
                raise ClusterError(f"the API server does not establish the probe {group}")
            await asyncio.sleep(0.05)
            crd = await cluster.get(path)
        yield group
    finally:
        if may_exist:
            await _remove(cluster, crd["metadata"]["name"])


async def _remove(cluster: Cluster, name: str) -> None:
    try:
        await cluster.delete(crd_path(name), timeout=MARGIN_SECONDS)
    except ClusterError as error:
        if isinstance(error, ApiError) and error.status == 404:
            return
        raise ClusterError(
            f"a probe is left behind: {error}. Fix: run kubectl delete crd {name}"
        ) from error
    # It takes 0.1 s, and ends by itself if we stop waiting.
    with suppress(TimeoutError, ClusterError):
        async with asyncio.timeout(MARGIN_SECONDS):
            while await cluster.find(crd_path(name)):  # noqa: ASYNC110
                await asyncio.sleep(0.05)


async def _remove_abandoned(cluster: Cluster) -> None:
    with suppress(ApiError):  # Tidying up is no reason to need the right to list.
        for crd in await cluster.items(
            CRDS, params={"labelSelector": f"{canary.LABEL}={TEMPORARY}"}
        ):
            made = datetime.fromisoformat(crd["metadata"]["creationTimestamp"])
            if canary.is_canary(crd) and datetime.now(UTC) - made > ABANDONED:
                await cluster.delete(crd_path(crd["metadata"]["name"]))
