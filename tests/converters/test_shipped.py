import pytest

from convsvc import ConversionError
from convsvc.kube.crd import Crd
from convsvc.kube.pruning import prune_and_default
from tests.support.shipped import (
    CORPUS_FOLDERS,
    published_crd,
    published_examples,
    read,
    sample,
    shipped,
    version_of,
)
from tests.support.widgets import without_stash


def other_version(converter, obj):
    [version] = set(converter.versions) - {version_of(obj)}
    return version


def assert_round_trip(converter, crd, obj):
    """Once as it is, and once as an API server with `crd` sees it, pruning and defaulting."""
    here, there = version_of(obj), other_version(converter, obj)
    assert converter.convert(converter.convert(obj, there), here) == obj

    live = prune_and_default(obj, crd.schemas[here])
    live["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    stored = prune_and_default(converter.convert(live, there), crd.schemas[there])
    assert converter.convert(stored, here) == live


@pytest.mark.parametrize("name", CORPUS_FOLDERS)
def test_samples_cover_both_versions_and_make_the_round_trip(name):
    loaded = shipped(name)
    assert {version_of(obj) for _, obj in loaded.samples} == set(loaded.converter.versions)
    for _, obj in loaded.samples:
        assert_round_trip(loaded.converter, loaded.converter.crd, obj)


@pytest.fixture(params=["as shipped", "with the published CRD"])
def published(request, corpus, name):
    converter, crd = shipped(name).converter, Crd.parse(published_crd(corpus, name))
    return converter if request.param == "as shipped" else converter.with_crd(crd), crd


@pytest.mark.parametrize("name", CORPUS_FOLDERS)
def test_published_examples_make_the_round_trip(corpus, name, published):
    edge_cases = map(read, (corpus / CORPUS_FOLDERS[name]).glob("edge/*.yaml"))
    samples = [obj for _, obj in shipped(name).samples]
    for obj in [*published_examples(corpus, name).values(), *samples, *edge_cases]:
        assert_round_trip(*published, obj)


def without_notes(obj):
    """Leave out the stash, and upstream's note of which file an example came from."""
    annotations = dict(without_stash(obj)["metadata"].get("annotations", {}))
    annotations.pop("meta.upbound.io/example-id", None)
    return {**obj, "metadata": {**obj["metadata"], "annotations": annotations}}


@pytest.mark.parametrize("name", CORPUS_FOLDERS)
def test_published_pairs_convert_to_upstreams_form(corpus, name, published):
    converter, _ = published
    folder = corpus / CORPUS_FOLDERS[name]
    lines = (folder / "pairs.txt").read_text().splitlines()
    assert lines
    for line in lines:
        older, newer = (read(folder / path) for path in line.split())
        assert without_notes(converter.convert(older, version_of(newer))) == without_notes(newer)
        if name != "opentelemetrycollector":  # Its older form has text, in the author's layout.
            back = converter.convert(newer, version_of(older))
            assert without_notes(back) == without_notes(older)


def test_subnetwork_with_two_entries_or_none():
    converter = shipped("subnetwork").converter
    newer = converter.convert(sample("subnetwork", "two-entries"), "v1beta2")
    assert newer["spec"]["forProvider"]["logConfig"] == {"aggregationInterval": "INTERVAL_5_SEC"}
    assert newer["spec"]["initProvider"] == {}
    newer["spec"]["forProvider"]["logConfig"] = {"flowSampling": 1}
    assert converter.convert(newer, "v1beta1")["spec"]["forProvider"]["logConfig"] == [
        {"flowSampling": 1},
        {"aggregationInterval": "INTERVAL_15_MIN"},
    ]


def test_authproxyworkload_keeps_fields_with_their_instance():
    converter, obj = shipped("authproxyworkload").converter, sample("authproxyworkload", "v1")
    older = converter.convert(obj, "v1alpha1")
    assert older["spec"]["authProxyContainer"] == {}
    added = {"connectionString": "shop:europe-north1:new"}
    older["spec"]["instances"] = [added, *reversed(older["spec"]["instances"])]
    instances = converter.convert(older, "v1")["spec"]["instances"]
    assert instances == [added, *reversed(obj["spec"]["instances"])]


def test_profilerecording_is_respelt_without_a_stash():
    converter = shipped("profilerecording").converter
    newer = converter.convert(sample("profilerecording", "v1alpha1"), "v1")
    assert (newer["spec"]["recorder"], newer["spec"]["mergeStrategy"]) == ("Bpf", "Containers")
    assert newer["metadata"] == {"name": "checkout"}


def test_opentelemetrycollector():
    converter = shipped("opentelemetrycollector").converter
    spec = converter.convert(sample("opentelemetrycollector", "v1alpha1"), "v1beta1")["spec"]
    assert spec["config"]["receivers"] == {"otlp": {"protocols": {"grpc": None}}}
    assert spec["autoscaler"] == {"minReplicas": 2, "maxReplicas": 6}
    assert spec["targetAllocator"]["prometheusCR"] == {
        "serviceMonitorSelector": {"matchLabels": {"team": "payments"}}
    }


def cronjob(version, schedule):
    obj = sample("cronjob", "hourly")
    obj["apiVersion"] = f"batch.tutorial.kubebuilder.io/{version}"
    obj["spec"]["schedule"] = schedule
    return obj


@pytest.mark.parametrize(
    ("line", "fields", "stashed"),
    [
        ("@hourly", {"minute": "0"}, True),
        ("0 * * * *", {"minute": "0"}, False),
        ("* * * * *", {}, False),
        ("5  4 * * SUN", {"minute": "5", "hour": "4", "dayOfWeek": "SUN"}, True),
    ],
)
def test_cronjob_schedules(line, fields, stashed):
    converter = shipped("cronjob").converter
    newer = converter.convert(cronjob("v1", line), "v2")
    assert newer["spec"]["schedule"] == fields
    assert ("annotations" in newer["metadata"]) == stashed
    assert converter.convert(newer, "v1") == cronjob("v1", line)


def test_cronjob_edit_wins_over_the_macro():
    converter = shipped("cronjob").converter
    newer = converter.convert(cronjob("v1", "@hourly"), "v2")
    newer["spec"]["schedule"]["minute"] = "30"
    assert converter.convert(newer, "v1") == cronjob("v1", "30 * * * *")


@pytest.mark.parametrize(
    ("version", "schedule", "to"), [("v1", "@every 90m", "v2"), ("v2", {"hour": "1 2"}, "v1")]
)
def test_cronjob_refuses_what_has_no_other_form(version, schedule, to):
    with pytest.raises(ConversionError, match=r"CronJob rotate-logs, .*: spec\.schedule: .* Fix: "):
        shipped("cronjob").converter.convert(cronjob(version, schedule), to)
