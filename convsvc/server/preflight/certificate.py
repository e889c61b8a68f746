"""Whether the API server would accept a certificate from files. A pod is ready with any."""

from collections.abc import Iterator
from pathlib import Path

from cryptography import x509

from convsvc.errors import render
from convsvc.server.preflight.crds import Release
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed
from convsvc.tls.files import CertificateFiles
from convsvc.tls.issue import CertificateError, read_certificates, vouches_for
from convsvc.tls.serving import ServingCertificate


def judge_certificate(folder: Path, release: Release) -> Iterator[PreflightVerdict]:
    serving, host = ServingCertificate(), release.service.host
    try:
        CertificateFiles(serving, [folder]).load()
    except CertificateError as error:
        yield failed(render(str(error), "put a sound pair in certificates.secretName"))
        return
    if _dns_names(serving.chain[0]).isdisjoint({host, f"*.{host.partition('.')[2]}"}):
        yield failed(render("the certificate is for another name", f"issue it for {host}"))
        return
    yield passed(f"the certificate is for {host}")
    for crd in (crd for crd in release.served() if crd.webhook and not crd.injectors):
        listed = crd.name in release.wire
        cas = [*read_certificates(crd.ca_bundle), *(serving.authorities if listed else ())]
        if not vouches_for(cas, serving.chain):
            fix = "put that CA in ca.crt" + ("" if listed else ", and the CRD in crds (--wire)")
            yield failed(render("its caBundle would lack the certificate's CA", fix, crd.name))


def _dns_names(leaf: x509.Certificate) -> set[str]:
    """Go ignores the common name."""
    return {
        name.lower()
        for each in leaf.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value.get_values_for_type(x509.DNSName)
    }
