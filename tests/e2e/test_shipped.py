"""The shipped converters behind a real API server."""

import copy

import pytest

from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON, STASH
from convsvc.sandbox.service import LocalService
from convsvc.yaml.codec import load
from tests.support.clients import Client, installed
from tests.support.polling import eventually
from tests.support.shipped import (
    CORPUS_FOLDERS,
    published_crd,
    published_examples,
    sample,
    shipped,
    version_of,
)

LOG_CONFIG_PARENTS = [("spec", "forProvider"), ("spec", "initProvider"), ("status", "atProvider")]


@pytest.fixture(scope="module")
def service():
    quarantine = "--quarantine=batch.tutorial.kubebuilder.io/v2/CronJob"
    with LocalService("--bundled", quarantine, "--timeout=20") as service:
        yield service


@pytest.fixture(scope="class")
def our_crds(sandbox, service):
    crds = {name: shipped(name).converter.crd.document for name in CORPUS_FOLDERS}
    with installed(sandbox, service, *crds.values()):
        yield crds


class TestOurCrds:
    @pytest.mark.parametrize("name", CORPUS_FOLDERS)
    def test_samples_survive_a_write_through_the_other_version(self, sandbox, our_crds, name):
        loaded = shipped(name)
        clients = {v: Client(sandbox, our_crds[name], v) for v in loaded.converter.versions}
        for _, obj in loaded.samples:
            own = clients[version_of(obj)]
            [other] = set(clients.values()) - {own}
            created = own.send("create", obj)
            assert holds(created["spec"], obj["spec"])
            seen = other.get(obj["metadata"]["name"])
            seen["metadata"]["labels"] = {"edited": "yes"}
            other.send("replace", seen)
            after = own.get(obj["metadata"]["name"])
            assert after["spec"] == created["spec"]
            assert after["metadata"]["labels"] == {"edited": "yes"}
            own.kubectl("delete", own.resource, obj["metadata"]["name"], "--wait=false")

    def test_one_unconvertible_object_in_quarantine_stops_nothing(self, sandbox, our_crds):
        old, new = (Client(sandbox, our_crds["cronjob"], version) for version in ("v1", "v2"))
        good, bad = sample("cronjob", "weekdays"), sample("cronjob", "hourly")
        bad["spec"]["schedule"] = "@every 90m"
        for obj in good, bad:
            obj["metadata"]["labels"] = {"team": "a"}
            old.send("create", obj)
        # A change of the CRD empties the API server's caches, which then must convert everything.
        short_name = '{"spec": {"names": {"shortNames": ["tutorialjob"]}}}'
        crd_name = our_crds["cronjob"]["metadata"]["name"]
        sandbox.kubectl("patch", "crd", crd_name, "--type=merge", "-p", short_name)
        discovery = ("get", "--raw", f"/apis/{new.api_version}")
        eventually(lambda: "tutorialjob" in sandbox.kubectl(*discovery).stdout)

        assert set(new.list()) == set(new.list("-l", "team=a")) == {"report", "rotate-logs"}
        [found] = new.list("-l", QUARANTINE_LABEL).values()
        assert found["metadata"]["name"] == "rotate-logs"
        assert "schedule" not in found["spec"]
        assert "spec.schedule" in found["metadata"]["annotations"][QUARANTINE_REASON]
        assert old.get("rotate-logs")["spec"] == bad["spec"]

        with new.watch() as next_event:
            assert {next_event()["object"]["metadata"]["name"] for _ in "12"} == set(new.list())
            new.kubectl("delete", new.resource, "rotate-logs")
            event = next_event()
        assert (event["type"], event["object"]["metadata"]["name"]) == ("DELETED", "rotate-logs")
        assert set(old.list()) == {"report"}
        old.kubectl("delete", old.resource, "report")


def holds(whole, part):
    """Whether `whole` is `part` with, at most, defaults added."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def renamed(examples, prefix):
    """The published examples, with names that do not repeat."""
    for number, obj in enumerate(examples.values()):
        yield {**obj, "metadata": {"name": f"{prefix}-{number}"}}


def in_version(obj, version):
    """A Subnetwork's spec and status as they should be in `version`, worked out independently."""
    result = copy.deepcopy({key: obj[key] for key in ("spec", "status") if key in obj})
    for top, name in LOG_CONFIG_PARENTS:
        parent = result.get(top, {}).get(name, {})
        if "logConfig" in parent and version != version_of(obj):
            value = parent["logConfig"]
            parent["logConfig"] = [value] if version == "v1beta1" else value[0]
    return result


def test_published_subnetworks_through_both_versions(sandbox, service, corpus):
    crd = published_crd(corpus, "subnetwork")
    clients = {version: Client(sandbox, crd, version) for version in ("v1beta1", "v1beta2")}
    with installed(sandbox, service, crd):
        for version, other in zip(clients, reversed(clients), strict=True):
            examples = list(renamed(published_examples(corpus, "subnetwork", version), version))
            exercise(clients[version], clients[other], examples)


def exercise(own, other, examples):
    """Create through one version; update, apply and delete through both; watch the other."""
    names = [obj["metadata"]["name"] for obj in examples]
    version = other.api_version.partition("/")[2]

    def assert_both_lists(next_event, kind, region=None):
        events = [next_event() for _ in names]
        assert [event["type"] for event in events] == [kind] * len(names)
        watched = {event["object"]["metadata"]["name"]: event["object"] for event in events}
        mine, theirs = own.list(), other.list()
        for name, obj in zip(names, examples, strict=True):
            if region:
                obj["spec"]["forProvider"]["region"] = region
            assert holds(mine[name]["spec"], obj["spec"])
            assert holds(theirs[name], in_version(mine[name], version))
            assert watched[name]["spec"] == theirs[name]["spec"]
            assert STASH not in theirs[name]["metadata"].get("annotations", {})

    def in_region(objects, region):
        changed = copy.deepcopy(list(objects))
        for obj in changed:
            obj["spec"]["forProvider"]["region"] = region
        return changed

    assert other.list() == {}
    with other.watch() as next_event:
        own.send_all("create", examples)
        assert_both_lists(next_event, "ADDED")
        for number, client in enumerate((own, other)):
            client.send_all("replace", in_region(client.list().values(), f"put{number}"))
            assert_both_lists(next_event, "MODIFIED", f"put{number}")
            manifests = [client.manifest(name, obj["spec"]) for name, obj in client.list().items()]
            flags = "--server-side", "--force-conflicts", f"--field-manager=manager{number}"
            client.send_all("apply", in_region(manifests, f"apply{number}"), *flags)
            assert_both_lists(next_event, "MODIFIED", f"apply{number}")

        [with_status] = [obj for obj in examples if "status" in obj]
        name = with_status["metadata"]["name"]
        own.patch(name, {"status": with_status["status"]}, "--subresource=status")
        assert next_event()["object"]["status"] == in_version(with_status, version)["status"]

        own.kubectl("delete", own.resource, *names[::2], "--wait=false")
        other.kubectl("delete", other.resource, *names[1::2], "--wait=false")
        assert [next_event()["type"] for _ in names] == ["DELETED"] * len(names)
    assert own.list() == other.list() == {}


def test_published_collector_configs_keep_their_text(sandbox, service, corpus):
    crd = published_crd(corpus, "opentelemetrycollector")
    old, new = Client(sandbox, crd, "v1alpha1"), Client(sandbox, crd, "v1beta1")
    examples = published_examples(corpus, "opentelemetrycollector", "v1alpha1")
    objects = [*renamed(examples, "published"), sample("opentelemetrycollector", "v1alpha1")]
    texts = {obj["metadata"]["name"]: obj["spec"]["config"] for obj in objects}
    with installed(sandbox, service, crd):
        # kubectl's own check comes before the default that a required field relies on.
        old.send_all("create", objects, "--validate=false")
        stored = new.list()
        pruned = {
            name
            for name, text in texts.items()
            if load(text).keys() > stored[name]["spec"]["config"].keys()
        }
        assert any("#" in texts[name] for name in pruned if name.startswith("published"))

        new.kubectl("label", new.resource, *pruned, "edited=yes")
        assert {name: obj["spec"]["config"] for name, obj in old.list().items()} == texts

        new.patch("gateway", {"spec": {"config": {"exporters": {"debug": {"verbosity": "basic"}}}}})
        edited = load(old.get("gateway")["spec"]["config"])
        assert edited["exporters"] == {"debug": {"verbosity": "basic"}}
