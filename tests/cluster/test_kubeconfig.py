"""Each kubeconfig and environment gives kubectl and convsvc the same identity on an API server."""

import base64
import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import httpx2
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from convsvc.cluster.client import connect
from convsvc.cluster.proxies import proxy_for
from convsvc.errors import ConvsvcError
from convsvc.sandbox.cluster import Sandbox
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import Pair, new_ca, new_leaf
from tests.support.network import answering, listening, tunnelling
from tests.support.polling import eventually

HOUR = 3600
WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
# Prints who it is: once, or with `--stay` for each line of its input.
CONVSVC = f"""
import asyncio, json, pathlib, sys
from convsvc.cluster.client import run_connected

async def ask(cluster):
    while "--stay" not in sys.argv or await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await cluster.create({WHOAMI!r}, {REVIEW})), flush=True)
        if "--stay" not in sys.argv:
            return

run_connected(pathlib.Path(sys.argv[1]), None, ask)
"""
# Runs the expression in its argument, which gives the credential.
PLUGIN = """
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps(info | {"status": eval(sys.argv[1])}))
"""
CLIENTS, ROOT = new_ca("clients", HOUR), new_ca("root", HOUR)


def encoded(pem):
    return base64.b64encode(pem).decode()


def intermediate_of(root):
    own = new_ca("intermediate", HOUR)
    was = own.certificate
    dates = was.not_valid_before_utc, was.not_valid_after_utc
    builder = x509.CertificateBuilder(
        root.certificate.subject, was.subject, was.public_key(), 1, *dates, list(was.extensions)
    )
    signed = builder.sign(serialization.load_pem_private_key(root.key_pem, None), hashes.SHA256())
    return Pair(signed.public_bytes(serialization.Encoding.PEM), own.key_pem)


INTERMEDIATE = intermediate_of(ROOT)


def plugin(expression, **settings):
    command = {"command": sys.executable, "args": ["-c", PLUGIN, expression]}
    head = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    return {"exec": head | command | settings}


def certificate_of(name):
    pair = new_leaf(CLIENTS, [name], HOUR)
    return {
        "client-certificate-data": encoded(pair.cert_pem),
        "client-key-data": encoded(pair.key_pem),
    }


class Clients:
    """Runs kubectl and convsvc with one kubeconfig."""

    def __init__(self, box, folder):
        self.box, self.folder, self.path = box, folder, folder / "config"
        self.port = int(box.url.rpartition(":")[2])
        self.token = json.loads(box.kubeconfig.read_text())["users"][0]["user"]["token"]
        self.environment = {"HOME": str(folder), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        (folder / "review").write_text(json.dumps(REVIEW))

    def token_of(self, account):
        config = json.loads(self.box.kubeconfig_for("default", account).read_text())
        return config["users"][0]["user"]["token"]

    def configure(self, user=None, cluster=None):
        config = json.loads(self.box.kubeconfig.read_text())
        config["users"][0]["user"] = user or {"token": self.token}
        config["clusters"][0]["cluster"] |= cluster or {}
        self.path.write_text(json.dumps(config))

    def kubectl(self):
        return [tool("kubectl"), f"--kubeconfig={self.path}"]

    def commands(self):
        yield [*self.kubectl(), "create", "--raw", WHOAMI, "-f", self.folder / "review"]
        yield [sys.executable, "-c", CONVSVC, self.path]

    def run(self, command, stdin=subprocess.DEVNULL, **variables):
        environment = self.environment | variables
        result = subprocess.run(command, env=environment, stdin=stdin, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return json.loads(result.stdout)["status"]["userInfo"]

    def identity(self, user=None, cluster=None, **variables):
        self.configure(user, cluster)
        theirs, ours = (self.run(command, **variables) for command in self.commands())
        assert ours == theirs
        return ours

    @contextlib.contextmanager
    def staying(self):
        """Yield a function that gives the user names of one running kubectl and one convsvc."""
        options = {"env": self.environment, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        stay = [sys.executable, "-c", CONVSVC, self.path, "--stay"]
        with (
            subprocess.Popen([*self.kubectl(), "proxy", "--port=0"], **options) as theirs,
            subprocess.Popen(stay, stdin=subprocess.PIPE, **options) as ours,
        ):
            try:
                url = "http://" + re.search(r"127\S+", theirs.stdout.readline())[0] + WHOAMI

                def names():
                    print(file=ours.stdin)
                    answers = [
                        httpx2.post(url, json=REVIEW, trust_env=False, timeout=60).json(),
                        json.loads(ours.stdout.readline()),
                    ]
                    return [answer["status"]["userInfo"]["username"] for answer in answers]

                yield names
            finally:
                theirs.kill()
                ours.kill()


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authorities")
    (folder / "clients.crt").write_bytes(CLIENTS.cert_pem)
    new_leaf(INTERMEDIATE, ["chained.test"], HOUR).write(folder)
    arguments = [
        f"--client-ca-file={folder}/clients.crt",
        f"--tls-sni-cert-key={folder}/tls.crt,{folder}/tls.key",
    ]
    with Sandbox(api_server_args=arguments) as box:
        yield box


@pytest.fixture
def clients(box, tmp_path):
    return Clients(box, tmp_path)


@pytest.fixture(scope="module", autouse=True)
def after_rotation(box, tmp_path_factory):
    """Replace a token's file first of all, since both clients take most of a minute to notice."""
    clients = Clients(box, tmp_path_factory.mktemp("rotation"))
    (clients.folder / "token").write_text(clients.token)
    clients.configure({"tokenFile": "token"})
    with clients.staying() as names:
        assert names() == ["admin"] * 2
        (clients.folder / "token").write_text(clients.token_of("rotated") + "\n")
        yield names


def test_a_plugins_short_lived_certificate_is_replaced_on_open_connections(clients):
    def issue(name, seconds):
        pair = new_leaf(CLIENTS, [name], seconds)
        status = {
            "clientCertificateData": pair.cert_pem.decode(),
            "clientKeyData": pair.key_pem.decode(),
            "expirationTimestamp": pair.certificate.not_valid_after_utc.isoformat(),
        }
        (clients.folder / "status").write_text(json.dumps(status))
        return pair.certificate.not_valid_after_utc

    clients.configure(plugin(f"json.load(open('{clients.folder}/status'))"))
    end = issue("first", 12)
    with clients.staying() as names:
        assert names() == ["first"] * 2
        issue("second", HOUR)
        eventually(lambda: datetime.now(UTC) > end + timedelta(seconds=1))
        assert names() == ["second"] * 2


def test_an_intermediate_ca_is_trusted_without_its_root(clients):
    cluster = {
        "certificate-authority-data": encoded(INTERMEDIATE.cert_pem),
        "tls-server-name": "chained.test",
    }
    assert clients.identity(cluster=cluster)["username"] == "admin"


@pytest.mark.parametrize(("status", "times"), [(429, 10), (503, 1)])
def test_retry_after_is_heeded(clients, status, times):
    calls = []

    def answer(request, body):
        request.close_connection = True  # kubectl's body is chunked, and is left unread.
        calls.append(time.monotonic())
        if turn := len(calls) % (times + 1):
            return status, {}, ("Retry-After", "2" if turn == 1 else "0"), ("Connection", "close")
        return 201, {"status": {"userInfo": {"username": "patient"}}}

    with listening(answering(answer), new_leaf(ROOT, ["127.0.0.1"], HOUR)) as port:
        authority = encoded(ROOT.cert_pem)
        clients.configure(
            cluster={"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        )
        ours = list(clients.commands())[1]
        for command in ([*clients.kubectl(), "get", "--raw", WHOAMI], ours):
            calls.clear()
            assert clients.run(command) == {"username": "patient"}
            assert (len(calls), calls[1] - calls[0] >= 2) == (times + 1, True)


@pytest.mark.parametrize(
    ("setting", "scheme", "host", "proxied"),
    [
        ("proxy-url", "socks5://", "127.0.0.1", True),
        ("proxy-url", "http://", "api.test", True),
        ("HTTPS_PROXY", "socks5://", "api.test", True),
        ("https_proxy", "", "api.test", True),
        ("HTTPS_PROXY", "http://", "127.0.0.1", False),
        ("ALL_PROXY", "socks5://", "127.0.0.1", False),
    ],
)
def test_proxies(clients, setting, scheme, host, proxied):
    asked = []
    with listening(tunnelling(clients.port, asked)) as port:
        given = {setting: f"{scheme}127.0.0.1:{port}"}
        cluster = {"server": f"https://{host}:{clients.port}", "tls-server-name": "kubernetes"}
        cluster, variables = (cluster | given, {}) if "-" in setting else (cluster, given)
        assert clients.identity(cluster=cluster, **variables)["username"] == "admin"
    assert asked == [host] * 2 * proxied


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://localhost", "", False),
        ("https://[::1]:6443", "", False),
        ("http://api.example.com", "", False),
        ("https://api.example.com", "*", False),
        ("https://api.example.com", "other, EXAMPLE.com", False),
        ("https://example.com", ".example.com", True),
        ("https://api.example.com", "*.example.com", False),
        ("https://badexample.com", "example.com,,", True),
        ("https://example.com:6443", "example.com:443", True),
        ("https://example.com", "example.com:443", False),
        ("https://10.1.2.3", "10.0.0.0/8", False),
        ("https://11.1.2.3", "10.0.0.0/8,fd00::/8", True),
        ("https://[fd00::1]", "fd00::1", False),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, no_proxy, proxied):
    variables = {"HTTPS_PROXY": "proxy:3128", "ALL_PROXY": "socks5://all", "no_proxy": no_proxy}
    assert proxy_for(server, variables) == ("http://proxy:3128" if proxied else None)


@pytest.mark.parametrize("mode", ["Always", "IfAvailable"])
def test_a_plugin_reads_from_the_terminal(clients, mode):
    clients.configure(
        plugin("info['spec']['interactive'] and {'token': input()}", interactiveMode=mode)
    )
    keyboard, terminal = pty.openpty()
    for command in clients.commands():
        os.write(keyboard, f"{clients.token}\n".encode())
        assert clients.run(command, stdin=terminal)["username"] == "admin"
        with pytest.raises(AssertionError, match="terminal" if mode == "Always" else "credential"):
            clients.run(command)
    os.close(keyboard)
    os.close(terminal)


def oidc(**config):
    config = {"client-id": "ann", "idp-issuer-url": "https://127.0.0.1:1"} | config
    return {"auth-provider": {"name": "oidc", "config": config}}


def test_a_valid_id_token_is_sent(clients):
    user = oidc(**{"id-token": clients.token_of("oidc")})
    assert clients.identity(user)["username"] == "system:serviceaccount:default:oidc"


def test_an_expired_id_token_is_renewed_and_saved(clients):
    fresh, expired = clients.token_of("oidc"), "e30." + encoded(b'{"exp":1}') + ".x"

    def issuer(request, body):
        if request.path == "/.well-known/openid-configuration":
            return 200, {"token_endpoint": f"https://{request.headers['Host']}/token"}
        if parse_qs(body.decode()).get("refresh_token") != ["first"]:
            return 400, {"error": "invalid_grant"}
        return 200, {"access_token": "a", "id_token": fresh, "refresh_token": "second"}

    saved = []
    with listening(answering(issuer), new_leaf(ROOT, ["127.0.0.1"], HOUR)) as port:
        settings = {
            "idp-issuer-url": f"https://127.0.0.1:{port}",
            "idp-certificate-authority-data": encoded(ROOT.cert_pem),
            "id-token": expired,
            "refresh-token": "first",
        }
        for command in clients.commands():
            clients.configure(oidc(**settings))
            assert clients.run(command)["username"] == "system:serviceaccount:default:oidc"
            saved.append(yaml.safe_load(clients.path.read_text())["users"][0]["user"])
    assert saved == [oidc(**settings | {"id-token": fresh, "refresh-token": "second"})] * 2


def test_a_token_or_a_certificate_wins_over_a_plugin(clients):
    failing = plugin("sys.exit(1)")
    assert clients.identity(failing | {"token": clients.token})["username"] == "admin"
    assert clients.identity(failing | certificate_of("ann"))["username"] == "ann"


def test_an_empty_field_is_unset(clients):
    assert clients.identity(certificate_of("ann") | {"token": ""})["username"] == "ann"
    user = {"token": clients.token, "tokenFile": "", "client-key": "", "exec": None, "as": ""}
    cluster = {"proxy-url": "", "certificate-authority": "", "tls-server-name": ""}
    assert clients.identity(user, cluster)["username"] == "admin"


def test_a_token_file_wins_over_a_token_if_it_can_be_read(clients):
    user = {"token": clients.token, "tokenFile": "token"}
    assert clients.identity(user)["username"] == "admin"
    (clients.folder / "token").write_text(clients.token_of("filed"))
    assert clients.identity(user)["username"].endswith(":filed")


def test_impersonation_has_its_uid_and_extras(clients):
    extra = {"example.com/reason": ["on call", "größe"]}
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    groups = ["a", "b", "system:authenticated"]
    expected = {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}
    assert clients.identity(user | {"token": clients.token}) == expected


def test_a_plugin_is_told_of_the_cluster(clients):
    told = clients.folder / "told"
    note = f"print(json.dumps(info['spec']), file=open('{told}', 'a'), flush=True)"
    user = plugin(f"{note} or {{'token': '{clients.token}'}}", provideClusterInfo=True)
    extensions = [
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}},
        {"name": "other", "extension": {"b": 1}},
    ]
    cluster = {
        "certificate-authority": str(clients.box.folder / "apiserver.crt"),
        "certificate-authority-data": None,
        "tls-server-name": "kubernetes",
        "extensions": extensions,
    }
    clients.identity(user, cluster)
    theirs, ours = map(json.loads, told.read_text().splitlines())
    assert ours == theirs
    assert ours["cluster"]["config"] == {"audience": "a"}


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"auth-provider": {"name": "gcp"}}, {}, "no longer has the auth-provider 'gcp'.* Fix"),
        (oidc(), {}, "no valid id-token, and no refresh-token"),
        ({"token": "sec\nret"}, {}, "a character that an HTTP header cannot hold"),
        ({"as-uid": "7"}, {}, "need a user to impersonate"),
        ({"tokenFile": "absent"}, {}, "No such file"),
        ({"client-certificate-data": "AAAA"}, {}, "client certificate .* is not PEM"),
        (None, {"certificate-authority-data": "AAAA"}, "certificate-authority is not PEM"),
        (None, {"proxy-url": "ftp://127.0.0.1:1"}, "address or proxy"),
    ],
)
async def test_what_cannot_work_is_refused_in_one_line(clients, user, cluster, words):
    clients.configure(user, cluster)
    with pytest.raises(ConvsvcError, match=words):
        async with connect(clients.path):
            pass


def test_a_replaced_token_file_is_read_while_the_old_token_is_valid(after_rotation):
    rotated = ["system:serviceaccount:default:rotated"] * 2
    eventually(lambda: after_rotation() == rotated, timeout=120, interval=1)
