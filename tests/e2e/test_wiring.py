"""The canary, `wire` and `serve --wire`, with certificates from files, on a real API server."""

import base64
import contextlib
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from convsvc.cluster import annotations
from convsvc.cluster.controller.secret import ROTATE
from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name, why_unguarded
from convsvc.kube.crd import Crd, ServiceRef, webhook_conversion
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.installation import (
    Installation,
    address_of,
    one_route,
    silent_port,
    state,
    tls_port,
)
from tests.support.polling import eventually

DAY = 86400
WIRED = ("Widget", "Late", "Mixed", "Contested", "Taken")
KINDS = (*WIRED, "Manual", "Newer", "Proxied")
ELSEWHERE = ServiceRef("elsewhere", "webhook")


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wiring")
    with Installation(sandbox, folder, kinds=KINDS, secret=None) as site:
        site.ca = new_ca("files", DAY)
        site.ca_file = folder / "ca.crt"
        site.ca_file.write_bytes(site.ca.cert_pem)
        new_leaf(site.ca, [site.service.host, "127.0.0.1"], DAY).write(folder)
        site.grant(*WIRED)
        site.install_crd()
        site.install_crd("Manual")
        site.arguments = ["--cert-dir", folder, "--canary-period", "0.5"]
        wired = [f"--wire={site.names[kind]}" for kind in WIRED]
        [site.replica] = site.start(*site.arguments, *wired, kinds=KINDS)
        until(site, "Widget", "wired")
        yield site


def until(site, kind, wanted):
    eventually(lambda: state(site.replica, site.names[kind]) == wanted)


@contextlib.contextmanager
def broken(site, cause):
    long_ago = datetime.now(UTC) - timedelta(days=2)
    pairs = {
        "untrusted": new_leaf(new_ca("another", DAY), [site.service.host], DAY),
        "wrong_name": new_leaf(site.ca, ["another.example.com"], DAY),
        "expired": new_leaf(site.ca, [site.service.host], DAY, long_ago),
    }
    with contextlib.ExitStack() as stack:
        stack.callback(eventually, lambda: site.replica.metric("canary_success") == 1)
        stack.callback(setattr, site, "endpoints", site.endpoints)
        if cause == "refused":
            site.close_port()
            stack.callback(site.open_port)
        elif cause == "silent":
            site.endpoints = [stack.enter_context(silent_port())]
        else:
            site.endpoints = [stack.enter_context(tls_port(pairs[cause], site.folder / cause))]
        yield


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("silent", "firewall"),
        ("refused", "connection was refused"),
        ("untrusted", "does not trust"),
        ("wrong_name", None),
        ("expired", None),
    ],
)
def test_the_canary_names_the_cause_and_wire_refuses(site, cause, words):
    before = site.crd("Manual")
    with broken(site, cause):
        eventually(lambda: site.replica.metric("canary_failure", cause=cause) == 1)
        assert "\nconvsvc_canary_success 0" in site.replica.get("/metrics")[1]
        assert site.replica.get("/readyz")[0] == 200
        eventually(lambda: ("CanaryFailed", cause) in site.events())
        if words:
            # A bundle that is not the canary's, so that `wire` needs a probe of its own.
            bundle = site.folder / "two.crt"
            bundle.write_bytes(site.ca.cert_pem + new_ca("spare", DAY).cert_pem)
            result = site.wire("--ca-file", bundle, kind="Manual")
            assert (result.returncode, result.stderr.count("\n")) == (1, 1)
            assert words in result.stderr
            assert site.probes() == []
    assert site.crd("Manual") == before


def test_an_interrupted_wire_removes_its_probe(site):
    with silent_port() as (host, port):
        url = f"https://{host}:{port}"
        command = site.wire_command("--url", url, "--ca-file", site.ca_file, kind="Manual")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            eventually(site.probes, interval=0.02)
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 1
    assert site.probes() == []


def test_a_file_swap_under_traffic_fails_no_call(site):
    with site.steady_traffic() as serials:
        pair = new_leaf(site.ca, [site.service.host, "127.0.0.1"], DAY)
        # The worst way to swap: in place, and with a while in which the two do not match.
        (site.folder / "tls.crt").write_bytes(pair.cert_pem)
        eventually(lambda: site.replica.metric("certificate_reloads_total", result="failure"))
        (site.folder / "tls.key").write_bytes(pair.key_pem)
        eventually(lambda: int(serials[-1], 16) == pair.certificate.serial_number)
    assert len(set(serials)) == 2


def test_wire_by_url_writes_no_key_and_a_second_run_writes_nothing(site):
    both = site.folder / "with-key.pem"
    both.write_bytes(site.ca.key_pem + site.ca.cert_pem)
    arguments = ["--url", site.replica.url, "--ca-file", both, "-o", "json"]
    report = json.loads(site.wire(*arguments, kind="Manual").stdout)
    assert report["changes"] == [f"point conversion at {site.replica.url}", "guard its writes"]
    wired = site.crd("Manual")
    assert Crd.parse(wired).ca_bundle == site.ca.cert_pem
    assert json.loads(site.wire(*arguments, kind="Manual").stdout)["changes"] == []
    assert site.crd("Manual") == wired
    assert site.probes() == []


def guard_of(site, target):
    """Name the CRDs that a guard selects, or give None if neither configuration exists."""
    pair = [site.api.get(f"{collection}/{guard_name(target)}") for collection in COLLECTIONS]
    guarded = {name for name in site.names.values() if not why_unguarded(name, pair, target)}
    return guarded if any(pair) else None


def test_a_url_whose_path_a_proxy_rewrites_gets_no_guard_that_cannot_be_called(site):
    site.install_crd("Proxied")
    with one_route("/hooks/convert", site.replica.url, site.folder) as url:
        result = site.wire("--url", url, "--ca-file", site.ca_file, kind="Proxied")
        assert guard_of(site, url) is None
    assert (result.returncode, "not guarded: a proxy rewrites" in result.stdout) == (0, True)


def test_doctor_finds_a_guard_with_another_ca_and_wire_corrects_it(site):
    url, bundle = site.replica.url, base64.b64encode(new_ca("former", DAY).cert_pem).decode()
    change = [{"op": "add", "path": "/webhooks/1/clientConfig/caBundle", "value": bundle}]
    name = f"validatingwebhookconfiguration/{guard_name(url)}"
    site.sandbox.kubectl("patch", name, "--type=json", f"--patch={json.dumps(change)}")
    assert site.findings("Manual") == ["guard-untrusted"]
    site.wire("--url", url, "--ca-file", site.ca_file, kind="Manual")
    assert site.findings("Manual") == []


def test_serve_outside_a_cluster_installs_the_guard_and_brings_it_back(site):
    widgets = site.names["Widget"]
    for _ in range(2):
        eventually(lambda: widgets in (guard_of(site, site.service) or ()))
        eventually(lambda: site.replica.metric("guard_state", crd=widgets, state="installed"))
        site.api.write("DELETE", f"{COLLECTIONS[1]}/{guard_name(site.service)}")
    eventually(lambda: widgets in guard_of(site, site.service))


def test_the_guard_that_wire_made_moves_with_the_crd_and_goes_with_unwire(site):
    name, url = site.names["Manual"], site.replica.url
    by_url = "--url", url, "--ca-file", site.ca_file, "--take-over"
    site.wire(*by_url, kind="Manual")
    assert guard_of(site, url) == {name}

    assert site.wire("--take-over", "--no-guard", kind="Manual").returncode == 0
    assert guard_of(site, url) is None
    assert "guard its writes" in site.wire("--dry-run", kind="Manual").stdout
    assert site.findings("Manual") == ["guard-missing"]
    site.wire(kind="Manual")
    assert name in guard_of(site, site.service)

    site.wire(*by_url, kind="Manual")
    assert (guard_of(site, url), name in guard_of(site, site.service)) == ({name}, False)
    site.patch_crd({"metadata": {"annotations": None}}, "Manual")  # Leave nothing to hand back to.
    unwire = [sys.executable, "-m", "convsvc", "unwire", "--all", "--url", url, "--keep=v1"]
    subprocess.run([*unwire, "--settle=0", "--kubeconfig", site.sandbox.kubeconfig], check=True)
    assert guard_of(site, url) is None


def test_a_role_with_no_right_to_webhooks_still_wires_and_rotates(sandbox, tmp_path):
    with Installation(sandbox, tmp_path) as site:
        site.grant("Widget", guard=False)
        site.install_crd()
        name, quick = site.names["Widget"], ["--canary-period=0.5", "--ca-overlap=1"]
        [replica] = site.start("--cert-secret", "certs", f"--wire={name}", *quick)
        eventually(lambda: replica.metric("guard_state", crd=name, state="unknown"))
        assert state(replica, name) == "wired"
        assert "Its writes are not guarded" in site.wire().stdout
        assert (guard_of(site, site.service), site.findings()) == (None, [])
        [old] = site.trusted()
        site.api.write("PATCH", site.secret_path, {"metadata": {"annotations": {ROTATE: "now"}}})
        eventually(lambda: old not in site.trusted())


def test_wire_needs_a_converter_for_every_version(site):
    site.install_crd("Newer", versions=("v1", "v2", "v3"))
    result = site.wire(kind="Newer")
    assert result.returncode == 1
    assert "does not know v3" in result.stderr
    assert Crd.parse(site.crd("Newer")).webhook is None


def test_only_take_over_replaces_another_webhook(site):
    theirs = webhook_conversion(ELSEWHERE, new_ca("theirs", DAY).cert_pem)
    injected = {"cert-manager.io/inject-ca-from": "elsewhere/cert"}
    site.install_crd("Taken", conversion=theirs, annotations=injected)
    until(site, "Taken", "foreign")
    assert "--take-over" in site.wire(kind="Taken").stderr
    assert "its result was not compared" in site.wire("--take-over", kind="Taken").stderr
    forced = "--take-over", "--force"
    assert "A real run would" in site.wire(*forced, "--dry-run", kind="Taken").stdout
    assert site.crd("Taken")["spec"]["conversion"] == theirs

    assert site.wire(*forced, kind="Taken").returncode == 0
    crd = Crd.parse(site.crd("Taken"))
    assert annotations.Replaced.read(crd) == annotations.Replaced(
        conversion=theirs, annotations=injected
    )
    assert list(crd.annotations) == [annotations.REPLACED]
    until(site, "Taken", "wired")


def test_a_crd_that_is_installed_later_is_wired(site):
    until(site, "Late", "absent")
    site.install_crd("Late")
    until(site, "Late", "wired")
    assert site.trusted("Late") == [site.ca.certificate]


def test_wiring_waits_for_every_ready_replica(site):
    site.list_endpoints(2)
    site.install_crd("Mixed")
    eventually(lambda: "only 1 of the 2 ready endpoints" in site.replica.get("/converters")[1])
    [older] = site.start(*site.arguments)
    until(site, "Mixed", "no_converter")
    assert Crd.parse(site.crd("Mixed")).webhook is None

    site.endpoints = [address_of(site.replica)]
    site.list_endpoints(1)
    until(site, "Mixed", "wired")
    older.process.terminate()
    older.process.wait()


def test_it_repairs_a_mistake_but_does_not_fight(site):
    site.install_crd("Contested")
    until(site, "Contested", "wired")
    other = new_ca("theirs", DAY)
    config = {"clientConfig": {"caBundle": base64.b64encode(other.cert_pem).decode()}}
    undo = {"spec": {"conversion": {"webhook": config}}}
    for _ in range(3):
        site.patch_crd(undo, "Contested")
        eventually(lambda: site.ca.certificate in site.trusted("Contested"))
    site.patch_crd(undo, "Contested")
    until(site, "Contested", "contested")
    assert site.trusted("Contested") == [other.certificate]
    assert site.replica.metric("wiring_state", crd=site.names["Contested"], state="contested") == 1

    assert site.wire(kind="Contested").returncode == 0
    until(site, "Contested", "wired")


def test_wire_undoes_an_unwire_and_serve_does_not(site):
    record = annotations.Unwired(served=["v1", "v2"], storage="v1")
    versions = [v | {"served": v["name"] == "v1"} for v in site.crd()["spec"]["versions"]]
    mark = {"metadata": {"annotations": record.as_annotation()}}
    none = {"strategy": "None", "webhook": None}
    site.patch_crd(mark | {"spec": {"versions": versions, "conversion": none}})
    site.api.write("PATCH", site.service.api_path, mark)
    site.api.write("DELETE", site.canary_path)
    until(site, "Widget", "unwired")
    [restarted] = site.start(*site.arguments)
    eventually(lambda: "unwire removed the canary" in restarted.get("/converters")[1])
    assert site.api.get(site.canary_path) is None
    assert Crd.parse(site.crd()).webhook is None

    assert "serve v2 again" in site.wire("--ca-file", site.ca_file).stdout
    until(site, "Widget", "wired")
    eventually(lambda: site.api.get(site.objects_path("Widget", "v2")))
    assert site.round_trip()["spec"] == {"b": 1}
    eventually(lambda: site.replica.metric("canary_success") == 1)
    assert not site.replica.events("work in the cluster failed")
