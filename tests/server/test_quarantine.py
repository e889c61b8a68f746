"""With --quarantine, an error, a timeout and a crash all give an object that goes back exactly."""

import pytest

from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.sandbox.service import LocalService
from tests.support.calls import MISBEHAVING, V1, V2, converted, refused, reviewed, thing
from tests.support.platforms import MEMORY_LIMIT, needs_linux
from tests.support.polling import eventually


@pytest.fixture(scope="module")
def service():
    flags = ("--timeout", "4", "--worker-memory", "200Mi", "--quarantine", f"{V2}/Widget")
    with LocalService("--converters", MISBEHAVING, *flags) as running:
        yield running


@pytest.mark.parametrize(
    ("do", "reason"),
    [
        ("refuse", "not allowed"),
        ("spin", "timed out"),
        ("segfault", "SIGSEGV"),
        ("eat memory", "out of memory"),
    ],
)
def test_only_the_failed_steps_fields_travel_in_the_stash(service, do, reason):
    if do == "eat memory":
        needs_linux(MEMORY_LIMIT)
    obj = thing(do, spec={"second": {"do": "nothing"}})
    before = service.metric("reviews_total", result="quarantined")

    result = converted(service, obj)

    assert result["spec"] == {"replicas": 3, "second": {"do": "nothing"}}
    assert result["metadata"]["labels"] == {QUARANTINE_LABEL: "true"}
    assert reason in result["metadata"]["annotations"][QUARANTINE_REASON]
    assert converted(service, result, V1) == obj
    assert service.metric("reviews_total", result="quarantined") == before + 1
    label = f"prod/{obj['metadata']['name']}"
    eventually(lambda: label in [event["object"] for event in service.events("object quarantined")])

    restarts = service.metric("worker_restarts_total")
    assert converted(service, obj) == result
    assert service.metric("worker_restarts_total") == restarts


def test_two_steps_of_one_object_may_fail(service):
    obj = thing("segfault", spec={"second": {"do": "spin"}})
    result = converted(service, obj)
    assert result["spec"] == {"replicas": 3}
    assert converted(service, result, V1) == obj


def test_the_other_objects_of_the_review_are_whole(service):
    objects = [thing("nothing"), thing("abort"), thing("nothing"), thing("os._exit")]
    results = reviewed(service, objects, V2)["response"]["convertedObjects"]
    assert ["labels" in result["metadata"] for result in results] == [False, True, False, True]


def test_it_is_for_the_named_kind_only(service):
    assert "SIGSEGV" in refused(service, thing("segfault", kind="Gadget"))


STORED_AS_V2 = """
from convsvc import Converter, Version, retype

converter = Converter(
    "faults.example.com/Widget",
    Version("v1"),
    Version("v2", retype("spec.size", str, int)),
    crd="crd.yaml",
)
"""
CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.faults.example.com}
spec:
  group: faults.example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
"""
VERSION = """
    - name: %s
      served: true
      storage: %s
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {size: {type: %s}}}}
"""


@pytest.fixture
def stored_as_v2(tmp_path):
    (tmp_path / "widget.py").write_text(STORED_AS_V2)
    versions = VERSION % ("v1", "false", "string") + VERSION % ("v2", "true", "integer")
    (tmp_path / "crd.yaml").write_text(CRD + versions)
    return tmp_path


def test_quarantine_that_does_harm_or_nothing_gets_a_warning(stored_as_v2):
    targets = [f"{V2}/Widget", f"{V1}/Widget", f"{V2}/Wigdet"]
    env = {"CONVSVC_QUARANTINE": ",".join(targets)}
    with LocalService("--converters", stored_as_v2, env=env) as service:
        eventually(lambda: service.events("converters loaded"))
        harm, nothing = (event["cause"] for event in service.events("check --quarantine"))
    assert harm.startswith(f"{V2}/Widget is the storage version")
    assert nothing.startswith(f"{V2}/Wigdet has no effect")


def test_the_flag_is_not_offered_for_the_storage_version(stored_as_v2):
    with LocalService("--converters", stored_as_v2) as service:
        message = refused(service, thing(spec={"size": "many"}))
    assert "spec.size" in message
    assert "--quarantine" not in message


def test_a_review_that_is_too_slow_in_all_blames_and_quarantines_no_object(service):
    objects = [thing("sleep", seconds=0.05) for _ in range(100)]
    restarts = service.metric("worker_restarts_total")
    for _ in range(2):
        message = reviewed(service, objects, V2)["response"]["result"]["message"]
        assert message.startswith("A review of Widget for v2: the conversion timed out after 4")
        assert "send fewer objects" in message
    assert service.metric("worker_restarts_total") <= restarts + 1
