"""The canary: a tiny CRD whose conversion shows that the API server reaches this service."""

import hashlib

import msgspec

from convsvc.errors import ConvsvcError
from convsvc.kube import review
from convsvc.kube.crd import CRD_HEADER, Crd, ServiceRef
from convsvc.kube.values import JsonObject

# `.internal` is reserved for private use, so no real API group ends like this.
GROUP_SUFFIX = ".convsvc.internal"
KIND = "ConversionCanary"
PLURAL = "conversioncanaries"
LABEL = "convsvc/canary"
STORED = "v1"
OTHER = "v2"
# A canary's field that holds a review of another kind, and the field that gets the answer to it.
TRIAL = "trial"
TRIAL_RESULT = "trialResult"


class Reply(msgspec.Struct, frozen=True):
    """What a replica writes about itself into a canary that it converts."""

    replica: str
    # The versions of each `group/Kind` whose converter is ready.
    kinds: dict[str, list[str]]
    # The subject of the CA that signed the replica's certificate.
    issuer: str = ""
    # Seconds that the API server should wait for its guard, or 0 if none is to be installed.
    guard_timeout: int = 0
    # For each of `kinds` that another webhook answers: that webhook, as a WebhookTarget's text.
    # Such a kind has no versions in `kinds` if the replica does not follow its CRD.
    upstreams: dict[str, str] = {}


def canary_group(service: ServiceRef) -> str:
    return f"{service.name}.{service.namespace}{GROUP_SUFFIX}"


def canary_name(service: ServiceRef) -> str:
    return f"{PLURAL}.{canary_group(service)}"


def is_canary(crd: Crd) -> bool:
    """Tell whether a CRD is an installation's canary, or a probe of `wire` or `unwire`."""
    return crd.group.endswith(GROUP_SUFFIX)


def canary_crd(group: str, label: str = "true") -> JsonObject:
    """Return a canary CRD that has no webhook yet.

    It is cluster-scoped, since a dead webhook on a namespaced kind stops namespaces from deleting.
    """
    about = "Shows, in dry runs, that the API server reaches convsvc. None is stored."
    root = {"description": about, "type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": KIND, "plural": PLURAL}}
    versions = [
        {"name": v, "served": True, "storage": v == STORED, "schema": {"openAPIV3Schema": {**root}}}
        for v in (STORED, OTHER)
    ]
    metadata = {"name": f"{PLURAL}.{group}", "labels": {LABEL: label}}
    return {**CRD_HEADER, "metadata": metadata, "spec": {**spec, "versions": versions}}


def proof(nonce: str) -> str:
    """Return the hash that conversion adds. The nonce alone comes back with strategy `None` too."""
    return hashlib.sha256(f"convsvc canary {nonce}".encode()).hexdigest()


def answer(desired_api_version: str, body: bytes, reply: Reply) -> bytes | None:
    """Convert a review of canaries, or return None if it is no such review."""
    try:
        head, objects = review.read_review(body)
        # The API server sends one object a call. More would each be given the whole list of kinds.
        [raw] = objects
        canary = msgspec.json.decode(raw, type=JsonObject)
    except (ConvsvcError, ValueError, RecursionError):
        return None
    if canary.get("kind") != KIND:
        return None
    # A dry run converts there and back, and each call may reach another replica.
    leg = "there" if desired_api_version.endswith(f"/{STORED}") else "back"
    canary |= {"apiVersion": desired_api_version, leg: reply}
    canary["proof"] = proof(str(canary.get("nonce")))
    opening, closing = review.success(head)
    return opening + msgspec.json.encode(canary) + closing


def trial_in(answer: bytes) -> bytes:
    """Return the review that an answered canary carries, or no bytes."""
    trial = msgspec.json.decode(answer)["response"]["convertedObjects"][0].get(TRIAL)
    return trial.encode() if isinstance(trial, str) else b""


def with_trial_result(answer: bytes, result: bytes) -> bytes:
    """Replace the review that an answered canary carries with its answer, empty if it failed."""
    document = msgspec.json.decode(answer)
    [canary] = document["response"]["convertedObjects"]
    del canary[TRIAL]
    canary[TRIAL_RESULT] = result.decode()
    return msgspec.json.encode(document)
