"""The commands of docs/retiring.md, with the chart's defaults and a client that keeps writing."""

import contextlib
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from convsvc.sandbox.cluster import Sandbox
from tests.e2e.test_deploy import NAMESPACE, Operator
from tests.support.chart import REPOSITORY, example
from tests.support.kubelet import Kubelet
from tests.support.pod import can_run_pods
from tests.support.polling import eventually
from tests.support.retiring import NUMBER, TEXT, Gadgets, client, fields
from tests.support.schemas import crd_of

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

PAGE = "docs/retiring.md"
# Each way to apply has a CRD of its own. The page shows the first.
GROUPS = ["example.com", "server.example.com", "client.example.com"]
APPLY = dict(zip(GROUPS, example("sh", "--server-side", PAGE).splitlines(), strict=True))
SPECS = (
    fields(image=TEXT, soak=NUMBER, legacy=TEXT, hold=TEXT, note=TEXT),
    fields(imageRef=TEXT, soakMinutes=NUMBER, hold=NUMBER, note=TEXT),
)
CONVERTER = f"""
from convsvc import *

steps = move("spec.image", to="spec.imageRef"), move("spec.soak", to="spec.soakMinutes")
steps += duration("spec.hold", "go", "seconds"), removed("spec.legacy")
converters = [
    Converter(f"{{group}}/Widget", Version("v1"), Version("v2", *steps))
    for group in {GROUPS}
]
"""


class Project:
    """A folder with a CRD and two objects, and the person who applies it."""

    def __init__(self, box, api, folder, group):
        self.operator, self.group = Operator(box, folder), group
        self.widgets = Gadgets(box, api, "Widget", group)
        self.templates = folder / "widgets" / "templates"
        self.templates.mkdir(parents=True)
        (folder / "widgets/Chart.yaml").write_text(
            "{apiVersion: v2, name: widgets, version: 1.0.0}"
        )
        (folder / "converter.py").write_text(CONVERTER)
        self.save("crd", crd_of(*SPECS, group=group))
        self.run(APPLY[group].replace("upgrade", "install"))

    def run(self, script, succeeds=True):
        script = script.replace("widgets.example.com", self.widgets.name)
        script = re.sub("(convsvc migrate .*)", r"\1 --rate 500 --settle 1", script)
        return self.operator.run(script, succeeds)

    def save(self, name, document):
        (self.templates / f"{name}.yaml").write_text(yaml.safe_dump(document))

    def apply(self, name=None, change=None):
        if name:
            document = yaml.safe_load((self.templates / f"{name}.yaml").read_text())
            change(document["spec"])
            self.save(name, document)
        self.run(APPLY[self.group])

    def dry_run(self, *flags, succeeds):
        command = example("console", "--dry-run", PAGE).splitlines()[0].removeprefix("$ ")
        return self.run(" ".join([command, *flags, "2>/dev/null"]), succeeds)

    @contextlib.contextmanager
    def writing(self):
        """Keep patching `b` as a controller would that moves to v2 only when it must."""
        stop, notes = threading.Event(), []

        def write():
            for note in map(str, itertools.count()):
                for version in ("v1", "v2"):
                    if self.widgets.patch(
                        version, "b", "controller", spec={"note": note}
                    ).is_success:
                        notes.append(note)
                        break
                if stop.wait(0.2):
                    return

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                eventually(lambda: notes)
                yield
            finally:
                stop.set()
            writer.result()
        expected = {"imageRef": "b", "hold": 300, "note": notes[-1]}
        assert self.widgets.get("v2", "b")["spec"] == expected


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    with Sandbox() as box, client(box) as api:
        box.start_controller_manager("deployment", "replicaset", "job")
        box.kubectl("apply", "--server-side", "-f", REPOSITORY / "manifests/base/namespace.yaml")
        made = {group: Project(box, api, folder / group, group) for group in GROUPS}
        operator, names = made[GROUPS[0]].operator, ",".join(f"widgets.{g}" for g in GROUPS)
        with Kubelet(operator.api, NAMESPACE, folder / "pods"):
            operator.run(
                f"helm install convsvc manifests/chart -n {NAMESPACE} --create-namespace --wait "
                f"--set-file converters.files.converter.py=converter.py --set 'crds={{{names}}}'"
            )
            yield made


def add_objects(project):
    widgets = project.widgets
    eventually(lambda: widgets.crd()["spec"]["conversion"]["strategy"] == "Webhook", timeout=120)
    probe = {"spec": {"imageRef": "pruned while the strategy is None"}, "dry_run": True}
    eventually(lambda: widgets.apply("v2", "probe", "test", **probe).json().get("spec"))
    project.save("a", widgets.body("v1", "a", spec={"image": "a", "soak": 20, "legacy": "old"}))
    project.save("b", widgets.body("v1", "b", spec={"image": "b", "hold": "5m"}))
    project.apply()


@pytest.mark.parametrize("group", GROUPS, ids=["helm", "server-side apply", "client-side apply"])
def test_the_guide_from_start_to_end(projects, group):
    project, widgets = projects[group], projects[group].widgets
    add_objects(project)
    owner = {"apiVersion": f"{group}/v1", "kind": "Widget", "name": "b", "blockOwnerDeletion": True}
    owner["uid"] = widgets.get("v1", "b")["metadata"]["uid"]
    widgets.api.delete("/api/v1/namespaces/default/configmaps/child")  # Left by a failed case.
    child = {"metadata": {"name": "child", "ownerReferences": [owner]}}
    widgets.api.post("/api/v1/namespaces/default/configmaps", json=child).raise_for_status()

    with project.writing():
        printed = project.dry_run(succeeds=False)
        if group == GROUPS[0]:
            shown = example("console", "--dry-run", PAGE).split("\n", 1)[1]
            assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), printed), printed
        project.apply("crd", lambda s: [v.update(storage=v["name"] == "v2") for v in s["versions"]])
        project.run(example("sh", "convsvc convert", PAGE))
        project.apply()
        [dependent] = json.loads(project.dry_run("-o json", succeeds=False))["dependents"]
        project.run(dependent["command"])
        project.run(example("sh", "convsvc migrate", PAGE).strip())
        project.apply("crd", lambda spec: spec["versions"].pop(0))

    assert widgets.crd()["status"]["storedVersions"] == ["v2"]
    project.apply("a", lambda spec: spec.pop("soakMinutes"))
    assert widgets.get("v2", "a")["spec"] == {"imageRef": "a"}
    project.run("kubectl delete widgets.example.com b --cascade=foreground --timeout=120s")
    assert widgets.api.get("/api/v1/namespaces/default/configmaps/child").status_code == 404


def test_the_chart_runs_both_commands_as_jobs_whose_role_goes_with_them(projects):
    project = projects[GROUPS[0]]
    widgets, script = project.widgets, example("sh", "migrations.jobs", PAGE)
    quick = '"--rate=500", "--settle=1"'

    def leftovers():
        return [name for name in project.operator.leftovers() if "migrate" in name]

    failing = re.sub('"keep".*]}', f'"retire": ["v2"], "args": [{quick}]}}', script)
    printed = project.run(failing, succeeds=False)
    assert "no served version" in printed, printed
    assert [name for name in leftovers() if not name.startswith(("job", "pod"))] == []

    printed = project.run(script.replace('"--drop-stash"', f'"--drop-stash", {quick}'))
    assert "Done: remove the webhook" in printed
    assert "stays" not in printed
    assert widgets.crd()["spec"]["conversion"] == {"strategy": "None"}
    eventually(lambda: leftovers() == [])
