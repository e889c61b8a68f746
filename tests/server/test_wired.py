"""What the front concludes from a CRD's conversion, on a fake clock."""

import pytest

from convsvc.kube.crd import Crd, ServiceRef, webhook_conversion
from convsvc.server.wired import WiredKinds
from tests.support.generated import KIND, crd_document, obj

NAME, NONE = "widgets.example.com", {"strategy": "None"}
OURS, OTHER = (webhook_conversion(ServiceRef("ns", name), b"") for name in ("convsvc", "other"))


def crd(conversion, generation=1, **annotations):
    schemas = {"v1": obj(a={"type": "string"}), "v2": obj(b={"type": "string"})}
    document = crd_document({**schemas, "v3": schemas["v1"]})
    document["metadata"] |= {"generation": generation, "annotations": annotations}
    document["spec"]["conversion"] = conversion
    return Crd(document)


def after(*events):
    wired = WiredKinds("ns/convsvc")
    for now, found in events:
        wired.update(NAME, found, now)
    return wired


@pytest.mark.parametrize(
    ("conversion", "unwired", "elsewhere"),
    [
        (OURS, False, False),
        (OURS, True, False),
        (NONE, False, False),
        (NONE, True, True),
        (OTHER, False, True),
    ],
)
def test_the_guard_stands_aside_for_a_crd_that_has_left(conversion, unwired, elsewhere):
    annotations = {"convsvc/unwired": ""} if unwired else {}
    assert after((0, crd(conversion, **annotations))).is_elsewhere(KIND) == elsewhere


def test_on_none_only_a_version_with_other_fields_is_at_risk():
    wired = after((0, crd(NONE)))
    assert [v for v in ("v1", "v2", "v3") if wired.would_go_unconverted(KIND, v, 99)] == ["v2"]


@pytest.mark.parametrize(
    ("events", "safe_from"),
    [
        pytest.param([(0, crd(NONE)), (1, crd(OURS, 2))], 1, id="older than the replica"),
        pytest.param([(0, None), (9, crd(NONE)), (10, crd(OURS, 2))], 12, id="just created"),
        pytest.param([(0, None), (9, crd(OURS, 2)), (10, crd(OURS, 3))], 11, id="None not seen"),
        pytest.param([(0, None), (9, crd(NONE)), (20, crd(OURS, 2))], 20, id="wired late"),
        pytest.param([(0, None), (9, crd(OURS))], 9, id="created with its webhook"),
    ],
)
def test_a_create_that_began_before_the_wiring_stays_at_risk(events, safe_from):
    wired, last = after(*events), events[-1][0]
    at_risk = [now for now in range(last, 30) if wired.would_go_unconverted(KIND, "v2", now)]
    assert at_risk == [*range(last, safe_from)]
