"""What the front decides about the cluster's schemas."""

import pytest

from convsvc.kube.crd import Crd, ServiceRef, webhook_conversion
from convsvc.server.schemas import ClusterSchemas
from tests.support.generated import KIND, crd_document, obj

NAME = "widgets.example.com"
OURS = webhook_conversion(ServiceRef("ns", "convsvc"), b"")


def crd(generation=1, conversion=OURS, **fields):
    document = crd_document({"v1": obj(**fields)})
    document["metadata"] |= {"generation": generation}
    document["spec"]["conversion"] = conversion
    return Crd(document)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def schemas(asked):
    return ClusterSchemas([NAME], lambda: asked.append("load"))


@pytest.mark.parametrize("found", [crd(), None], ids=["installed", "absent"])
async def test_a_new_replica_waits_for_the_first_read(schemas, found):
    assert NAME in schemas.unready()
    await schemas.update(NAME, found)
    assert schemas.unready() is None


async def test_only_a_change_that_conversion_depends_on_asks_for_a_load(schemas, asked):
    await schemas.update(NAME, crd(a={"type": "string"}))
    rotated = webhook_conversion(ServiceRef("ns", "convsvc"), b"another CA")
    await schemas.update(NAME, crd(2, rotated, a={"type": "string", "description": "New."}))
    assert asked == ["load"]
    await schemas.update(NAME, crd(3, a={"type": "integer"}))
    assert asked == ["load", "load"]


async def test_calls_carry_a_schema_for_as_long_as_no_reload_succeeds(schemas):
    await schemas.update(NAME, crd(added={"type": "string"}))
    schemas.refused(schemas.newest(), "a file is broken")
    assert not schemas.need_load()
    assert b"added" in schemas.unloaded(KIND)
    assert schemas.states()[NAME]["state"] == "unfit"
