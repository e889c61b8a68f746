"""Each outage is caused, and then met as the person on call meets it.

Prometheus has the shipped rules and the chart's scrape interval, so a page takes minutes. Each
scene therefore has an installation of its own, and they all run at once.
"""

import base64
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml

from convsvc.kube.crd import CRDS, ServiceRef, webhook_conversion
from convsvc.tls.issue import new_ca, new_leaf
from tests.support import pottery
from tests.support.monitoring import api_server_job, dashboard_queries, pods_job, prometheus
from tests.support.pod import can_run_pods
from tests.support.polling import eventually
from tests.support.rbac import account_with, documented_rules
from tests.support.tunnel import reported

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

RUNBOOK = pottery.runbook_blocks()
STALE = base64.b64encode(new_ca("stale", 3600).cert_pem).decode()
RAISING = pottery.WHEEL.replace("speed * 60", "speed * 60 // 0")
SCENES = {}
# The blocks of the runbook that have run, each as its section and its number there.
followed = set()


def scene(function):
    SCENES[function.__name__.replace("_", " ")] = function
    return function


class OnCall:
    """The person on call for one installation."""

    def __init__(self, site, watcher, alone, stack):
        self.site, self.watcher, self.alone, self._stack = site, watcher, alone, stack

    def settle(self, unknown=()):
        """Put the installation to use, and see that no tool has anything to report."""
        self._stack.enter_context(self.site.in_use())
        ready = {self.site.name: "green" if len(self.site.pods()) > 1 else "orange"}

        def all_is_green():
            screen = self.watcher.first_screen(self.site.name)
            assert screen.pop("Ready replicas") == ready
            colours = {title: list(lines.values()) for title, lines in screen.items()}
            assert colours == {title: ["gray" if title in unknown else "green"] for title in screen}
            return True

        until(all_is_green)

    def page(self, name, *words, state="firing", watcher=None, **labels):
        began = time.monotonic()
        wanted = {"alertname": f"Convsvc{name}", "state": state, **labels}

        def raised():
            alerts = (watcher or self.watcher).alerts(self.site.name)
            matching = [
                a for a in alerts if all(re.fullmatch(v, a.get(k, "")) for k, v in wanted.items())
            ]
            assert any(all(word in each["text"] for word in words) for each in matching), alerts
            return True

        until(raised)
        print(f"{self.site.name}: {name} after {time.monotonic() - began:.0f} s")

    def pages(self):
        alerts = self.watcher.alerts(self.site.name)
        firing = (a for a in alerts if (a["severity"], a["state"]) == ("critical", "firing"))
        return sorted(each["alertname"].removeprefix("Convsvc") for each in firing)

    def sees(self, lines):
        """See that each of these tiles has a red line with these words, and no green one."""

        def shown():
            screen = self.watcher.first_screen(self.site.name)
            for title, words in lines.items():
                assert "green" not in screen[title].values(), (title, screen)
                red = [line for line, colour in screen[title].items() if colour == "red"]
                assert words is None or any(words in line for line in red), (title, screen)
            return True

        until(shown)

    def follow(self, section, number=0, code=0, **variables):
        """Run a block of the runbook as it is written."""
        site = self.site
        kilns = {"CRD": site.kilns, "OBJECT_NS": site.team}
        kilns |= {"RESOURCE": f"kilns.v2.{site.group}", "STORED": f"kilns.v1.{site.group}"}
        result = site.run(RUNBOOK[section][number], **kilns | variables)
        assert result.returncode == code, result.stdout
        followed.add((section, number))
        return result.stdout


def until(holds):
    return eventually(holds, timeout=480, interval=3)


@pytest.fixture(scope="module")
def scenes(request, tmp_path_factory):
    chosen = [
        item.callspec.params["name"]
        for item in request.session.items
        if item.module is request.module and hasattr(item, "callspec")
    ]
    with ExitStack() as stack:
        new_site = stack.enter_context(pottery.cluster(tmp_path_factory.mktemp("on-call")))
        sites = {name: new_site(f"site{number}") for number, name in enumerate(chosen)}
        box = sites[chosen[0]].box
        jobs = [pods_job(box), api_server_job(box, "15s")]
        watcher = stack.enter_context(prometheus(jobs, "15s"))
        alone = stack.enter_context(prometheus(jobs[:1], "15s"))

        def play(name):
            with ExitStack() as own:
                SCENES[name](sites[name], OnCall(sites[name], watcher, alone, own))
            assert watcher.rule_errors() == []

        pool = stack.enter_context(ThreadPoolExecutor(len(chosen)))
        yield {name: pool.submit(play, name) for name in chosen}


def own_certificate(site):
    """Put a pair and its CA in the Secret `mine`, and return the CA and the values that use it."""
    ca = new_ca("issuer", 86400)
    secret = {"metadata": {"name": "mine"}, "stringData": pair_of(site, ca)}
    secret["stringData"]["ca.crt"] = ca.cert_pem.decode()
    site.api(f"/api/v1/namespaces/{site.name}/secrets", "POST", secret)
    return ca, "certificates.source=secret,certificates.secretName=mine"


def pair_of(site, ca):
    leaf = new_leaf(ca, [f"convsvc.{site.name}.svc"], 86400)
    return {"tls.crt": leaf.cert_pem.decode(), "tls.key": leaf.key_pem.decode()}


@scene
def nothing_is_wrong(site, person):
    site.install("replicas=2,drainDelaySeconds=5")
    person.settle()
    # The CRDs were on None until they were wired, and on a busy machine that makes an Event.
    until(lambda: "Unconverted" not in site.events() or "Recovered" in site.events())
    from_the_install, settled = set(site.events()), time.monotonic()
    output = person.follow("Runbook")
    assert f"{site.service}: healthy" in output
    assert f"{site.kilns}: HEALTHY" in output
    assert "CanarySucceeded" in output
    assert "converter added" in output
    assert re.search(rf"(?m)^{site.wheels} +[0-9a-f]{{10}} +wired +installed$", output)
    for pod in site.pods():
        assert re.search(rf"(?m)^{pod.name} +yes +yes +passes ", output)
    assert re.search(
        rf"\n\d+ {site.team}/first convsvc/stash.v1.note\S*\n$",
        person.follow("ConvsvcStashNearLimit"),
    )
    site.helm("test")
    names = {"CRD": site.kilns, "SERVICE": "convsvc"}
    with account_with(site.box, "on-call", documented_rules("status", **names)) as kubeconfig:
        assert "Not checked" not in site.status(f"--kubeconfig={kubeconfig}", code=0)
    with account_with(
        site.box, "visitor", documented_rules("wire", "unwire --all", **names)
    ) as kubeconfig:
        assert "not allowed to list pods" in site.status(f"--kubeconfig={kubeconfig}", code=1)
    assert set(site.events()) == from_the_install

    site.box.kubectl("rollout", "restart", "deployment/convsvc", f"--namespace={site.name}")
    site.status("--wait", code=0)
    time.sleep(120)  # As long as any total outage takes to page.
    window = f"{time.monotonic() - settled:.0f}s"
    ours = f'namespace="{site.name}", alertname!="ConvsvcSlow"'
    # The API server counts calls that fail open by name alone, so those of other scenes count too.
    assert person.watcher.query(f'ALERTS{{{ours}, alertname!="ConvsvcGuardFailing"}}') == []
    # A scrape of a pod that is still starting makes a warning pend, which nobody is shown.
    for shown in ('alertstate="firing"', 'severity="critical"'):
        assert person.watcher.query(f"count_over_time(ALERTS{{{ours}, {shown}}}[{window}])") == []


@scene
def no_replica(site, person):
    site.install()
    person.settle()
    site.api(site.deployment, "PATCH", {"spec": {"replicas": 0}})
    person.sees({"Alerts": "ConvsvcDown  (pending)"})
    person.page("Down", "No pod can be scraped")
    share = "Share of calls that fail for the API server"
    person.sees({"Alerts": "Down", "Failing CRDs": "no ready replica", share: site.kilns})
    screen = person.watcher.first_screen(site.name)
    assert "green" not in {colour for lines in screen.values() for colour in lines.values()}
    # With all namespaces chosen, the others' replicas do not stand in for these.
    assert person.watcher.first_screen(".*")["Ready replicas"][site.name] == "red"
    assert "restore the pods" in site.problems()["NoReadyReplica"]["fix"]
    assert f"{site.service}: 1 problem" in site.convsvc("status", code=1)
    assert "0/0" in person.follow("ConvsvcDown")
    assert person.pages() == ["Down"]

    site.api(f"/api/v1/namespaces/{site.team}", "DELETE")
    stuck = "A namespace stays in Terminating"
    until(lambda: "conversion webhook for" in person.follow(stuck))


@scene
def a_firewall(site, person):
    site.install()
    person.settle()
    site.drop(*site.pods())
    person.page("Unreachable", "cause is silent")
    person.sees({"Failing CRDs": "silent", "API server reaches us": "silent", "The guard": None})
    problems = site.problems()
    assert f"{reported(site.pods()[0].address)}:10250" in problems["ReplicaUnreachable"]["fix"]
    assert "firewall" in problems["CanaryFailed"]["message"]
    doctor = site.convsvc("doctor", site.kilns, code=1)
    assert "The webhook is silent" in doctor
    assert "workaround" not in doctor
    assert "still waiting after 1" in site.status("--wait", "--timeout=1", code=1)
    assert person.pages() == ["Unreachable"]

    site.tunnel.dropped -= {f"{reported(site.pods()[0].address)}:10250"}
    site.status("--wait", code=0)
    until(lambda: person.pages() == [])


@scene
def one_of_two_replicas_is_cut_off(site, person):
    # More canaries than by default, so that some are sure to meet the silent replica.
    site.install("replicas=2,extraArgs={--canary-period=5}")
    person.settle()
    silent, other = site.pods()
    site.drop(silent)
    assert site.problems()["ReplicaUnreachable"]["subject"] == silent.name
    report = json.loads(site.convsvc("doctor", site.kilns, "--output=json", code=1))
    found = [finding["summary"] for finding in report["crds"][0]["findings"]]
    assert any(silent.name in summary and other.name not in summary for summary in found), found
    person.page("Unreachable", f"No canary reaches the pod {silent.name}")
    person.sees({"Alerts": "Unreachable"})


@scene
def a_firewall_and_no_canary(site, person):
    """The pods run as under OLM: a certificate in files, and no access to the cluster."""
    ca, values = own_certificate(site)
    rendered = site.helm("template", "--no-hooks", *site.values(values, "guard.enabled=false"))
    wanted = [
        d
        for d in yaml.safe_load_all(rendered)
        if d["kind"] in ("Deployment", "Service", "ConfigMap", "ServiceAccount")
    ]
    (container,) = next(d for d in wanted if d["kind"] == "Deployment")["spec"]["template"]["spec"][
        "containers"
    ]
    container["args"] = [
        a for a in container["args"] if not a.startswith(("--service", "--wire", "--no-guard"))
    ]
    site.box.apply(*wanted)
    for crd in (site.kilns, site.wheels):
        conversion = webhook_conversion(ServiceRef(site.name, "convsvc"), ca.cert_pem)
        site.api(f"{CRDS}/{crd}", "PATCH", {"spec": {"conversion": conversion}})
    site.status("--wait", code=0)
    person.settle(unknown=("API server reaches us", "Wiring", "The guard"))
    site.drop(*site.pods())
    person.page("Unreachable", "firewall", crd=site.kilns)
    person.sees({"Failing CRDs": site.kilns})
    assert "let the control plane reach" in site.problems()["ReplicaUnreachable"]["fix"]
    person.page("Unwatched", "no canary", state="pending|firing", watcher=person.alone)
    assert person.alone.first_screen(site.name)["Failing CRDs"] == {site.name: "gray"}


@scene
def a_certificate_from_another_ca(site, person):
    site.install(own_certificate(site)[1])
    person.settle()
    secret = f"/api/v1/namespaces/{site.name}/secrets/mine"
    site.api(secret, "PATCH", {"stringData": pair_of(site, new_ca("other", 86400))})
    person.page("CertificateRefused", "until a pod restarts", state="pending")
    person.sees({"Certificates and permissions": "refused"})
    assert "ca.crt signed it" in site.problems()["CertificateRefused"]["message"]
    site.convsvc("wire", site.kilns, f"--service={site.service}", "--dry-run", code=0)

    site.api(f"/api/v1/namespaces/{site.name}/pods/{site.pods()[0].name}", "DELETE")
    person.page("Unreachable", "cause is untrusted")
    person.sees({"Failing CRDs": "untrusted", "Wiring": "caBundle"})
    assert "CN=other CA" in site.problems()["CertificateUntrusted"]["message"]
    assert "ca.crt did not sign the certificate" in site.pods()[0].log()


@scene
def a_rival_rewrites_the_cabundle(site, person):
    site.install()
    person.settle()
    stop = threading.Event()

    def sync():
        while not stop.wait(3):
            site.set_bundle(site.wheels, STALE)

    threading.Thread(target=sync, daemon=True).start()
    try:
        person.page("Unreachable", "Another owner rewrites it", "convsvc wire", crd=site.wheels)
        person.sees({"Failing CRDs": f"{site.wheels}: its caBundle", "Wiring": "contested"})
        for message in (
            site.problems()["WiringContested"]["message"],
            site.events()["WiringContested"],
        ):
            assert "was gitops" in message
            assert f"convsvc wire {site.wheels}" in message
        assert "gitops" in site.convsvc("doctor", site.wheels, code=1)
        assert person.pages() == ["Unreachable"]
    finally:
        stop.set()
    person.follow("Restore a caBundle", CRD=site.wheels)
    site.status("--wait", code=0)
    until(lambda: site.read("Wheel").is_success and "Recovered" in site.events())


@scene
def a_stuck_object_beside_a_stale_cabundle(site, person):
    """Wheels are wired by hand, so the replicas do not watch their CRD."""
    site.store("Kiln", "secret-project", heat="warm")
    site.install(wire=[site.kilns])
    site.convsvc("wire", site.wheels, f"--service={site.service}", code=0)
    site.set_bundle(site.wheels, STALE)
    with site.in_use():
        person.page("Unreachable", "caBundle", crd=site.wheels)
        person.page("Failing", "to v2 (error)", kind="Kiln")
        assert person.pages() == ["Failing", "Unreachable"]
        person.sees({"Failing CRDs": f"Kiln.{site.group} to v2: error"})
        person.sees({"Failing CRDs": site.wheels})
    error = person.follow(
        "A list prints nothing, or works when it should not", code=1, OBJECT="secret-project"
    )
    problems = site.problems()
    assert f"Kiln {site.team}/secret-project, v1 -> v2: spec.heat" in error
    assert problems["ConversionFailing"]["logged"] in error
    assert problems["CertificateUntrusted"]["subject"] == site.wheels
    assert site.kilns in until(lambda: site.events().get("ConversionFailing"))
    for page in ("/converters", "/metrics", "/readyz?verbose"):
        assert not re.search(
            f"secret-project|{site.team}|heat", site.pods()[0].get("ops", page).text
        )

    editor = "sed -i.old s/warm/40C/"
    person.follow("Correct a stuck object", OBJECT="secret-project", KUBE_EDITOR=editor)
    assert site.run(problems["CertificateUntrusted"]["fix"].split("`")[1]).returncode == 0
    until(lambda: site.read("Wheel").is_success and site.read("Kiln", "secret-project").is_success)


@scene
def quarantine_for_one_object(site, person):
    site.store("Kiln", "secret-project", heat="warm")
    site.install()
    person.follow("Turn on quarantine", TARGET=f"{site.group}/v2/Kiln")
    listed = person.follow("Turn on quarantine", 1)
    assert re.search(rf"(?m)^{site.team} +secret-project +.*spec.heat", listed)
    person.page("ObjectsQuarantined", "Kiln", state="pending")
    person.sees({"Objects served without some fields": "quarantined"})
    assert "-l convsvc/quarantined" in site.problems()["ObjectsQuarantined"]["fix"]
    assert site.kilns in until(lambda: site.events().get("ObjectsQuarantined"))
    assert "MostlyQuarantined" not in person.pages()

    site.api(site.path("Kiln", "v1", "secret-project"), "PATCH", {"spec": {"heat": "40C"}})
    site.status(code=0)


@scene
def a_converter_that_always_raises(site, person):
    site.install()
    person.settle()
    site.node.slow_volumes.add(site.name)
    site.helm("upgrade", "--reuse-values", "--no-hooks", *site.files(wheel=RAISING))
    assert "the ConfigMap convsvc-converters" in site.status("--wait", "--timeout=1", code=1)
    site.node.slow_volumes.remove(site.name)
    site.status("--wait", code=0)
    assert "ZeroDivisionError" in site.read("Wheel").text
    (change,) = [
        json.loads(line)
        for line in site.pods()[0].log().splitlines()
        if "converter changed" in line
    ]
    marks = dashboard_queries(namespace=site.name, kind=".*", __rate_interval="", __range="")
    (mark,) = until(lambda: person.watcher.query(marks["marks: Converter changed"]))
    assert (mark["metric"]["kind"], mark["metric"]["revision"]) == ("Wheel", change["revision"])
    person.page("Failing", f"to revision {change['revision']}", kind="Wheel")
    person.sees(
        {"Failing CRDs": "Wheel", "Share of calls that fail for the API server": site.wheels}
    )
    assert "wheel.py:" in site.problems()["ConversionFailing"]["logged"]

    person.follow("Go back to the last converter")
    assert site.read("Wheel").json()["spec"] == {"rpm": 120}
    assert change["previous"] in site.status(code=0)


@scene
def quarantine_for_a_converter_that_always_raises(site, person):
    site.install(f"quarantine={{{site.group}/v2/Wheel}}")
    site.helm("upgrade", "--reuse-values", *site.files(wheel=RAISING))
    site.status("--wait", code=0)
    for name in ("first", "second", "third") * 3:
        assert site.read("Wheel", name).json()["spec"] == {}
    person.page("MostlyQuarantined", "Go back", kind="Wheel")
    person.sees({"Alerts": "MostlyQuarantined", "Objects served without some fields": "Wheel"})
    assert "go back" in site.problems()["ObjectsQuarantined"]["fix"]


@scene
def a_denied_verb(site, person):
    site.install()
    person.settle()
    role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/convsvc:{site.name}"
    rules = [
        rule for rule in site.api(role)["rules"] if rule["resources"] != ["conversioncanaries"]
    ]
    site.api(role, "PATCH", {"rules": rules})
    denied = "may not create conversioncanaries"
    person.page("PermissionDenied", denied, state="pending")
    person.sees({"Certificates and permissions": denied, "API server reaches us": None})
    assert "role" in site.problems()["PermissionDenied"]["fix"]
    assert denied in until(lambda: site.events().get("PermissionDenied"))


def kiln_findings(site, timeout):
    flags = site.kilns, "--output=json", f"--timeout={timeout}"
    return json.loads(site.convsvc("doctor", *flags, code=1))["crds"][0]["findings"]


def each_tool_names_the_upstream(site, person, cause, problem, fix):
    words = f"the upstream {site.team}/vendor:8443 {problem}"
    queries = dashboard_queries(namespace=site.name, kind="Kiln", __rate_interval="2m", __range="")
    panel = queries["Upstream failures by cause: {{kind}}.{{group}}: {{cause}}"]

    def shown():
        assert words in site.read("Kiln").text
        return cause in [line["metric"]["cause"] for line in person.watcher.query(panel)]

    until(shown)
    (finding,) = kiln_findings(site, timeout=30)
    assert finding["id"] == "upstream-failing"
    assert words in finding["evidence"]
    assert fix in finding["fix"]
    # A call from before this fault may be the last to end.
    status = until(lambda: words in (text := site.status(code=1)) and text)
    assert fix in status
    assert "converter" not in status + json.dumps(finding)


# The deadline is for a busy test machine.
PROXY = "timeout=10s,replicas=1,drainDelaySeconds=1"


@scene
def another_webhook_is_behind_a_firewall_and_then_hangs(site, person):
    with site.vendor() as vendor:
        until(lambda: site.read("Kiln").is_success)
        site.tunnel.dropped.add(f"{reported(vendor.host)}:8443")
        (silent,) = kiln_findings(site, timeout=8)
        assert [cause["id"] for cause in silent["likelyCauses"]] == ["firewall"]
        script = "\n".join(silent["workaround"]["commands"]).replace("convsvc-system", site.name)
        result = site.run(script.replace("CHART", f"manifests/chart --set {PROXY}"))
        assert result.returncode == 0, result.stdout
        until(lambda: site.read("Kiln").json().get("spec") == {"celsius": 1200})
        person.settle()
        assert "HEALTHY" in site.convsvc("doctor", site.kilns, "--timeout=30", "--strict", code=0)
        assert "healthy" in site.status(code=0)

        vendor.set(fault="hang")
        each_tool_names_the_upstream(site, person, "silence", "did not answer", "restart it")
        # A doctor that gives up before the proxy does still blames no firewall.
        until(lambda: [f["id"] for f in kiln_findings(site, timeout=8)] == ["upstream-failing"])
        person.page("TimingOut", "the cause silence", "Mend an upstream", kind="Kiln")
        person.sees({"Alerts": "TimingOut", "Failing CRDs": "Kiln"})


@scene
def an_upstream_changes_its_ca_and_then_stops(site, person):
    def upstreams(**more):
        return f"--set-json=upstreams={json.dumps([{'crd': site.kilns, 'kind': 'Kiln', **more}])}"

    with site.vendor() as vendor:
        site.helm("install", "--no-hooks", f"--set={PROXY}", upstreams())
        site.status("--wait", f"--pending={site.kilns}", code=0)
        site.convsvc("wire", site.kilns, f"--service={site.service}", "--take-over", code=0)
        vendor.rotate()
        vendor.set(fault="close")  # A connection that is open has no certificate to check.
        untrusted = "has a certificate that no valid CA"
        each_tool_names_the_upstream(site, person, "certificate", untrusted, "its present CA")
        # The page for the failed calls may have taken the warning's place by now.
        warned = f'ALERTS{{alertname="ConvsvcUpstreamDown", namespace="{site.name}"}}[1h]'
        until(lambda: person.watcher.query(f"count_over_time({warned})"))

        vendor.set(fault=None)
        secret = {"metadata": {"name": "ca"}, "stringData": {"ca.crt": vendor.ca_pem.decode()}}
        site.api(f"/api/v1/namespaces/{site.team}/secrets", "POST", secret)
        mended = upstreams(caSecret={"namespace": site.team, "name": "ca"})
        site.helm("upgrade", "--reuse-values", mended)
        until(lambda: site.read("Kiln").is_success)

    each_tool_names_the_upstream(site, person, "connection", "cannot be reached", "that it runs")
    refusal = site.helm("uninstall", succeeds=False)
    assert f"`convsvc unwire --all --service {site.service}`, which gives {site.kilns}" in refusal


@pytest.mark.parametrize("name", SCENES)
def test_the_person_on_call_is_told(scenes, name):
    scenes[name].result()


def test_each_block_of_the_runbook_has_run(scenes):
    if len(scenes) < len(SCENES):
        pytest.skip("only some scenes were chosen")
    assert followed == {(title, n) for title, blocks in RUNBOOK.items() for n in range(len(blocks))}
