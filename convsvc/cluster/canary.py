"""The canary: a tiny CRD whose conversion shows that the API server reaches this service."""

import hashlib

import msgspec

from convsvc.cluster.crds import ServiceRef
from convsvc.kube.values import JsonObject

# `.internal` is reserved for private use, so no real API group ends like this.
GROUP_SUFFIX = ".convsvc.internal"
KIND = "ConversionCanary"
PLURAL = "conversioncanaries"
LABEL = "convsvc/canary"
STORED, OTHER = "v1", "v2"
# The front answers a canary itself, so it must be small. One that lists 5,000 kinds still fits.
MAX_REVIEW_BYTES = 512 * 1024


class Reply(msgspec.Struct, frozen=True):
    """What a replica says of itself in a canary."""

    replica: str
    kinds: dict[str, list[str]]
    """The versions of each `group/Kind` whose converter is ready."""
    issuer: str = ""
    """The subject of the CA that signed the certificate which it serves."""


class _Request(msgspec.Struct):
    uid: str
    objects: list[JsonObject]


class _Review(msgspec.Struct, rename="camel"):
    api_version: str
    request: _Request


def canary_group(service: ServiceRef) -> str:
    """Return the API group of an installation's canary."""
    return f"{service.name}.{service.namespace}{GROUP_SUFFIX}"


def canary_name(service: ServiceRef) -> str:
    """Return the name of an installation's canary CRD."""
    return f"{PLURAL}.{canary_group(service)}"


def is_canary(crd: JsonObject) -> bool:
    """Tell whether a CRD is an installation's canary, or a probe of `wire` or `unwire`."""
    return bool(crd["spec"]["group"].endswith(GROUP_SUFFIX))


def canary_crd(group: str) -> JsonObject:
    """Return a canary CRD, not yet pointed anywhere.

    It is cluster-scoped, since a dead webhook on a namespaced kind stops namespaces from deleting.
    """
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{group}", "labels": {LABEL: "true"}},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": KIND, "plural": PLURAL},
            "versions": [_version(STORED), _version(OTHER)],
        },
    }


def _version(name: str) -> JsonObject:
    schema = {
        "description": "Shows, in dry runs, that the API server reaches convsvc. None is stored.",
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
    }
    return {
        "name": name,
        "served": True,
        "storage": name == STORED,
        "schema": {"openAPIV3Schema": schema},
    }


def proof(nonce: str) -> str:
    """Return what only a real conversion adds; strategy `None` would hand the nonce back too."""
    return hashlib.sha256(f"convsvc canary {nonce}".encode()).hexdigest()


def is_canary_version(api_version: str) -> bool:
    """Tell whether a review that asks for this `apiVersion` is a canary's."""
    return api_version.partition("/")[0].endswith(GROUP_SUFFIX)


def answer(desired_api_version: str, body: bytes, reply: Reply) -> bytes | None:
    """Convert a review of canaries, or return None if it is no such review."""
    if len(body) > MAX_REVIEW_BYTES:
        return None
    try:
        review = msgspec.json.decode(body, type=_Review)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    # The API server sends one object a call. Many would each be given the whole list of kinds.
    if len(review.request.objects) != 1 or review.request.objects[0].get("kind") != KIND:
        return None
    [canary] = review.request.objects
    # A dry run converts there and back, and each call may reach another replica.
    leg = "there" if desired_api_version.endswith(f"/{STORED}") else "back"
    converted = canary | {"apiVersion": desired_api_version, leg: reply}
    converted["proof"] = proof(str(canary.get("nonce")))
    response = {
        "uid": review.request.uid,
        "result": {"status": "Success"},
        "convertedObjects": [converted],
    }
    return msgspec.json.encode(
        {"apiVersion": review.api_version, "kind": "ConversionReview", "response": response}
    )
