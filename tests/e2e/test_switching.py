"""The commands of docs/switching.md, with the chart's defaults and clients that keep working."""

import base64
import itertools
import json
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from convsvc.kube.crd import ServiceRef, crd_path
from tests.support import pottery
from tests.support.calls import at_once
from tests.support.chart import REPOSITORY, example, shell
from tests.support.pod import can_run_pods
from tests.support.polling import eventually
from tests.support.tunnel import reported
from tests.support.vendor import PATH, Vendor, kiln

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

PAGE = "docs/switching.md"
PORT = 8443


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with pottery.parts(tmp_path_factory.mktemp("switching")) as parts:
        yield parts


class Reader(ExitStack):
    """Someone who follows the page, with `name` for pottery, and a vendor's webhook there."""

    def __init__(self, parts, folder, name):
        super().__init__()
        self.box, self.node, self.tunnel, self.client = parts
        self.folder, self.name, self.group = folder, name, f"{name}.example.com"
        (folder / "manifests").symlink_to(REPOSITORY / "manifests")
        (folder / "proxy.yaml").write_text(self.own(example("yaml", "upstreams", PAGE)))
        (folder / "kiln.py").write_text(self.own(example("python", "Converter", PAGE)))
        self.webhook = ServiceRef(name, "webhook", PORT, PATH)
        address = self.box.add_service(name, "webhook", PORT)
        self.vendor = self.enter_context(Vendor(address, PORT, [self.webhook.host]))
        self.endpoint = f"{reported(address)}:{PORT}"
        metadata = {"name": "webhook", "namespace": name}
        subset = {
            "addresses": [{"ip": reported(address)}],
            "ports": [{"name": "https", "port": PORT}],
        }
        slice_ = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "addressType": "IPv4",
        }
        slice_ |= {"endpoints": [{"addresses": [reported(address)]}], "ports": subset["ports"]}
        labels = {"labels": {"kubernetes.io/service-name": "webhook"}}
        self.box.apply(
            {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": [subset]},
            slice_ | {"metadata": metadata | labels},
            self.vendor.crd(self.group, target=self.webhook),
        )
        self.publish_ca()
        self.turns = {"one": threading.Lock(), "two": threading.Lock()}
        first = kiln(self.group, "v2", celsius=900, vent=3)
        eventually(lambda: self.client.post(self.path("v2"), json=first).is_success)

    def own(self, text):
        return text.replace("pottery", self.name).replace("convsvc-system", f"convsvc-{self.name}")

    def path(self, version, name=""):
        return f"/apis/{self.group}/{version}/namespaces/default/kilns/{name}"

    def publish_ca(self):
        metadata = {"name": "webhook-certs", "namespace": self.name}
        data = {"ca-cert.pem": base64.b64encode(self.vendor.ca_pem).decode()}
        self.box.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def rotate(self):
        """Change the vendor's certificate and its Secret at one moment, between two calls."""
        with self.turns["one"], self.turns["two"]:
            self.vendor.rotate()
            self.publish_ca()

    def run(self, script, succeeds=True):
        result = shell(self.own(script), self.box, self.folder)
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def follow(self, containing, *more, succeeds=True):
        script = example("sh", containing, PAGE).rstrip()
        return self.run(" ".join([script, *more]), succeeds)

    def target(self):
        crd = self.client.get(crd_path(f"kilns.{self.group}")).json()
        return crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"]

    @contextmanager
    def steady_clients(self):
        """Write and read in both versions, and check each answer. Yields the calls' outcomes."""
        stop, outcomes = threading.Event(), Counter()

        def send(method, path, **more):
            while True:
                try:
                    answer = self.client.request(method, path, **more)
                    outcome = "ok" if answer.is_success else answer.text
                except httpx2.HTTPError as error:
                    outcome = repr(error)
                outcomes[outcome] += 1
                if outcome == "ok":
                    return answer.json()
                assert not stop.wait(0.1), outcome

        def work(name):
            v1, v2 = self.path("v1", name), self.path("v2", name)
            new = send("POST", self.path("v2"), json=kiln(self.group, "v2", name))
            for n in itertools.count(1):
                with self.turns[name]:
                    new = send("PUT", v2, json=new | {"spec": {"celsius": n, "vent": n + 1}})
                    old = send("GET", v1)
                    assert old["spec"] == {"heat": n}
                    assert old["metadata"]["annotations"] == {f"{self.group}/vent": str(n + 1)}
                    send("PUT", v1, json=old | {"spec": {"heat": -n}})
                    new = send("GET", v2)
                    assert new["spec"] == {"celsius": -n, "vent": n + 1}
                    first = send("GET", self.path("v2", "first"))
                    assert first["spec"] == {"celsius": 900, "vent": 3}
                if stop.wait(0.1):
                    return

        with at_once(work, self.turns) as clients:
            try:
                yield outcomes
            finally:
                stop.set()
        for client in clients:
            client.result()


def test_from_the_old_webhook_to_the_proxy_to_a_converter_and_back(parts, tmp_path):
    with Reader(parts, tmp_path, "kilns") as reader, reader.steady_clients() as outcomes:
        vendor, totals = reader.vendor, []

        def reaches(name, *, calls_vendor):
            assert reader.target() == name

            def settled():
                calls, done = len(vendor.calls()), outcomes["ok"]
                eventually(lambda: outcomes["ok"] > done + 20)
                return (len(vendor.calls()) > calls) == calls_vendor

            eventually(settled)
            totals.append(outcomes.total())

        # The deadline is for a busy test machine.
        reader.follow("helm install", "--set timeout=20s,drainDelaySeconds=3")
        reaches("webhook", calls_vendor=True)
        reader.follow("--take-over")
        reaches("convsvc", calls_vendor=True)
        reader.rotate()
        reader.follow("--live")

        right = (tmp_path / "kiln.py").read_text()
        wrong = right.replace('"v2",', '"v2", transform("spec.heat", up=abs, down=abs),')
        (tmp_path / "kiln.py").write_text(wrong.replace("retype\n", "retype, transform\n"))
        (tmp_path / "cold.json").write_text(
            json.dumps(kiln(reader.group, "v1", "cold", heat=-7373))
        )
        reader.box.kubectl("create", "-f", tmp_path / "cold.json")
        said = reader.follow("helm upgrade", succeeds=False)
        assert "v2 spec.celsius is read differently" in said
        assert "7373" not in said
        (tmp_path / "kiln.py").write_text(right)
        unentitled = example("sh", "helm upgrade", PAGE).partition("--set 'takeOver")[0]
        said = reader.run(unentitled, succeeds=False)
        assert "they must be compared first" in said

        reader.follow("helm upgrade")
        reaches("convsvc", calls_vendor=False)
        reader.follow("convsvc unwire")
        reaches("webhook", calls_vendor=True)
    print(f"calls so far at each stage: {totals}; outcomes: {dict(outcomes)}")
    assert outcomes.keys() == {"ok"}


def test_a_port_that_only_our_pods_reach_and_a_webhook_that_hangs(parts, tmp_path):
    with Reader(parts, tmp_path, "glazes") as reader:
        reader.tunnel.dropped.add(reader.endpoint)
        get = "kubectl get kilns.v2.pottery.example.com first"
        reader.run(f"{get} --request-timeout=3s", succeeds=False)
        reader.follow("helm install", "--set replicas=1")
        assert "first" in reader.follow("--take-over")

        reader.vendor.set(fault="hang")
        began = time.monotonic()
        said = reader.run(get, succeeds=False)
        print(f"kubectl get failed after {time.monotonic() - began:.1f} s")
        documented = reader.own(example("text", "did not answer", PAGE)).strip()
        assert documented in re.sub(r"within [\d.]+ s", "within 2 s", said)
