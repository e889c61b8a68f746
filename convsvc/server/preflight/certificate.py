"""Whether the API server would accept a certificate from files. A pod is ready with any."""

from collections.abc import Iterator
from pathlib import Path

from convsvc.errors import render
from convsvc.server.preflight.crds import Release
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning
from convsvc.tls.files import CertificateFiles
from convsvc.tls.issue import CertificateError, is_for, read_certificates, vouches_for
from convsvc.tls.serving import ServingCertificate


def judge_certificate(folder: Path, release: Release) -> Iterator[PreflightVerdict]:
    serving, host = ServingCertificate(), release.service.host
    files = CertificateFiles(serving, [folder])
    wired = [crd for crd in release.served() if crd.webhook]
    if not (files.find() or wired):  # The release itself may bring it, and no call can fail yet.
        yield warning("certificates.secretName has no certificate yet, so the pods will wait")
        return
    try:
        files.load()
    except CertificateError as error:
        yield failed(render(str(error), "put a sound pair in certificates.secretName"))
        return
    if not is_for(serving.chain[0], host):
        yield failed(render("the certificate is for another name", f"issue it for {host}"))
        return
    yield passed(f"the certificate is for {host}")
    for crd in (crd for crd in wired if not crd.injectors):
        listed = crd.name in release.wire
        cas = [*read_certificates(crd.ca_bundle), *(serving.authorities if listed else ())]
        if not vouches_for(cas, serving.chain):
            fix = "put that CA in ca.crt" + ("" if listed else ", and the CRD in crds (--wire)")
            yield failed(render("its caBundle would lack the certificate's CA", fix, crd.name))
