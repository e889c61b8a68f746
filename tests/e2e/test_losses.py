"""Without a webhook, `doctor` and `migrate` object exactly where a real API server loses data."""

import json

import pytest

from convsvc.cluster.client import connect
from convsvc.cluster.doctor.examine import examine
from convsvc.cluster.migrate.command import migrate
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.errors import ConvsvcError
from tests.support.dry_runs import admin_client, create, objects_url
from tests.support.schemas import TEXT, crd_of, fields, list_of, map_of
from tests.support.structural import EMBEDDED, OPEN

ANYTHING = {"type": "object", OPEN: True}
NESTED = {"cone": 6, "ramp": {"rate": 80}}
JOB = {"apiVersion": "v1", "kind": "Firing", "metadata": {"name": "x", "labels": {"shelf": "top"}}}
ENVELOPE = {"apiVersion": TEXT, "kind": TEXT, "metadata": {"type": "object"}}
RESOURCE = {**fields(spec=TEXT), EMBEDDED: True}
LISTING_ITS_ENVELOPE = {**fields(spec=TEXT, **ENVELOPE), EMBEDDED: True}
# The schema of `spec` in v1 and in v2, a value of v1, and whether v2 loses a part of that value.
CASES = {
    "additionalProperties true empties objects": (ANYTHING, map_of(True), NESTED, True),
    "also in a list": (map_of(list_of(ANYTHING)), map_of(True), {"a": [NESTED]}, True),
    "and those that are listed": (fields(ramp=ANYTHING), map_of(True), {"ramp": NESTED}, True),
    "a map of strings empties objects": (ANYTHING, map_of(TEXT), {"ramp": NESTED}, True),
    "a map of open values keeps all": (ANYTHING, map_of({OPEN: True}), NESTED, False),
    "an embedded resource keeps listed metadata": (RESOURCE, LISTING_ITS_ENVELOPE, JOB, False),
    "and an envelope that is not listed": (LISTING_ITS_ENVELOPE, RESOURCE, JOB, False),
    "a plain object keeps no metadata": (
        LISTING_ITS_ENVELOPE,
        fields(spec=TEXT, **ENVELOPE),
        JOB,
        True,
    ),
    "an embedded resource keeps only ObjectMeta": (
        ANYTHING,
        {**ANYTHING, EMBEDDED: True},
        JOB | {"metadata": {"name": "x", "shelf": "top"}},
        True,
    ),
}


@pytest.fixture(scope="module")
def written(sandbox):
    """For each case, a CRD whose storage version has become v2, and the value as v2 shows it."""
    crds = {
        case: crd_of(old, new, kind=f"Loss{number}", group="losses.example.com")
        for number, (case, (old, new, _, _)) in enumerate(CASES.items())
    }
    sandbox.apply(*crds.values())
    found = {}
    with admin_client(sandbox) as client:
        for case, crd in crds.items():
            create(client, crd, "v1", CASES[case][2], dry_run=False).raise_for_status()
            [read] = client.get(objects_url(crd, "v2")).json()["items"]
            found[case] = crd["metadata"]["name"], read["spec"]
            for version in crd["spec"]["versions"]:
                version["storage"] = version["name"] == "v2"
    sandbox.apply(*crds.values())
    yield found
    sandbox.kubectl("delete", "--wait=false", "-f-", input="".join(map(json.dumps, crds.values())))


@pytest.mark.parametrize("case", CASES)
async def test_a_loss_is_reported_and_refused(sandbox, written, case):
    (name, read), (_, _, value, lost) = written[case], CASES[case]
    assert (read != value) == lost

    async with connect(sandbox.kubeconfig) as cluster:
        [diagnosis] = (await examine(cluster, [name], timeout=30, max_objects=1)).crds
        assert ("schemas-differ" in {finding.id for finding in diagnosis.findings}) == lost
        run = migrate(cluster, name, [], MigrationOptions(50, 500, 0))
        if lost:
            with pytest.raises(ConvsvcError, match="a rewrite would destroy it"):
                await run
        else:
            assert (await run).counts.done["rewritten"] == 1
