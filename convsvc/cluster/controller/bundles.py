"""Which CAs belong in the caBundle of a CRD or of the guard."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509

from convsvc.cluster.controller.secret import SecretReconciler
from convsvc.cluster.controller.watched import ControllerContext
from convsvc.tls.issue import is_ours, read_certificates, write_certificates


def next_bundle(present: bytes, cas: list[x509.Certificate], *, managed: bool) -> bytes | None:
    """Return the caBundle to write, or None if the present one will do."""
    trusted = read_certificates(present)
    stale = managed and any(is_ours(ca) and ca not in cas for ca in trusted)
    if not cas or (set(cas) <= set(trusted) and not stale):
        return None
    if managed:
        return write_certificates(cas)
    # The kubelet updates each pod's files in its own time, so the last CA stays beside the new.
    valid = [ca for ca in trusted if ca.not_valid_after_utc > datetime.now(UTC)]
    return write_certificates([*cas, *valid[: len(cas)]])


@dataclass(frozen=True)
class Bundles:
    context: ControllerContext
    secret: SecretReconciler | None

    def cas(self) -> list[x509.Certificate]:
        """Return the CAs that each caBundle must hold."""
        canary, authorities = self.context.canary.object, self.context.serving.authorities
        if authorities or self.secret or canary is None:
            return authorities
        # Files without a ca.crt, as from OpenShift: an injector fills the canary, and we copy that.
        return read_certificates(canary.ca_bundle)

    def after(self, present: bytes) -> bytes | None:
        return next_bundle(present, self.cas(), managed=self.secret is not None)

    async def lags(self) -> bool:
        """Tell whether the Secret has other CAs by now. Its watch is then about to wake us again.

        Ask after reading the object whose resourceVersion is the write's precondition. A replica
        that lags behind the Secret then cannot undo what an up-to-date one wrote.
        """
        return self.secret is not None and await self.secret.stored_authorities() != self.cas()
