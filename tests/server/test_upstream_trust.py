"""The proxy trusts a certificate exactly if a real API server does."""

import asyncio
import base64
import itertools
import secrets
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address, ip_network
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from convsvc.cluster.canary import KIND, PLURAL, canary_crd
from convsvc.kube.crd import CRDS, ServiceRef, webhook_conversion
from convsvc.server.upstream.client import UpstreamClient
from convsvc.server.upstream.dialer import Dialer
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError
from convsvc.server.upstream.flags import SecretKey
from convsvc.server.upstream.trust import Trust
from convsvc.tls.issue import write_certificates
from tests.support.calls import at_once
from tests.support.dry_runs import admin_client
from tests.support.polling import eventually

HOME = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
ELSEWHERE = x509.SubjectAlternativeName([x509.DNSName("elsewhere.example.com")])
IS_CA, IS_LEAF = x509.BasicConstraints(True, None), x509.BasicConstraints(False, None)
FOR_CLIENTS = x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH])
SIGNS_NO_CERTIFICATES = x509.KeyUsage(True, *[False] * 8)
SIGNS_CERTIFICATES = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
NOT_HOME = x509.NameConstraints(None, [x509.IPAddress(ip_network("127.0.0.0/8"))])


class Made:
    def __init__(self, name, *extensions, by=None, days=(-1, 1)):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.subject, by = x509.Name.from_rfc4514_string(f"CN={name}"), by or self
        start, end = (datetime.now(UTC) + timedelta(days=n) for n in days)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            by.subject, self.subject, self.key.public_key(), serial, start, end
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        self.certificate = builder.sign(by.key, hashes.SHA256())


def cases(name):
    """Yield a label, a bundle and a served chain. knative's leaves have their CA's `name`."""

    def pair(ca=(IS_CA,), leaf=(HOME, IS_LEAF), ca_days=(-1, 1), days=(-1, 1)):
        authority = Made("ca", *ca, days=ca_days)
        return [authority], [Made(name, *leaf, by=authority, days=days)]

    yield "sound", *pair()
    bundle, chain = pair()
    yield "one of two CAs", pair()[0] + bundle + pair()[0], chain
    yield "its CA in the chain", bundle, chain + bundle
    yield "the leaf in the bundle", chain, chain
    yield "another CA of that name", pair()[0], chain
    yield "self-signed", bundle, [Made(name, HOME, IS_CA)]
    yield "expired", *pair(days=(-2, -1))
    yield "not valid yet", *pair(days=(1, 2))
    yield "an expired CA", *pair(ca_days=(-2, -1))
    yield "for another name", *pair(leaf=(ELSEWHERE, IS_LEAF))
    yield "no names", *pair(leaf=(IS_LEAF,))
    yield "for clients", *pair(leaf=(HOME, IS_LEAF, FOR_CLIENTS))
    yield "a CA for clients", *pair(ca=(IS_CA, FOR_CLIENTS))
    yield "signed by a leaf", *pair(ca=(IS_LEAF,))
    yield "signed by what is not marked as a CA", *pair(ca=(SIGNS_CERTIFICATES,))
    yield "a CA that may not sign", *pair(ca=(IS_CA, SIGNS_NO_CERTIFICATES))
    yield "outside its CA's names", *pair(ca=(IS_CA, NOT_HOME))
    middle = Made("middle", IS_CA, by=bundle[0])
    leaf = Made(name, HOME, IS_LEAF, by=middle)
    yield "an intermediate in the bundle", [middle], [leaf]
    yield "a missing intermediate", bundle, [leaf]
    if name != "ca":
        yield "an intermediate in the chain", bundle, [leaf, middle]


class Refuse(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(501, "Unsupported method")

    def log_message(self, *_):
        pass


@contextmanager
def serving(chain, file, *others):
    """Yield a URL that shows `chain`, and each of the `others` in turn as replicas would."""
    contexts = itertools.cycle([context_for(each, file) for each in (chain, *others)])

    class Server(ThreadingHTTPServer):
        def finish_request(self, request, address):
            with suppress(OSError), next(contexts).wrap_socket(request, server_side=True) as tls:
                super().finish_request(tls, address)

    with Server(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/"
        server.shutdown()


def context_for(chain, file):
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = chain[0].key.private_bytes(serialization.Encoding.PEM, *form)
    file.write_bytes(write_certificates(each.certificate for each in chain) + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


async def proxy_trusts(url, bundle):
    try:
        await UpstreamClient(Dialer(url, bundle, None)).shake_hands(30)
    except UpstreamError as error:
        return False if error.cause is UpstreamCause.CERTIFICATE else str(error)
    return True


def api_server_trusts(client, urls_and_bundles):
    """Point a CRD at each server. A call that gets through the handshake gets HTTP 501."""
    crds = []
    for url, bundle in urls_and_bundles:
        crds.append(crd := canary_crd(f"trust-{secrets.token_hex(4)}.example.com"))
        crd["spec"]["conversion"] = webhook_conversion(url, bundle)
    for crd in crds:
        client.post(CRDS, json=crd).raise_for_status()

    def trusts(crd):
        version = f"{crd['spec']['group']}/v2"
        obj = {"apiVersion": version, "kind": KIND, "metadata": {"name": "a"}}

        def called():
            text = client.post(f"/apis/{version}/{PLURAL}?dryRun=All", json=obj).text
            return "conversion webhook for" in text and text

        text = eventually(called)
        client.delete(f"{CRDS}/{crd['metadata']['name']}")
        assert ("x509: " in text) != ("Unsupported method" in text), text
        return "x509: " not in text

    with at_once(trusts, crds) as verdicts:
        return [each.result() for each in verdicts]


@pytest.mark.parametrize("name", ["leaf", "ca"], ids=["usual", "like knative's"])
async def test_the_proxy_and_the_api_server_agree(sandbox, tmp_path, name):
    with ExitStack() as stack:
        servers = {
            label: (
                stack.enter_context(serving(chain, tmp_path / "pair.pem")),
                write_certificates(each.certificate for each in bundle),
            )
            for label, bundle, chain in cases(name)
        }
        ours = {label: await proxy_trusts(*server) for label, server in servers.items()}
        client = stack.enter_context(admin_client(sandbox))
        theirs = dict(zip(servers, api_server_trusts(client, servers.values()), strict=True))
    assert theirs["sound"]
    assert not theirs["expired"]
    assert ours == theirs


async def test_replicas_with_different_leaves_are_trusted_until_their_ca_ends(
    tmp_path, monkeypatch
):
    ca = Made("ca", IS_CA)
    with ExitStack() as stack:
        leaves = [Made("ca", HOME, IS_LEAF, by=ca) for _ in range(2)]
        urls = [stack.enter_context(serving([leaf], tmp_path / "pair.pem")) for leaf in leaves]
        trust = Trust([ca.certificate])

        async def trusts(url):
            with suppress(ssl.SSLCertVerificationError):
                place = "127.0.0.1", urlsplit(url).port
                (await asyncio.open_connection(*place, ssl=trust.context))[1].close()
                return True

        assert not await trusts(urls[0])
        for leaf in leaves:
            assert trust.learn(leaf.certificate.public_bytes(serialization.Encoding.DER))
        assert [await trusts(url) for url in urls] == [True, True]
        later = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(days=2))
        monkeypatch.setattr("convsvc.server.upstream.trust.datetime", later)
        assert not await trusts(urls[0])


async def test_a_secrets_former_ca_is_trusted_for_a_while(tmp_path, monkeypatch):
    old, new = Made("old", IS_CA), Made("new", IS_CA)
    secret = {}

    async def find(path):
        return secret

    async def publish(ca):
        secret["data"] = {"ca.crt": base64.b64encode(write_certificates([ca.certificate]))}
        await asyncio.wait(client.dialer.look_up())

    with serving([Made("leaf", HOME, by=old)], tmp_path / "pair.pem") as url:
        client = UpstreamClient(Dialer(url, SecretKey("a", "b", "ca.crt"), find))
        await publish(old)
        await publish(new)
        await client.shake_hands(30)
        monkeypatch.setattr("convsvc.server.upstream.dialer._SECRET_OVERLAP", 0)
        await publish(new)
        with pytest.raises(UpstreamError, match="no valid CA"):
            await client.shake_hands(30)


async def test_replicas_that_take_turns_are_trusted_each_by_its_own_leaf(tmp_path):
    ca = Made("ca", IS_CA)
    first, second = ([Made("ca", HOME, IS_LEAF, by=ca)] for _ in range(2))
    with serving(first, tmp_path / "pair.pem", second) as url:
        assert await proxy_trusts(url, write_certificates([ca.certificate])) is True


async def test_a_new_ca_file_is_read_while_the_api_server_stalls(tmp_path):
    file, cas = tmp_path / "ca.crt", [Made(name, IS_CA).certificate for name in ("old", "new")]
    dialer = Dialer(ServiceRef("a", "b"), file, lambda path: asyncio.Future())
    for count, ca in enumerate(cas, 1):
        file.write_bytes(write_certificates([ca]))
        await asyncio.wait(dialer.look_up(), return_when=asyncio.FIRST_COMPLETED)
        assert dialer.epoch == count
    dialer.close()
