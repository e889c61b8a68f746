"""Our model of pruning and defaulting, against a real API server on generated schemas.

Set PRUNING_CRDS to a larger number for a longer run.
"""

import copy
import os
from random import Random

import pytest

from convsvc.kube.crd import Crd
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.values import ABSENT, same
from tests.support.dry_runs import admin_client, create, objects_url
from tests.support.schemas import crd_of, fields
from tests.support.structural import OPEN, random_schema, random_value

CRDS = int(os.environ.get("PRUNING_CRDS", "4"))
SCHEMAS_PER_CRD = 60
OBJECTS_PER_CRD = 25


@pytest.fixture(scope="module")
def crds(sandbox):
    """In each CRD, v1 is stored and keeps anything, and v2 has a generated schema."""
    made = []
    for seed in range(CRDS):
        rng = Random(seed)
        spec = fields(**{f"f{n}": random_schema(rng, depth=4) for n in range(SCHEMAS_PER_CRD)})
        kind, anything = f"Pruned{seed}", {"type": "object", OPEN: True}
        made.append(crd_of(anything, spec, kind=kind, group="pruning.example.com"))
    sandbox.apply(*made)
    yield made
    sandbox.kubectl("delete", "crd", "--wait=false", *(crd["metadata"]["name"] for crd in made))


@pytest.fixture(scope="module")
def client(sandbox):
    with admin_client(sandbox) as client:
        yield client


def specs(schema, seed, **options):
    rng = Random(seed)
    for _ in range(OBJECTS_PER_CRD):
        spec = {
            name: None if rng.random() < 0.1 else random_value(rng, field, **options)
            for name, field in schema.raw["properties"].items()
        }
        yield {name: value for name, value in spec.items() if rng.random() < 0.9}


def assert_agrees(model, spec, schema, theirs):
    before = copy.deepcopy(spec)
    ours = model(spec, schema)
    assert spec == before
    for name, field in schema.fields.items():
        sent, expected, got = (one.get(name, ABSENT) for one in (spec, theirs, ours))
        assert same(got, expected), f"{field.raw}\nsent {sent}\nserver {expected}\nmodel {got}"
        assert got is sent or got != sent, "an unchanged value was copied"


@pytest.mark.parametrize("seed", range(CRDS))
def test_a_write_is_pruned_and_defaulted(crds, client, seed):
    schema = Crd.parse(crds[seed]).schemas["v2"].fields["spec"]
    for spec in specs(schema, seed):
        response = create(client, crds[seed], "v2", spec)
        assert response.status_code == 201, response.json()["message"]
        assert_agrees(prune_and_default, spec, schema, response.json()["spec"])


@pytest.mark.parametrize("seed", range(CRDS))
def test_a_converted_object_is_pruned_even_if_it_is_mistyped(crds, client, seed):
    """A read in v2 gets what a webhook's answer gets: pruning, and no defaults or validation."""
    schema = Crd.parse(crds[seed]).schemas["v2"].fields["spec"]
    for spec in specs(schema, seed, mistyped=True):
        name = create(client, crds[seed], "v1", spec, dry_run=False).json()["metadata"]["name"]
        response = client.get(f"{objects_url(crds[seed], 'v2')}/{name}")
        assert response.status_code == 200, response.json()["message"]
        assert_agrees(prune, spec, schema, response.json()["spec"])


def test_empty_labels_and_annotations_of_the_object_itself_are_dropped(crds, client):
    metadata = {"labels": {}, "annotations": {}, "finalizers": ["example.com/f"]}
    theirs = create(client, crds[0], "v2", {}, **metadata).json()["metadata"]
    ours = prune({"metadata": metadata}, Crd.parse(crds[0]).schemas["v2"])["metadata"]
    assert ours == {name: theirs[name] for name in metadata if name in theirs}
