import asyncio
import time

import pytest

from convsvc.cluster.causes import fields_in_conflict
from convsvc.cluster.migrate.field_map import FieldMapper
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.migrate.ownership import restate
from convsvc.cluster.migrate.pacer import Pacer
from convsvc.kube.managed_fields import (
    combined,
    fields_of,
    format_member,
    members,
    minimal_apply,
    with_members,
)
from convsvc.kube.schema import Schema
from convsvc.kube.variations import variations
from tests.support.retiring import V2

PORT = ("f:spec", "f:listeners", 'k:{"name":"é<"}', "f:number")


def entry(manager, spec, operation="Apply", version="g/v1", **more):
    fields = {"f:spec": spec}
    return {
        "manager": manager,
        "operation": operation,
        "apiVersion": version,
        "fieldsV1": fields,
        **more,
    }


def test_a_set_reads_and_writes_back_whatever_way_its_keys_are_escaped():
    item = {".": {}, "f:number": {}}
    paths = members(entry("a", {"f:listeners": {'k:{"name":"\\u00e9\\u003c"}': item}}))
    assert paths == {PORT, PORT[:-1]}
    assert with_members({}, paths)["fieldsV1"] == {"f:spec": {"f:listeners": {PORT[2]: item}}}
    assert format_member(PORT) == '.spec.listeners[name="é<"].number'
    assert minimal_apply(PORT, 7) == {"spec": {"listeners": [{"name": "é<", "number": 7}]}}


def test_conflicts_name_their_owner_without_its_time():
    message = 'conflict with "a" using g/v1 at 2026-01-02T03:04:05Z'
    causes = [{"reason": "FieldManagerConflict", "message": message, "field": ".spec.x"}]
    owner = entry("a", {"f:x": {}, "f:y": {}}, "Update")
    assert fields_in_conflict({"causes": causes}, [owner]) == {("f:spec", "f:x")}
    assert fields_in_conflict({"causes": causes}, [owner | {"manager": "b"}]) == set()
    assert fields_in_conflict({"name": "modified meanwhile"}, [owner]) == set()


@pytest.mark.parametrize(
    ("value", "schema", "first"),
    [
        pytest.param("db:80", {}, "ec:91", id="every part of a joined string"),
        pytest.param("1m30s", {}, "2m41s", id="a duration stays one"),
        pytest.param("true", {}, "false", id="a boolean as text stays one"),
        pytest.param("a: b\nc: true\n", {}, "a: c\nc: true\n", id="embedded keys stay"),
        pytest.param("A", {"enum": ["A", "B"]}, "B", id="enum"),
        pytest.param(2**63 - 1, {}, 2**62 - 1, id="no overflow"),
        pytest.param([{"a": False}], {}, [{"a": True}], id="inside an atomic list"),
    ],
)
def test_variations(value, schema, first):
    assert variations(value, Schema(schema))[0] == first


async def test_each_path_is_asked_about_once_and_again_for_new_owned_fields():
    asked = []

    async def ask(leaf, value):
        asked.append(leaf.path[-1])
        return {path for each in entries for path in members(each)}

    fields = fields_of({"metadata": {}, "spec": {"login": "x@y"}}, Schema(V2, root=True))
    mapper, a, b = FieldMapper(), entry("a", {"f:user": {}}), entry("b", {"f:realm": {}})
    for entries in ([a], [a], [a, b], [b]):
        found = await mapper.map(entries, fields, ask)
    assert asked == ["f:login", "f:login"]
    assert found.sources == {("f:spec", "f:login"): {("f:spec", "f:realm")}}


async def test_with_no_answer_fields_go_by_place_and_name():
    async def ask(leaf, value):
        return None

    spec = {"note": "n", "tls": {"cert": "c"}, "groups": ["x"], "imageRef": "i", "extra": "e"}
    old = entry(
        "a", {"f:note": {"f:part": {}}, "f:tls": {}, "f:tags": {'v:"x"': {}}, "f:image": {}}
    )
    fields = fields_of({"metadata": {}, "spec": spec}, Schema(V2, root=True))
    found = await FieldMapper().map([old], fields, ask)
    owned = {"f:note": {}, "f:tls": {"f:cert": {}}, "f:groups": {'v:"x"': {}}}
    assert restate(old, found, fields, "g/v2") == entry("a", owned, version="g/v2")
    assert found.without_counterpart == {("f:spec", "f:image")}


def test_one_managers_entries_become_one_with_the_later_time():
    early = entry("a", {"f:x": {}}, "Update", time="2026-01-01T00:00:00Z")
    late = entry("a", {"f:y": {}}, "Update", time="2026-02-01T00:00:00Z")
    status = late | {"subresource": "status"}
    merged = late | {"fieldsV1": {"f:spec": {"f:x": {}, "f:y": {}}}}
    assert combined([late, status, early, entry("b", {}) | {"fieldsV1": {}}]) == [merged, status]


async def test_requests_side_by_side_share_one_rate():
    limits, start = Pacer(MigrationOptions(rate=100)), time.monotonic()
    await asyncio.gather(*(limits(lambda: asyncio.sleep(0)) for _ in range(21)))
    assert time.monotonic() - start > 0.19
