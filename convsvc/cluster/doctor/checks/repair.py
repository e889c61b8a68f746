"""How to put the right CA in a `caBundle`: where that CA is, and who would undo a patch."""

import base64
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.x509 import Certificate

from convsvc.cluster.client import FIELD_MANAGER
from convsvc.cluster.doctor.observe.state import CrdState, WebhookState
from convsvc.cluster.doctor.report import command
from convsvc.cluster.errors import ClusterError
from convsvc.kube.crd import INJECT_FROM, ServiceRef
from convsvc.kube.managed_fields import members
from convsvc.kube.pods import containers, pod_selector
from convsvc.kube.values import JsonObject
from convsvc.text import some
from convsvc.tls.issue import read_certificates

# The keys of a Secret that hold a serving certificate and its CA: Kubernetes', knative's, OLM's.
_LEAF_KEYS = ("tls.crt", "server-cert.pem", "cert")
_CA_KEYS = ("ca.crt", "ca-cert.pem", "olmCAKey", "ca")
_PLACEHOLDER = "CA_BUNDLE"
_FROM_FILE = "'\"$(base64 < ca.crt | tr -d '\\n')\"'"


async def repair(state: WebhookState) -> tuple[str, ...]:
    """Return the fix in words, and then its commands."""
    if source := state.annotations.get(INJECT_FROM):
        namespace, _, name = source.partition("/")
        return (
            f"cert-manager fills the bundle from the Certificate {source}: see that it is ready, "
            "and that cert-manager's cainjector runs.",
            command("kubectl", "describe", "certificates.cert-manager.io", name, "-n", namespace),
        )
    writers = _writers(state)
    # A person runs kubectl once. Any other writer is taken to be a program that will write again.
    rivals = some([name for name in writers if not name.startswith("kubectl")])
    if isinstance(state, CrdState) and (replies := await state.cache.replies_of(state.target)):
        issuer = f"The pods' certificate is issued by {replies[0].issuer}, as their canary shows. "
        stop = f"{some(writers)} wrote this caBundle. If it does so again, stop it first. "
        if rivals:
            stop = f"{rivals} rewrites this caBundle. First stop it, or make it ignore the field. "
        names = command(*await state.crds_alike())
        wire = f'convsvc wire "$crd" --service {state.target}'
        fix = f"{issuer}{stop if writers else ''}`wire` copies the canary's CA:"
        return fix, f"for crd in {names}; do {wire}; done"
    where, *fetch = await _find_ca(state)
    if rivals:
        undone = f"{rivals} writes this caBundle, and its next sync would undo a patch"
        return f"{undone}. Give it the right CA, or make it ignore the field. {where}", *fetch
    patch = await state.patch_client_config({"caBundle": _PLACEHOLDER})
    return f"{where} With that CA in ca.crt, run:", *fetch, patch.replace(_PLACEHOLDER, _FROM_FILE)


def _writers(state: WebhookState) -> list[str]:
    owners = (e for e in state.managed_fields if any(p[-1] == "f:caBundle" for p in members(e)))
    return sorted({entry.get("manager", "") for entry in owners} - {FIELD_MANAGER})


async def _find_ca(state: WebhookState) -> tuple[str, ...]:
    """Say where the CA of the serving certificate is, with a command that fetches it."""
    ref, names = state.target, []
    if isinstance(ref, ServiceRef):
        with suppress(ClusterError):  # This only improves the advice.
            names = await _secrets_of(state, ref)
            for name in names:
                secret = await state.cache.find(
                    f"/api/v1/namespaces/{ref.namespace}/secrets/{name}"
                )
                if found := _ca_in(secret or {}, name, ref):
                    return found
    place = f"the pods' Secret {' or '.join(names)}" if names else "the Secret that its pods mount"
    return (f"The CA that signed the webhook's certificate is usually `ca.crt` in {place}.",)


async def _secrets_of(state: WebhookState, ref: ServiceRef) -> list[str]:
    service = await state.cache.find(ref.api_path)
    if not (selector := service and pod_selector(service)):
        return []
    names = []
    for pod in await state.cache.items(f"/api/v1/namespaces/{ref.namespace}/pods", selector):
        names += [
            v["secret"]["secretName"] for v in pod["spec"].get("volumes", []) if "secret" in v
        ]
        arguments = (word for each in containers(pod) for word in each.get("args", []))
        names += [word.partition("=")[2] for word in arguments if word.startswith("--cert-secret=")]
    return list(dict.fromkeys(names))


def _ca_in(secret: JsonObject, name: str, ref: ServiceRef) -> tuple[str, ...] | None:
    def certificates(key: str) -> list[Certificate]:
        return read_certificates(base64.b64decode((secret.get("data") or {}).get(key, "")))

    if (leaf := next((each for key in _LEAF_KEYS for each in certificates(key)), None)) is None:
        return None
    chain = [each for key in _LEAF_KEYS for each in certificates(key)]
    issued = (
        f"The certificate in the pods' Secret {name} is issued by {leaf.issuer.rfc4514_string()}"
    )
    for key in _CA_KEYS:
        if any(_signed(each, ca) for ca in certificates(key) for each in chain):
            template = f'go-template={{{{index .data "{key}" | base64decode}}}}'
            fetch = command("kubectl", "get", "secret", name, "-n", ref.namespace, "-o", template)
            return f"{issued}, which is that Secret's `{key}`.", f"{fetch} > ca.crt"
    return (f"{issued}. No CA in that Secret signed it, so get the CA from whoever issued it.",)


def _signed(certificate: Certificate, ca: Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature):
        certificate.verify_directly_issued_by(ca)
        return True
    return False
