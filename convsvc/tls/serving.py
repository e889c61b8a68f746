"""The certificate that the webhook port presents, which can be replaced while it listens."""

import logging
import os
import ssl
import tempfile
from collections import Counter
from datetime import UTC, datetime

from cryptography import x509

from convsvc.tls import issue
from convsvc.tls.issue import CertificateError, Pair

_log = logging.getLogger(__name__)


class ServingCertificate:
    """Holds the last good pair. Each new connection takes `context` as it is at that moment."""

    def __init__(self) -> None:
        self._client_cas: list[x509.Certificate] = []
        self._pair: Pair | None = None
        self.context = _context(None, [])
        # The served certificate, and any intermediate CAs after it.
        self.chain: list[x509.Certificate] = []
        # The CAs that a caller must trust, where the source knows them.
        self.authorities: list[x509.Certificate] = []
        self.source: str | None = None
        self.problem: str | None = None
        self.reloads: Counter[str] = Counter(success=0, failure=0)

    @property
    def leaf(self) -> x509.Certificate | None:
        return self.chain[0] if self.chain else None

    def load(self, pair: Pair, source: str) -> None:
        """Serve `pair` from the next handshake on, or raise and keep the present pair."""
        if pair != self._pair:
            if problem := _out_of_date(pair.certificate):
                raise CertificateError(problem)
            self.context = _context(pair, self._client_cas)
            self._pair, self.chain = pair, issue.read_certificates(pair.cert_pem)
            self.reloads["success"] += 1
            _log.info("serving a new certificate", extra={"source": source, **self._identity()})
        self.source, self.problem = source, None

    def admit_clients_of(self, client_cas: list[x509.Certificate]) -> None:
        if client_cas != self._client_cas:
            self.context = _context(self._pair, client_cas)
            self._client_cas = client_cas

    def reject(self, problem: str) -> None:
        """Count and log a pair that cannot be served, once for each new problem."""
        if problem != self.problem:
            self.problem = problem
            self.reloads["failure"] += 1
            _log.error("cannot load the certificate", extra={"cause": problem})

    def unready(self) -> str | None:
        """Say why no handshake can succeed, if so."""
        if self.leaf is None:
            return self.problem or "no certificate yet"
        return _out_of_date(self.leaf)

    def status(self) -> dict[str, str | None]:
        chain = issue.write_certificates(self.chain).decode()
        return {
            "source": self.source,
            **self._identity(),
            "lastError": self.problem,
            "chain": chain,
        }

    def _identity(self) -> dict[str, str]:
        if self.leaf is None:
            return {}
        expires = self.leaf.not_valid_after_utc.isoformat()
        issuer = self.leaf.issuer.rfc4514_string()
        return {"fingerprint": issue.fingerprint(self.leaf), "issuer": issuer, "expires": expires}


def _out_of_date(leaf: x509.Certificate) -> str | None:
    now = datetime.now(UTC)
    if now > leaf.not_valid_after_utc:
        return f"the certificate expired at {leaf.not_valid_after_utc.isoformat()}"
    if now < leaf.not_valid_before_utc:
        return f"the certificate is not valid before {leaf.not_valid_before_utc.isoformat()}"
    return None


def _context(pair: Pair | None, client_cas: list[x509.Certificate]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    # The API server never resumes a session, so tickets would only slow each handshake.
    context.num_tickets = 0
    context.options |= ssl.OP_NO_TICKET
    if client_cas:
        context.load_verify_locations(cadata=issue.write_certificates(client_cas).decode())
        context.verify_mode = ssl.CERT_REQUIRED
        # As in Go, an intermediate CA in the file is trusted without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if pair is not None:
        try:
            load_pair(context, pair)
        except ssl.SSLError as error:
            raise CertificateError(f"OpenSSL refuses the pair: {error.reason}") from error
        except OSError as error:
            problem = f"cannot hand the key to OpenSSL in a temporary file: {error.strerror}"
            raise CertificateError(problem) from error
    return context


def load_pair(context: ssl.SSLContext, pair: Pair) -> None:
    content = issue.write_certificates(issue.read_certificates(pair.cert_pem)) + pair.key_pem
    # `ssl` reads keys only from paths. On Linux the key stays off the disk, which may be read-only.
    if hasattr(os, "memfd_create") and os.access("/proc/self/fd", os.R_OK):
        with os.fdopen(os.memfd_create("pair"), "wb", buffering=0) as memory:
            memory.write(content)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            context.load_cert_chain(file.name)
