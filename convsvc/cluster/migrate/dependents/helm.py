"""Helm releases that hold an object of an old version, and so could not be upgraded or removed."""

import base64
import gzip
import re
import shlex
import zlib
from collections.abc import AsyncIterator, Iterator

import msgspec

from convsvc.cluster.client import Cluster
from convsvc.cluster.migrate.dependents.dependent import Dependent, Found, Retirement
from convsvc.plugins.files import objects_in
from convsvc.yaml.codec import YamlError, load_all

_DOCUMENT_START = re.compile(r"^---", re.MULTILINE)


class _HelmHook(msgspec.Struct):
    manifest: str = ""


class _HelmRelease(msgspec.Struct):
    manifest: str = ""
    hooks: list[_HelmHook] | None = None


async def releases(
    cluster: Cluster, resource: str, retirements: list[Retirement]
) -> AsyncIterator[Found]:
    """Search the releases that Helm keeps in `resource`, which is "secrets" or "configmaps"."""
    for (namespace, release), records in (await _current_records(cluster, resource)).items():
        manifests = []
        for name in records:
            record = await cluster.find(f"/api/v1/namespaces/{namespace}/{resource}/{name}") or {}
            manifests += _manifests(record.get("data", {}).get("release", ""), resource)
        for retirement in retirements:
            if old := sorted({v for text in manifests for v in _versions_in(text, retirement)}):
                problem = (
                    f"holds a {retirement.crd.kind} as {', '.join(old)}, and could be neither "
                    f"upgraded nor uninstalled; CHART is its chart with {retirement.target} instead"
                )
                cure = ["helm", "upgrade", release, "CHART", "--namespace", namespace]
                command = shlex.join([*cure, "--reuse-values"])
                name = f"Helm release {namespace}/{release}"
                yield retirement.crd.name, Dependent("helmRelease", name, problem, command)


async def _current_records(cluster: Cluster, resource: str) -> dict[tuple[str, str], set[str]]:
    """Name each release's last revision, which an uninstall reads, and its last deployed one."""
    revisions: dict[tuple[str, str], list[tuple[int, str, str]]] = {}
    query = {"labelSelector": "owner=helm,name,status,version,status!=superseded"}
    async for page in cluster.pages(f"/api/v1/{resource}", query, metadata_only=True):
        for metadata in (item["metadata"] for item in page["items"]):
            if (labels := metadata["labels"])["version"].isdecimal():
                revision = int(labels["version"]), labels["status"], metadata["name"]
                revisions.setdefault((metadata["namespace"], labels["name"]), []).append(revision)
    return {
        release: {
            max(found)[2],
            max((r for r in found if r[1] == "deployed"), default=max(found))[2],
        }
        for release, found in revisions.items()
        if max(found)[1] != "uninstalled"
    }


def _manifests(text: str, resource: str) -> list[str]:
    try:
        data = base64.b64decode(base64.b64decode(text) if resource == "secrets" else text)
        release = msgspec.json.decode(gzip.decompress(data), type=_HelmRelease)
    except (ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        return []  # Helm too skips a record that it cannot read.
    return [release.manifest, *(hook.manifest for hook in release.hooks or [])]


def _versions_in(manifest: str, retirement: Retirement) -> Iterator[str]:
    crd = retirement.crd
    for document in _DOCUMENT_START.split(manifest):
        named = [version for version in retirement.going if f"{crd.group}/{version}" in document]
        if named and crd.kind in document:
            try:
                yield from filter(None, map(retirement.version_in, objects_in(load_all(document))))
            except YamlError:
                yield from named
