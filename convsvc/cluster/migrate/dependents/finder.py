"""One search of the whole cluster, for all the CRDs that a command works on."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace

from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, Unreachable
from convsvc.cluster.migrate.dependents import admission, helm
from convsvc.cluster.migrate.dependents.dependent import Dependent, Found, Retirement
from convsvc.cluster.migrate.dependents.owners import owned_by
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.migrate.pacer import Pacer
from convsvc.text import counted, one_line

# Those that the garbage collector needs of a resource. It leaves events alone.
_VERBS = {"list", "watch", "delete"}
_EVENTS = ("events", "events.events.k8s.io")


class DependentFinder:
    def __init__(self, cluster: Cluster, flags: MigrationOptions) -> None:
        # With patience of its own, which another project's dead API must not take from the rest.
        self._cluster, self._flags = cluster.retrying(Pacer(flags)), flags
        self._impatient = cluster.retrying(Pacer(replace(flags, patience=0)))
        self._lock = asyncio.Lock()
        self._waiting: list[Retirement] = []
        self._results: dict[str, list[Dependent]] = {}

    async def find(self, retirement: Retirement) -> list[Dependent]:
        """Search now. Those who ask while a search is under way share the next."""
        self._waiting.append(retirement)
        async with self._lock:
            if retirement.crd.name not in self._results:
                asked = list(self._waiting)
                found = [
                    (crd, each._replace(command=self._flags.where.added_to(each.command)))
                    async for crd, each in self._search(asked)
                ]
                del self._waiting[: len(asked)]
                for name in (each.crd.name for each in asked):
                    self._results[name] = sorted({each for crd, each in found if crd == name})
            return self._results.pop(retirement.crd.name)

    async def _search(self, retirements: list[Retirement]) -> AsyncIterator[Found]:
        unread: dict[str, ApiError] = {}
        paths = await self._resources(unread)
        for done, (resource, versions) in enumerate(paths.items()):
            self._flags.progress("looking for dependents", done, len(paths))
            others = [each for each in retirements if each.crd.name != resource]
            # A kind whose webhook is dead can still be listed in the version that it is stored in.
            tries = [(self._impatient, path) for path in versions if len(versions) > 1]
            for cluster, path in [*tries, (self._cluster, versions[0])] if others else ():
                try:
                    async for found in self._search_in(cluster, resource, path, others):
                        yield found
                except Unreachable:
                    if cluster is self._cluster:
                        raise
                except ApiError as error:
                    if error.status == 401:
                        raise
                    if cluster is self._cluster and error.status != 404:  # 404: it is gone.
                        unread[resource] = error
                else:
                    break
        self._flags.progress("looking for dependents", len(paths), len(paths))
        for dependent in _unchecked(unread):
            for retirement in retirements:
                yield retirement.crd.name, dependent

    async def _search_in(
        self, cluster: Cluster, resource: str, path: str, retirements: list[Retirement]
    ) -> AsyncIterator[Found]:
        has_rules = resource.endswith(f".{admission.GROUP}")
        query = {"limit": self._flags.page_size}
        async for page in cluster.pages(path, query, metadata_only=not has_rules):
            for obj, retirement in ((obj, each) for obj in page["items"] for each in retirements):
                found = [*owned_by(retirement, resource, obj)]
                found += admission.rules_of(retirement, resource, obj) if has_rules else ()
                for dependent in found:
                    yield retirement.crd.name, dependent
        if resource in ("secrets", "configmaps"):
            async for release in helm.releases(cluster, resource, retirements):
                yield release

    async def _resources(self, unread: dict[str, ApiError]) -> dict[str, list[str]]:
        """Return each resource's URL path in each version, by its name with its group."""
        roots, paths = [("", "/api/v1")], dict[str, list[str]]()
        for group in (await self._cluster.get("/apis"))["groups"]:
            roots += [(group["name"], f"/apis/{v['groupVersion']}") for v in group["versions"]]
        for group, root in roots:  # A group's preferred version is its first.
            try:
                listed = await self._cluster.find(root) or {}
            except ApiError as error:
                unread[root] = error
                continue
            for each in listed.get("resources") or []:
                name = f"{each['name']}.{group}".rstrip(".")
                if set(each.get("verbs") or []) >= _VERBS and name not in _EVENTS:
                    paths.setdefault(name, []).append(f"{root}/{each['name']}")
        return paths


def _unchecked(unread: dict[str, ApiError]) -> list[Dependent]:
    """Say what could not be searched, with one entry for all that RBAC refused."""
    by_cause, found = defaultdict(list), []
    for name, error in unread.items():
        by_cause["" if error.status == 403 else one_line(error.message)].append(name)
    for cause, names in by_cause.items():
        what = names[0] + (f" and {counted(len(names) - 1, 'other')}" if names[1:] else "")
        if not cause:
            cause, command = "this account may not read them", "kubectl auth can-i --list"
        elif names[0].startswith("/"):
            command = "kubectl get apiservices"
        else:
            command = shlex.join(["kubectl", "get", names[0], "--all-namespaces"])
        found.append(Dependent("unchecked", what, f"could not be searched: {cause}", command))
    return found
