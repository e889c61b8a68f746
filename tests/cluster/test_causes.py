import pytest

from convsvc.cluster.causes import Cause, classify
from convsvc.cluster.errors import ApiError

FAILED = "conversion webhook for example.com/v1, Kind=W failed: "
POST = FAILED + 'Post "https://a.b.svc:443/convert?timeout=30s": '
VERIFY = POST + "tls: failed to verify certificate: x509: "


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (POST + "context deadline exceeded (Client.Timeout exceeded while awaiting)", "silent"),
        (POST + "net/http: TLS handshake timeout", "silent"),
        (POST + "dial tcp 192.0.2.1:9443: i/o timeout", "silent"),
        (FAILED + "context deadline exceeded", "silent"),
        (POST + "dial tcp 192.0.2.1:443: connect: connection refused", "refused"),
        (POST + 'service "a" not found', "no_service"),
        (POST + 'no endpoints available for service "a"', "no_endpoints"),
        (POST + "dial tcp: lookup a.example.com on 192.0.2.1:53: no such host", "dns"),
        (POST + "dial tcp: lookup a.example.com: i/o timeout", "dns"),
        (VERIFY + "certificate signed by unknown authority", "untrusted"),
        (VERIFY + "certificate is valid for c.d.svc, not a.b.svc", "wrong_name"),
        (VERIFY + "certificate has expired or is not yet valid: current time", "expired"),
        (POST + "remote error: tls: certificate required", "client_certificate"),
        (POST + "http: server gave HTTP response to HTTPS client", "not_tls"),
        (POST + "No agent available", "no_agent"),
        (POST + "EOF", "dropped"),
        ("storage is (re)initializing: failed to list v2, Kind=W: " + POST + "EOF", "dropped"),
        (FAILED + "W a: spec.url: connection refused by policy, x509: no", "failed"),
        ('namespaces "a" not found', None),
    ],
)
def test_classify(message, cause):
    assert str(classify(ApiError(500, {"message": message}, "get", "w"))) == str(cause)


def test_a_timeout_of_the_request_itself_is_silence():
    assert classify(ApiError(504, {"message": "Timeout"}, "get", "w")) is Cause.SILENT


def test_every_cause_has_a_fix():
    assert [cause for cause in Cause if not cause.fix] == []
