"""What `--upstream` and its CA flags say about each kind."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from convsvc.errors import UsageError
from convsvc.kube.crd import DNS_LABEL, ServiceRef
from convsvc.server.settings import Settings
from convsvc.tls.files import read_authorities
from convsvc.tls.issue import CertificateError

_KIND = rf"{DNS_LABEL}(?:\.{DNS_LABEL})+/[A-Za-z][A-Za-z0-9-]*"
_SECRET = rf"({DNS_LABEL})/({DNS_LABEL}(?:\.{DNS_LABEL})*)(?::([-.\w]+))?"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class SecretKey(NamedTuple):
    namespace: str
    name: str
    key: str

    @property
    def api_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/secrets/{self.name}"

    def __str__(self) -> str:
        return f"{self.key} of the Secret {self.namespace}/{self.name}"


class UpstreamFlags(NamedTuple):
    """What is None comes from the kind's CRD."""

    url: str | None
    ca: Path | SecretKey | None


def read_flags(settings: Settings) -> dict[str, UpstreamFlags]:
    """Return the flags of each "group/Kind", or raise UsageError."""
    urls: dict[str, str | None] = {}
    for text in settings.upstream:
        kind, equals, url = text.partition("=")
        if not re.fullmatch(_KIND, kind):
            example = "tekton.dev/Task=https://webhook.tekton.svc/convert"
            raise UsageError(f"an --upstream is not GROUP/KIND[=URL], such as {example}")
        if urls.setdefault(kind, given := url if equals else None) != given:
            raise UsageError(f"--upstream names {kind} twice")
    cas: dict[str, Path | SecretKey] = {}
    sources = [(kind, _file(text)) for kind, text in _by_kind(settings.upstream_ca_file)]
    sources += [(kind, _secret(t, settings)) for kind, t in _by_kind(settings.upstream_ca_secret)]
    for kind, source in sources:
        if not urls or (kind and kind not in urls):
            raise UsageError(f"an upstream's CA is given, and no --upstream {kind}".strip())
        if cas.setdefault(kind, source) != source:
            problem = f"{kind or 'every upstream'} is given two CAs"
            raise UsageError(problem, fix="put GROUP/KIND= before each, or both in one file")
    flags = {kind: UpstreamFlags(url, cas.get(kind, cas.get(""))) for kind, url in urls.items()}
    for kind, each in flags.items():
        _check(kind, each, settings)
    return flags


def why_no_url(url: str) -> str | None:
    """Say why the API server would not take this as a webhook's URL."""
    try:
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname or parts.port == 0:
            return "it is not https://HOST[:PORT]/PATH"
    except ValueError:
        return "its host or port is malformed"
    if not re.fullmatch(r"[!-~]+", url) or re.search("[?#]", url) or "@" in parts.netloc:
        return "it may have no user, query, fragment, space or character outside ASCII"
    return None


def _by_kind(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Split each text into the kind that it is for, which is empty for all, and the rest."""
    matches = (re.fullmatch(rf"(?:({_KIND})=)?(.*)", text, re.DOTALL) for text in texts)
    return [(match[1] or "", match[2]) for match in matches if match]


def _file(text: str) -> Path | SecretKey:
    try:
        read_authorities(Path(text))
    except CertificateError as error:
        raise UsageError(f"--upstream-ca-file: {error}") from error
    return Path(text)


def _secret(text: str, settings: Settings) -> SecretKey:
    if not (match := re.fullmatch(_SECRET, text, re.ASCII)):
        example = "tekton-pipelines/webhook-certs:ca-cert.pem"
        raise UsageError(f"--upstream-ca-secret {text!r} is not NS/NAME[:KEY], such as {example}")
    if not settings.service:
        raise UsageError("--upstream-ca-secret needs --service NS/NAME, which turns on the client")
    return SecretKey(match[1], match[2], match[3] or "ca.crt")


def _check(kind: str, flags: UpstreamFlags, settings: Settings) -> None:
    flag, group = f"--upstream {kind}", kind.partition("/")[0]
    if flags.url is None:
        if not any(name.partition(".")[2] == group for name in settings.wire):
            fix = "add =URL, or name its CRD in --wire, which then tells the address"
            raise UsageError(f"{flag} has no address", fix=fix)
        return
    if problem := why_no_url(flags.url):  # The URL is not shown, since it may hold a password.
        raise UsageError(f"{flag} has a wrong URL: {problem}")
    if flags.ca is None:
        fix = "give --upstream-ca-file or --upstream-ca-secret; a certificate is always verified"
        raise UsageError(f"{flag} has a URL and no CA", fix=fix)
    parts = urlsplit(flags.url)
    host, port = parts.hostname or "", parts.port or 443
    ours = settings.service and f"{host}.".startswith(f"{ServiceRef.parse(settings.service).host}.")
    listening = (settings.host,) if settings.host not in (None, "0.0.0.0", "::") else _LOOPBACK
    if ours or (host in listening and port == settings.port):
        raise UsageError(f"{flag} leads back to this service", fix="give the other webhook's URL")
