"""Managed certificates: the contents of their Secret, and when each is replaced. No I/O.

A CA rotates in three steps, each at least an overlap after the one before:

    1. `next_ca` is made, and trusted beside `ca`
    2. once every CRD trusts it, it becomes `ca`; the old one is `retired`, but still trusted
    3. once every replica serves a certificate of the new CA, `retired` is dropped
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509

from convsvc.errors import render
from convsvc.tls import issue
from convsvc.tls.issue import CertificateError, Pair, new_ca, new_leaf

FORMAT = b"1"

SecretData = Mapping[str, bytes]


@dataclass(frozen=True)
class Policy:
    """Lifetimes, and the time between the steps of a rotation, in seconds."""

    leaf_lifetime: float
    ca_lifetime: float
    overlap: float


@dataclass(frozen=True)
class Certificates:
    host: str
    ca: Pair
    leaf: Pair
    next_ca: Pair | None = None
    retired: tuple[x509.Certificate, ...] = ()
    # When the overlap began: when every CRD first trusted `next_ca`, or when a CA was retired.
    since: datetime | None = None

    @classmethod
    def issue(
        cls, host: str, policy: Policy, now: datetime, trusted: Sequence[x509.Certificate] = ()
    ) -> Self:
        """Make a new CA and leaf. `trusted` CAs become `retired`, since a replica may use one."""
        ca = new_ca(host, policy.ca_lifetime, now)
        leaf = _leaf(ca, host, policy, now)
        return cls(host, ca, leaf, retired=tuple(trusted), since=now if trusted else None)

    @property
    def trusted(self) -> list[x509.Certificate]:
        """The CAs that belong in a `caBundle`."""
        coming = [self.next_ca.certificate] if self.next_ca else []
        return [self.ca.certificate, *coming, *self.retired]

    def encode(self) -> dict[str, bytes]:
        data = {
            "format": FORMAT,
            "host": self.host.encode(),
            "tls.crt": self.leaf.cert_pem,
            "tls.key": self.leaf.key_pem,
            "ca.crt": issue.write_certificates(self.trusted),
            "signer.crt": self.ca.cert_pem,
            "signer.key": self.ca.key_pem,
        }
        if self.next_ca:
            data |= {"next.crt": self.next_ca.cert_pem, "next.key": self.next_ca.key_pem}
        if self.retired:
            data["retired.crt"] = issue.write_certificates(self.retired)
        if self.since:
            data["since"] = self.since.isoformat().encode()
        return data

    @classmethod
    def decode(cls, data: SecretData, host: str, policy: Policy, now: datetime) -> Self | None:
        """Read a Secret's data, and replace a damaged leaf. Return None if the CA is lost."""
        if (ca := _pair(data, "signer")) is None:
            return None
        leaf = _pair(data, "tls")
        if leaf is None or not issue.signed_by(leaf.certificate, ca.certificate):
            leaf = _leaf(ca, host, policy, now)
        retired = tuple(issue.read_certificates(data.get("retired.crt", b"")))
        since = _time(data.get("since", b"")) or (now if retired else None)
        return cls(host, ca, leaf, _pair(data, "next"), retired, since)

    def renewed(self, policy: Policy, now: datetime) -> Self:
        """Replace the leaf once half of its life has gone. No CRD has to change for that."""
        end = self.leaf.certificate.not_valid_after_utc
        due = end - now < timedelta(seconds=policy.leaf_lifetime / 2)
        if due and end < self.ca.certificate.not_valid_after_utc:
            return replace(self, leaf=_leaf(self.ca, self.host, policy, now))
        return self

    def has_waited(self, policy: Policy, now: datetime) -> bool:
        """Tell whether the present step of a rotation has lasted a whole overlap."""
        return self.since is not None and now - self.since >= timedelta(seconds=policy.overlap)

    def rotated(
        self, policy: Policy, now: datetime, *, asked: bool, all_trust: bool, all_switched: bool
    ) -> "Certificates":
        waited = self.has_waited(policy, now)
        current = self.ca.certificate
        left = current.not_valid_after_utc - now
        if self.next_ca is None:
            if self.retired and left > timedelta(0):
                lapsed = all(ca.not_valid_after_utc < now for ca in self.retired)
                if lapsed or (waited and all_switched):
                    return replace(self, retired=(), since=None)
            # Take the shorter lifetime, so that raising --ca-lifetime starts no rotation.
            life = current.not_valid_after_utc - current.not_valid_before_utc
            if asked or left < min(life, timedelta(seconds=policy.ca_lifetime)) / 3:
                return replace(self, next_ca=new_ca(self.host, policy.ca_lifetime, now), since=None)
            return self
        # Once the old CA has expired calls fail anyway, so do not wait for the CRDs.
        if (all_trust and waited) or left <= timedelta(0):
            leaf = _leaf(self.next_ca, self.host, policy, now)
            return Certificates(self.host, self.next_ca, leaf, None, (current, *self.retired), now)
        return replace(self, since=(self.since or now) if all_trust else None)


def refusal(data: SecretData, host: str) -> str | None:
    """Say why a Secret with this data must not be written, if so."""
    version = data.get("format", b"")
    if version.isdigit() and version != FORMAT:
        return render("a newer convsvc wrote it", "upgrade, or delete it to start with a new CA")
    if data and not data.keys() & {"format", "signer.crt", "signer.key"}:
        fix = "name a new or empty Secret, or mount this one and use --cert-dir"
        return render("it holds something else", fix)
    owner = data.get("host", b"")
    if owner.endswith(b".svc") and owner != host.encode():
        return render("it belongs to another Service", "give each installation a Secret of its own")
    return None


def _leaf(ca: Pair, host: str, policy: Policy, now: datetime) -> Pair:
    return new_leaf(ca, [host, f"{host}.cluster.local"], policy.leaf_lifetime, now)


def _pair(data: SecretData, stem: str) -> Pair | None:
    try:
        return Pair.parse(data.get(f"{stem}.crt", b""), data.get(f"{stem}.key", b""))
    except CertificateError:
        return None


def _time(text: bytes) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text.decode())
    except ValueError:
        return None
    return moment if moment.tzinfo else None
