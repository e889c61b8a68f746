"""The objects that the benchmark converts: all different, and shaped as a cluster stores them."""

import random
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mean
from typing import Any

import msgspec

from convsvc.kube.schema import Schema

Object = dict[str, Any]

_REGIONS = ("europe-west1", "us-central1", "asia-east1", "southamerica-east1")
_TIME = "2025-06-02T12:00:00Z"


@dataclass(frozen=True)
class Workload:
    """Objects of one kind, and the API version to convert them to."""

    objects: list[Object]
    to: str
    for_go: list[Object] | None = None  # Where the baseline needs another spelling of them.
    schema: Schema | None = None  # Where the answers are equal only once its defaults are applied.

    @property
    def size(self) -> str:
        """Return the usual size of a review of one object, such as "4.3 kB"."""
        return f"{mean(len(review([each], self.to)) for each in self.objects[:100]) / 1000:.1f} kB"


def review(objects: Iterable[Object], to: str) -> bytes:
    """Return a ConversionReview with its keys in the API server's order, on one line."""
    ordered = [msgspec.Raw(msgspec.json.encode(each, order="sorted")) for each in objects]
    return msgspec.json.encode(
        {
            "kind": "ConversionReview",
            "apiVersion": "apiextensions.k8s.io/v1",
            "request": {"uid": str(uuid.uuid4()), "desiredAPIVersion": to, "objects": ordered},
        }
    )


def stored(manifest: Object, number: int) -> Object:
    """Return `manifest` under a name of its own, with the metadata that an API server adds."""
    entry = {"apiVersion": manifest["apiVersion"], "operation": "Update", "time": _TIME}
    owners = {"spec": {"manager": "operator"}, "status": {"manager": "controller"}}
    metadata = {
        **manifest["metadata"],
        "name": f"{manifest['metadata']['name']}-{number}",
        "uid": str(uuid.UUID(int=random.Random(number).getrandbits(128), version=4)),
        "resourceVersion": str(100_000 + number),
        "generation": 1 + number % 7,
        "creationTimestamp": _TIME,
        "managedFields": [
            {**entry, **owner, "fieldsType": "FieldsV1", "fieldsV1": _owned({part: manifest[part]})}
            for part, owner in owners.items()
            if part in manifest
        ],
    }
    return {**manifest, "metadata": metadata}


def _owned(value: Object) -> Object:
    return {
        f"f:{name}": {".": {}, **_owned(child)} if isinstance(child, dict) else {}
        for name, child in value.items()
    }


def subnetworks(count: int) -> Workload:
    """Return Crossplane Subnetworks of about 4 kB, with `logConfig` in all three places."""
    objects = [stored(_subnetwork(number), number) for number in range(count)]
    return Workload(objects, "compute.gcp.upbound.io/v1beta2")


def small_subnetworks(count: int) -> Workload:
    """Return Subnetworks of about 0.8 kB, with few fields and no status."""
    workload = subnetworks(count)
    for number, obj in enumerate(workload.objects):
        settings = obj["spec"]["forProvider"]
        log_config = {"flowSampling": settings["logConfig"][0]["flowSampling"]}
        few = {"logConfig": [log_config], "region": settings["region"]}
        manifest = {key: obj[key] for key in ("apiVersion", "kind")}
        manifest |= {"metadata": {"name": "subnet"}, "spec": {"forProvider": few}}
        workload.objects[number] = stored(manifest, number)
    return workload


def stashing_subnetworks(count: int) -> Workload:
    """Return Subnetworks with a second `logConfig`, which v1beta2 has no place for."""
    workload = subnetworks(count)
    for obj in workload.objects:
        settings = obj["spec"]["forProvider"]
        settings["logConfig"] = [*settings["logConfig"], {"metadata": "EXCLUDE_ALL_METADATA"}]
    return workload


def _subnetwork(number: int) -> Object:
    pick = random.Random(number)
    name, project = f"subnet-{number}", f"project-{pick.randrange(10**6):06}"
    region, block = pick.choice(_REGIONS), f"10.{number // 256 % 256}.{number % 256}"
    place = f"projects/{project}/regions/{region}/subnetworks/{name}"
    log_config = {
        "aggregationInterval": pick.choice(("INTERVAL_5_SEC", "INTERVAL_10_MIN")),
        "filterExpr": "true",
        "flowSampling": pick.randrange(1, 100) / 100,
        "metadata": "CUSTOM_METADATA",
        "metadataFields": ["src_instance", "dest_instance", "src_vpc", "dest_vpc"],
    }
    settings = {
        "description": f"Nodes, pods and services of team {pick.randrange(100)} in {region}",
        "ipCidrRange": f"{block}.0/24",
        "logConfig": [log_config],
        "network": f"https://compute.example.com/v1/projects/{project}/global/networks/shared",
        "privateIpGoogleAccess": number % 2 == 0,
        "privateIpv6GoogleAccess": "DISABLE_GOOGLE_ACCESS",
        "project": project,
        "purpose": "PRIVATE",
        "region": region,
        "secondaryIpRange": [
            {"ipCidrRange": f"172.{16 + index}.{number % 256}.0/24", "rangeName": f"{name}-{use}"}
            for index, use in enumerate(("pods", "services"))
        ],
        "stackType": "IPV4_ONLY",
    }
    observed = {
        "creationTimestamp": "2025-06-02T05:00:00.000-07:00",
        "fingerprint": f"{pick.getrandbits(48):012x}",
        "gatewayAddress": f"{block}.1",
        "id": place,
        "selfLink": f"https://compute.example.com/v1/{place}",
    }
    conditions = [
        {"lastTransitionTime": _TIME, "reason": reason, "status": "True", "type": kind}
        for kind, reason in (
            ("Ready", "Available"),
            ("Synced", "ReconcileSuccess"),
            ("LastAsyncOperation", "Success"),
        )
    ]
    return {
        "apiVersion": "compute.gcp.upbound.io/v1beta1",
        "kind": "Subnetwork",
        "metadata": {
            "name": "subnet",
            "labels": {"crossplane.io/composite": f"network-{number // 8}", "region": region},
            "annotations": {
                "crossplane.io/external-create-pending": _TIME,
                "crossplane.io/external-create-succeeded": _TIME,
                "crossplane.io/external-name": name,
            },
            "finalizers": ["finalizer.managedresource.crossplane.io"],
        },
        "spec": {
            "deletionPolicy": "Delete",
            "forProvider": {**settings, "networkRef": {"name": "shared"}},
            "initProvider": {"logConfig": [log_config]},
            "managementPolicies": ["*"],
            "providerConfigRef": {"name": "default"},
        },
        "status": {"atProvider": {**settings, **observed}, "conditions": conditions},
    }


def cronjobs(count: int) -> Workload:
    """Return CronJobs, whose shipped converter is a transform with a pydantic model."""
    objects = [stored(_cronjob(number), number) for number in range(count)]
    return Workload(objects, "batch.tutorial.kubebuilder.io/v2")


def _cronjob(number: int) -> Object:
    container = {
        "name": "report",
        "image": f"report:1.{number}",
        "args": ["--customer", str(number), "--format", "csv"],
    }
    pod = {"containers": [container], "restartPolicy": "OnFailure"}
    return {
        "apiVersion": "batch.tutorial.kubebuilder.io/v1",
        "kind": "CronJob",
        "metadata": {"name": "report", "namespace": f"team-{number % 20}"},
        "spec": {
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": {"template": {"spec": pod}}},
            "schedule": f"{number % 60} {number // 60 % 24} * * {number % 7}",
            "startingDeadlineSeconds": 60,
        },
        "status": {"lastScheduleTime": _TIME},
    }


def pipelines(count: int, field: str, items: int) -> Workload:
    """Return Pipelines in v2, whose list `field` needs a stash entry for each item in v1."""
    objects = [
        {
            "apiVersion": "bench.example.com/v2",
            "kind": "Pipeline",
            "metadata": {"name": f"pipeline-{number}"},
            "spec": {
                field: [
                    {"name": f"task-{item}", "image": f"task:{number}.{item}", "retries": item % 5}
                    for item in range(items)
                ]
            },
        }
        for number in range(count)
    ]
    return Workload(objects, "bench.example.com/v1")
