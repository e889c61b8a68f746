"""The webhook configurations that send writes to the guard.

The guard calls no API server. Where its answer depends on the writer's rights, a match condition
asks the API server's authorizer, and picks the path.
"""

import base64
from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import StrEnum

from convsvc.kube.crd import ServiceRef, WebhookTarget
from convsvc.kube.values import JsonObject

# The field manager of `migrate` and `unwire`, which must be able to delete a stash.
MIGRATE_MANAGER = "convsvc-migrate"
# Seconds. The mutating webhook only prepares a write, so a silent port need not cost it longer.
_MUTATING_TIMEOUT = 2
# The one webhook that takes CRDs, and not their objects.
BUNDLE_WEBHOOK = "bundle.guard.convsvc.internal"


class GuardPath(StrEnum):
    MUTATE = "/mutate"
    VALIDATE = "/validate"
    # A create with a stash, by someone who may write the status.
    RESTORE = "/validate/restore"
    # An update of a wired CRD that drops its caBundle.
    BUNDLE = "/mutate/crd"


def _any_stash_key(of: str, condition: str = "") -> str:
    is_stash = "(k == 'convsvc/stash' || k.startsWith('convsvc/stash.'))"
    annotations = f"{of}.metadata.annotations"
    return f"({of} != null && has({annotations}) && {annotations}.exists(k, {is_stash}{condition}))"


def _lacks(of: str, other: str) -> str:
    ours, theirs = f"{of}.metadata.annotations", f"{other}.metadata.annotations"
    return f" && !({other} != null && has({theirs}) && k in {theirs} && {theirs}[k] == {ours}[k])"


_HAS_STASH = f"{_any_stash_key('object')} || {_any_stash_key('oldObject')}"
_CHANGES_STASH = " || ".join(
    _any_stash_key(one, _lacks(one, other))
    for one, other in (("object", "oldObject"), ("oldObject", "object"))
)
_OF_STATUS = "has(request.subResource) && request.subResource == 'status'"
_NEEDS_STASH = f"{_OF_STATUS} ? {_CHANGES_STASH} : {_HAS_STASH}"
_STATUS = "authorizer.requestResource.subresource('status')"
_RESTORES = (
    f"oldObject == null && {_any_stash_key('object')}"
    f" && ['update', 'patch'].exists(verb, {_STATUS}.check(verb).allowed())"
)
# Anyone can choose a field manager. Those who may patch the CRD could switch conversion off anyway.
_MIGRATES = (
    "has(request.options) && has(request.options.fieldManager)"
    f" && request.options.fieldManager == '{MIGRATE_MANAGER}'"
    " && authorizer.group('apiextensions.k8s.io').resource('customresourcedefinitions')"
    ".name(request.resource.resource + '.' + request.resource.group).check('patch').allowed()"
)
_NOT_MIGRATE = {"not-migrate": f"!({_MIGRATES})"}


def configurations(
    name: str, crds: Sequence[str], target: WebhookTarget, bundle: bytes, timeout: int = 3
) -> list[JsonObject]:
    """Return the mutating and the validating configuration for the CRDs with these full names.

    `target` is where their conversions go. `timeout` must be above the service's own, in seconds.
    """

    def webhook(
        label: str, path: GuardPath, policy: str, operations: list[str], when: dict[str, str]
    ) -> JsonObject:
        # A write of /status cannot change the stash, so the webhooks that fail closed skip it.
        suffixes = ("", "/status") if policy == "Ignore" else ("",)
        rules = [
            {
                "apiGroups": [group],
                "apiVersions": ["*"],
                "operations": operations,
                "resources": [plural + suffix for suffix in suffixes],
            }
            for plural, _, group in (crd.partition(".") for crd in crds)
        ]
        config, name = _client_config(target, path, bundle), f"{label}.guard.convsvc.internal"
        return _webhook(name, config, policy, {**_NOT_MIGRATE, **when}, rules, timeout)

    both = ["CREATE", "UPDATE"]
    mutating = webhook("keep", GuardPath.MUTATE, "Ignore", both, {"stash": _NEEDS_STASH})
    mutating |= {"reinvocationPolicy": "IfNeeded", "timeoutSeconds": _MUTATING_TIMEOUT}
    changes = {"changes-stash": _CHANGES_STASH, "no-restore": f"!({_RESTORES})"}
    mutators = [mutating]
    if isinstance(target, ServiceRef):
        mutators.append(_bundle_webhook(target, bundle))
    validating = [
        webhook("writes", GuardPath.VALIDATE, "Ignore", both, {"same": f"!({_CHANGES_STASH})"}),
        webhook("stash", GuardPath.VALIDATE, "Fail", both, changes),
        webhook("restores", GuardPath.RESTORE, "Fail", ["CREATE"], {"restore": _RESTORES}),
    ]
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{kind}WebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": webhooks,
        }
        for kind, webhooks in (("Mutating", mutators), ("Validating", validating))
    ]


def _bundle_webhook(service: ServiceRef, bundle: bytes) -> JsonObject:
    """Return the webhook for an update that leaves a CRD at `service` and drops its caBundle."""
    # With has(), since Kubernetes 1.28 accepts no optional values in CEL.
    webhook, config = "crd.spec.conversion.webhook", "crd.spec.conversion.webhook.clientConfig"
    has_config = f"has(crd.spec.conversion) && has({webhook}) && has({config})"
    here = f"s['namespace'] == '{service.namespace}' && s.name == '{service.name}'"
    when = {
        "stays-here": f"[oldObject, object].all(crd, {has_config} && has({config}.service)"
        f" && [{config}.service].all(s, {here}))",
        "loses-its-bundle": f"[oldObject, object].map(crd, {has_config} && has({config}.caBundle))"
        " == [true, false]",
    }
    rule = {
        "apiGroups": ["apiextensions.k8s.io"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["customresourcedefinitions"],
    }
    client = _client_config(service, GuardPath.BUNDLE, bundle)
    return _webhook(BUNDLE_WEBHOOK, client, "Ignore", when, [rule], _MUTATING_TIMEOUT)


def _webhook(
    name: str,
    client_config: JsonObject,
    policy: str,
    when: dict[str, str],
    rules: Sequence[JsonObject],
    timeout: int,
) -> JsonObject:
    return {
        "name": name,
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config,
        "failurePolicy": policy,
        "matchConditions": [{"name": key, "expression": text} for key, text in when.items()],
        # The guard needs the object as the client wrote it, and not converted first.
        "matchPolicy": "Exact",
        "rules": rules,
        "sideEffects": "None",
        "timeoutSeconds": timeout,
    }


def _client_config(target: WebhookTarget, path: GuardPath, bundle: bytes) -> JsonObject:
    config: JsonObject = {"caBundle": base64.b64encode(bundle).decode()} if bundle else {}
    if isinstance(target, str):
        return {"url": target.removesuffix("/convert") + path, **config}
    return {"service": asdict(replace(target, path=path.value)), **config}
