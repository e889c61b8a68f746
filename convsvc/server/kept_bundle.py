"""Keeping the caBundle of a CRD that is replaced by a manifest which has none.

A repair would come too late: until then no conversion works, and the API server wipes the
managedFields of each object that is written in the storage version.
"""

import base64
from collections.abc import Sequence

import msgspec
from cryptography import x509

from convsvc.kube import admission
from convsvc.server.scheduler.call import ReviewCall
from convsvc.tls.issue import read_certificates, vouches_for

# This runs in the front, so its work is bounded. A review holds two CRDs of at most 3 MiB.
_LARGEST_REVIEW = 7 * 2**20  # bytes
_LARGEST_BUNDLE = 2**15  # bytes


class _ClientConfig(msgspec.Struct, rename="camel"):
    ca_bundle: bytes = b""


class _ConversionWebhook(msgspec.Struct, rename="camel"):
    client_config: _ClientConfig


class _ConversionStanza(msgspec.Struct):
    webhook: _ConversionWebhook


class _CrdSpec(msgspec.Struct):
    conversion: _ConversionStanza


class _WiredCrd(msgspec.Struct):
    spec: _CrdSpec

    @property
    def ca_bundle(self) -> bytes:
        return self.spec.conversion.webhook.client_config.ca_bundle


class _CrdUpdate(msgspec.Struct, rename="camel"):
    object: _WiredCrd
    old_object: _WiredCrd


class _CrdReview(msgspec.Struct):
    request: _CrdUpdate


def keep_bundle(call: ReviewCall, chain: Sequence[x509.Certificate]) -> bytes:
    """Admit the update of a CRD, with its old caBundle if that one vouches for `chain`."""
    bundle = _dropped_bundle(call)
    # A bundle that is wrong may go, since the pods always fill an empty one.
    if len(bundle) > _LARGEST_BUNDLE or not vouches_for(read_certificates(bundle), chain):
        return admission.allowed(call.head)
    kept = {"caBundle": base64.b64encode(bundle).decode()}
    return admission.allowed(call.head, kept, "/spec/conversion/webhook/clientConfig")


def _dropped_bundle(call: ReviewCall) -> bytes:
    if call.size > _LARGEST_REVIEW:
        return b""
    try:
        update = msgspec.json.decode(b"".join(call.chunks), type=_CrdReview).request
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return b""
    return b"" if update.object.ca_bundle else update.old_object.ca_bundle
