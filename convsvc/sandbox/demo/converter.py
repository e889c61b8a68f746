"""The demo of a converter: a CRD in two versions, a step that hangs, and the guard."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convsvc import yaml
from convsvc.engine.stash.annotation import is_stash_key
from convsvc.plugins.discovery import bundled_folder
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.demo.checks import WAIT_SECONDS, expect, timed_failure
from convsvc.sandbox.demo.screen import Screen
from convsvc.sandbox.processes import wait_until
from convsvc.sandbox.service import LocalService

_GROUP = "compute.gcp.upbound.io"
OLD, NEW = (f"subnetworks.{version}.{_GROUP}" for version in ("v1beta1", "v1beta2"))

_BUG = """
def look_up(region):
    if region == "atlantis1":
        time.sleep(3600)  # Such as a call to a service that is down.
    return region
"""
_BUGGY_STEP = 'transform("spec.forProvider.region", up=look_up),'


@dataclass
class ConverterDemo:
    screen: Screen
    box: Sandbox
    service: LocalService
    converter: Path

    def install(self) -> None:
        self.screen.step("Install a CRD that has two versions")
        self.screen.say(
            "It is a cut-down copy of Crossplane's Subnetwork. This file is its whole converter: "
            "the reverse conversion is derived."
        )
        self.screen.code("python", {self.converter.name: self.converter.read_text()})
        crd = self._crd()
        self.box.apply(with_webhook(crd, self.service.url, self.service.ca_pem))
        self.screen.say(f"The CRD {crd['metadata']['name']} is installed, and points at convsvc.")

    def read_both_versions(self) -> None:
        self.screen.step("Write in v1beta1, read in both")
        self._create("frontend", "europe-north1", [{"flowSampling": 0.5}])
        old, new = self._show_both("frontend")
        expect(_log_config(old) == [_log_config(new)], "v1beta2 should show the list's one entry")
        self.screen.say("The same object: logConfig is a list on the left, an object on the right.")

    def edit_without_loss(self) -> None:
        self.screen.step("Lose nothing")
        self.screen.say(
            "This one has two entries, and v1beta2 has room for one. A v1beta2 client edits it."
        )
        self._create("backend", "asia-east1", [{"flowSampling": 0.5}, {"flowSampling": 0.25}])
        patch = '{"spec":{"forProvider":{"logConfig":{"flowSampling":0.9}}}}'
        self._kubectl("patch", NEW, "backend", "--type=merge", "-p", patch)
        old, new = self._show_both("backend")
        rates = [entry["flowSampling"] for entry in _log_config(old)]
        expect(rates == [0.9, 0.25], "v1beta1 should show the edit and the second entry")
        self.screen.say(
            "The edit won, and the second entry survived: it travels in an annotation of the "
            "v1beta2 form."
        )
        annotations = new["metadata"]["annotations"].items()
        self.screen.lines([f"{k}: {text}" for k, text in annotations if is_stash_key(k)], "dim")

    def stall(self) -> None:
        self.screen.step("Never hang")
        self.screen.say("Now the converter gains a step with a bug. convsvc reloads it.")
        self.screen.code("python", {"added to converter.py": f"{_BUG}\n{_BUGGY_STEP}"})
        imports = "import time\nfrom convsvc import transform\n"
        source = self.converter.read_text().replace('"v1beta2",', f'"v1beta2", {_BUGGY_STEP}')
        self._reload(f"{imports}{_BUG}\n{source}")
        self._create("lost-city", "atlantis1", [{"flowSampling": 1}])

        self.screen.command("kubectl", "get", NEW, "lost-city")
        error, took = timed_failure(self.box, "get", NEW, "lost-city")
        self.screen.output(error, "red")
        expect("lost-city" in error, "kubectl's error should name the object")
        self.screen.say(
            f"That took {took:.1f} s. The worker was killed and replaced, so the others still "
            "convert:"
        )
        self._kubectl("get", NEW, "frontend", "backend")

        self.screen.say("Whoever is on call sees it counted, with the API server's own retries:")
        self.screen.command("curl", f"{self.service.ops_url}/metrics")
        page = self.service.get("/metrics")[1].splitlines()
        reviews = [line for line in page if line.startswith("convsvc_reviews_total{")]
        counted = [one for one in reviews if 'result="timeout"' in one and not one.endswith(" 0.0")]
        expect(bool(counted), "the timeout should be counted")
        self.screen.lines(["...", *counted, "..."], "yellow")

    def refuse(self) -> None:
        self.screen.step("Refuse a bad write")
        self.screen.say(
            "One such object fails every list of its kind, so it should never be stored. The guard "
            "sees to that. The chart installs it, and from here on the demo has it too."
        )
        self._kubectl("delete", OLD, "lost-city")
        self.box.guard([self._crd()], self.service.url, self.service.ca_pem)
        error = self._create("lost-city", "atlantis1", [{"flowSampling": 1}], check=False)
        self.screen.output(error, "red")
        expect("denied the request" in error, "the guard should refuse the write")
        self.screen.say("The converter still has its bug, and a plain list works:")
        self._kubectl("get", "subnetworks")

    def repair(self) -> None:
        self.screen.step("Fix it")
        self.screen.say("The first converter is put back, with no restart.")
        self._reload((bundled_folder() / "subnetwork" / self.converter.name).read_text())
        self._create("lost-city", "atlantis1", [{"flowSampling": 1}])
        self._kubectl("get", NEW, "frontend", "backend", "lost-city")

    def _crd(self) -> Any:
        return yaml.load(self.converter.with_name("crd.yaml").read_text())

    def _kubectl(self, *arguments: str) -> None:
        self.screen.command("kubectl", *arguments)
        self.screen.output(self.box.kubectl(*arguments).stdout)

    def _create(self, name: str, region: str, log_config: list[Any], check: bool = True) -> str:
        """Create a Subnetwork, and return kubectl's error."""
        subnetwork = {"apiVersion": f"{_GROUP}/v1beta1", "kind": "Subnetwork"}
        spec = {"forProvider": {"region": region, "logConfig": log_config}}
        manifest = self.box.folder / f"{name}.yaml"
        manifest.write_text(yaml.dump({**subnetwork, "metadata": {"name": name}, "spec": spec}))
        self.screen.command("kubectl", "create", "-f", manifest.name)
        result = self.box.kubectl("create", "-f", manifest, check=check)
        if result.stdout:
            self.screen.output(result.stdout)
        return result.stderr.replace(str(manifest), manifest.name)

    def _show_both(self, name: str) -> list[Any]:
        objects: list[Any] = []
        for resource in (OLD, NEW):
            arguments = "get", resource, name, "-o", "yaml"
            self.screen.command("kubectl", *arguments, spaced=not objects)
            objects.append(yaml.load(self.box.kubectl(*arguments).stdout))
        specs = {each["apiVersion"]: yaml.dump({"spec": each["spec"]}) for each in objects}
        self.screen.code("yaml", specs)
        return objects

    def _reload(self, source: str) -> None:
        def reloads() -> float:
            return self.service.metric("reloads_total", result="success")

        before = reloads()
        draft = self.converter.with_name(".draft")  # Hidden, so never loaded half written.
        draft.write_text(source)
        draft.replace(self.converter)
        expect(wait_until(lambda: reloads() > before, WAIT_SECONDS), "convsvc should reload")


def _log_config(subnetwork: Any) -> Any:
    return subnetwork["spec"]["forProvider"]["logConfig"]
