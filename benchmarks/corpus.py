"""Workloads from a folder of published CRDs and their examples, which the project does not ship."""

import gzip
import json
from pathlib import Path
from typing import Any

from convsvc import yaml
from convsvc.errors import UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.schema import Schema
from convsvc.plugins.files import read_documents, read_text

from .gotypes import go_source
from .objects import Object, Workload, stored


class Published:
    """One CRD with two versions, and the examples of the older."""

    def __init__(self, folder: Path, older: str, newer: str) -> None:
        plain, packed = folder / "crd.yaml", folder / "crd.yaml.gz"
        files = sorted(folder.glob(f"examples/{older}/*.yaml"))
        if not (files and (plain.exists() or packed.exists())):
            raise UsageError(f"{folder} needs crd.yaml or crd.yaml.gz, and examples/{older}/*.yaml")
        text = read_text(plain) if plain.exists() else gzip.decompress(packed.read_bytes()).decode()
        self.crd = Crd.parse(yaml.load(text))
        self.older = self.crd.schemas[older]
        self.newer = self.crd.schemas[newer]
        self.to = f"{self.crd.group}/{newer}"
        self.go_source = go_source(self.crd, older, newer)
        documents: list[Any] = [each for file in files for each in read_documents(file)]
        self.examples: list[Object] = [prune_and_default(each, self.older) for each in documents]


class Corpus:
    """Crossplane's container Cluster and the OpenTelemetry Operator's collector."""

    def __init__(self, folder: Path) -> None:
        self.cluster = Published(folder / "upjet-family/container-cluster", "v1beta1", "v1beta2")
        self.collector = Published(folder / "otelcollector", "v1alpha1", "v1beta1")

    def clusters(self, count: int) -> Workload:
        """Return the examples, each with a status that sets every field the provider reports."""
        examples = self.cluster.examples
        observed = self.cluster.older.known_at(("status", "atProvider"))
        objects = [
            stored({**examples[n % len(examples)], "status": {"atProvider": _fill(observed, n)}}, n)
            for n in range(count)
        ]
        return Workload(objects, self.cluster.to)

    def collectors(self, count: int) -> Workload:
        """Return the examples that the baseline can convert: those that set no moved field.

        Go's standard library reads no YAML, so the baseline gets each `config` as JSON text.
        """
        examples = [each for each in self.collector.examples if self._only_config_changes(each)]
        objects, for_go = [], []
        for number in range(count):
            obj = stored(examples[number % len(examples)], number)
            config = f"# Collector {number}\n{obj['spec']['config']}"
            objects.append(_with_config(obj, config))
            for_go.append(_with_config(obj, json.dumps(yaml.load(config), separators=(",", ":"))))
        return Workload(objects, self.collector.to, for_go, self.collector.newer)

    def _only_config_changes(self, example: Object) -> bool:
        rest = _with_config(example, {})
        selectors = rest["spec"].get("targetAllocator", {}).get("prometheusCR", {})
        return (
            "config" in example["spec"]
            and not any(name.endswith("Selector") for name in selectors)
            and prune(rest, self.collector.newer) == rest
        )


def _with_config(collector: Object, config: object) -> Object:
    return {**collector, "spec": {**collector["spec"], "config": config}}


def _fill(schema: Schema, number: int) -> object:
    match schema.kind:
        case "map":
            return {"key": _fill(schema.items, number)}
        case "object":
            return {name: _fill(each, number) for name, each in schema.fields.items()}
        case "array":
            return [_fill(schema.items, number)]
        case "integer" | "number":
            return number
        case "boolean":
            return number % 2 == 0
        case _:
            return f"value-{number}"
