"""Verifying an upstream's certificate as the API server would.

OpenSSL does it, but without key identifiers it goes by names alone. It then tries only the first of
two CAs with one name, and takes knative's leaf, which has its CA's name, for self-signed. Such a
leaf is checked against the CAs here and then trusted by itself, after which OpenSSL still checks
its names, dates and purpose.
"""

import contextlib
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from convsvc.tls.issue import signed_by, write_certificates

_FOR_SERVERS = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
_MALFORMED = ValueError, x509.InvalidVersion, x509.DuplicateExtension
_NEVER = datetime.max.replace(tzinfo=UTC)


class Trust:
    """With no `authorities` the system's are trusted, as for a CRD that has no caBundle."""

    def __init__(self, authorities: Sequence[x509.Certificate]) -> None:
        self.authorities = authorities
        self.by_ca = _client_context()
        # OpenSSL would also let a certificate sign that does not say that it is a CA.
        if signers := write_certificates(filter(_is_ca, authorities)):
            self.by_ca.load_verify_locations(cadata=signers.decode())
        elif not authorities:
            self.by_ca.load_default_certs()
        # The leaves that were checked here, and when the first of their CAs ends.
        self._by_leaf: ssl.SSLContext | None = None
        self._until = _NEVER

    @property
    def context(self) -> ssl.SSLContext:
        return self._by_leaf if self._by_leaf and datetime.now(UTC) <= self._until else self.by_ca

    def learn(self, der: bytes) -> bool:
        """Trust a leaf if the bundle has it or its CA, and tell whether it has."""
        cas = []
        with contextlib.suppress(*_MALFORMED):
            leaf = x509.load_der_x509_certificate(der)
            cas = [ca for ca in self.authorities if ca == leaf or _vouches(ca, leaf)]
        if cas:
            if self._by_leaf is None or self._by_leaf is not self.context:
                self._by_leaf, self._until = _client_context(), _NEVER
            # OpenSSL checks the leaf's own dates.
            ends = (_NEVER if ca == leaf else ca.not_valid_after_utc for ca in cas)
            self._until = min(self._until, max(ends))
            self._by_leaf.load_verify_locations(cadata=der)
        return bool(cas)


def context_to_look() -> ssl.SSLContext:
    """Return a context for a handshake that only fetches the certificate. Send nothing over it."""
    context = _client_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _client_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    # Go takes any certificate of the bundle as a root, and ignores the common name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    return context


def _is_ca(certificate: x509.Certificate) -> bool:
    with contextlib.suppress(x509.ExtensionNotFound, *_MALFORMED):
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    return certificate.version is x509.Version.v1


def _vouches(ca: x509.Certificate, leaf: x509.Certificate) -> bool:
    if not signed_by(leaf, ca):
        return False
    digest = leaf.signature_hash_algorithm
    if digest and digest.name in ("md5", "sha1"):
        return False
    for extension in ca.extensions:
        match extension.value:
            case x509.KeyUsage(key_cert_sign=False) | x509.NameConstraints():
                return False
            case x509.ExtendedKeyUsage() as usages if _FOR_SERVERS.isdisjoint(usages):
                return False
    return _is_ca(ca) and ca.not_valid_before_utc <= datetime.now(UTC) <= ca.not_valid_after_utc
