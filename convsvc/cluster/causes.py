"""Reading the API server's error messages. No other module depends on their wording."""

import json
import re
from enum import Enum

from convsvc.cluster.errors import ApiError, ClusterError, Unreachable
from convsvc.kube.managed_fields import Member, format_member, members
from convsvc.kube.values import JsonObject


class Cause(Enum):
    """What went wrong between the API server and a webhook, and the fix. `str` gives its id."""

    SILENT = (
        "the API server's call got no answer",
        "let the control plane reach the pods' webhook port: check the firewall, any "
        "NetworkPolicy and any mesh sidecar",
    )
    NO_AGENT = (
        "the API server's tunnel to the nodes, Konnectivity, has no agent",
        "see that the konnectivity-agent pods in kube-system run, and can reach the control plane",
    )
    REFUSED = (
        "the API server's connection was refused",
        "check that a replica is ready, and listens on the Service's targetPort",
    )
    NO_SERVICE = (
        "the Service, or that port of it, does not exist",
        "create it, or name the right one",
    )
    NO_ENDPOINTS = (
        "the Service has no ready endpoint",
        "check its selector, and the pods' /readyz?verbose",
    )
    DNS = (
        "the API server cannot resolve the host name",
        "use a Service reference; the API server does not use the cluster's DNS",
    )
    UNTRUSTED = (
        "the API server does not trust the certificate",
        "put the CA that signed it in the caBundle",
    )
    WRONG_NAME = (
        "the certificate is for another name",
        "issue it for NAME.NAMESPACE.svc, or for the URL's host",
    )
    EXPIRED = (
        "the certificate or its CA has expired, or is not valid yet",
        "renew it, and check the clocks",
    )
    CLIENT_CERTIFICATE = (
        "the webhook wants a client certificate that the API server does not send",
        "turn mutual TLS off, in the webhook and in any mesh sidecar",
    )
    NOT_TLS = ("the port does not speak TLS", "point the Service at the webhook port")
    DROPPED = (
        "the connection was closed before an answer",
        "check for restarting pods, a mesh sidecar, and a client CA that the API server has no "
        "certificate from",
    )
    # The webhook reported a failure, or its answer was malformed.
    FAILED = (
        "the call arrived, but the answer was an error",
        "check that this is the right Service, port and path",
    )
    WRONG_ANSWER = (
        "something answered, but it is not convsvc",
        "check the Service's selector and port",
    )

    def __init__(self, problem: str, fix: str) -> None:
        self.problem, self.fix = problem, fix

    def __str__(self) -> str:
        return self.name.lower()


# Go's transport errors. The first match wins: a lookup that times out is a DNS fault, and an
# expired certificate is one kind of x509 error.
_TRANSPORT_ERRORS = {
    Cause.NO_AGENT: r"No agent available",
    Cause.NO_ENDPOINTS: r"no endpoints available|no endpoints found",
    Cause.NO_SERVICE: r'services? "[^"]*" not found|no service port|unsupported service type'
    r"|cannot route to service",
    Cause.DNS: r"\blookup \S+|no such host",
    Cause.EXPIRED: r"certificate has expired or is not yet valid",
    Cause.WRONG_NAME: r"certificate is valid for|not valid for any names|legacy Common Name"
    r"|doesn't contain any IP SANs",
    Cause.UNTRUSTED: r"x509:|failed to verify certificate|unable to load root certificates",
    Cause.CLIENT_CERTIFICATE: r"tls: (certificate required|bad certificate|unknown certificate)",
    Cause.NOT_TLS: r"HTTP response to HTTPS client|does not look like a TLS handshake",
    Cause.REFUSED: r"connection refused|operation not permitted",
    Cause.SILENT: r"deadline exceeded|Client\.Timeout|i/o timeout|handshake timeout|timed out"
    r"|no route to host|network is unreachable|Address is not allowed",
}
# An HTTP error, a malformed review, or a convsvc of any release that does not know the kind or
# gets no usable answer from its upstream.
_BAD_ANSWER = re.compile(
    r"failed: (an error on the server|the server |expected (webhook )?response)"
    r"|Kind=\w+ returned |there is no converter for |: the upstream \S+ "
)
# The pod proxy's own errors. Any other answer is the pod's.
_PROXY_FAILED = re.compile(r'error trying to reach service|address not allowed|pods "[^"]*" not f')
_WEBHOOK = "conversion webhook for "
_ADMISSION = re.compile(r'(failed calling|admission) webhook "([^"]+)"')
# etcd without a leader, an admission webhook that is away, and a conversion webhook's 503 or 429.
_PASSING = re.compile(
    r"^etcdserver: (leader changed|no leader|request timed out|too many requests)"
    r"|^Internal error occurred: failed calling webhook "
    r"|failed: the server (is currently unable|has received too many)"
)
# The start of an authorizer's refusal. An admission policy's own words come later in its message.
_FORBIDDEN = re.compile(r'[^:]*forbidden: User ".*?" cannot ')


def classify(error: ClusterError) -> Cause | None:
    """Return the cause of a failed call to a webhook, or None if the error is not about one."""
    if not isinstance(error, ApiError):
        return None
    _, webhook, rest = error.message.partition(_WEBHOOK)
    if not webhook:
        # When a request's own `?timeout=` ends it, the error does not mention the webhook.
        return Cause.SILENT if error.status == 504 else None
    if rest.partition(" failed: ")[2] == "context deadline exceeded":
        return Cause.SILENT
    if "unable to load root certificates" in rest:
        return Cause.UNTRUSTED
    # Search only the error of the API server's own call, which has a timeout in its URL. A
    # webhook's message may hold the same words.
    transport = re.match(r'[^:]* failed: Post "[^"]*\?timeout=\w+": (.*)', rest, re.DOTALL)
    if transport is None:
        return Cause.FAILED
    return _transport_cause(transport[1])


def _transport_cause(error: str) -> Cause:
    found = (cause for cause, words in _TRANSPORT_ERRORS.items() if re.search(words, error))
    return next(found, Cause.DROPPED)


def classify_proxied(error: ClusterError) -> tuple[bool | None, str | None]:
    """Tell whether a call through the API server's proxy reached its pod, and if not, why."""
    if isinstance(error, Unreachable):
        return False, Cause.SILENT.problem
    if not isinstance(error, ApiError) or not _PROXY_FAILED.match(error.message):
        return True, None
    for cause in (Cause.REFUSED, Cause.SILENT, Cause.NO_AGENT):
        if re.search(_TRANSPORT_ERRORS[cause], error.message):
            return False, cause.problem
    # The proxy has no client certificate, so a failed handshake says nothing about conversions.
    return None, str(error)


def admission_failure(error: ClusterError) -> tuple[str, Cause | None]:
    """Return the admission webhook that an error names, and a cause unless it is a mere denial."""
    if not isinstance(error, ApiError) or not (found := _ADMISSION.search(error.message)):
        return "", None
    if found[1] != "failed calling":
        return found[2], Cause.FAILED if error.status >= 500 else None
    rest = error.message[found.end() :]
    if transport := re.match(r': (?:failed to call webhook: )?Post "[^"]*": (.*)', rest, re.DOTALL):
        return found[2], _transport_cause(transport[1])
    if rest.endswith("webhook: context deadline exceeded"):
        return found[2], Cause.SILENT
    return found[2], Cause.UNTRUSTED if "load root certificates" in rest else Cause.FAILED


def webhooks_named(message: str) -> list[str]:
    """Return the webhooks in a message: `group/Kind` for a conversion, or else the name."""
    kinds = re.findall(rf"{_WEBHOOK}([^/\s]+)/\S+, Kind=(\w+)", message)
    return [*map("/".join, kinds), *(name for _, name in _ADMISSION.findall(message))]


def own_words(message: str) -> str:
    """Return the webhook's own part of a conversion's failure, which may quote the object."""
    return re.split(r"Kind=\w+ (?:failed:|returned) ", message, maxsplit=1)[-1]


def proxys_words(message: str, upstream: str) -> str | None:
    """Return what a convsvc says of this upstream in a failure. That quotes no object."""
    _, start, rest = message.partition(f"the upstream {upstream} ")
    return start + rest if start else None


def upstream_fix(message: str) -> str | None:
    found = re.search(r"the upstream \S+ .* Fix: (.*?)\.?$", message)
    return found[1] if found else None


def is_bad_answer(message: str) -> bool:
    """Tell whether a webhook's failure is one that no object's content could explain."""
    return _BAD_ANSWER.search(message) is not None


def names_webhook(error: ApiError) -> bool:
    return _WEBHOOK in error.message


def is_busy(error: ApiError) -> bool:
    """Tell whether the API server turned a call away for now, and not because of a webhook."""
    unexplained = error.status == 429 or (error.status >= 500 and error.retry_after is not None)
    return unexplained and not names_webhook(error)


def is_outage(error: ClusterError) -> bool:
    """Tell whether an error may pass, as when a webhook or the API server restarts or is busy."""
    if not isinstance(error, ApiError):
        return isinstance(error, Unreachable)
    if not names_webhook(error):
        return error.status in (429, 502, 503, 504) or bool(_PASSING.search(error.message))
    away = Cause.SILENT, Cause.NO_AGENT, Cause.REFUSED, Cause.NO_ENDPOINTS, Cause.DROPPED
    return classify(error) in away or bool(_PASSING.search(error.message))


def is_denial(error: ApiError) -> bool:
    """Tell whether the login or RBAC refused. Unlike admission, those refuse every object."""
    if error.status == 401:
        return not _ADMISSION.search(error.message)
    return error.status == 403 and bool(_FORBIDDEN.match(error.message))


def fields_in_conflict(details: JsonObject, entries: list[JsonObject]) -> set[Member]:
    """Return the fields of these `managedFields` entries that a refused apply's `details` name."""
    named = {
        (re.sub(r"^conflict with | at [\d:TZ-]+$", "", cause["message"]), cause["field"])
        for cause in details.get("causes", [])
        if cause.get("reason") == "FieldManagerConflict"
    }
    owned = ((_owner_of(entry), path) for entry in entries for path in members(entry))
    return {path for owner, path in owned if (owner, format_member(path)) in named}


def _owner_of(entry: JsonObject) -> str:
    """Name the owner of a `managedFields` entry as a conflict does."""
    owner = json.dumps(entry.get("manager", ""), ensure_ascii=False)
    if entry.get("subresource"):
        owner += f" with subresource {json.dumps(entry['subresource'])}"
    return f"{owner} using {entry['apiVersion']}" if entry["operation"] == "Update" else owner
