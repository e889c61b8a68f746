"""Objects whose owner is named in an old version, which the garbage collector could not look up."""

import json
import shlex
from collections.abc import Iterator

from convsvc.cluster.migrate.dependents.dependent import Dependent, Retirement
from convsvc.kube.crd import name_of
from convsvc.kube.values import JsonObject


def owned_by(retirement: Retirement, resource: str, obj: JsonObject) -> Iterator[Dependent]:
    """`resource` is the object's, as in "deployments.apps"."""
    metadata, crd, patch, owners = obj["metadata"], retirement.crd, [], []
    for index, reference in enumerate(metadata.get("ownerReferences", [])):
        if version := retirement.version_in(reference):
            at, new = f"/metadata/ownerReferences/{index}", f"{crd.group}/{retirement.target}"
            patch.append({"op": "test", "path": f"{at}/uid", "value": reference["uid"]})
            patch.append({"op": "replace", "path": f"{at}/apiVersion", "value": new})
            owners.append(f"{reference['name']} as {version}")
    # The CRD's own objects get their references moved when they are rewritten.
    if patch and resource != crd.name:
        place = ["--namespace", metadata["namespace"]] if "namespace" in metadata else []
        text = json.dumps(patch, separators=(",", ":"))
        cure = ["kubectl", "patch", resource, *place, "--type=json", "-p", text, "--"]
        problem = f"names its owner {', '.join(owners)}, and would not be garbage collected"
        name = f"{resource} {name_of(obj)}"
        yield Dependent("ownerReference", name, problem, shlex.join([*cure, metadata["name"]]))
