"""Certificates that something else puts in files: cert-manager, OLM, OpenShift's service CA."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from convsvc.tls.issue import CertificateError, Pair, read_certificates
from convsvc.tls.serving import ServingCertificate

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
    """Keeps a `ServingCertificate` in step with the first pair of files in `folders`."""

    serving: ServingCertificate
    folders: Sequence[Path]
    client_ca: Path | None = None

    def find(self) -> tuple[Path, Path] | None:
        """Return the paths of the first certificate that exists, and of its key."""
        for folder in self.folders:
            for certificate, key in NAMES:
                if _exists(folder / certificate):
                    return folder / certificate, folder / key
        return None

    def load(self) -> None:
        if self.folders:
            self._load_pair()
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
            await asyncio.to_thread(self.reload)

    def _load_pair(self) -> None:
        if (found := self.find()) is None:
            names = ", ".join(certificate for certificate, _ in NAMES)
            places = " or ".join(map(str, self.folders))
            raise CertificateError(f"no certificate ({names}) in {places}")
        certificate, key = found
        contents = _read(certificate), _read(key)
        try:
            self.serving.load(Pair.parse(*contents), str(certificate))
        except CertificateError as error:
            raise CertificateError(f"{certificate}: {error}") from error
        ca = certificate.with_name("ca.crt")
        self.serving.authorities = read_certificates(_read(ca)) if _exists(ca) else []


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
