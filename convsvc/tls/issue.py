"""Issuing a CA and serving certificates, and reading them from PEM."""

import ipaddress
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from convsvc.errors import ConvsvcError

# A new certificate must be valid at once on an API server whose clock is behind ours.
CLOCK_SKEW = timedelta(minutes=5)
_ORGANIZATION = "convsvc"
_LEAF_USAGES = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
_NEVER_USED_FOR = ["content_commitment", "key_encipherment", "data_encipherment", "key_agreement"]
_NEVER_USED_FOR += ["encipher_only", "decipher_only"]
_PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


class CertificateError(ConvsvcError):
    """A certificate or key cannot be used."""


@dataclass(frozen=True, repr=False)
class Pair:
    """A certificate, with any chain behind it, and its private key."""

    cert_pem: bytes
    key_pem: bytes

    @classmethod
    def parse(cls, cert_pem: bytes, key_pem: bytes) -> "Pair":
        """Check that both parts are whole and belong together."""
        chain = read_certificates(cert_pem)
        if not chain or len(chain) != cert_pem.count(b"-----BEGIN CERTIFICATE"):
            raise CertificateError("the certificate is not PEM, or is cut short")
        try:
            # Validating an RSA key takes 50 ms or more, and OpenSSL does so again when it loads it.
            key = load_pem_private_key(key_pem, None, unsafe_skip_rsa_key_validation=True)
            matches = key.public_key() == chain[0].public_key()
        except TypeError:
            raise CertificateError("the key is encrypted; store it without a password") from None
        except (ValueError, UnsupportedAlgorithm):
            raise CertificateError("the key is not PEM, or is cut short") from None
        if not matches:
            raise CertificateError("the key does not belong to the certificate")
        return cls(cert_pem, key_pem)

    @property
    def certificate(self) -> x509.Certificate:
        return read_certificates(self.cert_pem)[0]

    def write(self, folder: Path) -> None:
        (folder / "tls.crt").write_bytes(self.cert_pem)
        (folder / "tls.key").touch(mode=0o600)
        (folder / "tls.key").write_bytes(self.key_pem)


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    """Return the certificates of a bundle, skipping whatever else it holds, as Go does."""
    found = []
    for block in _PEM_BLOCK.findall(pem):
        with suppress(ValueError, x509.InvalidVersion):
            found.append(x509.load_pem_x509_certificate(block))
    return found


def write_certificates(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(Encoding.PEM) for each in dict.fromkeys(certificates))


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()[:16]


def is_ours(certificate: x509.Certificate) -> bool:
    """Tell whether this module issued the certificate."""
    names = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
    return [name.value for name in names] == [_ORGANIZATION]


def signed_by(certificate: x509.Certificate, ca: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def vouches_for(cas: Sequence[x509.Certificate], chain: Sequence[x509.Certificate]) -> bool:
    """Tell whether a bundle holds a certificate of a served chain, or the CA that signed one."""
    return any(each == ca or signed_by(each, ca) for each in chain for ca in cas)


def is_for(leaf: x509.Certificate, host: str) -> bool:
    """Tell whether Go takes a certificate for a DNS name. It ignores the common name."""
    return any(
        name.lower() in (host, f"*.{host.partition('.')[2]}")
        for each in leaf.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value.get_values_for_type(x509.DNSName)
    )


def new_ca(name: str, lifetime: float, now: datetime | None = None) -> Pair:
    """Make a self-signed CA that lasts `lifetime` seconds."""
    # Two CAs share a bundle in a rotation, so each has a subject of its own.
    return _issue(None, [f"{name[:50]} CA {secrets.token_hex(4)}"], lifetime, now)


def new_leaf(ca: Pair, names: Sequence[str], lifetime: float, now: datetime | None = None) -> Pair:
    """Make a certificate for DNS names and addresses. It never outlasts its CA."""
    return _issue(ca, names, lifetime, now)


def _issue(ca: Pair | None, names: Sequence[str], lifetime: float, now: datetime | None) -> Pair:
    """Make a key and a certificate that `ca` signs. With no `ca`, make a self-signed CA."""
    now = now or datetime.now(UTC)
    end = now + timedelta(seconds=lifetime)
    key = signer = ec.generate_private_key(ec.SECP256R1())
    organization = x509.NameAttribute(NameOID.ORGANIZATION_NAME, _ORGANIZATION)
    common_name = x509.NameAttribute(NameOID.COMMON_NAME, names[0][:64])  # X.509 allows no more.
    subject = issuer = x509.Name([organization, common_name])
    extras: list[x509.ExtensionType] = [x509.SubjectKeyIdentifier.from_public_key(key.public_key())]
    if ca is not None:
        ca_key = load_pem_private_key(ca.key_pem, None)
        if not isinstance(ca_key, ec.EllipticCurvePrivateKey):
            raise CertificateError("the CA's key is not an elliptic-curve key")
        signer, issuer = ca_key, ca.certificate.subject
        end = min(end, ca.certificate.not_valid_after_utc)
        extras.append(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()))
        extras.append(x509.ExtendedKeyUsage(_LEAF_USAGES))
        extras.append(x509.SubjectAlternativeName(map(_general_name, names)))
    signs = {"digital_signature": True, "key_cert_sign": ca is None, "crl_sign": ca is None}
    usage = x509.KeyUsage(**signs, **dict.fromkeys(_NEVER_USED_FOR, False))
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, end) - CLOCK_SKEW)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca is None, None if ca else 0), critical=True)
        .add_extension(usage, critical=True)
    )
    for extension in extras:
        builder = builder.add_extension(extension, critical=False)
    key_format = serialization.PrivateFormat.PKCS8
    key_pem = key.private_bytes(Encoding.PEM, key_format, serialization.NoEncryption())
    return Pair(write_certificates([builder.sign(signer, hashes.SHA256())]), key_pem)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())
