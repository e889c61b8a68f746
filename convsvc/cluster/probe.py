"""Calling a canary through the API server, to prove that its calls reach a convsvc."""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec

from convsvc.cluster import canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.client import Cluster, poll, retry
from convsvc.cluster.crds import read_crd
from convsvc.cluster.dry_run import Requests
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube import review
from convsvc.kube.crd import (
    CRDS,
    Crd,
    ServiceRef,
    WebhookTarget,
    ca_bundle_of,
    crd_path,
    review_version,
    webhook_conversion,
)
from convsvc.kube.values import JsonObject
from convsvc.text import one_line
from convsvc.tls.issue import read_certificates

# The API server holds the first create of a new CRD for 2 s, and a working call takes 10 ms.
PROBE_SECONDS = 5
# Each call reaches two replicas at random, so a scan misses a given replica once in e^20.
CALLS_PER_REPLICA = 10
# Where no endpoints are listed, a few calls still show most of a small, mixed set of replicas.
LEAST_CALLS = 3
# A new CRD is established in 0.1 s, or in 5 s where there are several API servers.
ESTABLISH_SECONDS = 30
# Deleting an empty CRD takes 0.1 s, and goes on by itself if we stop waiting.
DELETE_SECONDS = 3
# A temporary canary is used for seconds, so an older one was left by a command that was killed.
ABANDONED = timedelta(minutes=5)
TEMPORARY = "temporary"
# Seconds between tries while a new CRD is not served yet, which takes 6 s with several API servers.
_UNSERVED_PAUSES = (0.2,) * 150
# Another program cannot convert a canary, but either of these shows that the call arrived.
NO_CONVSVC = (Cause.FAILED, Cause.WRONG_ANSWER)


class Unproven(ConvsvcError):
    """The API server was not seen to reach every ready replica."""


class NoTrials(Unproven):
    """A replica answers the canary, but does not convert the object that it carries."""


class CanaryFailed(Unproven):
    def __init__(self, cause: Cause, evidence: str = "") -> None:
        said = f" (the API server said: {evidence[:400]})" if evidence else ""
        super().__init__(cause.problem + said, fix=cause.fix)
        self.cause = cause


async def probe(cluster: Cluster, group: str) -> list[canary.Reply]:
    """Create a canary in a dry run, and return the replies to its two conversions."""
    result = await _call(cluster, group, {})
    with suppress(msgspec.ValidationError):
        return msgspec.convert([result.get("there"), result.get("back")], list[canary.Reply])
    raise CanaryFailed(Cause.WRONG_ANSWER)


async def convert_by_canary(
    cluster: Cluster, group: str, crd: Crd, obj: JsonObject, to: str
) -> JsonObject | None:
    """Have a replica convert an object of any kind. Return None if its converter fails on it."""
    ordered = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **obj}
    # In the CRD's own review version, since a proxy may pass it on as it is.
    version = review_version(crd.conversion)
    trial = review.request(canary.TRIAL, [ordered], f"{crd.group}/{to}", version).decode()
    answer = (await _call(cluster, group, {canary.TRIAL: trial})).get(canary.TRIAL_RESULT)
    if answer is None:
        raise NoTrials("a replica is too old to try its converter", fix="upgrade it")
    return msgspec.json.decode(answer)["response"]["convertedObjects"][0] if answer else None


def canary_converter(
    cluster: Cluster, group: str, crd: Crd
) -> Callable[[JsonObject, str], Awaitable[JsonObject | None]]:
    """Return a function that has a replica convert an object of `crd` to a version, such as v2."""
    return partial(convert_by_canary, cluster, group, crd)


async def _call(cluster: Cluster, group: str, fields: JsonObject) -> JsonObject:
    nonce, version = secrets.token_hex(16), f"{group}/{canary.OTHER}"
    metadata = {"generateName": "canary-"}
    obj = {"apiVersion": version, "kind": canary.KIND, "metadata": metadata, "nonce": nonce}
    path = f"/apis/{version}/{canary.PLURAL}"
    outcome = await Requests(cluster, PROBE_SECONDS).send(path, obj | fields)
    # Without a status it is the API server that is silent, which says nothing of the webhook.
    if outcome.cause and outcome.status:
        raise CanaryFailed(outcome.cause, outcome.message)
    if outcome.error:
        raise outcome.error
    if outcome.body and outcome.body.get("proof") == canary.proof(nonce):
        return outcome.body
    raise CanaryFailed(Cause.WRONG_ANSWER)


async def scan_replicas(cluster: Cluster, group: str, target: WebhookTarget) -> list[canary.Reply]:
    """Call the canary until as many replicas have answered as the Service has ready endpoints."""
    replies = {reply.replica: reply for reply in await probe(cluster, group)}
    ready = await _ready_endpoints(cluster, target) if isinstance(target, ServiceRef) else 0
    for calls in range(2, max(ready, 1) * CALLS_PER_REPLICA + 1):
        replies |= {reply.replica: reply for reply in await probe(cluster, group)}
        if len(replies) >= ready and calls >= LEAST_CALLS:
            return list(replies.values())
    reached = f"only {len(replies)} of the {ready} ready endpoints of {target}"
    fix = "take session affinity and topology-aware routing off the Service"
    raise Unproven(f"the API server reached {reached}", fix=fix)


async def _ready_endpoints(cluster: Cluster, service: ServiceRef) -> int:
    path = f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace}/endpointslices"
    selector = {"labelSelector": f"kubernetes.io/service-name={service.name}"}
    # A dual-stack Service lists each pod once for each address family.
    families: dict[str, set[str]] = defaultdict(set)
    for each in await cluster.items(path, selector):
        for endpoint in each.get("endpoints") or []:
            if (endpoint.get("conditions") or {}).get("ready") is not False:
                families[each["addressType"]].add(endpoint["addresses"][0])
    return max(map(len, families.values()), default=0)


def missing_converter(
    crd: Crd, replies: list[canary.Reply], versions: Sequence[str] = ()
) -> ConvsvcError | None:
    kind, wanted = f"{crd.group}/{crd.kind}", versions or crd.schemas
    for reply in replies:
        replica = one_line(reply.replica.partition("/")[0])
        if kind not in reply.kinds:
            fix = "give it one, or see its /converters for why it did not load"
            return ConvsvcError(f"the replica {replica} has no ready converter for {kind}", fix=fix)
        if kind in reply.upstreams:
            continue
        # Versions that are not served count too: objects may still be stored in them.
        if lacking := ", ".join(name for name in wanted if name not in reply.kinds[kind]):
            problem = f"the converter for {kind} in the replica {replica} does not know {lacking}"
            return ConvsvcError(problem, fix="add a Version for each")
    return None


@asynccontextmanager
async def canary_at(
    cluster: Cluster, target: WebhookTarget, ca: bytes
) -> AsyncIterator[tuple[bytes, str]]:
    """Yield the bundle to write, and the group of a canary with exactly that address and bundle."""
    own = None
    if isinstance(target, ServiceRef):
        with suppress(ApiError):  # Without the right to read it, a temporary canary will do.
            own = await read_crd(cluster, canary.canary_name(target))
    bundle = ca or (own.ca_bundle if own else b"")
    if not bundle:
        problem = f"--ca-file is needed: no canary of a convsvc at {target} has a caBundle to copy"
        fix = "pass the CA of its certificate; with --cert-secret, that is the Secret's ca.crt"
        raise UsageError(problem, fix=fix)
    if own and (own.webhook, own.ca_bundle) == (target, bundle):
        yield bundle, own.group
        return
    async with temporary_canary(cluster, webhook_conversion(target, bundle)) as group:
        yield bundle, group


async def probe_webhook(cluster: Cluster, conversion: JsonObject) -> list[canary.Reply]:
    """Call any webhook through a temporary canary, so that no real CRD has to point at it."""
    bundle = ca_bundle_of(conversion)
    if bundle and not read_certificates(bundle):  # The canary would never be established.
        raise CanaryFailed(Cause.UNTRUSTED)
    async with temporary_canary(cluster, conversion) as group:
        return await probe_when_served(cluster, group)


async def probe_when_served(cluster: Cluster, group: str) -> list[canary.Reply]:
    return await retry(lambda: probe(cluster, group), lambda e: e.status == 404, _UNSERVED_PAUSES)


@asynccontextmanager
async def temporary_canary(cluster: Cluster, conversion: JsonObject) -> AsyncIterator[str]:
    """Make a canary CRD with this `spec.conversion`, yield its group, and remove it again."""
    await _remove_abandoned(cluster)
    group = f"probe-{secrets.token_hex(6)}{canary.GROUP_SUFFIX}"
    name = f"{canary.PLURAL}.{group}"
    document = canary.canary_crd(group, label=TEMPORARY)
    document["spec"]["conversion"] = conversion

    async def established() -> bool:
        crd = await read_crd(cluster, name)
        return crd is not None and crd.established

    # A create that is interrupted, or that ends in a server error, may have gone through.
    may_exist = True
    try:
        try:
            await cluster.create(CRDS, document)
        except ApiError as error:
            may_exist = error.status >= 500
            raise
        if not await poll(established, seconds=ESTABLISH_SECONDS, interval=0.05):
            raise ClusterError(f"the API server does not establish the probe {group}")
        yield group
    finally:
        if may_exist:
            await _remove(cluster, name)


async def _remove(cluster: Cluster, name: str) -> None:
    async def gone() -> bool:
        return await cluster.find(crd_path(name), timeout=DELETE_SECONDS) is None

    try:
        await cluster.delete(crd_path(name), timeout=DELETE_SECONDS)
    except ClusterError as error:
        problem = f"a probe is left behind: {error.problem}"
        raise ClusterError(problem, fix=f"run `kubectl delete crd {name}`") from error
    with suppress(ClusterError):
        await poll(gone, seconds=DELETE_SECONDS, interval=0.05)


async def _remove_abandoned(cluster: Cluster) -> None:
    with suppress(ApiError):  # The command itself needs no right to list CRDs.
        found = await cluster.items(CRDS, {"labelSelector": f"{canary.LABEL}={TEMPORARY}"})
        for crd in map(Crd, found):
            age = datetime.now(UTC) - datetime.fromisoformat(crd.created)
            if canary.is_canary(crd) and age > ABANDONED:
                await cluster.delete(crd_path(crd.name))
