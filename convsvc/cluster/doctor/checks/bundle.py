"""Findings about a webhook's `caBundle`."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.checks.repair import repair
from convsvc.cluster.doctor.observe.state import WebhookState
from convsvc.cluster.doctor.report import Finding, Severity
from convsvc.text import counted
from convsvc.tls.issue import read_certificates

# "Soon" is under a month, and also under a fifth of the lifetime: issuers renew with a third
# left, so a short-lived certificate that is renewed on time is never reported.
_SOON = timedelta(days=30)
_SOON_SHARE = 0.2


async def check(state: WebhookState) -> list[Finding]:
    if not state.calls_webhook:
        return []
    pem = state.ca_bundle
    if not pem:
        # With no bundle the API server uses its system's roots, which may well cover a URL.
        untrusted = any(failure.cause is Cause.UNTRUSTED for failure in state.failures)
        if state.conversions or (isinstance(state.target, str) and not untrusted):
            return []
        evidence = "With none, the API server trusts only public authorities."
        return [
            state.outage(
                "ca-bundle-empty", "The caBundle is empty.", evidence, *await repair(state)
            )
        ]
    certificates = read_certificates(pem)
    if not certificates:
        evidence = f"It has {counted(len(pem), 'byte')}, and no PEM certificate."
        summary = "The caBundle is a placeholder."
        return [state.outage("ca-bundle-placeholder", summary, evidence, *await repair(state))]

    # During a rotation the bundle also holds the outgoing CA, whose expiry does not matter.
    last = max(certificates, key=lambda certificate: certificate.not_valid_after_utc)
    end = last.not_valid_after_utc
    left = end - datetime.now(UTC)
    evidence = f"Its last certificate, {last.subject.rfc4514_string()}, ends {end:%F %R} UTC."
    if left <= timedelta(0):
        summary = "The caBundle has expired."
        return [state.outage("ca-bundle-expired", summary, evidence, *await repair(state))]
    if left < min(_SOON, (end - last.not_valid_before_utc) * _SOON_SHARE):
        when = f"in {counted(left.days, 'day')}" if left.days else "within a day"
        summary = f"The caBundle expires {when}."
        finding = state.outage("ca-bundle-expiring", summary, evidence, *await repair(state))
        return [replace(finding, severity=Severity.WARNING)]
    return []
