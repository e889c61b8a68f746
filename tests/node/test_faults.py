"""Faults that only a real node has: a memory limit, a firewall, an image that cannot be pulled."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from convsvc.cluster.controller.canary import SETTLING_SECONDS
from tests.node.site import KILN
from tests.node.traffic import Traffic
from tests.support.chart import example
from tests.support.polling import eventually
from tests.support.pottery import runbook_blocks

JAR = """
import time
from convsvc import Converter, Version, move, transform

def up(cone):
    held = [b"x" * (450 << 20)]  # Under a worker's cap.
    while cone == "runaway":
        held.append(b"x" * (8 << 20))
    time.sleep(3)
    return cone

glaze = transform("spec.cone", up=up, down=str), move("spec.cone", to="spec.glaze")
v2 = Version("v2", move("spec.heat", to="spec.celsius"), *glaze)
converter = Converter("GROUP/Jar", Version("v1"), v2)
"""
# The container's own cgroup, in version 2 or else in version 1.
MEMORY = """
cd /sys/fs/cgroup
cat memory.events || { cd memory; cat memory.oom_control; }
echo peak $(cat memory.peak || cat memory.max_usage_in_bytes)
"""


def test_runaway_calls_cost_neither_the_pod_nor_another_kind(site):
    site.apply_crd("v1", "v2")
    site.apply_crd("v1", "v2", kind="Jar")
    cones, jars = ("runaway", "hungry"), f"jars.{site.group}"
    for cone in cones:
        for number in range(8):
            site.store(f"{cone}-{number}", "Jar", heat=1, cone=cone)
    # One replica gets every call, and has time to take all that the converter asks for.
    values = f"--set 'crds={{{site.kilns},{jars}}},replicas=1,timeout=15s'"
    site.install(site.converter(JAR, "jar"), values)

    with Traffic(site, "v1", "v2") as traffic, ThreadPoolExecutor(8) as pool:
        for cone in cones:
            with traffic.during(f"eight {cone} calls"):
                paths = [site.path("v2", f"{cone}-{number}", "Jar") for number in range(8)]
                replies = list(pool.map(site.client.get, paths))
            print(f"{sum(reply.is_success for reply in replies)} of them succeeded")
            failures = [reply.text for reply in replies if not reply.is_success]
            assert not [text for text in failures if "SIGKILL" in text or "Fix: " not in text]
            if cone == "runaway":
                assert len(failures) == 8
                assert any("ran out of memory" in text for text in failures)

    ((name, pod),) = site.pods().items()
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    counts = dict(
        re.findall(r"(?m)^(\w+) (\d+)$", site.kubectl(f"exec {name} -- sh -c '{MEMORY}'"))
    )
    print(f"the container's peak: {int(counts['peak']) >> 20} MiB")
    assert counts["oom_kill"] == "0"
    assert int(counts["peak"]) > 450 << 20


def test_a_firewall_is_found_though_the_warm_cache_hides_it(site):
    site.apply_crd("v1", "v2")
    site.store("a", heat=1200)
    site.install()
    listed = f"get kilns.v2.{site.group} --request-timeout=5s -o=jsonpath={{..celsius}}"
    eventually(lambda: site.client.get(site.path("v2") + "?labelSelector=!x").is_success)
    # New pods call their canary often. Only after that does it take its usual period.
    time.sleep(3 * SETTLING_SECONDS)
    site.kubectl("delete events --all")

    with site.firewall(10250):
        began = time.monotonic()
        assert site.kubectl(listed) == "1200"
        site.kubectl(f"{listed} a", succeeds=False)
        failed = "get events --field-selector reason=CanaryFailed,type=Warning -o name"
        eventually(lambda: site.kubectl(failed), timeout=55, interval=1)
        print(f"the canary failed after {time.monotonic() - began:.0f} s")
        (first_steps,) = runbook_blocks()["Runbook"]
        commands = first_steps.splitlines()
        status, doctor = (site.run(command, succeeds=False) for command in commands[:2])
        events, log = map(site.run, commands[2:])
        assert site.kubectl(listed) == "1200"

    addresses = [pod["status"]["podIP"] for pod in site.pods().values()]
    assert all(words in status for words in ("CanaryFailed", "10250", "firewall"))
    assert all(words in doctor for words in (*addresses, "10250", "firewall"))
    assert "silent" in events
    assert "silent" in log
    eventually(lambda: site.client.get(site.path("v2", "a")).is_success)


def test_upgrades_that_would_break_a_kind_change_nothing(site):
    site.apply_crd("v1", "v2")
    other = site.converter(KILN.replace("/Kiln", "/Urn"), "urn")
    site.install(other)
    pods = site.pods().keys()

    with Traffic(site, "v1", "v2") as traffic:
        with traffic.during("a converter taken away"):
            refusal = site.upgrade("--set converters.files.kiln.py=null", succeeds=False)
            assert all(words in refusal for words in (site.kilns, "no converter", "Fix:"))

        with traffic.during("a port behind a firewall"), site.firewall(9443):
            refusal = site.upgrade("--set ports.webhook=9443", succeeds=False)
            assert all(words in refusal for words in ("9443", "Fix:"))

        with traffic.during("another port of the Service"):
            refusal = site.upgrade("--set service.port=8443", succeeds=False)
            assert all(words in refusal for words in (site.kilns, "8443", "Fix:"))

        with traffic.during("replacing the CRD"):
            refusal = site.run(f"kubectl replace -f {site.write_crd('v1', 'v2')}", succeeds=False)
            assert "would set the conversion strategy to None" in refusal
    assert site.pods().keys() == pods


def test_a_first_install_with_a_mistyped_image_is_removed_or_repaired(site):
    site.apply_crd("v1", "v2")
    # The node has no registry, and nothing is to be asked for this name elsewhere.
    mistake = "--set image.repository=localhost:1/convsvc --timeout=5s"
    site.install(mistake, succeeds=False)
    eventually(lambda: "Failed to pull image" in site.run(example("sh", "type=Warning")))
    began = time.monotonic()
    site.run(example("sh", "--no-hooks &&"))
    print(f"removed in {time.monotonic() - began:.0f} s")
    eventually(lambda: not site.remains())

    site.install(mistake, succeeds=False)
    began = time.monotonic()
    site.run(example("sh", "helm upgrade --install").replace("registry.example.com/", ""))
    print(f"repaired in {time.monotonic() - began:.0f} s")
    assert site.conversion()["strategy"] == "Webhook"


def test_the_clients_notice_the_fields_that_are_lost_with_no_webhook(site):
    site.apply_crd("v1", "v2")
    with Traffic(site, "v1", "v2") as traffic:
        assert eventually(lambda: traffic.wrong)


def test_a_crd_that_is_replaced_again_and_again_is_wired_again_each_time(site):
    site.apply_crd("v1", "v2")
    site.store("a", heat=1200)
    site.install(f"--set 'replicas=1,conversionPolicy.exempt={{{site.kilns}}}'")
    for _ in range(5):
        replace = f"kubectl replace -f {site.write_crd('v1', 'v2')} -o=jsonpath={{..strategy}}"
        assert site.run(replace) == "None"
        eventually(lambda: site.conversion()["strategy"] == "Webhook")
    eventually(lambda: site.get(site.path("v2", "a"))["spec"] == {"celsius": 1200})
