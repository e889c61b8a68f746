"""Certificates that something else puts in files: cert-manager, OLM, OpenShift's service CA."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from convsvc.shortage import surviving_shortage
from convsvc.tls.issue import CertificateError, Pair, is_for, read_certificates, vouches_for
from convsvc.tls.serving import ServingCertificate

_log = logging.getLogger(__name__)

# The first folder is controller-runtime's default, which OLM mounts. Older OLM mounts the second.
DEFAULT_FOLDERS = (
    Path("/tmp/k8s-webhook-server/serving-certs"),
    Path("/apiserver.local.config/certificates"),
)
NAMES = (("tls.crt", "tls.key"), ("tls.cert", "tls.key"), ("apiserver.crt", "apiserver.key"))
# Polling three small files costs next to nothing, and unlike inotify it sees every kind of swap.
POLL_PERIOD = 1.0  # seconds


@dataclass
class CertificateFiles:
    """Keeps a `ServingCertificate` in step with the first sound pair of files in `folders`."""

    serving: ServingCertificate
    folders: Sequence[Path]
    client_ca: Path | None = None
    # The name that the API server calls, if it is known.
    host: str | None = None

    def find(self) -> list[tuple[Path, Path]]:
        """Return the paths of each certificate that exists, and of its key."""
        pairs = ((folder / name, folder / key) for folder in self.folders for name, key in NAMES)
        return [pair for pair in pairs if _exists(pair[0])]

    def load(self) -> None:
        if self.folders:
            self._load_first_pair()
        if self.client_ca is not None:
            self.serving.admit_clients_of(read_authorities(self.client_ca))

    def reload(self) -> None:
        """Load the files. If they are unusable, count the failure and keep the last good pair."""
        try:
            self.load()
        except CertificateError as error:
            self.serving.reject(str(error))

    async def watch(self) -> None:
        """Reload until cancelled. A thread does the reading, because a mount can stall."""
        while True:
            await asyncio.sleep(POLL_PERIOD)
            with surviving_shortage("certificate files"):
                await asyncio.to_thread(self.reload)

    def _load_first_pair(self) -> None:
        errors = []
        for certificate, key in self.find():
            try:
                return self._load_pair(certificate, key)
            except CertificateError as error:
                errors.append(error)
                # The pair in use may be half replaced, and a later one would be older.
                if str(certificate) == self.serving.source:
                    raise
        names = ", ".join(certificate for certificate, _ in NAMES)
        places = " or ".join(map(str, self.folders))
        raise errors[0] if errors else CertificateError(f"no certificate ({names}) in {places}")

    def _load_pair(self, certificate: Path, key: Path) -> None:
        serving, ca = self.serving, certificate.with_name("ca.crt")
        contents = _read(certificate), _read(key)
        authorities = read_certificates(_read(ca)) if _exists(ca) else []
        chain = read_certificates(contents[0])
        unsigned = authorities and chain != serving.chain and not vouches_for(authorities, chain)
        try:
            pair = Pair.parse(*contents)
            # A ca.crt that never signed the served pair is there for something else.
            known = [*authorities, *serving.authorities]
            if unsigned and vouches_for(known, serving.chain) and not serving.unready():
                raise CertificateError(f"no CA in {ca} signed it")
            host, served = self.host, serving.leaf
            if host and served and is_for(served, host) and not is_for(pair.certificate, host):
                raise CertificateError(f"it is for another name than {host}")
            serving.load(pair, str(certificate))
        except CertificateError as error:
            raise CertificateError(f"{certificate}: {error}") from error
        if unsigned:
            _log.warning("ca.crt did not sign the certificate", extra={"source": str(certificate)})
        serving.authorities = authorities


def read_authorities(path: Path) -> list[x509.Certificate]:
    if not (authorities := read_certificates(_read(path))):
        raise CertificateError(f"{path} holds no PEM certificate")
    return authorities


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return True  # The folder is closed to us. Reading the file will report that.


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from error
