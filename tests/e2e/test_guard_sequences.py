"""Generated writes under the chart's guard, against the same writes to a CRD with one version.

CONVSVC_SEQUENCES=100 runs more sequences.
"""

import json
import os
import re
from random import Random

import pytest

from convsvc.kube.values import ABSENT, descendants, with_value
from tests.support.guarded import Handle, Refused, chart_installed
from tests.support.pod import can_run_pods
from tests.support.polling import eventually
from tests.support.twins import CONVERTER, CRDS, ONE_VERSION, WRITES, Twins, random_write
from tests.support.widgets import stash_of

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

SEQUENCES = int(os.environ.get("CONVSVC_SEQUENCES", "4"))
WAYS = ["apply", "apply", "update", "patch", "replace", "replace"]
# The object, a path, the cause and the fix.
REFUSAL = re.compile(
    r"denied the request: Kiln default/[^:]+: (spec|status|metadata)\S*: .+\. Fix: .+"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    groups = {version: crd["spec"]["group"] for version, crd in CRDS.items()}
    files = {f"{v}.py": CONVERTER.format(group=group, crd=None) for v, group in groups.items()}
    with chart_installed(tmp_path_factory.mktemp("chart"), files, list(CRDS.values())) as site:
        site.box.apply(ONE_VERSION)
        eventually(lambda: site.metric("convsvc_schema_state", '"current"') == 2 * len(CRDS))
        yield site


def forgery(random, stash, earlier):
    """Return a merge patch of the annotations: an earlier stash, or this one with a change."""
    if not stash or random.random() < 0.3:
        return random.choice(earlier)
    key = random.choice(sorted(stash))
    entry = json.loads(stash[key])
    places = [path for path, _ in descendants(entry)]
    place = random.choice([path for path in places if path[-1] == "value"] + places)
    junk = [1, 2, 99, "v1", "v2", "spec.note", "status.attempts", {"value": 7}, None, ABSENT]
    return {key: json.dumps(with_value(entry, place, random.choice(junk)))}


def refusal_of(write, *arguments):
    try:
        write(*arguments)
    except Refused as refusal:
        return str(refusal)
    return None


@pytest.mark.parametrize("seed", range(SEQUENCES))
@pytest.mark.parametrize("storage", CRDS, ids=lambda version: f"stored as {version}")
def test_no_sequence_loses_a_field_or_leaves_what_does_not_convert(site, storage, seed):
    random, kiln = Random(seed), Twins(site.client, CRDS[storage], storage, f"guarded-{seed}")
    handles = [Handle(site.client, CRDS[storage], v, kiln.ours.name) for v in ("v1", "v2")]
    earlier = [{"convsvc/stash": "{}"}]
    for number in range(WRITES):
        random_write(random, kiln, number, WAYS)
        handle = random.choice(handles)
        earlier.append(stash := stash_of(handle.get()))
        if refusal := refusal_of(handle.annotate, forgery(random, stash, earlier)):
            assert REFUSAL.search(refusal)
        if random.random() < 0.2:
            hold = {"spec": {"hold": random.choice(["overnight", "1.5s"])}}
            assert REFUSAL.search(refusal_of(handles[0].patch, hold))
        kiln.do("read", "v1")  # Neither write has changed what any version shows.
